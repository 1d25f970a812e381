"""Where SQL enters Python. Errors go back as values, for a PL/pgSQL wrapper to raise plainly."""

from __future__ import annotations

import functools
import importlib
import json
from collections.abc import Callable
from typing import Any

from pg_automl.backend.plpython import PlPython
from pg_automl.common.errors import AutomlError, NotPermitted, UndefinedObject, shown
from pg_automl.database.handlers.rowwise import RowPredictor
from pg_automl.database.interface import Database

ENTRIES = {
    "hyperband_schedule": "database.handlers.schedule.hyperband_schedule",
    "automl_fit": "database.handlers.fit.automl_fit",
    "automl_run": "database.handlers.durable.automl_run",
    "automl_predict": "database.handlers.predict.automl_predict",
    "automl_embed": "database.handlers.predict.automl_embed",
    "automl_evaluate": "database.handlers.predict.automl_evaluate",
    "automl_forecast": "database.handlers.forecast.automl_forecast",
    "automl_detect": "database.handlers.detect.automl_detect",
    "automl_importance": "database.handlers.importance.automl_importance",
    "automl_feature_importance": "database.handlers.understanding.automl_feature_importance",
    "automl_drift": "database.handlers.understanding.automl_drift",
    "automl_publish": "database.handlers.publish.automl_publish",
    "automl_promote": "database.handlers.promote.automl_promote",
    "automl_rollback": "database.handlers.promote.automl_rollback",
    "automl_export": "database.handlers.publish.automl_export",
    "automl_drop": "database.handlers.drop.automl_drop",
    "automl_stop": "database.handlers.control.automl_stop",
    "automl_wait": "database.handlers.jobs.automl_wait",
    "_automl_run_job": "database.handlers.jobs.run_job",
    "_automl_job_failed": "database.handlers.jobs.job_failed",
    "train_test_split": "madlib.backend.split.train_test_split",
    "training_preprocessor_dl": "madlib.backend.preprocessing.training_preprocessor_dl",
    "validation_preprocessor_dl": "madlib.backend.preprocessing.validation_preprocessor_dl",
    "gpu_configuration": "madlib.backend.gpus.gpu_configuration",
    "load_model": "madlib.backend.architectures.load_model",
    "load_keras_model": "madlib.backend.architectures.load_model",
    "delete_model": "madlib.backend.architectures.delete_model",
    "delete_keras_model": "madlib.backend.architectures.delete_model",
    "generate_model_configs": "madlib.backend.selection.generate_model_configs",
    "load_model_selection_table": "madlib.backend.selection.load_model_selection_table",
    "load_custom_function": "madlib.backend.functions.load_custom_function",
    "load_top_k_accuracy_function": "madlib.backend.functions.load_top_k_accuracy_function",
    "delete_custom_function": "madlib.backend.functions.delete_custom_function",
    "fit_model": "madlib.backend.fit.fit_model",
    "madlib_keras_fit": "madlib.backend.fit.fit_model",
    "fit_multiple_models": "madlib.backend.fit.fit_multiple_models",
    "madlib_keras_fit_multiple_model": "madlib.backend.fit.fit_multiple_models",
    "madlib_keras_automl": "madlib.backend.automl.madlib_keras_automl",
    "madlib_keras_evaluate": "madlib.backend.predict.madlib_keras_evaluate",
    "madlib_keras_predict": "madlib.backend.predict.madlib_keras_predict",
    "madlib_keras_predict_byom": "madlib.backend.predict.madlib_keras_predict_byom",
    "_automl_models": "database.lifecycle.catalog.models",
    "_automl_progress": "database.handlers.control.progress",
    "_automl_segments": "database.handlers.control.segments",
}
"""Each SQL function's handler. It takes a `Database` and the arguments by name, a bytea one as
`blob`, and returns a JSON value or bytes."""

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
    """Returns a JSON result, a bytea result and a JSON error."""
    try:
        result = _dispatch(PlPython(plpy, library), entry, json.loads(arguments), blob)
    except (AutomlError, plpy.SPIError) as error:
        return None, None, error_as_json(error)
    if isinstance(result, bytes):
        return None, result, None
    return json.dumps(result, ensure_ascii=False), None, None


def call_for_row(plpy: Any, library: str, *arguments: Any) -> tuple[str | None, str | None]:
    """Returns one row's prediction as text, and a JSON error."""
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
    if entry not in ENTRIES:
        raise UndefinedObject(f"pg_automl has no function {shown(entry)}")
    # Everyone may call the gateway, so it must grant no more than the function it stands for.
    if not db.value(_PERMITTED, entry):
        raise NotPermitted(
            f"permission denied for function {entry}", "A superuser can GRANT automl_user TO you."
        )
    return handler_of(entry)(db, **arguments, **({} if blob is None else {"blob": blob}))


def handler_of(entry: str) -> Callable[..., Any]:
    module, _, name = ENTRIES[entry].rpartition(".")
    handler: Callable[..., Any] = getattr(importlib.import_module(f"pg_automl.{module}"), name)
    return handler
