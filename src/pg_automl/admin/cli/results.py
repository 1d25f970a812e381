"""Commands that show a search, or take a model out of it."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import Annotated

import typer

from pg_automl.admin.cli import common
from pg_automl.common.errors import InvalidParameter, choose, shown

# The client is imported inside each command, or SQLAlchemy would slow the start of all the others.

commands = typer.Typer()
_PANEL = "Searches"
_FORMATS = ("onnx", "safetensors", "sql", "tensorboard")
Model = Annotated[str, typer.Argument(help="The model table.")]


@commands.command(rich_help_panel=_PANEL)
def watch(
    model: Model,
    top: Annotated[int, typer.Option(min=1, help="Trials to list.")] = 10,
    once: Annotated[bool, typer.Option("--once", help="Show it now, and do not wait.")] = False,
    dsn: common.Dsn = None,
) -> None:
    """Show a search's progress and leaderboard until it ends. Ctrl-C leaves it running."""
    from pg_automl.client import terminal

    with common.session(dsn) as db, contextlib.suppress(KeyboardInterrupt):
        terminal.watch(db, model, common.console, top, once)


@commands.command(rich_help_panel=_PANEL)
def report(
    model: Model,
    output: Annotated[Path, typer.Option("--output", "-o", help="The HTML file to write.")],
    table: Annotated[
        str | None, typer.Option(help="Rows with known targets, to set predictions against.")
    ] = None,
    dsn: common.Dsn = None,
) -> None:
    """Write one self-contained HTML page about a search."""
    from pg_automl.client.report import page

    with common.session(dsn) as db:
        output.write_text(page.write(db, model, table), encoding="utf-8")
    print(f"Wrote {output}")


@commands.command(rich_help_panel=_PANEL)
def export(
    model: Model,
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The file to write; for tensorboard, a folder.")
    ],
    format: Annotated[
        str | None,
        typer.Option(help="onnx, safetensors, sql or tensorboard. Default: by the file's suffix."),
    ] = None,
    mst_key: Annotated[int | None, typer.Option(help="The model. Default: the winner.")] = None,
    options: Annotated[
        str | None, typer.Option(help='For sql: JSON, such as {"function_name": "churn_risk"}.')
    ] = None,
    dsn: common.Dsn = None,
) -> None:
    """Write a model as ONNX, safetensors or SQL, or a search as TensorBoard logs."""
    from pg_automl.client import search, tensorboard

    if format is None and output.suffix[1:].lower() not in _FORMATS:
        raise InvalidParameter(
            f"the name {shown(output.name)} does not say which format to write",
            "End it in .onnx, .safetensors or .sql, or pass --format.",
        )
    format = choose("export format", format or output.suffix[1:], _FORMATS)
    if format == "tensorboard" and mst_key is not None:
        raise InvalidParameter("TensorBoard logs hold every trial, so they take no --mst-key")
    if format != "sql" and options is not None:
        raise InvalidParameter("--options is for the format sql")
    with common.session(dsn) as db:
        if format == "tensorboard":
            runs = tensorboard.write(search.Search(db, model), output)
            print(f"Wrote {runs} runs. See them with: tensorboard --logdir {output}")
        else:
            arguments = {"model_table": model, "format": format, "mst_key": mst_key}
            arguments["options"] = options
            size = output.write_bytes(db.call("automl_export", arguments)[0][0])
            print(f"Wrote {output} ({size:,} bytes)")
