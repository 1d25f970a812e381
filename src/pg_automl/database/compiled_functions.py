"""The functions that `automl_compile` creates: their SQL, and replacing earlier ones."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from pg_automl.common.errors import DuplicateFunction, InUse, WrongType
from pg_automl.common.layout import Column
from pg_automl.database.interface import Database, Row, Table, quote
from pg_automl.database.relation import Attribute, Relation
from pg_automl.protocol.compiling import FunctionArgument

COMMENT = "pg_automl: compiled"
"""Their comments begin so, and no other function is replaced."""
_MOST_ARGUMENTS = 100
"""PostgreSQL allows a function no more."""
_COST = 1000
"""In operators. It has the planner try cheaper conditions first, and use parallel workers."""
_ARGUMENT_TYPES = {
    **dict.fromkeys(("int2", "int4", "int8", "float8"), "float8"),
    **dict.fromkeys(("text", "varchar", "bpchar", "citext"), "text"),
    **{name: name for name in ("float4", "numeric", "money", "bool")},
}
"""Any number or string, a literal too, is cast to these by itself. They are free of any domain."""
_NUMERIC = ("number", "integer")
_ON_THE_CLOCK = ("date", "timestamp")

_OID = "SELECT pg_catalog.to_regprocedure($1)::pg_catalog.oid::pg_catalog.int8"
_NAMED = """
SELECT p.oid::pg_catalog.int8 AS oid, p.oid::pg_catalog.regprocedure::pg_catalog.text AS signature,
       pg_catalog.obj_description(p.oid, 'pg_proc') AS comment,
       pg_catalog.format_type(p.prorettype, NULL) AS result,
       COALESCE(p.proargnames, '{}') AS names, p.proacl IS NOT NULL AS has_grants
FROM pg_catalog.pg_proc p JOIN pg_catalog.pg_namespace n ON n.oid = p.pronamespace
WHERE p.proname = $2 AND n.oid = CASE $1 WHEN 'pg_temp' THEN pg_catalog.pg_my_temp_schema()
    ELSE (SELECT oid FROM pg_catalog.pg_namespace WHERE nspname = $1) END
ORDER BY p.oid
"""
# PostgreSQL 14 records a generated column itself as the dependant, and later ones its default.
_STORING = """
WITH RECURSIVE callers(oid) AS (
    SELECT pg_catalog.unnest($1::pg_catalog.oid[])
  UNION
    SELECT d.objid FROM callers JOIN pg_catalog.pg_depend d ON d.refobjid = callers.oid
    WHERE d.refclassid = 'pg_catalog.pg_proc'::pg_catalog.regclass AND d.classid = d.refclassid)
SELECT DISTINCT CASE WHEN a.attgenerated = 's'
    THEN pg_catalog.pg_describe_object(
        'pg_catalog.pg_class'::pg_catalog.regclass, a.attrelid, a.attnum)
    ELSE pg_catalog.pg_describe_object(d.classid, d.objid, d.objsubid) END AS name
FROM callers JOIN pg_catalog.pg_depend d ON d.refobjid = callers.oid
LEFT JOIN pg_catalog.pg_attrdef e
  ON d.classid = 'pg_catalog.pg_attrdef'::pg_catalog.regclass AND e.oid = d.objid
LEFT JOIN pg_catalog.pg_attribute a ON a.attrelid = e.adrelid AND a.attnum = e.adnum
WHERE d.refclassid = 'pg_catalog.pg_proc'::pg_catalog.regclass AND (a.attgenerated = 's'
    OR d.classid IN ('pg_catalog.pg_class'::pg_catalog.regclass,
                     'pg_catalog.pg_constraint'::pg_catalog.regclass))
ORDER BY 1
"""
_GRANTS = """
SELECT pg_catalog.format('TO %s%s',
    CASE g.grantee WHEN 0 THEN 'PUBLIC' ELSE g.grantee::pg_catalog.regrole::pg_catalog.text END,
    CASE WHEN g.is_grantable THEN ' WITH GRANT OPTION' END) AS clause
