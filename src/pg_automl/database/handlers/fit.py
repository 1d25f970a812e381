"""`automl_fit`: check the arguments, pack the data, plan, and search."""

from __future__ import annotations

import time
import typing
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

from pg_automl.common.errors import Corrupt, InvalidParameter, NotSupported, ProtocolError, choose
from pg_automl.common.layout import Preparation
from pg_automl.common.schema import Task
from pg_automl.database.driver import Driver, announce
from pg_automl.database.interface import Database, Row, Table
from pg_automl.database.names import output_table, require_new
from pg_automl.database.relation import Relation
from pg_automl.database.sources import packing
from pg_automl.database.sources.packing import Source, TableSource
from pg_automl.database.sources.roles import RoleArguments, training_layout
from pg_automl.database.sources.snapshot import Recording, Snapshot
from pg_automl.database.tables.checkpoints import Checkpoints
from pg_automl.database.tables.outputs import Outputs
from pg_automl.hyperparameters import grids
from pg_automl.hyperparameters.config import KERAS, Architecture
from pg_automl.hyperparameters.grids import Grids, parse_grid
from pg_automl.hyperparameters.literals import parse_assignments
from pg_automl.hyperparameters.metrics import metric_named
from pg_automl.hyperparameters.parameters import Parameter, checked
from pg_automl.hyperparameters.space import Space
from pg_automl.madlib import trust
from pg_automl.madlib.architectures import Library
from pg_automl.madlib.functions import Functions
from pg_automl.madlib.packed import PackedRows, PackedTable
from pg_automl.protocol.connection import Connection
from pg_automl.protocol.fitting import (
    Prepare,
)
from pg_automl.search.ledger import Ledger
from pg_automl.search.plan import Plan, Prepared, SearchOptions
from pg_automl.search.policies import SEARCH_METHODS

_KEPT_MODELS = 10
_COUNT = Parameter(int, low=1)
MAX_SECONDS = Parameter(float, low=0)


@dataclass(frozen=True)
class DataArguments(RoleArguments):
    source_table: str | None = None
    validation_table: str | None = None
    validation_split: float | None = None
    task: str | None = None
    family: str | None = None
    window_size: int | None = None
    window_step: int | None = None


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


def automl_fit(db: Database, **arguments: Any) -> Row:
    return search(db, FitArguments(**arguments))


def search(
    db: Database, given: FitArguments, space: Space | None = None, schedule_table: bool = True
) -> Row:
    """Without a `space`, the service makes one of the grids and the families' defaults."""
    started = time.monotonic()
    db.require_writable("automl_fit")
    functions = Functions(db, given.object_table)
    library, architectures = _architectures(db, given)
    method = choose("automl_method", given.automl_method or "hyperband", SEARCH_METHODS)
    options = _search_options(given, method, functions)
    durable = given.run is False
    suffixes = ["_info", "_summary"] + ["_schedule"] * (method == "hyperband" and schedule_table)
    suffixes += ["_data", "_checkpoint"] * durable
    outputs = _outputs(db, given, suffixes)
    source, preparation = open_source(db, given, architectures)
    kept = _KEPT_MODELS if source.layout.divisor is None else None
    draft = Plan(
        draw_seed(db) if given.random_state is None else given.random_state,
        source.layout,
        preparation,
        method,
        architectures=architectures,
        space=space or Space(),
        frequency=_COUNT.check("metrics_compute_frequency", given.metrics_compute_frequency),
        keep_models=_COUNT.check("keep_models", given.keep_models) or kept,
        max_seconds=MAX_SECONDS.check("max_seconds", given.max_seconds),
        use_gpus=given.use_gpus,
    )
    recorded = ("source_table", "validation_table", "automl_params", "name", "description")
    record = {name: getattr(given, name) for name in recorded} | {"start_training_time": db.now()}
    record |= {"model_arch_table": given.model_arch_table, "object_table": functions.table}
    with db.connect() as connection:
        announce(db, connection, outputs.model)
        if durable:
            source = Recording(db, source, preparation, outputs.model.sibling("_data"))
            Checkpoints.create(db, outputs.model)
        functions.send(connection)
        plan, facts = prepare(connection, source, draft, options)
        db.notify(*facts.notices)
        if durable and trust.uses_callbacks(db, plan.space):
            raise NotSupported("a durable search takes no callbacks", "Export its logs afterwards.")
        trust.allow_callbacks(db, connection, plan.space)
        if library:
            plan = replace(plan, starting=library.send_weights(connection, architectures))
        outputs.create(plan, facts, record, suffixes)
        driver = Driver(db, connection, Ledger(plan))
        driver.add_first_trials()
        if durable:
            Checkpoints(db, outputs.model).keep(connection, driver.ledger.needed_blobs())
        state = "planned" if durable else driver.run(plan.max_seconds)
        winner = None if durable else driver.require_winner()
        outputs.save(driver.ledger, state, driver.progress(), connection)  # type: ignore[arg-type]
    trials = driver.ledger.of_kind("trial")
    return {
        "mst_key": winner and winner.key,
        "objective": plan.objective,
        "score": winner and driver.ledger.score(winner),
        "trials": len(trials),
        "failed": sum(trial.status in ("failed", "diverged") for trial in trials),
        "seconds": round(time.monotonic() - started, 3),
    }


