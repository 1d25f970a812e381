"""`automl_compile`, and the script that `automl_export` gives for the format sql."""

from __future__ import annotations

from typing import Any, NamedTuple

from pg_automl.common.errors import (
    DuplicateFunction,
    InvalidParameter,
    LimitExceeded,
    NameTooLong,
    NotPermitted,
    NotSupported,
    UndefinedTable,
    shown,
)
from pg_automl.database.compiled_functions import COMMENT, CompiledFunctions, replaceable
from pg_automl.database.handlers.options import THRESHOLD, read_options
from pg_automl.database.handlers.predict import send_rows
from pg_automl.database.interface import Database, Row, quote
from pg_automl.database.lifecycle import catalog
from pg_automl.database.names import (
    NAME_BYTES,
    fits_in_a_name,
    identifiers,
    output_table,
    qualified,
    remembered_table,
)
from pg_automl.database.relation import Relation
from pg_automl.database.sources.roles import SignalArguments
from pg_automl.database.tables import models
from pg_automl.hyperparameters.parameters import Parameter
from pg_automl.protocol.compiling import (
    FunctionScores,
    OutlineFunction,
    SampleRows,
    WriteFunction,
    WrittenFunction,
)
from pg_automl.protocol.predicting import ModelDescription, OpenModel
from pg_automl.tasks import task_named

_OPTIONS = {
    "class": THRESHOLD["class"],
    "target": Parameter(str),
    "max_loss": Parameter(float, 0.03, low=0),
    # Each transaction prepares a function's expressions again: half of these in under 2 ms.
    "max_terms": Parameter(int, 8_000, low=100, high=100_000),
    "test_table": Parameter(str),
}
_BUILT_IN = """
SELECT FROM pg_catalog.pg_proc
WHERE proname = $1 AND pronamespace = 'pg_catalog'::pg_catalog.regnamespace
"""
_NOW = """
SELECT pg_catalog.to_char(pg_catalog.timezone('UTC', pg_catalog.now()), 'YYYY-MM-DD HH24:MI:SS')
"""


class _Compiled(NamedTuple):
    functions: CompiledFunctions
    exact: bool
    written: WrittenFunction
    comment: str


def automl_compile(
    db: Database,
    model_table: str | None,
    function_name: str | None,
    source_table: str | None,
    options: Any,
) -> list[Row]:
    db.require_writable("automl_compile")
    own = {"replace": Parameter(bool, False), "mst_key": Parameter(int)}
    given = read_options(options, _OPTIONS | own)
    model = models.model_table(db, model_table)
    source = Relation.named(db, source_table)
    name = output_table(db, ".".join(map(quote, _name_parts(db, function_name))))
    may_create = "SELECT pg_catalog.has_schema_privilege($1, 'CREATE')"
    if name.schema != "pg_temp" and not db.value(may_create, name.schema):
        raise NotPermitted(f"permission denied for schema {name.schema}")
    replaceable(db, name, given["replace"])
    compiled = _compile(db, model, given["mst_key"], str(name), source, given)
    earlier = replaceable(db, name, given["replace"])  # again, since distilling takes a while
    bodies = compiled.written.bodies
    compiled.functions.create(db, bodies, compiled.comment, earlier)
    scores = compiled.written.scores
    found = {"metric": scores.metric, "model": scores.model, "compiled": scores.compiled}
    return [{"exact": compiled.exact, **found, "bytes": len(bodies[0].encode())}]


def script(db: Database, model: Relation, mst_key: int | None, options: Any) -> bytes:
    """By default the function has the model table's name, and the source is that of the fit."""
    own = dict.fromkeys(("function_name", "source_table"), Parameter(str))
    given = read_options(options, _OPTIONS | own)
    name = ".".join(map(quote, _name_parts(db, given["function_name"] or quote(model.table.name))))
    if given["source_table"] is None:
        source = _training_source(db, model, mst_key)
    else:
        source = Relation.named(db, given["source_table"])
    compiled = _compile(db, model, mst_key, name, source, given)
    return compiled.functions.script(compiled.written.bodies, compiled.comment).encode()


