"""Commands for the sandbox."""

from __future__ import annotations

import os

import typer
from rich import filesize

from pg_automl.admin import demo as tour
from pg_automl.admin import service
from pg_automl.admin.cli import common
from pg_automl.admin.sandbox import DATABASE, Sandbox
from pg_automl.admin.sandbox.server import PORT, SUPERUSER
from pg_automl.common.errors import AutomlError

commands = typer.Typer()
_PANEL = "The sandbox: a private server and service"
_NOT_RUNNING = 3  # as pg_ctl and systemctl say it


@commands.command(rich_help_panel=_PANEL)
def demo() -> None:
    """Start the sandbox, and search for a model of smartwatch signals."""
    sandbox = Sandbox().up()
    with common.connect(sandbox.dsn) as db:
        common.print_notices(db)
        tour.load(db)
        for title, statement in tour.STEPS:
            common.console.print(f"\n-- {title}", style="bold", soft_wrap=True)
            common.console.print(f"{statement};", style="cyan", soft_wrap=True)
            cursor = db.execute(statement)
            common.print_table([column.name for column in cursor.description or []], cursor)
    print(f"\n{tour.CREDIT}\n")
    print(f"Explore the tables:  {sandbox.command_line('psql')}")
    print(f"Stop the sandbox:    {sandbox.command_line('down')}")


@commands.command(rich_help_panel=_PANEL)
def up(
    segments: common.Segments = None,
    device: common.Device = None,
    segments_per_gpu: common.SegmentsPerGpu = None,
    memory_limit: common.MemoryLimit = None,
    listen: common.Listen = None,
    data_parallel_across_hosts: common.AcrossHosts = None,
    allow_module: common.AllowModule = None,
    allow_pretrained: common.AllowPretrained = None,
    task_timeout: common.TaskTimeout = None,
) -> None:
    """Start the sandbox, or repair it. Returns when fits can run."""
    sandbox = Sandbox().up(
        segments=segments,
        device=device,
        segments_per_gpu=segments_per_gpu,
        memory_limit=memory_limit,
        listen=listen,
        data_parallel_across_hosts=data_parallel_across_hosts,
        allow_module=allow_module or None,
        allow_pretrained=allow_pretrained or None,
        task_timeout=task_timeout,
    )
    print(f"The sandbox is up. Open it with: {sandbox.command_line('psql')}")


@commands.command(rich_help_panel=_PANEL)
def down() -> None:
    """Stop the sandbox. Its data stays."""
    sandbox = Sandbox()
    sandbox.down()
    print(f"The sandbox in {sandbox.home} is down.")


@commands.command(rich_help_panel=_PANEL)
def status() -> None:
    """Show what is running. Exits with 3 unless fits can run."""
    sandbox = Sandbox()
    print(f"home:    {sandbox.home}")
    pid = sandbox.server_pid
    if pid:
        print(f"server:  PostgreSQL {sandbox.installation.version}, pid {pid}")
    else:
        print("server:  stopped")
    print(f"runner:  pid {sandbox.runner_pid}" if sandbox.runner_pid else "runner:  stopped")
    try:
        report = service.status(sandbox.socket)
    except AutomlError:
        report = None
        print(f"service: {'not answering' if sandbox.service_pid else 'stopped'}")
    if report:
        print(f"service: {report.version}, pid {report.pid}, fits running: {report.fits}")
        columns = ["segment", "host", "device", "memory", "state"]
        rows = [{**vars(row), "memory": _size(row.memory)} for row in report.segments]
        common.print_table(columns, ([row[name] for name in columns] for row in rows))
    if not (pid and report):
        print(f"Start it with: {sandbox.command_line('up')}")
        raise typer.Exit(_NOT_RUNNING)


def _size(memory: int | None) -> str:
    return filesize.decimal(memory) if memory else "no limit"


@commands.command(rich_help_panel=_PANEL)
def dsn() -> None:
    """Print a superuser's connection string."""
    print(common.resolve_dsn(None))


@commands.command(
    rich_help_panel=_PANEL,
    context_settings={"allow_extra_args": True, "ignore_unknown_options": True},
    add_help_option=False,
)
def psql(context: typer.Context) -> None:
    """Open psql in the sandbox. Arguments go to psql."""
    sandbox = Sandbox()
    sandbox.require_running()
    installation = sandbox.installation
    # As defaults in the environment, so that psql's own -d and -U still work.
    target = {
        "PGHOST": str(sandbox.server.socket_folder),
        "PGPORT": str(PORT),
        "PGUSER": SUPERUSER,
        "PGDATABASE": DATABASE,
    }
    for overriding in ("PGSERVICE", "PGHOSTADDR"):
        os.environ.pop(overriding, None)
    common.become(
        [str(installation.bindir / "psql"), *context.args], {**installation.libraries(), **target}
    )
