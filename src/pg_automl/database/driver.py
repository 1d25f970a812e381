"""The one driver: ask the policy, dispatch, record what happens, and commit if durable."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import replace

from pg_automl.common.errors import TrainingFailed, WrongState
from pg_automl.database.interface import Database, Row, Table
from pg_automl.database.tables.outputs import State, members
from pg_automl.hyperparameters.config import Config
from pg_automl.protocol.connection import Connection
from pg_automl.protocol.control import (
    FitProgress,
    RegisterFit,
    Scope,
)
from pg_automl.protocol.fitting import (
    PollRound,
    ScoreRuns,
    StartRound,
    Suggest,
)
from pg_automl.search.ledger import Ledger, Trial
from pg_automl.search.policies import policy_type
from pg_automl.search.policies.base import AddTrial, Close, Propose, Round, ScoreEnsemble
from pg_automl.search.policies.observations import Observation

_COMMIT_SECONDS = 5.0
_COMMIT_SHARE = 0.1
"""Commits inside a round take at most about this share of its time."""
_TIDY_SECONDS = 0.5
_LEADERS = 20


class Driver:
    def __init__(
        self, db: Database, connection: Connection, ledger: Ledger, elapsed: float = 0.0
    ) -> None:
        """`elapsed` is the time that the search has already trained for."""
        self._db, self._connection, self.ledger = db, connection, ledger
        self._policy = policy_type(ledger.plan.method)(ledger.plan)
        self._size = self._policy.size()
        self._began, self._earlier = time.monotonic(), elapsed
        self._done_earlier = self._iterations_done()
        self._round = 0
        self._blobs = ledger.needed_blobs()
        self._deadline: float | None = None
        self._stopping = False
        self._commit: Callable[[], None] | None = None
        self._next_commit = 0.0

    @property
    def elapsed(self) -> float:
        return self._earlier + time.monotonic() - self._began

    def add_first_trials(self) -> None:
        """Take the steps that come before any training, so that the plan can be read."""
        while isinstance(step := self._policy.next(self.ledger), Propose):
            self._propose(step)

    def run(self, max_seconds: float | None, commit: Callable[[], None] | None = None) -> State:
        """Search until finished or stopped. Without `commit` it will never be resumed."""
        self._deadline = None if max_seconds is None else time.monotonic() + max_seconds
        self._commit = commit
        while (step := self._policy.next(self.ledger)) is not None:
            self._db.check_interrupts()
            match step:
                case Close(trials, status):
                    for trial in trials:
                        self.ledger.close(trial, status)
                case _ if self._should_stop():
                    break
                case Propose():
                    self._propose(step)
                case AddTrial(trial):
                    self.ledger.add(trial)
                case Round():
                    self._train(step)
                case ScoreEnsemble(trial):
                    self._score_ensemble(trial)
        if step and not commit:
            self.ledger.abandon()
        return "stopped" if step else "finished"

    def require_winner(self) -> Trial:
        if winner := self.ledger.winner():
            return winner
        trials = self.ledger.of_kind("trial")
        for trial in (trial for trial in trials if trial.error):
            raise TrainingFailed(
                f"no trial succeeded; the first of {len(trials)}: {trial.error}",
                "Try a lower learning rate." if trial.status == "diverged" else None,
                f"Its configuration: {trial.config.flat()}",
            )
        raise WrongState(
            f'no trial has a value for the objective "{self.ledger.plan.objective}"',
            "The held-out rows may be too few, or all of one class.",
        )

    def progress(self) -> Row:
        done, total = self._iterations_done(), self._size.iterations
        leader = next(iter(self.ledger.leaders(1)), None)
        now, seconds_left = time.monotonic(), None
        if total and done > self._done_earlier:
            seconds_left = max(total - done, 0) * (now - self._began) / (done - self._done_earlier)
        if self._deadline is not None:
            until_deadline = max(self._deadline - now, 0)
            seconds_left = (
                until_deadline if seconds_left is None else min(seconds_left, until_deadline)
            )
        return {
            "pid": self._db.caller["pid"],
            "state": "stopping" if self._stopping else "running",
            "diagonal": min(self._round + 1, self._size.rounds or self._round + 1),
            "diagonals": self._size.rounds,
            "iterations_done": done,
            "iterations_total": total,
            "best_score": leader and self.ledger.score(leader),
            "seconds_left": seconds_left,
            "seconds": self.elapsed,
        }

    def _leaders(self) -> list[Row]:
        """For `pg-automl watch`, which cannot read the tables of a fit that has not committed."""
        return [
            {
                "mst_key": trial.key, "score": self.ledger.score(trial), "status": trial.status,
                "iterations": trial.clock - trial.created, "kind": trial.kind, "is_best": not place,
                "params": trial.config.flat(),
            }
            for place, trial in enumerate(self.ledger.leaders(_LEADERS))
        ]  # fmt: skip

    def _iterations_done(self) -> int:
        return sum(trial.clock - trial.created for trial in self.ledger.of_kind("trial"))

    def _should_stop(self) -> bool:
        """Never before something has been trained: there would be no best to keep."""
        self._stopping |= self._deadline is not None and time.monotonic() > self._deadline
        return self._stopping and any(
            trial.final() or (trial.open and all(run.state.checkpoint for run in trial.runs))
            for trial in self.ledger.of_kind("trial")
        )

    def _propose(self, step: Propose) -> None:
        def ask(observed: list[Observation], seed: int) -> list[Config]:
            return self._connection.call(Suggest(observed, step.sampler, step.count, seed))

        before = len(self.ledger.trials)
        step.add(self.ledger, ask)
        if len(self.ledger.trials) == before:  # the policy would ask again, for ever
            raise WrongState("the grids' ranges are too narrow for more trials", "Widen one.")

    def _train(self, step: Round) -> None:
        ledger, self._round = self.ledger, step.index
        self._save()  # the last round, now that its promotions are decided
        for trial, i in step.entrants:
            ledger.send(trial, step.stop, i)
        jobs = [job for trial, _ in step.entrants for job in trial.jobs(step.start)]
        self._connection.call(StartRound(jobs, self.elapsed))
        busy, next_tidy, progress = True, 0.0, {}
        while busy:
            self._db.check_interrupts()
            release: set[str] = set()
            if time.monotonic() > next_tidy:
                for trial in step.outranked(ledger):
                    ledger.close(trial, "pruned")
                release, progress = self._blobs - ledger.needed_blobs(), self.progress()
                progress |= {"objective": ledger.plan.objective, "leaders": self._leaders()}
                self._blobs -= release
                next_tidy = time.monotonic() + _TIDY_SECONDS
                if time.monotonic() > self._next_commit:
                    self._save()
            news = self._connection.call(PollRound(progress, list(release), self._should_stop()))
            for update in news.updates:
                ledger.record(update)
                self._blobs.update(filter(None, (update.state.checkpoint, update.state.weights)))
            busy = news.busy
            self._stopping |= news.stop
        if not step.outstanding:
            self._report(step)

    def _save(self) -> None:
        if self._commit:
            started = time.monotonic()
            self._commit()
            took = time.monotonic() - started
            self._next_commit = started + max(_COMMIT_SECONDS, took / _COMMIT_SHARE)

    def _score_ensemble(self, ensemble: Trial) -> None:
        ledger = self.ledger
        origins = [ledger.trials[key] for key in ledger.origins(ensemble)]
        searched = [member for trial in origins for member in members(ledger, trial)]
        evaluation = self._connection.call(ScoreRuns(searched))
        ensemble.borrowed = replace(evaluation, seconds=self.elapsed)
        ledger.close(ensemble, "completed")

    def _report(self, step: Round) -> None:
        count, length = len(step.entrants), step.stop - step.start
        work = f"{count} trial{'s' * (count > 1)} x {length} iteration{'s' * (length > 1)}"
        if step.entrants[0][0].kind == "refit":
            self._db.notify(
                f"refit on all rows: {count} model{'s' * (count > 1)} ({self.elapsed:.1f} s)"
            )
        elif self.ledger.plan.method not in ("fixed", "stages"):
            name = "diagonal" if self.ledger.plan.method == "hyperband" else "batch"
            place = f"{name} {step.index + 1}" + f" of {self._size.rounds}" * bool(
                self._size.rounds
            )
            best = self.progress()["best_score"]
            score = "no score" if best is None else f"best {self.ledger.plan.objective} {best:.4g}"
            self._db.notify(f"{place}: {work}, {score} ({self.elapsed:.1f} s)")


def announce(db: Database, connection: Connection, model: Table) -> None:
    """List the fit in `automl_progress`, and open it to `automl_stop`."""
    caller = db.caller
    fit = FitProgress(model.schema, model.name, {"pid": caller["pid"], "state": "packing"})
    connection.call(RegisterFit(Scope(caller["database"], caller["role"]), fit))
