"""Several segments that run one `data_parallel` slice together."""

from __future__ import annotations

import concurrent.futures
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from pg_automl.common.errors import InvalidParameter, counted
from pg_automl.service.cluster import data_parallel_worker as worker
from pg_automl.service.cluster.proxy import DaskTask, Lost, SegmentProxy
from pg_automl.service.cluster.segment import Failure
from pg_automl.service.cluster.workload import Workload

_GRACE_SECONDS = worker.MEETING_SECONDS + 5
"""After one has failed, the others get this long to notice. Then their processes are replaced."""


def check_size(wanted: int, proxies: Sequence[SegmentProxy], gpus: bool) -> None:
    largest = max(_largest_team(leader, proxies, gpus) for leader in proxies)
    if wanted <= largest:
        return
    found = counted(largest, "GPU" if gpus else "segment")
    if wanted <= len({_seat_of(proxy, gpus) for proxy in proxies if proxy.has_gpu or not gpus}):
        raise InvalidParameter(
            f"data_parallel is {wanted}, and no host has more than {found}",
            "Lower it. On a trusted network, an administrator can start the service with"
            " --data-parallel-across-hosts.",
        )
    raise InvalidParameter(
        f"data_parallel is {wanted}, and this fit has {found}",
        "Lower it, or join more with `pg-automl worker`. See automl_segments.",
    )


def can_lead(proxy: SegmentProxy, size: int, proxies: Sequence[SegmentProxy], gpus: bool) -> bool:
    """Return whether it can gather the whole team, or else as many as any other segment could."""
    own = _largest_team(proxy, proxies, gpus)
    return own >= size or all(_largest_team(other, proxies, gpus) <= own for other in proxies)


class Team:
    def __init__(self, leader: SegmentProxy, size: int, workload: Workload) -> None:
        self.members = [leader]
        self._size = size
        self._workload = workload
        self.disbanded = False

    def wants(self, proxy: SegmentProxy) -> bool:
        gpus = self._workload.gpus
        taken = {_seat_of(member, gpus) for member in self.members}
        vacant = len(self.members) < self._size and not self._workload.closed
        suits = _can_join(proxy, self.members[0], gpus)
        return vacant and suits and _seat_of(proxy, gpus) not in taken

    def run(self, files: list[str], task: DaskTask, timeout: float) -> Any:
        """Return the leader's result, or the `Failure` that caused the rest. Mark who was lost."""
        store = self._workload.store
        members = self.members
        leader = self.members[0]
        helping = replace(task, inputs=[], outputs=lambda _: ())
        tasks = {member: task if member is leader else helping for member in members}
        _, failure = self._on_every_member(
            lambda proxy: proxy.ship(store, files, tasks[proxy]), None
        )
        if failure:
            return failure
        try:
            place = leader.call(worker.listen, self._towards(leader))
        except Lost:
            leader.state = "lost"
            raise

        def run(proxy: SegmentProxy) -> Any:
            rank = members.index(proxy)
            towards = self._towards(proxy)
            seat = worker.Seat(rank, len(members), towards, place, timeout, proxy.across_hosts)
            own = replace(tasks[proxy], arguments=(*task.arguments, seat))
            return proxy.run(store, self._workload.device_of(proxy), files, own)

        result, failure = self._on_every_member(run, _GRACE_SECONDS)
        return failure or result

    def _on_every_member(
        self, act: Callable[[SegmentProxy], Any], grace: float | None
    ) -> tuple[Any, Any]:
        """Call `act` for all members at once. Return the leader's result, and any failure."""
        failures: list[Failure] = []

        def attempt(proxy: SegmentProxy) -> Any:
            try:
                result = act(proxy)
            except Lost:
                proxy.state = "lost"
                raise
            if isinstance(result, Failure):
                failures.append(result)
                raise _Failed
            return result

        with concurrent.futures.ThreadPoolExecutor(len(self.members)) as pool:
            futures = {pool.submit(attempt, proxy): proxy for proxy in self.members}
            concurrent.futures.wait(futures, return_when=concurrent.futures.FIRST_EXCEPTION)
            stuck = concurrent.futures.wait(futures, grace).not_done
            for future in stuck:
                futures[future].replace()
        for error in (future.exception() for future in futures if future not in stuck):
            if error and not isinstance(error, _Failed):
                raise error
        if failures:  # the others only saw a connection close
            return None, min(failures, key=lambda f: (not f.fatal, "Connection" in f.text))
        return next(iter(futures)).result(), None

    def _towards(self, proxy: SegmentProxy) -> str:
        """Return the address whose route tells this member which interface to use.

        The service's own segments listen on loopback, so they go by their route to another host.
        """
        hosts = {member.host for member in self.members}
        if len(hosts) == 1:
            return worker.LOOPBACK
        own = proxy.host
        return own if own != worker.LOOPBACK else min(hosts - {own})


class _Failed(Exception):
    pass


def _can_join(proxy: SegmentProxy, leader: SegmentProxy, gpus: bool) -> bool:
    """Return whether the segment may join this leader's team.

    A team's traffic is not encrypted, so it leaves a host only if the administrator allows it.
    """
    near = leader.across_hosts or proxy.host == leader.host
    return near and (proxy.has_gpu or not gpus)


def _largest_team(leader: SegmentProxy, proxies: Sequence[SegmentProxy], gpus: bool) -> int:
    return len({_seat_of(proxy, gpus) for proxy in proxies if _can_join(proxy, leader, gpus)})


def _seat_of(proxy: SegmentProxy, gpus: bool) -> object:
    """Return what no two members may share: a segment, or a GPU, which NCCL gives one rank."""
    return (proxy.facts["host"], proxy.facts["device"]) if gpus else proxy
