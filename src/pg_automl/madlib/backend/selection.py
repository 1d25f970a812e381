"""Model-selection tables: `generate_model_configs`, `load_model_selection_table`, and reading."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from pg_automl.common.errors import BadData, InvalidParameter, shown
from pg_automl.common.limits import MAX_TRIALS, check_limit
from pg_automl.common.seeds import derive
from pg_automl.database import trust
from pg_automl.database.interface import Database, Table
from pg_automl.database.names import (
    existing_table,
    locate,
    name_to_remember,
    new_table,
    output_table,
    remembered_table,
    require_new,
)
from pg_automl.database.preparing import draw_seed
from pg_automl.database.relation import Relation
from pg_automl.database.tables import definitions
from pg_automl.database.tables.architectures import ArchitectureTable
from pg_automl.database.tables.checks import migrate, only_row, require_columns, sibling
from pg_automl.database.tables.functions import Functions
from pg_automl.database.tables.writer import TableWriter
from pg_automl.hyperparameters.config import Config
from pg_automl.hyperparameters.grids import parse_grid
from pg_automl.hyperparameters.parameters import Parameter
from pg_automl.hyperparameters.space import Arm, Space
from pg_automl.madlib.backend.configs import parse_config, parse_space, require_loss_and_optimizer

_OWN = ("model_params", "family")
"""Only the table that a search writes has these."""
_COLUMNS = {name: kind for name, kind in definitions.SELECTION.items() if name not in _OWN}
_WHAT = "a model-selection table"

Written = tuple[int | None, str | None, str | None]
"""A row's model_id, compile_params and fit_params."""


@dataclass(frozen=True)
class Choice:
    """One row of a model-selection table."""

    key: int
    config: Config
    compile_params: str | None
    fit_params: str | None


def generate_model_configs(
    db: Database,
    model_arch_table: str | None,
    model_selection_table: str | None,
    model_id_list: list[int] | None,
    compile_params_grid: str | None,
    fit_params_grid: str | None,
    object_table: str | None,
    **search: Any,
) -> None:
    db.require_writable("generate_model_configs")
    library = ArchitectureTable(db, model_arch_table)
    functions = Functions(db, object_table)
    space = parse_space(library.ids(model_id_list), compile_params_grid, fit_params_grid, functions)
    trust.uses_callbacks(db, space)
    table = output_table(db, model_selection_table)
    _create_missing(db, table, model_arch_table, functions)
    selection = SelectionTable(db, Relation(db, table))
    selection.extend_to(library, functions)
    present = [choice.config for choice in selection.choices(functions, may_be_empty=True)]
    configs = _generate(db, space, present, **search)
    _append(db, table, [(c.model_id, c.compile_params(), c.fit_params()) for c in configs])


def load_model_selection_table(
    db: Database,
    model_arch_table: str | None,
    model_selection_table: str | None,
    model_id_list: list[int] | None,
    compile_params_list: list[str] | None,
    fit_params_list: list[str] | None,
    object_table: str | None,
) -> None:
    db.require_writable("load_model_selection_table")
    ids = sorted(ArchitectureTable(db, model_arch_table).ids(model_id_list))
    functions = Functions(db, object_table)
    compiles: dict[str, str] = {}
    fits: dict[str, str] = {}
    for text in _strings("compile_params_list", compile_params_list):
        config = require_loss_and_optimizer(parse_config(None, text, None, functions))
        compiles.setdefault(config.identity(), text)
    for text in _strings("fit_params_list", fit_params_list):
        config = parse_config(None, None, text, functions)
        trust.uses_callbacks(db, Space((Arm.of(config),)))
        fits.setdefault(config.identity(), text)
    check_limit("the number of configurations", len(ids) * len(compiles) * len(fits), MAX_TRIALS)
    table = new_table(db, model_selection_table, ["_summary"])
    _create_missing(db, table, model_arch_table, functions)
    _append(db, table, [(i, c, f) for i in ids for c in compiles.values() for f in fits.values()])


