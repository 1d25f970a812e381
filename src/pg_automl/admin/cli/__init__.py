"""The `pg-automl` command. Each module holds the commands of one topic, and lists them."""

from __future__ import annotations

import logging
import sys
from typing import Annotated

import psycopg
import typer

from pg_automl import __version__
from pg_automl.admin.cli import calls, results, sandbox, server, service
from pg_automl.admin.cli.common import complain
from pg_automl.common.errors import AutomlError

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for topic in (sandbox, calls, results, server, service):
    app.add_typer(topic.commands)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"pg-automl {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version)
    ] = False,
) -> None:
    """Tune and train PyTorch models from SQL."""


def main() -> None:
    progress = logging.getLogger("pg_automl.admin")
    progress.addHandler(logging.StreamHandler())
    progress.setLevel(logging.INFO)
    try:
        app(prog_name="pg-automl")
    except AutomlError as error:
        complain(error.message, error.detail, error.hint)
    except psycopg.Error as error:
        found = error.diag
        complain(found.message_primary or str(error), found.message_detail, found.message_hint)
    except OSError as error:
        complain(str(error))
    sys.exit(1)  # on success, the app has exited by itself
