"""The command that runs background jobs."""

from __future__ import annotations

import signal
from typing import Annotated

import typer

from pg_automl.admin.cli import common
from pg_automl.admin.runner import JOBS_PER_OWNER, Runner

commands = typer.Typer()
_PANEL = "Searches"


@commands.command(rich_help_panel=_PANEL)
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
