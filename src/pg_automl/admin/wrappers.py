"""Write the SQL that creates the declared routines and views. Each only delegates."""

from __future__ import annotations

from pg_automl.common.routines import ROUTINES, VIEWS
from pg_automl.common.routines.declaration import (
    Argument,
    Routine,
    View,
    column_list,
    recordset,
    unnested,
)

# Nothing on the way to a commit may have a SET clause, an EXCEPTION block or an SQL body.
_PROCEDURE_BODY = """DECLARE
    error jsonb;
BEGIN
    CALL @extschema@._automl_committing('{name}', {arguments}, error);
    IF error IS NOT NULL THEN
        PERFORM @extschema@._automl_raise(error);
    END IF;
END"""
_GRANTING_ONCE = """DO $granting$
DECLARE
    is_new boolean := pg_catalog.{finder}('@extschema@.{name}') IS NULL;
BEGIN
{creation};
IF is_new THEN
    {grants};
END IF;
END
$granting$"""
"""An update leaves the rights on an existing object as its administrator has set them."""


def script() -> str:
    """Return statements that can run again over any earlier release's."""
    return "\n".join([*map(_routine, ROUTINES), *map(_view, VIEWS.values())])


def _routine(routine: Routine) -> str:
    kind = "PROCEDURE" if routine.commits else "FUNCTION"
    declared = ", ".join(map(_declared, routine.arguments))
    name = f"{routine.name}({', '.join(a.type for a in routine.arguments)})"
    creation = f"CREATE OR REPLACE {kind} {routine.name}({declared})\n{_definition(routine)}"
    if routine.restricted:
        grants = (
            f"REVOKE ALL ON {kind} {name} FROM PUBLIC;"
            f" GRANT EXECUTE ON {kind} {name} TO automl_user"
        )
        creation = _GRANTING_ONCE.format(
            finder="to_regprocedure", name=name, creation=creation, grants=grants
        )
    return f"{creation};\nCOMMENT ON {kind} {name} IS $help${routine.comment}$help$;\n"


def _declared(argument: Argument) -> str:
    declared = f"{argument.name} {argument.type}"
    return declared if argument.default is None else f"{declared} DEFAULT {argument.default}"


def _definition(routine: Routine) -> str:
    if routine.commits:
        body = _PROCEDURE_BODY.format(name=routine.name, arguments=routine.json_arguments)
        return f"LANGUAGE plpgsql AS $$\n{body}\n$$"
    returns = f"TABLE({column_list(routine.columns)})" if routine.columns else routine.returns
    clauses = [f"RETURNS {returns}", "LANGUAGE sql"]
    if routine.stable:
        clauses.append("STABLE")
    if any(argument.type in ("float8", "real") for argument in routine.arguments):
        clauses.append("SET extra_float_digits = 1")  # or passing it on would round it
    body = _row_query(routine) if routine.row_answer else _handler_query(routine)
    return f"{' '.join(clauses)} AS $$\n    {body}\n$$"


def _handler_query(routine: Routine) -> str:
    blobs = [argument.name for argument in routine.arguments if argument.type == "bytea"]
    passed = ", ".join([f"'{routine.name}'", routine.json_arguments, *blobs])
    if routine.chunked:
        chunks = f"@extschema@._automl_chunks({passed}) chunk"
        return f"SELECT r.* FROM {chunks}, {unnested('chunk.texts', routine.columns)}"
    reply = f"@extschema@._automl({passed}) reply"
    if routine.columns:
        return f"SELECT r.* FROM {reply}, {recordset('reply.result', routine.columns)}"
    results = {"void": "", "bytea": "reply.content", "jsonb": "reply.result"}
    scalar = f"(reply.result OPERATOR(pg_catalog.#>>) '{{}}')::{routine.returns}"
    return f"SELECT {results.get(routine.returns, scalar)} FROM {reply}"


def _row_query(routine: Routine) -> str:
    names = {argument.name for argument in routine.arguments}
    target = "target" if "target" in names else "NULL"
    if "level" in names:  # an interval has its target among its options
        target = "level::pg_catalog.text"
    if "within" in names:
        target = "within::pg_catalog.text"
    mst_key = "mst_key" if "mst_key" in names else "NULL"
    passed = f"'{routine.row_answer}', model_table, input, {target}, {mst_key}, options"
    answer = f"@extschema@._automl_predict_row({passed})"
    if routine.columns:
        return f"SELECT * FROM {recordset(f'{answer}::pg_catalog.jsonb', routine.columns)}"
    return f"SELECT {answer}::pg_catalog.{routine.returns}"


def _view(view: View) -> str:
    query = view.query(f"@extschema@.{view.routine.name}()")
    creation = _GRANTING_ONCE.format(
        finder="to_regclass",
        name=view.name,
        creation=f"CREATE OR REPLACE VIEW {view.name} AS\n{query}",
        grants=f"GRANT SELECT ON {view.name} TO {'automl_user' if view.restricted else 'PUBLIC'}",
    )
    return f"{creation};\nCOMMENT ON VIEW {view.name} IS $help${view.comment}$help$;\n"
