"""The arguments of `automl_fit`, and all that can be checked of them without the data."""

from __future__ import annotations

from dataclasses import dataclass

from pg_automl.common.errors import InvalidParameter
from pg_automl.database.sources.opening import DataArguments
from pg_automl.database.tables.functions import Functions
from pg_automl.hyperparameters import grids
from pg_automl.hyperparameters.grids import Grids, parse_grid
from pg_automl.hyperparameters.literals import parse_assignments
from pg_automl.hyperparameters.metrics import metric_named
from pg_automl.hyperparameters.parameters import Parameter, checked
from pg_automl.search.plan import SearchOptions
from pg_automl.search.policies import SEARCH_METHODS

MAX_SECONDS = Parameter(float, low=0)


@dataclass(frozen=True)
class FitArguments(DataArguments):
    model_output_table: str | None = None
    model_arch_table: str | None = None
    model_selection_table: str | None = None
    model_id_list: list[int] | None = None
    compile_params_grid: str | None = None
    fit_params_grid: str | None = None
    model_params_grid: str | None = None
    automl_method: str | None = None
    automl_params: str | None = None
    random_state: int | None = None
    object_table: str | None = None
    use_gpus: bool | None = None
    metrics_compute_frequency: int | None = None
    name: str | None = None
    description: str | None = None
    objective: str | None = None
    max_seconds: float | None = None
    keep_models: int | None = None
    run: bool | None = None
    replace: bool | None = None
    background: bool | None = None


def search_options(given: FitArguments, method: str, functions: Functions) -> SearchOptions:
    policy = SEARCH_METHODS[method]
    search = parse_assignments("automl_params", given.automl_params)
    search = checked("automl_params key", search, policy.parameters)
    if "R" in search or not search.keys() & set(policy.budget_keys):  # or R depends on the data
        policy.resolve(search)
    held_out = given.validation_table is not None or given.validation_split is not None
    if held_out and search.get("folds", 1) > 1:
        raise InvalidParameter("folds takes the place of validation_table and validation_split")
    options = SearchOptions(
        parse_grid("model_params_grid", given.model_params_grid),
        functions.mark(parse_grid("compile_params_grid", given.compile_params_grid)),
        parse_grid("fit_params_grid", given.fit_params_grid),
        search,
        given.objective and metric_named(given.objective),
    )
    grids.arms(Grids({}, options.compile_grid, options.fit_grid), Grids())
    return options