class SelectionTable:
    def __init__(self, db: Database, relation: Relation) -> None:
        self._db = db
        self._relation = require_columns(relation, _WHAT, *_COLUMNS)
        self._summary = require_columns(
            sibling(db, relation.table, "_summary"),
            f"the summary of {_WHAT}",
            *definitions.SELECTION_SUMMARY,
        )
        summary = only_row(db, self._summary, "model_arch_table::text, object_table::text")
        self.model_arch_table: str | None = summary["model_arch_table"]
        library = remembered_table(db, self.model_arch_table, relation.table.schema)
        if library and library != locate(db, str(self.model_arch_table)):
            self.model_arch_table = str(library)
        self.object_table: str | None = summary["object_table"]

    def choices(self, functions: Functions, may_be_empty: bool = False) -> list[Choice]:
        table = self._relation.table
        own = (f"{name if self._relation.has(name) else 'NULL'}::text AS {name}" for name in _OWN)
        columns = "mst_key::int4, model_id::int4, compile_params::text, fit_params::text, "
        columns += ", ".join(own)
        found = self._db.query(f"SELECT {columns} FROM {table} LIMIT {MAX_TRIALS + 1}")
        check_limit("the number of configurations", len(found), MAX_TRIALS)
        keys = {row["mst_key"] for row in found} - {None}
        if len(keys) < len(found) or not (found or may_be_empty):
            raise BadData(f'"{table.name}" must have some rows, each with an mst_key of its own')
        choices = [_choice(row, functions) for row in found]
        if any(choice.config.fit.get("callbacks") for choice in choices):
            # A superuser must not be led to write where someone else chose.
            trust.require_superuser(self._db, "use callbacks, since they write files")
            found = trust.read_trusted(self._db, table, columns, "callbacks")
            choices = [_choice(row, functions) for row in found]
        return sorted(choices, key=lambda choice: choice.key)

    def extend_to(self, library: ArchitectureTable, functions: Functions) -> None:
        """Check that rows for these tables may join the present ones."""
        name = self._relation.table.name
        if existing_table(self._db, self.model_arch_table) != library.table:
            raise InvalidParameter(
                f"\"{name}\" is for the architecture table '{self.model_arch_table}', "
                f"not '{library.table.name}'"
            )
        if self.object_table not in (None, functions.table):
            raise InvalidParameter(f"\"{name}\" needs the object_table '{self.object_table}'")
        migrate(self._db, self._summary.table, "_mst_summary")
        self._db.update(self._summary.table, {"object_table": functions.table})


def _choice(row: dict[str, Any], functions: Functions) -> Choice:
    config = parse_config(row["model_id"], row["compile_params"], row["fit_params"], functions)
    family = row["family"] if row["model_id"] is None else None
    config = replace(config, model=parse_grid("model_params", row["model_params"]), family=family)
    return Choice(row["mst_key"], config, row["compile_params"], row["fit_params"])


def _generate(
    db: Database,
    space: Space,
    present: Sequence[Config],
    search_type: str | None,
    num_configs: int | None,
    random_state: int | None,
) -> list[Config]:
    kind = (search_type or "grid").lower()
    if "random".startswith(kind):
        if num_configs is None:
            raise InvalidParameter("a random search needs num_configs")
        count = Parameter(int, low=1, high=MAX_TRIALS).check("num_configs", num_configs)
        seed = draw_seed(db) if random_state is None else random_state
        return space.sample(count, derive(seed, "configurations", 0), present)
    if not "grid".startswith(kind):
        raise InvalidParameter(f"search_type must be 'grid' or 'random', not {shown(search_type)}")
    if (num_configs, random_state) != (None, None):
        raise InvalidParameter("num_configs and random_state are for search_type 'random'")
    ranges = [d.name for arm in space.arms for d in arm.dimensions if d.scale]
    if ranges:
        raise InvalidParameter(
            f"a grid search cannot take the range of {ranges[0]}",
            "List its values, or pass search_type => 'random'.",
        )
    total = math.floor(sum(arm.size() for arm in space.arms))
    check_limit("the number of configurations", total, MAX_TRIALS, "Use a random search.")
    ids = list(dict.fromkeys(arm.model_id for arm in space.arms))
    first = (config for arm in space.arms if arm.model_id == ids[0] for config in arm.configs())
    product = (replace(config, model_id=model_id) for config in first for model_id in ids)
    known = {config.identity() for config in present}
    return [c for key, c in {c.identity(): c for c in product}.items() if key not in known]


def _strings(what: str, values: list[str] | None) -> list[str]:
    if not values or not all(isinstance(value, str) for value in values):
        raise InvalidParameter(f"{what} must list some strings, not {shown(values)}")
    return values


def _create_missing(db: Database, table: Table, library: str | None, functions: Functions) -> None:
    """Scripts drop either the table or its summary, and expect it to be made again."""
    writer = TableWriter(db, table)
    summary = table.sibling("_summary")
    if not locate(db, table):
        require_new(db, [table])
        writer.create("", _COLUMNS, "configurations to train")
        db.query(f"ALTER TABLE {table} ADD UNIQUE (model_id, compile_params, fit_params)")
    if not locate(db, summary):
        require_new(db, [summary])
        library = name_to_remember(db, library, table)
        row = {"model_arch_table": library, "object_table": functions.table}
        writer.create("_summary", definitions.SELECTION_SUMMARY, f"the summary of {_WHAT}", [row])


def _append(db: Database, table: Table, written: Sequence[Written]) -> None:
    """Keys go on from the highest, and the sequence follows for those who insert by hand."""
    last = db.value(f"SELECT pg_catalog.max(mst_key) FROM {table}") or 0
    keyed = [(key, *row) for key, row in enumerate(written, start=last + 1)]
    db.insert(table, [dict(zip(_COLUMNS, row, strict=True)) for row in keyed])
    sequence = "pg_catalog.pg_get_serial_sequence($1, 'mst_key')"
    db.query(f"SELECT pg_catalog.setval({sequence}, $2)", str(table), last + len(written))
