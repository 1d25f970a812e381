"""`madlib_keras_automl`: `automl_fit` with MADlib's defaults, and its tables only."""

from __future__ import annotations

from typing import Any

from pg_automl.database.handlers.arguments import FitArguments
from pg_automl.database.handlers.fit import search
from pg_automl.database.interface import Database
from pg_automl.database.names import table_parts
from pg_automl.database.relation import Relation
from pg_automl.database.sources.packed import PackedTable
from pg_automl.database.tables.architectures import ArchitectureTable
from pg_automl.database.tables.functions import Functions
from pg_automl.madlib.backend.configs import parse_space


def madlib_keras_automl(db: Database, **arguments: Any) -> None:
    given = FitArguments(**arguments)
    PackedTable(db, Relation.named(db, given.source_table))
    table_parts(given.model_selection_table, "output")
    ids = ArchitectureTable(db, given.model_arch_table).ids(given.model_id_list)
    functions = Functions(db, given.object_table)
    space = parse_space(ids, given.compile_params_grid, given.fit_params_grid, functions)
    search(db, given, space, schedule_table=False)
