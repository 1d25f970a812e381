"""`fit_model` and `fit_multiple_models`: given configurations, trained for a given time."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from pg_automl.common.errors import InvalidParameter, NotSupported
from pg_automl.common.limits import MAX_ITERATIONS
from pg_automl.database import trust
from pg_automl.database.driver import Driver, announce
from pg_automl.database.interface import Database, Row
from pg_automl.database.names import name_to_remember, new_table, require_new
from pg_automl.database.preparing import draw_seed, prepare
from pg_automl.database.relation import Relation
from pg_automl.database.reminders import remind_if_long
from pg_automl.database.sources.opening import DataArguments, open_source
from pg_automl.database.sources.packed import PackedTable
from pg_automl.database.tables.architectures import ArchitectureTable
from pg_automl.database.tables.functions import Functions
from pg_automl.database.tables.writer import TableWriter
from pg_automl.hyperparameters.config import Architecture
from pg_automl.hyperparameters.grids import parse_grid
from pg_automl.hyperparameters.keys import refuse_single_model_keys
from pg_automl.hyperparameters.parameters import Parameter
from pg_automl.hyperparameters.space import Arm, Space
from pg_automl.madlib.backend import extras
from pg_automl.madlib.backend.configs import parse_config, require_loss_and_optimizer
from pg_automl.madlib.backend.results import Results, names_as_typed
from pg_automl.madlib.backend.selection import Choice, SelectionTable
from pg_automl.madlib.backend.warm_start import WarmStart
from pg_automl.protocol.connection import Connection
from pg_automl.search.budget import Budget
from pg_automl.search.ledger import Ledger
from pg_automl.search.plan import Plan, Prepared, SearchOptions
from pg_automl.search.policies.stages import Stages
from pg_automl.search.trial import Trial

_ITERATIONS = Parameter(int, low=1, high=MAX_ITERATIONS)


@dataclass(frozen=True)
class _Arguments(DataArguments):
    model: str | None = None
    model_arch_table: str | None = None
    object_table: str | None = None
    num_iterations: int | None = None
    use_gpus: bool | None = None
    metrics_compute_frequency: int | None = None
    warm_start: bool | None = None
    name: str | None = None
    description: str | None = None
    model_params_grid: str | None = None
    as_madlib: bool = False
    """Called under MADlib's name: with its defaults, and no more than it takes."""


def fit_model(
    db: Database,
    model_id: int | None,
    compile_params: str | None,
    fit_params: str | None,
    **arguments: Any,
) -> None:
    given = _Arguments(**arguments)
    functions = Functions(db, given.object_table)
    config = parse_config(model_id, compile_params, fit_params, functions)
    _fit(db, given, [Choice(1, config, compile_params, fit_params)], functions, None)


def madlib_keras_fit(db: Database, use_gpus: bool | None, **arguments: Any) -> None:
    fit_model(db, use_gpus=bool(use_gpus), as_madlib=True, **arguments)


def madlib_keras_fit_multiple_model(db: Database, use_gpus: bool | None, **arguments: Any) -> None:
    fit_multiple_models(db, use_gpus=bool(use_gpus), as_madlib=True, **arguments)


def fit_multiple_models(
    db: Database,
    model_output_table: str | None,
    model_selection_table: str | None,
    **arguments: Any,
) -> None:
    selection = SelectionTable(db, Relation.named(db, model_selection_table))
    given = _Arguments(
        model=model_output_table, model_arch_table=selection.model_arch_table, **arguments
    )
    functions = Functions(db, selection.object_table)
    _fit(db, given, selection.choices(functions), functions, model_selection_table)


def _fit(
    db: Database,
    given: _Arguments,
    choices: list[Choice],
    functions: Functions,
    selection: str | None,
) -> None:
    """`selection` names the table of `choices`, and is None for a single model."""
    db.require_writable("a fit")
    remind_if_long(db)
    several = selection is not None
    given, choices = _checked(db, given, choices, several)
    earlier = WarmStart(db, given.model, several) if given.warm_start else None
    suffixes = ["_summary", "_info"] if several else ["_summary"]
    model = earlier.model if earlier else new_table(db, given.model, suffixes)
    added = [] if several else extras.suffixes(choices[0].config)
    replaced = earlier.tables if earlier else []
    new = [table for table in map(model.sibling, [*suffixes, *added]) if table not in replaced]
    if new:
        require_new(db, new)
    staged = "_stages" in added
    record: Row = vars(given) | {
        **names_as_typed(given.model),
        "source_table": name_to_remember(db, given.source_table, model),
        "validation_table": name_to_remember(db, given.validation_table, model),
        "model_selection_table": selection,
        "object_table": functions.table,
        "metrics_compute_frequency": given.metrics_compute_frequency or given.num_iterations,
        "warm_start": bool(earlier),
        "extra_tables": added or None,
        "start_training_time": db.now(),
    }
    with db.connect() as connection:
        announce(db, connection, model)
        functions.send(connection)
        ledger, prepared = _planned(db, connection, given, choices, earlier, staged)
        driver = Driver(db, connection, ledger)
        driver.run(Budget())
        driver.require_winner()
        if earlier:
            earlier.drop()
        writer = TableWriter(db, model)
        if staged:
            extras.write_stages(writer, ledger)
        if "_recent" in added:
            extras.write_recent(writer, connection, ledger)
        ledger = extras.as_one_trial(ledger) if staged else ledger
        results = Results(writer, connection, ledger, prepared)
        record["end_training_time"] = db.now()
        (results.write_several if several else results.write_one)(choices, record)


