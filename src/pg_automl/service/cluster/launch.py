"""Starting Dask: a scheduler, and a supervised worker for each segment."""

from __future__ import annotations

import logging
import multiprocessing.util
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import dask
import torch
from dask.utils import parse_bytes
from distributed import Client, Nanny, Scheduler, Security, SpecCluster
from distributed.utils import get_mp_context

from pg_automl.common.errors import InvalidParameter, shown
from pg_automl.service.cluster.devices import Hardware, memory_limits
from pg_automl.service.cluster.memory import LEAST_BYTES
from pg_automl.service.cluster.segment import DEVICE_VARIABLE, SHARERS_VARIABLE

DEFAULT_PORT = 8786
"""This is Dask's own default for a scheduler."""
_PRELOADED = ["pg_automl.service.cluster.preload"]


def configure() -> None:
    dask.config.set(
        {
            # With the dashboard off, Dask would still serve its logs over plain HTTP.
            "distributed.scheduler.http.routes": [],
            "distributed.worker.http.routes": [],
            # Recovery is the dispatcher's, so a lost task must fail at once.
            "distributed.scheduler.allowed-failures": 0,
            "distributed.scheduler.no-workers-timeout": "10s",
            "distributed.scheduler.worker-ttl": "20s",
            "distributed.scheduler.work-stealing": False,
            "distributed.scheduler.active-memory-manager.start": False,
            # A segment's memory is torch's, so Dask can neither spill it nor wait it out.
            "distributed.worker.memory.target": False,
            "distributed.worker.memory.spill": False,
            "distributed.worker.memory.pause": False,
            "distributed.worker.profile.enabled": False,
            "distributed.admin.tick.limit": "60s",
            # These only feed the dashboard, and at Dask's rates take a tenth of a core.
            "distributed.admin.tick.interval": "1s",
            "distributed.admin.tick.cycle": "10s",
            "distributed.admin.system-monitor.interval": "10s",
            "distributed.admin.system-monitor.disk": False,
            "distributed.comm.timeouts.connect": "10s",
            # Returning every freed buffer to the system would fault it in again at each step.
            "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 128 << 20,
            "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_THRESHOLD_": 32 << 20,
        }
    )
    logging.getLogger("distributed").setLevel(logging.WARNING)


def nannies(
    prefix: str, hardware: Hardware, memory_limit: str | None, scratch: Path, security: Security
) -> dict[str, dict[str, Any]]:
    """Return the options of each local segment's `Nanny`, by the segment's name."""
    devices = hardware.devices()
    if sys.platform == "linux":
        _fork_segments(scratch)
    limits = [_size(memory_limit)] * len(devices) if memory_limit else memory_limits(devices)
    return {
        f"{prefix}{index}": {
            "nthreads": 1,
            "memory_limit": limits[index],
            "preload": _PRELOADED,
            "local_directory": str(scratch),
            "security": security,
            "protocol": "tls",
            "env": {DEVICE_VARIABLE: device, SHARERS_VARIABLE: str(devices.count(device))},
            "dashboard": False,
            "dashboard_address": "127.0.0.1:0",
            "silence_logs": logging.WARNING,
        }
        for index, device in enumerate(devices)
    }


def _fork_segments(scratch: Path) -> None:
    """Import torch once, in a fork server, and not again for each segment and its replacements.

    The fork server never touches a GPU, so its children can.
    """
    dask.config.set({"distributed.worker.multiprocessing-method": "forkserver"})
    get_mp_context().set_forkserver_preload(_PRELOADED)
    # Its socket goes in scratch, which is cleared after a crash, by a path short enough to bind.
    tempfile.tempdir = f"/proc/{os.getpid()}/fd/{os.open(scratch, os.O_PATH)}"
    multiprocessing.util.get_temp_dir()
    tempfile.tempdir = None


def start(workers: dict[str, dict[str, Any]], listen: str | None, security: Security) -> Client:
    """Start the cluster. Without `listen`, nothing is reachable but from this host."""
    host, port = split_address(listen) if listen else ("127.0.0.1", 0)
    scheduler = {
        "host": host,
        "port": port,
        "protocol": "tls",
        "security": security,
        "dashboard": False,
        "dashboard_address": "127.0.0.1:0",
    }
    cluster = SpecCluster(
        {
            name: {"cls": Nanny, "options": {**o, "host": "127.0.0.1"}}
            for name, o in workers.items()
        },
        {"cls": Scheduler, "options": scheduler},
        security=security,
        shutdown_on_close=False,
    )
    return Client(cluster, security=security, set_as_default=False)


def split_address(address: str) -> tuple[str, int]:
    host, colon, port = address.removeprefix("tls://").rpartition(":")
    if not colon or port.endswith("]"):
        return address.removeprefix("tls://"), DEFAULT_PORT
    if not port.isdecimal() or int(port) > 65535 or "/" in host:
        raise InvalidParameter(f"{shown(address)} is not an address", "Write HOST or HOST:PORT.")
    return host or "0.0.0.0", int(port)


def _size(text: str) -> int:
    try:
        size = parse_bytes(text)
    except ValueError:
        raise InvalidParameter(f"{shown(text)} is not a size", "Write it like 4GB.") from None
    if size < LEAST_BYTES:
        raise InvalidParameter(
            f"a segment needs at least {LEAST_BYTES // 10**6}MB, most of it for torch"
            f" {torch.__version__}, not {text}"
        )
    return size
