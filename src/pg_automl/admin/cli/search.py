"""Commands that drive a search."""

from __future__ import annotations

import signal
import sys
from typing import Annotated

import typer
from psycopg import sql

from pg_automl.admin import extension
from pg_automl.admin.cli import common
from pg_automl.admin.runner import JOBS_PER_OWNER, Runner

commands = typer.Typer()
_PANEL = "Searches"
_INTERRUPTED = 130


@commands.command(rich_help_panel=_PANEL)
def run(
    model: Annotated[str, typer.Argument(help="The model table of a planned search.")],
    more_sweeps: Annotated[int, typer.Option(min=0, help="Sweeps to add to the search.")] = 0,
    max_seconds: Annotated[
        float | None, typer.Option(help="Stop in good order after this much training.")
    ] = None,
    dsn: common.Dsn = None,
) -> None:
    """Start, resume or extend a durable search. Ctrl-C interrupts it; run again to go on."""
    # psycopg cancels the statement on KeyboardInterrupt. A shell starts background jobs with
    # SIGINT ignored, so that is set too.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.default_int_handler)
    with common.connect(dsn) as db:
        common.print_notices(db)
        call = sql.SQL("CALL {}(%s::text, more_sweeps => %s::int, max_seconds => %s::float8)")
        procedure = extension.qualified(db, "automl_run")
        try:
            db.execute(call.format(procedure), [model, more_sweeps, max_seconds])
        except KeyboardInterrupt:
            print("Interrupted. What was committed stays; run it again to go on.", file=sys.stderr)
            raise typer.Exit(_INTERRUPTED) from None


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