def _checked(
    db: Database, given: _Arguments, choices: list[Choice], several: bool
) -> tuple[_Arguments, list[Choice]]:
    """Return the arguments with the choices' families, and the choices with the model
    parameters."""
    _ITERATIONS.check("num_iterations", given.num_iterations or 0)
    _ITERATIONS.check("metrics_compute_frequency", given.metrics_compute_frequency)
    if given.as_madlib:
        _refuse_what_madlib_does(db, given, choices, several)
    for choice in choices if several else ():
        refuse_single_model_keys(choice.config.fit)
    fixed = _model_params(given.model_params_grid)
    choices = [replace(c, config=replace(c.config, model=c.config.model | fixed)) for c in choices]
    families = [choice.config.family for choice in choices if choice.config.family]
    if families:
        given = replace(given, family=", ".join(dict.fromkeys(families)))
    return given, choices


def _planned(
    db: Database,
    connection: Connection,
    given: _Arguments,
    choices: list[Choice],
    earlier: WarmStart | None,
    staged: bool,
) -> tuple[Ledger, Prepared]:
    """Prepare the data, and enter a trial for each choice."""
    library, architectures = _architectures(db, given, choices)
    trained = earlier.adopt_encoder(connection, [c.key for c in choices]) if earlier else None
    data = open_source(db, given, architectures, trained)
    # The same seed holds out the same rows, which would otherwise have been trained on.
    seed = earlier.seed if earlier and not data.source.layout.packed else None
    draft = Plan(
        draw_seed(db) if seed is None else seed,
        data.source.layout,
        data.preparation,
        "stages" if staged else "fixed",
        architectures=architectures,
        space=Space(tuple(Arm.of(choice.config) for choice in choices)),
        frequency=given.metrics_compute_frequency,
        use_gpus=given.use_gpus,
    )
    trust.allow_callbacks(db, connection, draft.space)
    options = SearchOptions(search={"num_iterations": given.num_iterations})
    plan, prepared = prepare(connection, data.source, draft, options)
    db.notify(*prepared.notices)
    initial = {
        c.key: earlier.send(connection, c.key, plan.architecture(c.config)) if earlier else None
        for c in choices
    }
    if library:
        fresh = {choice.config.model_id for choice in choices if not initial[choice.key]}
        starting = library.send_weights(
            connection, [a for a in architectures if a.model_id in fresh]
        )
        plan = replace(plan, starting=starting)
    ledger = Ledger(plan)
    iterations = plan.search["num_iterations"]
    for choice in choices:
        trial = Trial(choice.key, choice.config, 0, iterations, initial=initial[choice.key])
        ledger.add(Stages(plan).first(trial.initial) if staged else trial)
    return ledger, prepared


def _refuse_what_madlib_does(
    db: Database, given: _Arguments, choices: list[Choice], several: bool
) -> None:
    layout = PackedTable(db, Relation.named(db, given.source_table)).layout
    if several and len(layout.slots()) > 2:
        raise NotSupported(
            "Multiple dependent and independent variables not supported by "
            "madlib_keras_fit_multiple_model",
            "fit_multiple_models takes them.",
        )
    for choice in choices:
        require_loss_and_optimizer(choice.config)


def _architectures(
    db: Database, given: _Arguments, choices: list[Choice]
) -> tuple[ArchitectureTable | None, tuple[Architecture, ...]]:
    """With no table and no model_id, the family or the data decides, as in `automl_fit`."""
    ids = list(dict.fromkeys(choice.config.model_id for choice in choices))
    if given.model_arch_table is None and ids == [None] and not given.as_madlib:
        return None, ()
    library = ArchitectureTable(db, given.model_arch_table)
    return library, tuple(map(library.architecture, ids))


def _model_params(grid: str | None) -> dict[str, Any]:
    values = parse_grid("model_params_grid", grid)
    empty = [key for key, value in values.items() if value == []]
    if empty:
        raise InvalidParameter(f"{empty[0]} has no choices")
    return {
        key: value[0] if isinstance(value, list) and len(value) == 1 else value
        for key, value in values.items()
    }