def draw_seed(db: Database) -> int:
    """From SQL's own generator, so that `setseed` is obeyed."""
    return int(db.value("SELECT pg_catalog.random()") * 2**31)


def prepare(
    connection: Connection, source: Source, plan: Plan, options: SearchOptions | None
) -> tuple[Plan, Prepared]:
    """Send the data. With `options`, the service completes the plan."""
    try:
        packing.send(connection, source)
        reply = connection.call(Prepare(plan, options))
    except ProtocolError as error:
        if isinstance(source, Snapshot):
            raise Corrupt("the packed data is damaged", detail=error.message) from None
        raise
    return reply.plan, reply.prepared


def open_source(
    db: Database, given: DataArguments, architectures: Sequence[Architecture] = ()
) -> tuple[Source, Preparation]:
    if architectures:
        if given.family is not None:
            raise InvalidParameter("give model_arch_table or family, not both")
        # One encoding serves them all, and Keras weights allow only their own.
        families = [architecture.family for architecture in architectures]
        given = replace(given, family=KERAS if KERAS in families else families[0])
    relation, how = Relation.named(db, given.source_table), _preparation(given)
    if PackedTable.recognises(relation):
        _refuse_with_packed(given, relation, "task")
        held = None
        if given.validation_table is not None:
            held = PackedTable(db, Relation.named(db, given.validation_table))
        share = None if held else how.validation_split or 0.0
        return PackedRows(db, PackedTable(db, relation), held), replace(how, validation_split=share)
    if Snapshot.recognises(relation):
        _refuse_with_packed(given, relation, "validation_table")
        snapshot = Snapshot(db, relation.table)
        changes = {name: value for name, value in vars(how).items() if value is not None}
        return snapshot, replace(snapshot.preparation, **changes)
    layout, signals = training_layout(db, relation, given, how.task)
    validation = None
    if given.validation_table is not None:
        validation, layout = (
            Relation.named(db, given.validation_table),
            replace(layout, validation=True),
        )
        layout = replace(layout, group=None)
        if layout.id and not layout.readings and not validation.has(layout.id.name):
            layout = replace(layout, id=None)
    return TableSource(db, layout, relation, validation, signals), how


def _refuse_with_packed(given: DataArguments, relation: Relation, other: str) -> None:
    for name in (*(field.name for field in fields(RoleArguments)), other):
        if getattr(given, name) is not None:
            raise InvalidParameter(
                f'{name} cannot be given with "{relation.table.name}"',
                "Packed data keeps the columns and the roles that it was made with.",
            )


def _architectures(
    db: Database, given: FitArguments
) -> tuple[Library | None, tuple[Architecture, ...]]:
    if given.model_arch_table is None and given.model_id_list is None:
        return None, ()
    library = Library(db, given.model_arch_table)
    return library, tuple(map(library.architecture, library.ids(given.model_id_list)))


def _preparation(given: DataArguments) -> Preparation:
    task: Any = given.task and choose("task", given.task, typing.get_args(Task))
    family = given.family and given.family.lower()
    task = task or ("embedding" if family in ("seq_autoencoder", "gmvae") else None)
    share = Parameter(float, low=0, high=0.99).check("validation_split", given.validation_split)
    if share is not None and given.validation_table is not None:
        raise InvalidParameter("give validation_table or validation_split, not both")
    if task != "embedding" and (given.window_size, given.window_step) != (None, None):
        raise InvalidParameter("window_size and window_step are for task => 'embedding'")
    size = _COUNT.check("window_size", given.window_size)
    return Preparation(task, family, share, size, _COUNT.check("window_step", given.window_step))


def _search_options(given: FitArguments, method: str, functions: Functions) -> SearchOptions:
    """All that can be checked without the data is checked here, before packing it."""
    policy = SEARCH_METHODS[method]
    search = parse_assignments("automl_params", given.automl_params)
    search = checked("automl_params key", search, policy.parameters)
    if "R" in search or not search.keys() & set(policy.budget_keys):  # or R depends on the data
        policy.resolve(search)
    if search.get("folds", 1) > 1 and (given.validation_table, given.validation_split) != (
        None,
        None,
    ):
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


def _outputs(db: Database, given: FitArguments, suffixes: list[str]) -> Outputs:
    model = output_table(db, given.model_output_table)
    selection: Table = model.sibling("_mst")
    if given.model_selection_table is not None:
        selection = output_table(db, given.model_selection_table)
    tables = [model, *map(model.sibling, suffixes), selection, selection.sibling("_summary")]
    require_new(db, tables)
    return Outputs(db, model, selection)
