"""`python -m pg_automl.service.worker`: segments that join a service from another host."""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import os
import signal
import socket
import sys
import tempfile
from pathlib import Path

from distributed import Nanny, connect

from pg_automl.common.errors import AutomlError, Unavailable
from pg_automl.service.cluster import launch, tls
from pg_automl.service.cluster.devices import Hardware
from pg_automl.service.store import claim_scratch

_START_SECONDS = 600
"""Segments that have not started in this time are given up."""


def main() -> None:
    parser = argparse.ArgumentParser(prog="pg-automl worker")
    parser.add_argument("address")
    parser.add_argument("--bundle", type=Path, required=True)
    parser.add_argument("--scratch", type=Path)
    Hardware.add_arguments(parser)
    parser.add_argument("--memory-limit")
    options = parser.parse_args()
    launch.configure()
    try:
        root = options.scratch or Path(tempfile.gettempdir()) / f"pg_automl-{os.getuid()}"
        with claim_scratch(root) as scratch, contextlib.suppress(asyncio.CancelledError):
            asyncio.run(_serve(options, scratch))
    except (AutomlError, OSError) as error:
        print(error, getattr(error, "hint", None) or "", sep="\n", file=sys.stderr)
        os._exit(1)
    os._exit(0)  # multiprocessing would otherwise look for its folder, which went with scratch


async def _serve(options: argparse.Namespace, scratch: Path) -> None:
    security = tls.security(options.bundle.read_text(errors="replace"))
    address = "tls://{}:{}".format(*launch.split_address(options.address))
    try:
        await (await connect(address, **security.get_connection_args("worker"))).close()
    except OSError as error:
        raise Unavailable(
            f"cannot join {address}: {error.__cause__ or error}",
            "The service must run with --listen, and the bundle must be one that it issued.",
        ) from None
    task = asyncio.current_task()
    assert task
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    prefix = f"{socket.gethostname()}-{os.getpid()}-"
    specs = launch.nannies(prefix, Hardware.of(options), options.memory_limit, scratch, security)
    nannies = [
        Nanny(address, name=name, death_timeout=_START_SECONDS, **spec)
        for name, spec in specs.items()
    ]
    try:
        await asyncio.gather(*(nanny.start() for nanny in nannies))
        print(f"joined {address} as {', '.join(specs)}", flush=True)
        await asyncio.gather(*(nanny.finished() for nanny in nannies))
    finally:
        await asyncio.gather(*(nanny.close() for nanny in nannies))
    raise Unavailable(f"the service at {address} has gone")


if __name__ == "__main__":
    main()
