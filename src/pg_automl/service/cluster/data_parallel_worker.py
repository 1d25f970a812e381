"""A segment's part in a `data_parallel` slice: joining the group, and leading or helping."""

from __future__ import annotations

import contextlib
import datetime
import os
import socket
import sys
from collections.abc import Iterator
from dataclasses import dataclass

import psutil
from distributed.utils import get_ip
from torch import distributed

from pg_automl.service.cluster.segment import Abandoned, Context, tidy_after
from pg_automl.training.learners.data_parallel import SharedCohort
from pg_automl.training.loop import Loop, SliceResult, TimeSlice

MEETING_SECONDS = 20.0
"""The members of a team wait so long for each other to connect."""
LOOPBACK = "127.0.0.1"
_listener: socket.socket | None = None


@dataclass(frozen=True)
class Seat:
    rank: int
    size: int
    towards: str
    """An address whose route says which interface to use. Loopback, for a team on one host."""
    leader: tuple[str, int]
    timeout: float
    across_hosts: bool
    """The administrator allows teams of several hosts."""


def listen(towards: str) -> tuple[str, int]:
    """Open the leader's meeting place. By itself, torch would listen on every interface."""
    global _listener
    _listener = socket.create_server((_own_address(towards), 0))
    return _listener.getsockname()[:2]


def train(context: Context, time_slice: TimeSlice, seat: Seat) -> SliceResult:
    plan = context.plan
    dataset = context.dataset
    assert plan
    result = SliceResult()
    with _group(seat, "nccl" if dataset.device.type == "cuda" else "gloo"):
        if seat.rank:
            SharedCohort(plan, time_slice.jobs, dataset, context.memo).assist()
        else:
            try:
                result = Loop(plan, dataset, time_slice, context.check, learner=SharedCohort).run()
            except Abandoned:
                SharedCohort.dismiss(dataset.device)
                raise
            SharedCohort.dismiss(dataset.device)
    tidy_after(result, always=True)
    return result


@contextlib.contextmanager
def _group(seat: Seat, backend: str) -> Iterator[None]:
    address = _own_address(seat.towards)
    interfaces = psutil.net_if_addrs().items()
    name = next(name for name, own in interfaces if any(a.address == address for a in own))
    os.environ["GLOO_SOCKET_IFNAME"] = name
    if not seat.across_hosts:  # NCCL chooses once for a process, and not for each team
        os.environ["NCCL_SOCKET_IFNAME"] = f"={name}"
    listener = _listener.detach() if _listener and not seat.rank else None
    is_leader = not seat.rank
    meeting = datetime.timedelta(seconds=MEETING_SECONDS)
    store = distributed.TCPStore(
        *seat.leader, seat.size, is_leader, meeting, master_listen_fd=listener
    )
    hook = sys.excepthook
    timeout = datetime.timedelta(seconds=seat.timeout)
    distributed.distributed_c10d._world.group_count = 0  # a failed start leaves it out of step
    distributed.init_process_group(
        backend, store=store, rank=seat.rank, world_size=seat.size, timeout=timeout
    )
    sys.excepthook = hook  # each group would wrap it once more
    try:
        yield
    except Exception:
        group = distributed.group.WORLD
        if backend == "nccl" and group:
            group.abort()  # or it would wait for a step that the others will never finish
        raise
    finally:
        distributed.destroy_process_group()


def _own_address(towards: str) -> str:
    return LOOPBACK if towards == LOOPBACK else get_ip(towards)
