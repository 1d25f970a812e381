"""Commands that run the service, its segments and the runner of jobs."""

from __future__ import annotations

import os
import signal
from pathlib import Path
from typing import Annotated

import typer

from pg_automl.admin import service, system
from pg_automl.admin.cli import common
from pg_automl.admin.runner import JOBS_PER_OWNER, Runner
from pg_automl.admin.sandbox import Sandbox
from pg_automl.common.service_options import ServiceOptions
from pg_automl.protocol.connection import Connection
from pg_automl.protocol.control import IssueBundle

commands = typer.Typer()
_PANEL = "The service and its segments"

Scratch = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Folder for shards and checkpoints.")
]


@commands.command(rich_help_panel=_PANEL)
def serve(
    socket: common.Socket = None,
    server_user: Annotated[
        str | None,
        typer.Option(metavar="USER", help="The account PostgreSQL runs as. Default: postgres."),
    ] = None,
    scratch: Scratch = None,
    state: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Folder for the TLS authority.")
    ] = None,
    segments: common.Segments = None,
    device: common.Device = None,
    segments_per_gpu: common.SegmentsPerGpu = None,
    memory_limit: common.MemoryLimit = None,
    listen: common.Listen = None,
    data_parallel_across_hosts: common.AcrossHosts = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Use this existing Dask cluster.")
    ] = None,
    bundle: Annotated[
        Path | None,
        typer.Option(exists=True, dir_okay=False, help="TLS credentials for --scheduler."),
    ] = None,
    allow_module: common.AllowModule = None,
    allow_pretrained: common.AllowPretrained = None,
    task_timeout: common.TaskTimeout = None,
) -> None:
    """Run the service in the foreground, for an existing server."""
    server = system.Account.find(server_user) if server_user else system.Account.lookup("postgres")
    socket = (socket or service.default_socket()).absolute()
    service.prepare_socket_folder(socket.parent, server)
    scratch = scratch or system.cache_folder() / "scratch"
    state = state or system.data_folder() / "state"
    for folder in (scratch, state):
        with system.readable_by_all():
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    options = ServiceOptions(
        segments=segments,
        device=device,
        segments_per_gpu=segments_per_gpu,
        memory_limit=memory_limit,
        listen=listen,
        data_parallel_across_hosts=data_parallel_across_hosts,
        scheduler=scheduler,
        bundle=os.fspath(bundle) if bundle else None,
        allow_module=allow_module,
        allow_pretrained=allow_pretrained,
        task_timeout=task_timeout,
    )
    # Root could become the service's user in any case; this lets `sudo pg-automl bundle` in.
    allowed = [0, server.uid] if server else [0]
    common.become(service.service_command(socket, scratch, state, allowed, options))


@commands.command(rich_help_panel=_PANEL)
def bundle(
    output: Annotated[Path, typer.Option("--output", "-o", dir_okay=False, help="File to write.")],
    socket: Annotated[
        Path | None,
        typer.Option(help="The service's socket. Default: a running sandbox's, else `serve`'s."),
    ] = None,
) -> None:
    """Write the TLS credentials with which a segment on another host joins."""
    if socket is None:
        sandbox = Sandbox()
        socket = sandbox.socket if sandbox.service_pid else service.default_socket()
    with Connection(str(socket)) as connection:
        reply = connection.call(IssueBundle())
    system.write_file(output, reply.pem, 0o600)
    print(f"Wrote {output}. Whoever has it can run code on every segment, so keep it private.")
    print(f"On the other host: pg-automl worker {reply.address} --bundle {output.name}")


@commands.command(rich_help_panel=_PANEL)
def worker(
    address: Annotated[str, typer.Argument(help="The address that `bundle` printed.")],
    bundle: Annotated[
        Path, typer.Option(exists=True, dir_okay=False, help="The file that `bundle` wrote.")
    ],
    scratch: Scratch = None,
    segments: common.Segments = None,
    device: common.Device = None,
    segments_per_gpu: common.SegmentsPerGpu = None,
    memory_limit: common.MemoryLimit = None,
    allow_pretrained: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Has no effect: the service runs pretrained networks."),
    ] = None,
) -> None:
    """Run segments on this host for a service on another."""
    hardware = {"segments": segments, "device": device, "segments_per_gpu": segments_per_gpu}
    common.become(
        service.worker_command(
            address, bundle=bundle, scratch=scratch, memory_limit=memory_limit, **hardware
        )
    )


@commands.command(rich_help_panel="Searches")
def runner(
    dsn: common.Dsn = None,
    all_databases: Annotated[
        bool, typer.Option("--all-databases", help="Serve every database of that server.")
    ] = False,
    jobs_per_owner: Annotated[
        int, typer.Option(min=1, help="How many jobs of one role run at once.")
    ] = JOBS_PER_OWNER,
) -> None:
    """Run background jobs, each logged in as its owner, until stopped."""
    running = Runner(common.resolve_dsn(dsn), all_databases, jobs_per_owner)
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, lambda *_: running.stop())
    running.run()