FROM pg_catalog.pg_proc p, pg_catalog.aclexplode(p.proacl) g WHERE p.oid = $1::pg_catalog.oid
"""


@dataclass(frozen=True)
class FunctionForm:
    """One of the functions of a name."""

    names: tuple[str, ...]
    """Of its parameters. The form for a row has none."""
    types: tuple[str, ...]
    arguments: tuple[FunctionArgument, ...]


class CompiledFunctions:
    """One that takes the features, unless they are too many, and one that takes a row.

    Each holds the whole model. If the second called the first by name, a rename could give it
    another model. If it did so in an SQL-standard body, which is bound, PostgreSQL 15.20 would
    refuse to add a column with a default to the table, or to change a column's type.
    """

    def __init__(
        self, name: str, source: Relation, features: Sequence[Column], result: str
    ) -> None:
        """`name` is SQL. All types come from the catalog, and none from the model."""
        self._name = name
        self._source = source
        self._result = result
        attributes = [_attribute(source, column) for column in features]
        self.takes_features = len(features) <= _MOST_ARGUMENTS
        self.forms = [_row_form(source, attributes)]
        if self.takes_features:
            self.forms.insert(0, _feature_form(attributes))

    def script(self, bodies: Sequence[str], comment: str) -> str:
        """Return statements for another database, which need not have the source table."""
        statements = ["SET client_encoding = 'UTF8'"]
        for form, body in zip(self.forms, bodies, strict=True):
            creation = self._statements(form, body, comment, "CREATE")
            if self.takes_features and not form.names:
                found = f"pg_catalog.to_regclass({_quoted(str(self._source.table))}) IS NOT NULL"
                inner = "".join(f"EXECUTE {_quoted(statement)};\n" for statement in creation)
                creation = [f"DO {_quoted(f'BEGIN IF {found} THEN {inner}END IF; END')}"]
            statements += creation
        return "".join(f"{statement};\n\n" for statement in statements)

    def create(
        self, db: Database, bodies: Sequence[str], comment: str, earlier: Sequence[Row]
    ) -> None:
        """Put them in the place of `earlier` ones. Views and grants stay."""
        kept = [self._same_as(db, form, earlier) for form in self.forms]
        stale = [row for row in earlier if row["oid"] not in kept]
        restricted = next((row for row in stale if row["has_grants"]), None)
        grants = db.query(_GRANTS, restricted["oid"]) if restricted else []
        for row in stale:
            db.query(f"DROP FUNCTION {row['signature']}")
        for form, body, oid in zip(self.forms, bodies, kept, strict=True):
            is_new = oid is None
            verb = "CREATE" if is_new else "CREATE OR REPLACE"
            for statement in self._statements(form, body, comment, verb):
                db.query(statement)
            if is_new and restricted:
                self._restrict(db, form, grants)

    def _same_as(self, db: Database, form: FunctionForm, earlier: Sequence[Row]) -> int | None:
        """Return the earlier function that `CREATE OR REPLACE` could turn into this one."""
        oid = db.value(_OID, self._signature(form))
        result = "double precision" if self._result == "float8" else self._result
        for row in earlier:
            if (row["oid"], tuple(row["names"]), row["result"]) == (oid, form.names, result):
                return int(oid)
        return None

    def _restrict(self, db: Database, form: FunctionForm, grants: Sequence[Row]) -> None:
        db.query(f"REVOKE ALL ON FUNCTION {self._signature(form)} FROM PUBLIC")
        for grant in grants:
            db.query(f"GRANT EXECUTE ON FUNCTION {self._signature(form)} {grant['clause']}")

    def _statements(self, form: FunctionForm, body: str, comment: str, verb: str) -> list[str]:
        if form.names:
            pairs = zip(form.names, form.types, strict=True)
            parameters = ", ".join(f"{quote(name)} {kind}" for name, kind in pairs)
            nulls = "CALLED ON NULL INPUT"
        else:
            (parameters,) = form.types
            nulls = "STRICT"  # a row of NULLs is a row, and an outer join's is none
        return [
            f"{verb} FUNCTION {self._name}({parameters}) RETURNS pg_catalog.{self._result}\n"
            f"LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE {nulls} COST {_COST}\n"
            f"SET search_path = pg_catalog, pg_temp AS {_quoted(body)}",
            f"COMMENT ON FUNCTION {self._signature(form)} IS {_quoted(comment)}",
        ]

    def _signature(self, form: FunctionForm) -> str:
        return f"{self._name}({', '.join(form.types)})"


def replaceable(db: Database, name: Table, replace: bool) -> Sequence[Row]:
    """Return the functions that have this name, or refuse if they must stay as they are."""
    found = db.query(_NAMED, name.schema, name.name)
    for row in found:
        if not (row["comment"] or "").startswith(COMMENT):
            message = f"function {row['signature']} exists, and was not made by automl_compile"
            raise DuplicateFunction(message, "Choose another name.")
    if found and not replace:
        hint = 'Choose another name, or pass the option {"replace": true}.'
        raise DuplicateFunction(f'function "{name.name}" already exists', hint)
    storing = [row["name"] for row in db.query(_STORING, [str(row["oid"]) for row in found])]
    if storing:
        raise InUse(
            f'function "{name.name}" cannot be replaced, since its stored results would go stale',
            "In one transaction: drop those, compile with replace, and create them again."
            " Or compile under a new name, and move them to it.",
            f"It is used by {', '.join(storing)}.",
        )
    return found


def _attribute(source: Relation, trained: Column) -> Attribute:
    """Return the source's column, if the function can read it as the model's was read."""
    attribute = source.attribute(trained.name)
    if trained.kind == "time":
        bases = {attribute.base, trained.time_type or attribute.base}
        is_alike = attribute.kind == "time" and (len(bases) == 1 or bases <= {*_ON_THE_CLOCK})
    elif trained.kind == "document":
        is_alike = attribute.kind == "document" and attribute.column.is_json == trained.is_json
        is_alike = is_alike and attribute.base != "bytea"
    else:
        is_alike = attribute.kind == trained.kind or {attribute.kind, trained.kind} <= {*_NUMERIC}
    if not is_alike:
        raise WrongType(
            f'"{attribute.name}" is {attribute.type}, and the model was trained on {trained.type}',
            "Compile it for a view that casts the column back.",
        )
    return attribute


def _feature_form(attributes: Sequence[Attribute]) -> FunctionForm:
    return FunctionForm(
        tuple(attribute.name for attribute in attributes),
        tuple(_plain_type(attribute) or attribute.type for attribute in attributes),
        tuple(_argument(attribute, f"${at}") for at, attribute in enumerate(attributes, start=1)),
    )


def _row_form(source: Relation, attributes: Sequence[Attribute]) -> FunctionForm:
    arguments = tuple(_argument(attribute, _field(attribute)) for attribute in attributes)
    return FunctionForm((), (str(source.table),), arguments)


def _argument(attribute: Attribute, sql: str) -> FunctionArgument:
    return FunctionArgument(attribute.name, sql, attribute.base, attribute.kind == "text")


def _plain_type(attribute: Attribute) -> str | None:
    if attribute.kind in ("array", "document") or attribute.base not in _ARGUMENT_TYPES:
        return None
    return f"pg_catalog.{_ARGUMENT_TYPES[attribute.base]}"


def _field(attribute: Attribute) -> str:
    """Return a row's column as the other form is given it."""
    name = quote(attribute.name)
    if not name.isprintable():  # the body's indentation would get into a name with a line break
        name = 'U&"' + "".join(f"\\+{ord(letter):06X}" for letter in attribute.name) + '"'
    plain = _plain_type(attribute)
    return f"(($1).{name}::{plain})" if plain else f"($1).{name}"


def _quoted(text: str) -> str:
    """Quote with dollars, and with a tag that the text does not hold."""
    longest = max(map(len, re.findall("[$]automl(_*)", text)), default=-1)
    tag = f"$automl{'_' * (longest + 1)}$"
    return f"{tag}{text}{tag}"
