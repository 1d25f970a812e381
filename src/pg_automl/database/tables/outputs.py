"""A search's output tables, kept up to date with its ledger and read back into one."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Literal

from pg_automl.common import serial
from pg_automl.common.errors import Corrupt
from pg_automl.common.formats import FORMAT_VERSION
from pg_automl.database.interface import Database, Row, Table
from pg_automl.database.names import display
from pg_automl.database.relation import Relation
from pg_automl.database.tables import definitions
from pg_automl.database.tables.writer import TableWriter, features_and_classes, targets_with_classes
from pg_automl.hyperparameters.metrics import direction
from pg_automl.protocol.connection import Connection
from pg_automl.protocol.fitting import Assemble, RunWeights
from pg_automl.search.ledger import Ledger
from pg_automl.search.plan import Plan, Prepared
from pg_automl.search.policies import policy_type
from pg_automl.search.policies.hyperband import Hyperband
from pg_automl.search.restoring import restore_ledger, restore_plan
from pg_automl.search.trial import Trial

State = Literal["planned", "queued", "running", "stopped", "failed", "finished"]
EXTRA_SUFFIXES = {"stages": "_stages", "keep_checkpoints": "_recent"}
"""The fit keys that add a table to the fit of a single model."""


def model_of(ledger: Ledger, trial: Trial) -> Assemble:
    """What the service needs to make a trial's stored model."""
    runs = [
        RunWeights(part.config, run.state.weights, run.split, weight=share / len(part.runs))
        for part, share in ledger.parts(trial)
        for run in part.runs
    ]
    whole = not ledger.plan.preparation.pretrained or trial is ledger.winner()
    return Assemble(runs, trial.temperature, whole)


def searched_model(ledger: Ledger, trial: Trial) -> Assemble:
    """Return `model_of` a trial, with the runs whose held-out predictions speak for it."""
    parts = [(ledger.trials[ledger.origins(p)[0]], share) for p, share in ledger.parts(trial)]
    searched = tuple(
        RunWeights(part.config, run.state.weights, run.split, weight=share / len(part.runs))
        for part, share in parts
        for run in part.runs
    )
    return replace(model_of(ledger, trial), searched=searched)


def _kept_models(ledger: Ledger, state: State) -> dict[int, Assemble]:
    """Return the models to store, by key. A search that has ended also measures its winner."""
    models = {}
    winner = ledger.winner()
    effort = sum(trial.iterations * len(trial.runs) for trial in ledger.of_kind("trial"))
    for trial in ledger.kept():
        measured = trial is winner and state in ("stopped", "finished")
        model = searched_model(ledger, trial)
        models[trial.key] = replace(model, effort=max(effort, 1) if measured else 0)
    return models


@dataclass(frozen=True)
class _Incumbent:
    """The best model from before a restart.

    It stays the best until a new one scores as well, or until the search finishes.
    """

    key: int
    score: float


