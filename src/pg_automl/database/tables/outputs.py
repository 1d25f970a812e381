"""A search's output tables: the only code that writes them."""

from __future__ import annotations

import json
from typing import Any, Literal

from pg_automl import __version__
from pg_automl.common import serial
from pg_automl.common.errors import Corrupt
from pg_automl.database.interface import Database, Row, Table
from pg_automl.database.names import NAME_BYTES, display, type_sql
from pg_automl.database.tables import definitions
from pg_automl.protocol.connection import Connection
from pg_automl.protocol.fitting import (
    Assemble,
    RunWeights,
)
from pg_automl.search.ledger import Ledger, Trial
from pg_automl.search.plan import FORMAT_VERSION, Plan, Prepared
from pg_automl.search.policies import policy_type
from pg_automl.search.policies.hyperband import Hyperband
from pg_automl.search.restoring import restore_ledger, restore_plan

State = Literal["planned", "running", "stopped", "finished"]
_ROWS_AT_ONCE = 200


def members(ledger: Ledger, trial: Trial) -> list[RunWeights]:
    """What the service needs to make one model of a trial's runs."""
    return [
        RunWeights(owner.config, run.state.weights, run.split)
        for owner, run in ledger.members(trial)
    ]


def describe_data(db: Database, plan: Plan, facts: Prepared) -> tuple[dict[str, str], Row]:
    """The `<target>_class_values` columns of a summary, and its values that describe the data."""
    targets = plan.layout.targets
    values: Row = {
        "dependent_varname": [target.name for target in targets],
        "independent_varname": list(facts.features),
        "dependent_vartype": [target.type for target in targets],
        "num_classes": [len(labels) for labels in facts.labels.values()] or None,
        "normalizing_const": plan.layout.divisor or 1,
        "madlib_version": __version__,
    }
    if plan.layout.readings:
        values["independent_varname"] += [channel.name for channel in plan.layout.readings.channels]
    columns = {}
    for target in targets:
        if target.name in facts.labels or plan.layout.divisor:
            name = class_values_column(target.name)
            columns[name] = type_sql(db, target.type).removesuffix("[]") + "[]"
            values[name] = facts.labels.get(target.name)
    return columns, values


def class_values_column(target: str) -> str:
    return f"{target}_class_values".encode()[:NAME_BYTES].decode(errors="ignore")


