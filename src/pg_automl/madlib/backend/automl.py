"""`madlib_keras_automl`: `automl_fit` with MADlib's defaults, and its tables only."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from pg_automl.database.handlers.arguments import FitArguments
from pg_automl.database.handlers.fit import search
from pg_automl.database.interface import Database
from pg_automl.database.names import output_table, table_parts
from pg_automl.database.relation import Relation
from pg_automl.database.sources.packed import PackedTable
from pg_automl.database.tables.architectures import ArchitectureTable
from pg_automl.database.tables.functions import Functions
from pg_automl.database.tables.writer import TableWriter
from pg_automl.madlib.backend.configs import parse_space
from pg_automl.madlib.backend.results import names_as_typed

_DEFAULT_PARAMS = {
    "hyperband": "R=6, eta=3, skip_last=0",
    "hyperopt": "num_configs=20, num_iterations=5, algorithm=tpe",
}


def madlib_keras_automl(db: Database, use_gpus: bool | None, **arguments: Any) -> None:
    given = FitArguments(use_gpus=bool(use_gpus), **arguments)
    if not (given.automl_params or "").strip():
        method = (given.automl_method or "hyperband").strip().lower()
        given = replace(given, automl_params=_DEFAULT_PARAMS.get(method))
    PackedTable(db, Relation.named(db, given.source_table))
    table_parts(given.model_selection_table, "output")
    ids = ArchitectureTable(db, given.model_arch_table).ids(given.model_id_list)
    functions = Functions(db, given.object_table)
    space = parse_space(ids, given.compile_params_grid, given.fit_params_grid, functions)
    search(db, given, space, schedule_table=False)
    # The seed that was drawn stays in the summary's plan.
    as_given = {name: vars(given)[name] for name in ("random_state", "model_selection_table")}
    writer = TableWriter(db, output_table(db, given.model_output_table))
    writer.update_summary(as_given | names_as_typed(given.model_output_table))
