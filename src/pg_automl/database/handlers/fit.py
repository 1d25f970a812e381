"""`automl_fit`: check the arguments, pack the data, plan, and search."""

from __future__ import annotations

import time
from dataclasses import replace
from typing import Any

from pg_automl.common.errors import NotSupported, choose
from pg_automl.database import trust
from pg_automl.database.dependencies import related_tables
from pg_automl.database.driver import Driver, announce
from pg_automl.database.handlers.arguments import MAX_SECONDS, FitArguments, search_options
from pg_automl.database.interface import Database, Row, Table
from pg_automl.database.lifecycle import jobs, replacing
from pg_automl.database.names import existing_table, name_to_remember, output_table, require_new
from pg_automl.database.preparing import draw_seed, prepare
from pg_automl.database.reminders import remind_if_long
from pg_automl.database.sources.opening import open_source
from pg_automl.database.sources.snapshot import Recording
from pg_automl.database.tables.architectures import ArchitectureTable
from pg_automl.database.tables.checkpoints import Checkpoints
from pg_automl.database.tables.functions import Functions
from pg_automl.database.tables.outputs import Outputs
from pg_automl.hyperparameters.parameters import Parameter
from pg_automl.hyperparameters.space import Space
from pg_automl.search.budget import Budget
from pg_automl.search.ledger import Ledger
from pg_automl.search.plan import Plan
from pg_automl.search.policies import SEARCH_METHODS

_COUNT = Parameter(int, low=1)


def automl_fit(db: Database, **arguments: Any) -> list[Row]:
    return [search(db, FitArguments(**arguments))]


def search(
    db: Database, given: FitArguments, space: Space | None = None, schedule_table: bool = True
) -> Row:
    """Run or plan a search. Without a `space`, the service makes one of grids and defaults."""
    started = time.monotonic()
    db.require_writable("automl_fit")
    functions = Functions(db, given.object_table)
    stored = given.model_arch_table is not None or given.model_id_list is not None
    library = ArchitectureTable(db, given.model_arch_table) if stored else None
    architectures = library.architectures(given.model_id_list) if library else ()
    method = choose("automl_method", given.automl_method or "hyperband", SEARCH_METHODS)
    options = search_options(given, method, functions)
    durable = given.run is False or bool(given.background)
    if not durable:
        remind_if_long(db)
    suffixes = ["_info", "_summary"]
    if method == "hyperband" and schedule_table:
        suffixes.append("_schedule")
    if durable:
        suffixes += ["_data", "_checkpoint"]
    outputs = _outputs(db, given, suffixes, durable)
    if given.background:
        jobs.check(db, given.run, outputs)
    said = db.keep_notices()
    seed = draw_seed(db) if given.random_state is None else given.random_state
    max_seconds = MAX_SECONDS.check("max_seconds", given.max_seconds)
    folds = options.search.get("folds", 1)
    data = open_source(db, given, architectures, seed=seed, folds=folds, max_seconds=max_seconds)
    named = (given.source_table, given.validation_table, given.signal_table)
    source = data.source
    read = [existing_table(db, text) for text in named if text]
    replacing.require_unread(db, outputs, read + related_tables(source.layout.related))
    preparation = data.preparation
    options = replace(
        options, family_search=data.defaults.family_search, keep_models=given.keep_models
    )
    draft = Plan(
        seed,
        source.layout,
        preparation,
        method,
        architectures=architectures,
        space=space or Space(),
        frequency=_COUNT.check("metrics_compute_frequency", given.metrics_compute_frequency),
        keep_models=_COUNT.check("keep_models", given.keep_models) or data.defaults.keep_models,
        max_seconds=max_seconds,
        use_gpus=given.use_gpus,
    )
    record = {
        "source_table": name_to_remember(db, given.source_table, outputs.model),
        "validation_table": name_to_remember(db, given.validation_table, outputs.model),
        "model_arch_table": name_to_remember(db, given.model_arch_table, outputs.selection),
        "object_table": functions.table,
        "automl_params": given.automl_params,
        "name": given.name,
        "description": given.description,
        "start_training_time": db.now(),
    }
    record |= replacing.names_in_summary(db, outputs)
    with db.connect() as connection:
        announce(db, connection, replacing.final_name(outputs.model, outputs.bookkeeping))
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
        left_out = [notice.text for notice in said if notice.left_out]

        def create() -> None:
            outputs.create(plan, facts, record, suffixes)
            replacing.check(db, outputs)
            outputs.bookkeeping["left_out"] = left_out

        create()
        driver = Driver(db, connection, Ledger(plan))
        driver.add_first_trials()
        if durable:
            Checkpoints(db, outputs.model).keep(connection, driver.ledger.needed_blobs())
        state = "planned" if durable else driver.run(Budget(plan.max_seconds, started))
        winner = None if durable else driver.require_winner()

        def save() -> None:
            outputs.save(driver.ledger, state, driver.progress(), connection)  # type: ignore[arg-type]
            if given.background:
                jobs.queue(db, outputs)
            if not durable:
                replacing.swap(db, outputs)

        def create_again() -> None:
            nonlocal outputs
            outputs = _outputs(db, given, suffixes, durable)
            create()
            driver.ledger.changed.update(driver.ledger.trials)

        if durable:  # nothing has been trained, so little would be lost
            save()
        else:
            db.insist(save, create_again)
            driver.tell_result()
    trials = driver.ledger.of_kind("trial")
    return {
        "mst_key": winner and winner.key,
        "objective": plan.objective,
        "score": winner and driver.ledger.score(winner),
        "trials": len(trials),
        "failed": sum(trial.status in ("failed", "diverged") for trial in trials),
        "seconds": round(time.monotonic() - started, 3),
    }


def _outputs(db: Database, given: FitArguments, suffixes: list[str], durable: bool) -> Outputs:
    model = output_table(db, given.model_output_table)
    selection: Table = model.sibling("_mst")
    if given.model_selection_table is not None:
        selection = output_table(db, given.model_selection_table)
    if given.replace:
        return replacing.outputs_for(db, model, selection, suffixes, durable)
    tables = [model, *map(model.sibling, suffixes), selection, selection.sibling("_summary")]
    require_new(db, tables)
    return Outputs(db, model, selection)