def _name_parts(db: Database, function_name: str | None) -> list[str]:
    parts = identifiers("function_name", function_name or "", ".")
    if len(parts) > 2:
        raise InvalidParameter(f"function_name {shown(function_name)} has too many dots")
    if not fits_in_a_name(db, parts[-1]):
        raise NameTooLong(f'the name "{parts[-1]}" is longer than {NAME_BYTES} bytes')
    if db.query(_BUILT_IN, parts[-1]):
        raise DuplicateFunction(
            f'PostgreSQL has a function "{parts[-1]}", which a query could find instead',
            "Choose another function_name.",
        )
    return parts


def _training_source(db: Database, model: Relation, mst_key: int | None) -> Relation:
    text = catalog.provenance(db, model.table, mst_key)["source_table"]
    table = remembered_table(db, text, model.table.schema)
    if table is None:
        message = f'the table that "{model.table.name}" was trained on cannot be found'
        raise UndefinedTable(message, "Name one with the same columns in the option source_table.")
    return Relation(db, table)


def _compile(
    db: Database,
    model: Relation,
    mst_key: int | None,
    name: str,
    source: Relation,
    given: dict[str, Any],
) -> _Compiled:
    blob = models.read_model(db, model, mst_key)
    test = None if given["test_table"] is None else Relation.named(db, given["test_table"])
    with db.connect() as connection:
        opened = connection.call(OpenModel(blob))
        _check_model(db, opened)
        limits = given["max_terms"], given["max_loss"]
        request = OutlineFunction(given["target"], given["class"], *limits, test is not None)
        outline = connection.call(request)
        functions = CompiledFunctions(name, source, opened.layout.features, outline.result)
        test_rows = _test_rows(db, model, blob, test) if test else None
        if not outline.exact:
            send_rows(db, connection, opened, source, None, SignalArguments())
        forms = tuple(form.arguments for form in functions.forms)
        written = connection.call(WriteFunction(forms, test_rows))
    db.notify(*written.notices)
    _check_loss(written.scores, given)
    if not functions.takes_features:
        db.notify("the model has more features than a function can take, so it takes only a row")
    origin = qualified(db, model.table) + ("" if mst_key is None else f" (mst_key {mst_key})")
    comment = (
        f"{COMMENT} {'exactly' if outline.exact else 'by distilling'} from {origin}"
        f" at {db.value(_NOW)} UTC. It returns {outline.meaning}."
    )
    return _Compiled(functions, outline.exact, written, comment)


def _check_model(db: Database, opened: ModelDescription) -> None:
    if opened.layout.related:
        raise NotSupported(
            "a model with related tables cannot be compiled, since its features read other tables",
            "Use automl_predictions, or a row-wise call such as automl_predict_proba.",
        )
    task = task_named(opened.task)
    if not task.compiles:
        message = f"a model for task '{opened.task}' cannot be compiled"
        raise NotSupported(message, f"Use {task.function}.")
    texts = [c.name for c in opened.layout.features if c.kind in ("text", "document")]
    if texts and db.setting("server_encoding") != "UTF8":
        raise NotSupported(
            f'"{texts[0]}" holds text, which a function can read only in a UTF8 database',
            "Use automl_predictions.",
        )


def _test_rows(db: Database, model: Relation, blob: bytes, test: Relation) -> bytes:
    """A connection takes one table's rows, so these go by another."""
    with db.connect() as connection:
        opened = connection.call(OpenModel(blob))
        send_rows(db, connection, opened, test, None, SignalArguments(), model)
        return connection.call(SampleRows())


def _check_loss(scores: FunctionScores, given: dict[str, Any]) -> None:
    if scores.added > given["max_loss"]:
        raise LimitExceeded(
            f"compiling would add {scores.added:.1%} to the model's error,"
            f" and max_loss allows {given['max_loss']:.1%}",
            f"Raise the option max_loss, or max_terms, which is {given['max_terms']}."
            " Trees and linear models that have no more terms compile exactly.",
            f"Its {scores.metric} would be {scores.compiled:.4g}, where the model's is"
            f" {scores.model:.4g}.",
        )