class Outputs:
    def __init__(self, db: Database, model: Table, selection: Table) -> None:
        self._db, self.model, self.selection = db, model, selection
        self.info, self.summary = model.sibling("_info"), model.sibling("_summary")
        self.bookkeeping: Row = {}
        """The suffixes of the fit's tables, where its selection table is, and its progress."""
        self._best: int | None = None
        self._stored: dict[int, list[RunWeights]] = {}
        """The members of each model that is in the model table."""

    def create(self, plan: Plan, facts: Prepared, arguments: Row, suffixes: list[str]) -> None:
        db, policy = self._db, policy_type(plan.method)(plan)
        db.create(self.model, definitions.MODEL, "pg_automl: trained models")
        db.create(self.info, definitions.INFO, "pg_automl: one row for each trial")
        db.create(self.selection, definitions.SELECTION)
        db.create(self.selection.sibling("_summary"), definitions.SELECTION_SUMMARY)
        db.insert(self.selection.sibling("_summary"), [arguments])
        last_round = plan.search.get("num_iterations")
        if isinstance(policy, Hyperband):
            last_round = policy.schedule[-1].r_i
            if "_schedule" in suffixes:
                schedule = self.model.sibling("_schedule")
                db.create(schedule, definitions.SCHEDULE)
                db.insert(schedule, [rung._asdict() for rung in policy.schedule])
        class_values, data = describe_data(db, plan, facts)
        tail = definitions.summary_tail(class_values)
        columns = (
            definitions.SUMMARY_HEAD | definitions.SUMMARY_SEARCH | tail | definitions.SUMMARY_STATE
        )
        db.create(self.summary, columns, "pg_automl: the summary of a search")
        same_schema = self.selection.schema == self.model.schema
        selection = [None if same_schema else self.selection.schema, self.selection.name]
        self.bookkeeping = {"suffixes": list(suffixes), "selection": selection}
        summary = {
            "model": display(db, self.model),
            "model_info": display(db, self.info),
            "model_selection_table": display(db, self.selection),
            "automl_method": plan.method,
            "automl_params": ", ".join(f"{key}={value}" for key, value in plan.search.items()),
            "random_state": str(plan.seed),
            "use_gpus": any(device != "cpu" for device in facts.devices),
            "metrics_compute_frequency": plan.frequency or last_round,
            "objective": plan.objective,
            "format_version": FORMAT_VERSION,
            "plan": serial.dump(plan),
        }
        given = {name: value for name, value in arguments.items() if value is not None}
        db.insert(self.summary, [data | summary | given])
        self.place(facts)

    @staticmethod
    def open(db: Database, model: Table) -> tuple[Outputs, Ledger, State]:
        """Read a search back."""
        found = db.query(f"SELECT state, plan, bookkeeping FROM {model.sibling('_summary')}")
        if len(found) != 1:
            raise Corrupt(f'"{model.name}_summary" has {len(found)} rows, not one')
        plan = restore_plan(serial.parse("the plan", found[0]["plan"]))
        bookkeeping = serial.parse("bookkeeping", found[0]["bookkeeping"])
        outputs = Outputs(db, model, selection_table(model, bookkeeping))
        records = db.query(f"SELECT ledger FROM {outputs.info}")
        ledger = restore_ledger(plan, (serial.parse("a trial", r["ledger"]) for r in records))
        outputs.bookkeeping = bookkeeping
        winner = ledger.winner()
        outputs._best = winner.key if winner else None
        outputs._stored = {trial.key: members(ledger, trial) for trial in ledger.kept()}
        return outputs, ledger, found[0]["state"]

    def place(self, facts: Prepared) -> None:
        values = {"segments": len(facts.devices), "devices": facts.devices}
        self._db.update(self.summary, values | {"placement": facts.placement})

    def save(self, ledger: Ledger, state: State, progress: Row, connection: Connection) -> None:
        """Bring the tables up to date with the ledger."""
        winner = ledger.winner()
        best = winner.key if winner else None
        if best != self._best:
            ledger.changed |= {key for key in (best, self._best) if key is not None}
        self._best = best
        self._save_trials(ledger)
        self._save_models(ledger, connection)
        self._save_selection(ledger, state)
        self.bookkeeping["progress"] = progress
        ended = self._db.now() if state in ("stopped", "finished") else None
        values = {"state": state, "best_mst_key": best, "end_training_time": ended}
        self._db.update(self.summary, values | {"bookkeeping": self.bookkeeping})

    def _save_trials(self, ledger: Ledger) -> None:
        changed = sorted(ledger.changed)
        self._db.query(f"DELETE FROM {self.info} WHERE mst_key = ANY ($1::int4[])", changed)
        trials = [ledger.trials[key] for key in changed if key in ledger.trials]
        for start in range(0, len(trials), _ROWS_AT_ONCE):
            some = trials[start : start + _ROWS_AT_ONCE]
            self._db.insert(
                self.info, [definitions.info_row(ledger, t, t.key == self._best) for t in some]
            )
        ledger.changed.clear()

    def _save_models(self, ledger: Ledger, connection: Connection) -> None:
        """Weights are the expensive write, so each set is written once."""
        db, kept = self._db, {trial.key: members(ledger, trial) for trial in ledger.kept()}
        stale: list[Any] = [key for key, stored in self._stored.items() if kept.get(key) != stored]
        db.query(f"DELETE FROM {self.model} WHERE mst_key = ANY ($1::int4[])", stale)
        for key in sorted(key for key in kept if self._stored.get(key) != kept[key]):
            blob = connection.call(Assemble(kept[key]))
            architecture = definitions.model_arch(
                ledger.plan.architecture(ledger.trials[key].config)
            )
            insert = f"INSERT INTO {self.model} VALUES ($1, $2, $3::pg_catalog.json, $4)"
            db.query(insert, key, blob, json.dumps(architecture), key == self._best)
        db.query(
            f"UPDATE {self.model} SET is_best = NOT is_best WHERE is_best <> (mst_key = $1)",
            self._best or 0,
        )
        self._stored = kept

    def _save_selection(self, ledger: Ledger, state: State) -> None:
        over = state == "finished" or (
            state == "stopped" and "_data" not in self.bookkeeping["suffixes"]
        )
        wanted: list[Any] = [self._best] if over else list(ledger.trials)
        self._db.query(f"DELETE FROM {self.selection} WHERE mst_key <> ALL ($1::int4[])", wanted)
        self._db.query(
            f"INSERT INTO {self.selection} SELECT {', '.join(definitions.SELECTION)}"
            f" FROM {self.info} WHERE mst_key = ANY ($1::int4[])"
            " ORDER BY mst_key ON CONFLICT DO NOTHING",
            wanted,
        )


def selection_table(model: Table, bookkeeping: Any) -> Table:
    match bookkeeping:
        case {"selection": [str() | None as schema, str() as name], "suffixes": list()}:
            return Table(schema or model.schema, name)
    raise Corrupt(f'"{model.name}_summary" has lost its bookkeeping')
