"""`python -m pg_automl.service`, which is what `pg-automl serve` runs."""

from __future__ import annotations

import argparse
import contextlib
import importlib
import logging
import os
import signal
import sys
import threading
import time
from pathlib import Path

from distributed import Client

from pg_automl.common.errors import AutomlError, InvalidParameter, Unavailable, WrongState
from pg_automl.data.kinds.pretrained import use_threads
from pg_automl.models.pretrained.hub import Hub
from pg_automl.service.cluster import launch, segment, tls
from pg_automl.service.cluster.devices import Hardware
from pg_automl.service.cluster.dispatcher import Dispatcher
from pg_automl.service.server import Server, check_free
from pg_automl.service.session import SharedState
from pg_automl.service.store import claim_scratch

_START_SECONDS = 600
"""Segments that have not started in this time are given up."""

log = logging.getLogger("pg_automl.service")


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="pg-automl serve")
    for folder in ("--socket", "--scratch", "--state"):
        parser.add_argument(folder, type=Path, required=True)
    Hardware.add_arguments(parser)
    parser.add_argument("--memory-limit")
    parser.add_argument("--allow-uid", type=int, action="append", default=[])
    parser.add_argument("--allow-module", action="append", default=[])
    parser.add_argument("--allow-pretrained", action="append", default=[])
    parser.add_argument("--operations", help="a module that answers the requests of a layer above")
    parser.add_argument("--bundle", type=Path)
    parser.add_argument("--task-timeout", type=float, default=1800)
    parser.add_argument("--data-parallel-across-hosts", action="store_true")
    parser.add_argument("--until-stdin-closes", action="store_true", help="end with the parent")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--listen")
    where.add_argument("--scheduler")
    return parser.parse_args()


def _serve(options: argparse.Namespace, stack: contextlib.ExitStack) -> None:
    check_free(options.socket)
    scratch = stack.enter_context(claim_scratch(options.scratch.resolve()))
    authority = tls.Authority(options.state)
    hardware = Hardware.of(options)
    workers = {}
    if options.scheduler:
        security = tls.security(options.bundle.read_text()) if options.bundle else None
        client = Client(options.scheduler, security=security, set_as_default=False)
    else:
        security = tls.security(authority.issue())
        workers = launch.nannies("", hardware, options.memory_limit, scratch, security)
        if not workers and not options.listen:
            raise InvalidParameter("without --listen, the service needs at least one segment")
        client = launch.start(workers, options.listen, security)
        stack.callback(client.cluster.close)
    stack.callback(client.close)

    def issue_bundle() -> tuple[str, str]:
        if not options.listen:
            raise WrongState("no other host can join this service", "Start it with --listen.")
        return client.scheduler.address, authority.issue()

    dispatcher = Dispatcher(
        client, scratch, options.task_timeout, options.data_parallel_across_hosts
    )
    hub = Hub(options.allow_pretrained)
    use_threads(max(len(workers), 1))
    segment.warm_up(threads=1)
    _await_segments(dispatcher, len(workers))
    device = next((gpu for gpu in hardware.gpus if gpu.startswith("cuda")), "cpu")
    service = SharedState(dispatcher, scratch, issue_bundle, hub, device)
    server = Server(options.socket, service, options.allow_uid)
    stack.callback(options.socket.unlink, missing_ok=True)
    threading.Thread(target=server.serve_forever, name="socket", daemon=True).start()
    log.info("ready at %s", options.socket)
    dispatcher.disconnected.wait()
    raise Unavailable("the connection to the Dask scheduler was lost")


def _await_segments(dispatcher: Dispatcher, count: int) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while time.monotonic() < deadline:
        time.sleep(0.1)
        proxies = dispatcher.proxies()
        if len(proxies) >= count and all(proxy.state != "starting" for proxy in proxies):
            return
    raise Unavailable(f"the segments did not start in {_START_SECONDS} s")


def _end_with_stdin() -> None:
    while os.read(0, 1):
        pass
    os.kill(os.getpid(), signal.SIGTERM)


def main() -> None:
    options = _arguments()
    logging.basicConfig(format="%(asctime)s %(name)s: %(message)s")
    logging.getLogger("pg_automl").setLevel(logging.INFO)
    if options.allow_module:
        os.environ["PG_AUTOML_MODULES"] = ",".join(options.allow_module)
    if options.operations:
        importlib.import_module(options.operations)
    os.umask(0o077)
    launch.configure()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    status = 0
    try:
        with contextlib.ExitStack() as stack:
            if options.until_stdin_closes:
                threading.Thread(target=_end_with_stdin, name="stdin", daemon=True).start()
            _serve(options, stack)
    except KeyboardInterrupt:
        log.info("stopped")
    except (AutomlError, OSError) as error:
        print(error, getattr(error, "hint", None) or "", sep="\n", file=sys.stderr)
        status = 1
    os._exit(status)  # finalising torch under threads that are still in it can abort


if __name__ == "__main__":
    main()
