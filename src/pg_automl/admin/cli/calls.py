"""Commands that each call one routine. Their options are its declared arguments."""

from __future__ import annotations

import contextlib
import inspect
import signal
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pg_automl.admin.cli import common
from pg_automl.admin.cli.arguments import PANELS, POSITIONAL
from pg_automl.common.errors import counted
from pg_automl.common.layout import Notice
from pg_automl.common.routines import forms_of
from pg_automl.common.routines.declaration import Argument

if TYPE_CHECKING:
    from pg_automl.client.database import ClientConnection

commands = typer.Typer()
Command = Callable[["ClientConnection", dict[str, Any]], None]

_INTERRUPTED = 130
"""A shell gives this exit status after Ctrl-C."""
_TYPES = {"integer": int, "float8": float, "boolean": bool}
_HERE = "Working on this machine, as it does where the database has no extension"
_SERVICE: dict[str, tuple[Any, str, str]] = {
    "segments": (int, "N", "Segments to start. Default: one per core, the GPUs' among them."),
    "device": (str, "NAME", "auto; cpu, which ignores GPUs; or cuda, which insists on one."),
    "segments_per_gpu": (int, "N", "Segments that share a GPU. Default: 2."),
    "memory_limit": (str, "SIZE", "Memory for each segment, such as 4GB."),
    "scratch": (Path, "DIR", "Folder for shards and checkpoints. Default: a temporary one."),
    "scheduler": (str, "ADDRESS", "Use this Dask cluster, and start no segments."),
    "bundle": (Path, "FILE", "TLS credentials for --scheduler."),
    "allow_module": (list[str], "NAME", "A Python module that models may come from."),
    "allow_pretrained": (list[str], "NAME", "A pretrained network that a fit may name."),
    "socket": (Path, "PATH", "Use the service that is running there, and start none."),
}


def _calls(routine: str) -> Callable[[Command], Command]:
    """Register a command, with the routine's arguments. It gets a connection and their values."""
    (form,) = forms_of(routine)
    parameters = [_parameter(argument) for argument in form.arguments]
    order = [*POSITIONAL, *(name for texts in PANELS.values() for name in texts)]
    parameters.sort(key=lambda p: 0 if p.name in POSITIONAL else order.index(p.name))
    parameters.append(_named("dsn", common.Dsn))
    for name, (kind, metavar, text) in _SERVICE.items():
        option = typer.Option(metavar=metavar, help=text, rich_help_panel=_HERE)
        parameters.append(_named(name, Annotated[kind | None, option]))

    def register(command: Command) -> Command:
        def invoke(dsn: str | None, **given: Any) -> None:
            service = {name: given.pop(name) for name in _SERVICE}
            for argument in form.arguments:
                if argument.type.endswith("[]") and given[argument.name]:
                    given[argument.name] = "{" + given[argument.name].strip("{}") + "}"
            with _interruptible(routine), common.session(dsn, **service) as db, db.hearing(_print):
                command(db, given)

        invoke.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        invoke.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        commands.command(command.__name__, help=command.__doc__, rich_help_panel="Searches")(invoke)
        return command

    return register


def _parameter(argument: Argument) -> inspect.Parameter:
    if argument.default is None:
        metavar, text = POSITIONAL[argument.name]
        required = Annotated[str, typer.Argument(metavar=metavar, help=text)]
        return _named(argument.name, required, inspect.Parameter.empty)
    panel = next(panel for panel, texts in PANELS.items() if argument.name in texts)
    option = typer.Option(help=PANELS[panel][argument.name], rich_help_panel=panel)
    return _named(argument.name, Annotated[_TYPES.get(argument.type, str) | None, option])


def _named(name: str, annotation: Any, default: Any = None) -> inspect.Parameter:
    kind = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(name, kind, default=default, annotation=annotation)


@contextlib.contextmanager
def _interruptible(routine: str) -> Iterator[None]:
    # psycopg cancels the statement on KeyboardInterrupt. A shell starts background jobs with
    # SIGINT ignored, so that is set too.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.default_int_handler)
    try:
        yield
    except KeyboardInterrupt:
        message = "Interrupted."
        if routine == "automl_run":
            message += " What was committed stays; run it again to go on."
        print(message, file=sys.stderr)
        raise typer.Exit(_INTERRUPTED) from None


def _print(notice: Notice) -> None:
    print(f"{'WARNING' if notice.warning else 'NOTICE'}:  {notice.text}", flush=True)


def _progress_bar(db: ClientConnection, model: str) -> contextlib.AbstractContextManager[None]:
    from pg_automl.client import terminal

    if not common.console.is_terminal:
        return contextlib.nullcontext()
    return terminal.progress_bar(db, model, common.console)


def _write(db: ClientConnection, routine: str, given: Mapping[str, Any]) -> None:
    count = db.call(routine, given)[0][0]
    print(f"Wrote {counted(count, 'row')} to {given['output_table']}")


@_calls("automl_fit")
def fit(db: ClientConnection, given: dict[str, Any]) -> None:
    """Search for the best model of a table.

    For example: pg-automl fit customers churn --target churned --max-seconds 60
    """
    with _progress_bar(db, given["model_output_table"]):
        rows = db.call("automl_fit", given)
    common.print_table(rows.columns, rows)


@_calls("automl_run")
def run(db: ClientConnection, given: dict[str, Any]) -> None:
    """Start, resume or extend a durable search. Ctrl-C interrupts it; run again to go on."""
    with _progress_bar(db, given["model_table"]):
        db.call("automl_run", given, "CALL")


@_calls("automl_predict")
def predict(db: ClientConnection, given: dict[str, Any]) -> None:
    """Write a prediction for each row into a table."""
    _write(db, "automl_predict", given)


@_calls("automl_forecast")
def forecast(db: ClientConnection, given: dict[str, Any]) -> None:
    """Write the next steps of each series into a table."""
    _write(db, "automl_forecast", given)


@_calls("automl_detect")
def detect(db: ClientConnection, given: dict[str, Any]) -> None:
    """Write an anomaly score for each row into a table."""
    _write(db, "automl_detect", given)


@_calls("automl_evaluate")
def evaluate(db: ClientConnection, given: dict[str, Any]) -> None:
    """Score a model on rows whose targets are known."""
    rows = db.call("automl_evaluate", given)
    common.print_table(rows.columns, rows)


@_calls("automl_compile")
def compile(db: ClientConnection, given: dict[str, Any]) -> None:
    """Turn a model into SQL functions that need no extension.

    For example: pg-automl compile churn churn_risk customers --options '{"replace": true}'
    """
    rows = db.call("automl_compile", given)
    common.print_table(rows.columns, rows)


@commands.command(rich_help_panel="Searches")
def models(dsn: common.Dsn = None) -> None:
    """List the models that you may read."""
    with common.session(dsn) as db:
        rows = db.view("automl_models")
    shown = ("model_table", "target", "family", "objective", "score", "state")
    common.print_table(
        (*shown, "created"),
        (
            [*(getattr(row, name) for name in shown), row.created and f"{row.created:%F %R}"]
            for row in rows
        ),
    )
