"""What the commands share: options, connecting, and printing."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NoReturn

import psycopg
import typer
from rich import box
from rich.console import Console
from rich.table import Table

from pg_automl.admin import installer
from pg_automl.admin.sandbox import Sandbox

if TYPE_CHECKING:
    from pg_automl.client.database import ClientConnection

# Names and messages come from users, so nothing printed is read as markup.
console = Console(markup=False, highlight=False, emoji=False)

Dsn = Annotated[
    str | None,
    typer.Option(
        envvar="PG_AUTOML_DSN", help="The database's connection string. Default: the sandbox."
    ),
]
Socket = Annotated[
    Path | None,
    typer.Option(help="The service's socket. Default under root: /run/pg_automl/service.sock."),
]
Segments = Annotated[
    int | None,
    typer.Option(min=0, help="Local segments. Default: one per core, as far as memory allows."),
]
Device = Annotated[
    Literal["auto", "cpu", "cuda"] | None,
    typer.Option(help="cpu ignores GPUs, and cuda insists on one. Default: auto."),
]
SegmentsPerGpu = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="Segments that share a GPU. Default: 2.")
]
MemoryLimit = Annotated[
    str | None, typer.Option(metavar="SIZE", help="Memory for each segment, such as 4GB.")
]
Listen = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="Let segments on other hosts join at HOST:PORT."),
]
AcrossHosts = Annotated[
    bool | None,
    typer.Option(
        "--data-parallel-across-hosts",
        help="Let data_parallel send gradients between hosts, unencrypted.",
    ),
]
AllowModule = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME", help="A Python module that models may come from. Repeatable."),
]
AllowPretrained = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME",
        help="A network that fits may name: on Hugging Face, or an absolute folder. Repeatable.",
    ),
]
TaskTimeout = Annotated[
    float | None,
    typer.Option(metavar="SECONDS", help="Replace a segment whose task takes longer than this."),
]


def resolve_dsn(dsn: str | None) -> str:
    if dsn is not None:
        return dsn
    sandbox = Sandbox()
    sandbox.require_running()
    return sandbox.dsn


def connect(dsn: str | None) -> psycopg.Connection:
    """An autocommit connection to `dsn`, or to the sandbox."""
    return installer.connect(resolve_dsn(dsn), fallback_application_name="pg-automl")


@contextlib.contextmanager
def session(dsn: str | None, **service: Any) -> Iterator[ClientConnection]:
    """The client's connection. `service` has the fields of its `Service`, None where not given."""
    # Imported here, or SQLAlchemy would slow the start of every command.
    from pg_automl.client import database
    from pg_automl.client.outside.service import Service, ServiceProcess

    given = {name: value for name, value in service.items() if value not in (None, [])}
    process = ServiceProcess(Service(**given) if given else None)
    engine = database.engine_for(resolve_dsn(dsn))
    try:
        with database.session(engine, process) as db:
            yield db
    finally:
        process.stop()
        engine.dispose()


def print_notices(db: psycopg.Connection) -> None:
    """Print the server's notices as they come; a search reports its progress in them."""
    db.add_notice_handler(
        lambda notice: print(f"{notice.severity}:  {notice.message_primary}", flush=True)
    )


def become(command: Sequence[str], environment: Mapping[str, str] | None = None) -> NoReturn:
    """Replace this process, so that signals and the exit status are the program's own."""
    sys.stdout.flush()
    os.execve(command[0], list(command), {**os.environ, **(environment or {})})


def complain(message: str, detail: str | None = None, hint: str | None = None) -> None:
    for label, text in (("error", message), ("detail", detail), ("hint", hint)):
        if text:
            print(f"{label}: {text.strip()}", file=sys.stderr)


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False)
    for column in table.columns:
        column.overflow = "fold"  # a name that is cut short cannot be typed
    for row in rows:
        table.add_row(*map(_cell, row))
    console.print(table)


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.4g}"
    return "" if value is None else str(value)
