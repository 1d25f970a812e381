"""Where SQL enters Python. Errors go back as values, for a PL/pgSQL wrapper to raise plainly."""

from __future__ import annotations

import functools
import importlib
import json
from collections.abc import Callable
from typing import Any

from pg_automl.backend.plpython import PlPython
from pg_automl.common.errors import AutomlError, NotPermitted, UndefinedObject, shown
from pg_automl.common.routines import HANDLERS, forms_of
from pg_automl.database.handlers.rowwise import RowPredictor
from pg_automl.database.interface import Database

# Operators are qualified too: the caller's search_path must have no say in a privilege.
_PERMITTED = """
SELECT pg_catalog.bool_or(pg_catalog.has_function_privilege(p.oid, 'EXECUTE'))
FROM pg_catalog.pg_extension e
JOIN pg_catalog.pg_depend d ON d.refobjid OPERATOR(pg_catalog.=) e.oid
JOIN pg_catalog.pg_proc p
  ON p.oid OPERATOR(pg_catalog.=) d.objid AND p.tableoid OPERATOR(pg_catalog.=) d.classid
WHERE e.extname OPERATOR(pg_catalog.=) 'pg_automl' AND d.deptype OPERATOR(pg_catalog.=) 'e'
  AND p.proname OPERATOR(pg_catalog.=) $1::pg_catalog.name
"""


def call(
    plpy: Any, library: str, entry: str, arguments: str, blob: bytes | None
) -> tuple[str | None, bytes | None, str | None]:
    """Run a handler. Return a JSON result, a bytea result and a JSON error."""
    try:
        result = _dispatch(PlPython(plpy, library), entry, json.loads(arguments), blob)
    except (AutomlError, plpy.SPIError) as error:
        return None, None, error_as_json(error)
    if isinstance(result, bytes):
        return None, result, None
    return json.dumps(result, ensure_ascii=False), None, None


def call_for_chunks(
    plpy: Any, library: str, entry: str, arguments: str
) -> list[tuple[list[str] | None, str | None]]:
    """Run the handler of a `chunked` routine. Return its chunks, or else a JSON error."""
    try:
        if not any(routine.chunked for routine in forms_of(entry)):
            raise UndefinedObject(f"pg_automl has no function {shown(entry)} that gives chunks")
        chunks = _dispatch(PlPython(plpy, library), entry, json.loads(arguments), None)
    except (AutomlError, plpy.SPIError) as error:
        return [(None, error_as_json(error))]
    return [(texts, None) for texts in chunks]


def call_for_row(plpy: Any, library: str, *arguments: Any) -> tuple[str | None, str | None]:
    """Return one row's prediction as text, and a JSON error."""
    try:
        return _row_predictor(plpy, library).answer(*arguments), None
    except (AutomlError, plpy.SPIError) as error:
        return None, error_as_json(error)


@functools.cache
def _row_predictor(plpy: Any, library: str) -> RowPredictor:
    return RowPredictor(PlPython(plpy, library))


def error_as_json(error: Any) -> str:
    """Ours, or one of PostgreSQL's with its own SQLSTATE; a cancel leaves this way too."""
    if isinstance(error, AutomlError):
        fields = error.to_json()
    else:
        detail, hint = getattr(error, "spidata", (None,) * 3)[1:3]
        sqlstate = getattr(error, "sqlstate", "XX000")
        fields = {"sqlstate": sqlstate, "message": str(error), "hint": hint, "detail": detail}
    storable = {key: text and text.replace("\0", " ") for key, text in fields.items()}
    return json.dumps(storable, ensure_ascii=False)


def _dispatch(db: Database, entry: str, arguments: dict[str, Any], blob: bytes | None) -> Any:
    if entry not in HANDLERS:
        raise UndefinedObject(f"pg_automl has no function {shown(entry)}")
    # Everyone may call the gateway, so it must grant no more than the function it stands for.
    if not db.value(_PERMITTED, entry):
        raise NotPermitted(
            f"permission denied for function {entry}", "A superuser can GRANT automl_user TO you."
        )
    return handler_of(entry)(db, **arguments, **({} if blob is None else {"blob": blob}))


def handler_of(entry: str) -> Callable[..., Any]:
    module, _, name = HANDLERS[entry].rpartition(".")
    handler: Callable[..., Any] = getattr(importlib.import_module(f"pg_automl.{module}"), name)
    return handler
