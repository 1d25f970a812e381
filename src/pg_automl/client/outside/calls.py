"""Doing what a routine's SQL wrapper does: type its arguments, and call its handler."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from pg_automl.backend.gateway import handler_of
from pg_automl.client.outside.database import ConnectionLost, Link, Psycopg
from pg_automl.client.outside.service import NotStarted, ServiceProcess
from pg_automl.common.errors import NotSupported
from pg_automl.common.routines.declaration import Routine
from pg_automl.database.handlers.rowwise import RowPredictor
from pg_automl.database.interface import Database, quote
from pg_automl.database.lifecycle.replacing import successor
from pg_automl.database.names import locate
from pg_automl.database.relation import Relation

T = TypeVar("T")
_ONLY_ASKING = ("_automl_progress", "automl_stop")
"""A service that started for them would have no fit to tell of."""


def refuse_jobs(name: str, given: Mapping[str, Any]) -> None:
    if name == "automl_wait" or given.get("background"):
        raise NotSupported(
            "background jobs need the pg_automl extension, and its service",
            "Plan the search with run => false, and leave `pg-automl run` running.",
        )


_ONLY_IN_QUERIES = ("label", "proba", "value")
"""A program has these answers from the model that it loads."""


def call(link: Link, service: ServiceProcess, routine: Routine, given: Mapping[str, Any]) -> Any:
    """Return what its handler returns."""
    db = Psycopg(link, service, starts_service=routine.name not in _ONLY_ASKING)
    if routine.row_answer in _ONLY_IN_QUERIES:
        raise NotSupported(f"{routine.name} needs the pg_automl extension")
    if routine.row_answer:
        return _in_transaction(db, service, lambda: _for_row(db, str(routine.row_answer), given))
    handler = handler_of(routine.name)
    if routine.commits:
        arguments = _in_transaction(db, service, lambda: _arguments(db, routine, given))
        return _run(db, service, handler, arguments)
    return _in_transaction(db, service, lambda: handler(db, **_arguments(db, routine, given)))


def _in_transaction(db: Psycopg, service: ServiceProcess, work: Callable[[], T]) -> T:
    """The service starts only once it is asked for, so that a mistake is told at once. The work
    then begins afresh, so that the wait is no part of its `max_seconds`."""
    while True:
        try:
            with db.transaction():
                return work()
        except NotStarted:
            db.notify("starting the segments")
            service.start()


def _arguments(db: Database, routine: Routine, given: Mapping[str, Any]) -> dict[str, Any]:
    """The server reads each value as its declared type, and supplies the defaults."""
    declared = {argument.name: argument for argument in routine.arguments}
    places = {name: f"${place}" for place, name in enumerate(given, start=1)}
    listed = ", ".join(
        f"{places.get(name) or argument.default}::{argument.type} AS {quote(name)}"
        for name, argument in declared.items()
    )
    query = f"SELECT {routine.json_arguments} AS arguments FROM (SELECT {listed}) given"
    found = db.prepare(query, *(declared[name].type for name in given))(*given.values())
    return dict(json.loads(found[0]["arguments"]))


def _for_row(db: Database, wanted: str, given: Mapping[str, Any]) -> Any:
    number = given.get("level", given.get("within"))
    level = None if number is None else str(number)
    model = given["model_table"]
    text = given["input"]
    options = given.get("options")
    predictor = RowPredictor(db)
    return json.loads(predictor.answer(wanted, model, text, None, level, None, options) or "[]")


def _run(
    db: Psycopg,
    service: ServiceProcess,
    handler: Callable[..., None],
    arguments: dict[str, Any],
) -> None:
    """After a lost connection, go on from the last commit with what is left of the request."""
    model = arguments["model_table"]
    plan = _in_transaction(db, service, lambda: _plan(db, model))
    given = arguments["max_seconds"]
    deadline = None
    seconds = plan.get("max_seconds") if given is None else given

    def run() -> None:
        nonlocal deadline
        if _plan(db, model) != plan:
            arguments["more_sweeps"] = 0  # they have been added
        if deadline:
            arguments["max_seconds"] = max(deadline - time.monotonic(), 0)
        elif service.started and isinstance(seconds, int | float):
            deadline = time.monotonic() + seconds
        handler(db, **arguments)

    while True:
        try:
            return _in_transaction(db, service, run)
        except ConnectionLost as lost:
            db.reconnect(lost)


def _plan(db: Database, model_table: str) -> dict[str, Any]:
    """Return a search's plan. It is empty where there is none, which the handler explains."""
    model = Relation.named(db, model_table)
    summary = locate(db, (successor(db, model) or model).table.sibling("_summary"))
    if summary is None or not Relation(db, summary).has("plan"):
        return {}
    plan = json.loads(db.value(f"SELECT pg_catalog.to_jsonb(plan) FROM {summary}") or "null")
    return plan if isinstance(plan, dict) else {}