class Outputs:
    def __init__(self, db: Database, model: Table, selection: Table) -> None:
        self._db = db
        self.model = model
        self.selection = selection
        self.info = model.sibling("_info")
        self.summary = model.sibling("_summary")
        self._writer = TableWriter(db, model)
        self.bookkeeping: Row = {}
        """The suffixes of the fit's tables, where its selection table is, and its progress."""
        self._best: int | None = None
        self._shares: dict[int, float] = {}
        self._stored: dict[int, Assemble] = {}
        """What makes each model that is in the model table."""
        self._facts: Prepared | None = None

    def create(self, plan: Plan, facts: Prepared, arguments: Row, suffixes: list[str]) -> None:
        db = self._db
        writer = self._writer
        policy = policy_type(plan.method)(plan)
        writer.create("", definitions.MODEL, "trained models")
        writer.create("_info", definitions.INFO, "one row for each trial")
        db.create(self.selection, definitions.SELECTION)
        db.create(self.selection.sibling("_summary"), definitions.SELECTION_SUMMARY)
        db.insert(self.selection.sibling("_summary"), [arguments])
        last_round = plan.search.get("num_iterations")
        if isinstance(policy, Hyperband):
            last_round = policy.schedule[-1].r_i
            if "_schedule" in suffixes:
                rungs = [rung._asdict() for rung in policy.schedule]
                writer.create("_schedule", definitions.SCHEDULE, "Hyperband's schedule", rungs)
        tail = definitions.summary_tail(writer.class_columns(targets_with_classes(plan, facts)))
        columns = (
            definitions.SUMMARY_HEAD | definitions.SUMMARY_SEARCH | tail | definitions.SUMMARY_STATE
        )
        same_schema = self.selection.schema == self.model.schema
        selection = [None if same_schema else self.selection.schema, self.selection.name]
        self.bookkeeping |= {"suffixes": list(suffixes), "selection": selection}
        self.bookkeeping["created"] = arguments.get("start_training_time")  # with its time zone
        summary = {
            "model_selection_table": display(db, self.selection),
            "automl_method": plan.method,
            "automl_params": ", ".join(f"{key}={value}" for key, value in plan.search.items()),
            "use_gpus": any(device != "cpu" for device in facts.devices),
            "metrics_compute_frequency": plan.frequency or last_round,
            "objective": plan.objective,
            "plan": serial.dump(plan),
        }
        given = {name: value for name, value in arguments.items() if value is not None}
        writer.create_summary(columns, "the summary of a search", plan, facts, summary | given)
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
        records = db.query(f"SELECT ledger FROM {outputs.info} WHERE mst_key >= $1", plan.first_key)
        ledger = restore_ledger(plan, (serial.parse("a trial", r["ledger"]) for r in records))
        outputs.bookkeeping = bookkeeping
        winner = ledger.winner()
        outputs._best = winner.key if winner else None
        outputs._shares = ledger.shares()
        outputs._stored = _kept_models(ledger, found[0]["state"])
        return outputs, ledger, found[0]["state"]

    def restart(self, ledger: Ledger) -> Ledger:
        """Return an empty ledger for the same plan, in the current format.

        The trials so far keep their rows, unless none has begun, and their stored models.
        """
        db = self._db
        first_key = ledger.next_key
        if all(trial.status == "pending" for trial in ledger.trials.values()):
            first_key = ledger.plan.first_key
        for table in (self.selection, self.info):
            db.query(f"DELETE FROM {table} WHERE mst_key >= $1", first_key)
        db.query(f"UPDATE {self.info} SET status = 'pruned' WHERE status IN ('pending', 'running')")
        winner = ledger.winner()
        score = winner and ledger.score(winner)
        if winner and isinstance(score, float):
            self.bookkeeping["incumbent"] = serial.dump(_Incumbent(winner.key, score))
        self.bookkeeping["progress"] = {}
        self.bookkeeping["abandoned"] = False
        self._best = None
        self._shares = {}
        self._stored = {}
        plan = replace(ledger.plan, format_version=FORMAT_VERSION, first_key=first_key)
        values = {"plan": serial.dump(plan), "format_version": FORMAT_VERSION}
        db.update(self.summary, values | {"bookkeeping": self.bookkeeping})
        return Ledger(plan)

    def place(self, facts: Prepared) -> None:
        self._facts = facts
        values = {"segments": len(facts.devices), "devices": facts.devices}
        self._db.update(self.summary, values | {"placement": facts.placement})

    def save(self, ledger: Ledger, state: State, progress: Row, connection: Connection) -> None:
        """Bring the tables up to date with the ledger."""
        winner = ledger.winner()
        best = winner.key if winner else None
        incumbent = self._incumbent(ledger, state)
        if incumbent:
            best = incumbent.key
        if best != self._best:
            ledger.changed |= {key for key in (best, self._best) if key is not None}
        shares = {} if incumbent else ledger.shares()
        ledger.changed |= {key for key, _ in shares.items() ^ self._shares.items()}
        self._best = best
        self._shares = shares
        self._save_trials(ledger)
        self._save_models(ledger, state, connection)
        self._save_selection(ledger, state)
        self.bookkeeping["progress"] = progress
        ended = self._db.now() if state in ("stopped", "failed", "finished") else None
        values = {"state": state, "best_mst_key": best, "end_training_time": ended}
        self._db.update(self.summary, values | {"bookkeeping": self.bookkeeping})

    def _incumbent(self, ledger: Ledger, state: State) -> _Incumbent | None:
        """Return the incumbent if there is one and it still stands. Retire one that does not."""
        if "incumbent" not in self.bookkeeping:
            return None
        incumbent = serial.load(_Incumbent, self.bookkeeping["incumbent"])
        winner = ledger.winner()
        score = ledger.score(winner) if winner else None
        if score is None or self._facts is None:
            return incumbent
        if state != "finished" and direction(ledger.plan.objective) * (score - incumbent.score) > 0:
            return incumbent
        del self.bookkeeping["incumbent"]
        retired = "is_best = false, weight = CASE WHEN weight IS NOT NULL THEN 0 END"
        self._db.query(
            f"UPDATE {self.info} SET {retired} WHERE mst_key < $1", ledger.plan.first_key
        )
        summary = Relation(self._db, self.summary)
        values = features_and_classes(ledger.plan, self._facts)
        self._db.update(self.summary, {n: value for n, value in values.items() if summary.has(n)})
        self._best = None
        self._shares = {}
        return None

    def _save_trials(self, ledger: Ledger) -> None:
        changed = sorted(key for key in ledger.changed if key >= ledger.plan.first_key)
        self._db.query(f"DELETE FROM {self.info} WHERE mst_key = ANY ($1::int4[])", changed)
        trials = [ledger.trials[key] for key in changed if key in ledger.trials]
        rows = [
            definitions.info_row(ledger, t, t.key == self._best, self._shares.get(t.key, 0))
            for t in trials
        ]
        self._writer.add_rows("_info", rows)
        ledger.changed.clear()

    def _save_models(self, ledger: Ledger, state: State, connection: Connection) -> None:
        """Weights are the expensive write, so each set is written once."""
        db = self._db
        kept = _kept_models(ledger, state)
        stale: list[Any] = [key for key, stored in self._stored.items() if kept.get(key) != stored]
        db.query(f"DELETE FROM {self.model} WHERE mst_key = ANY ($1::int4[])", stale)
        for key in sorted(key for key in kept if self._stored.get(key) != kept[key]):
            architecture = ledger.plan.architecture(ledger.trials[key].config)
            values = {"mst_key": key, "is_best": key == self._best}
            self._writer.add_model("", connection, kept[key], architecture, values)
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
        columns = "mst_key, model_id, compile_params, fit_params, model_params, model_type"
        self._db.query(
            f"INSERT INTO {self.selection} SELECT {columns} FROM {self.info}"
            " WHERE mst_key = ANY ($1::int4[]) ORDER BY mst_key ON CONFLICT DO NOTHING",
            wanted,
        )


def selection_table(model: Table, bookkeeping: Any) -> Table:
    match bookkeeping:
        case {"selection": [str() | None as schema, str() as name], "suffixes": list()}:
            return Table(schema or model.schema, name)
    raise Corrupt(f'"{model.name}_summary" has lost its bookkeeping')


def extra_suffixes(db: Database, summary: Relation) -> list[str]:
    """Return those that a summary lists in its column `extra_tables`."""
    if not summary.has("extra_tables"):
        return []
    query = f"SELECT 1 FROM {summary.table} WHERE $1 = ANY (extra_tables::pg_catalog.text[])"
    return [suffix for suffix in EXTRA_SUFFIXES.values() if db.query(query, suffix)]
