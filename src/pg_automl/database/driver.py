"""The one driver: ask the policy, dispatch, record what happens, and commit if durable."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from dataclasses import replace

from pg_automl.common.errors import TrainingFailed, WrongState, counted
from pg_automl.common.layout import Notice
from pg_automl.database.interface import Database, Row, Table
from pg_automl.database.standing import Standing
from pg_automl.database.tables.outputs import State, model_of
from pg_automl.hyperparameters.config import Config
from pg_automl.protocol.connection import Connection
from pg_automl.protocol.control import FitProgress, RegisterFit, Scope
from pg_automl.protocol.fitting import PollRound, StartRound, Suggest, WeighTrials
from pg_automl.search.budget import Budget
from pg_automl.search.ledger import Ledger
from pg_automl.search.policies import ending, policy_type
from pg_automl.search.policies.observations import Observation
from pg_automl.search.policies.steps import AddTrial, Close, Overlap, Propose, Round, Step, Weigh
from pg_automl.search.trial import Trial

_COMMIT_SECONDS = 5.0
"""A crash inside a round loses about this much training."""
_COMMIT_SHARE = 0.1
"""Commits inside a round take at most about this share of its time."""
_TIDY_SECONDS = 0.5
"""Pruning and reporting read the whole ledger, so they are not done at every poll."""
_LEADERS = 20
"""`pg-automl watch` has room for no more trials than this."""


class Driver:
    def __init__(
        self, db: Database, connection: Connection, ledger: Ledger, elapsed: float = 0.0
    ) -> None:
        """`elapsed` is the time that the search has already trained for."""
        self._db = db
        self._connection = connection
        self.ledger = ledger
        self._policy = policy_type(ledger.plan.method)(ledger.plan)
        self._size = self._policy.size()
        self._began = time.monotonic()
        self._earlier = elapsed
        self._done_earlier = self._iterations_done()
        self._round = 0
        self._blobs = ledger.needed_blobs()
        self._budget = Budget()
        self._reserve = 0.0
        """Training stops when so many seconds are left. It is negative during the refit."""
        self._provisional = False
        """The search is to be resumed, so what ends it now will be undone."""
        self._stop_requested = False
        self._commit: Callable[[], None] | None = None
        self._next_commit = 0.0
        self._for_good = True
        self._under_way: dict[int, Trial] = {}
        """By key, the trials that an `Overlap` has left with the segments."""
        self._next_tidy = 0.0
        self._progress: Row = {}
        self._standing = Standing(connection, ledger)
        self._told: float | None = None
        """The best score that a NOTICE has given for overlapping rounds."""
        self.abandoned = False
        """Its unfinished trials have been given up, so only its ending is left."""

    @property
    def elapsed(self) -> float:
        return self._earlier + time.monotonic() - self._began

    def add_first_trials(self) -> None:
        """Take the steps that come before any training, so that the plan can be read."""
        step = self._policy.explore(self.ledger)
        while isinstance(step, Propose | AddTrial):
            self._take(step)
            step = self._policy.explore(self.ledger)

    def run(
        self, budget: Budget, commit: Callable[[], None] | None = None, for_good: bool = False
    ) -> State:
        """Search until finished or stopped, then make the winner.

        Without `commit` the search will never be resumed. With it and `for_good`, it will not
        be once its budget is spent, which then finishes it.
        """
        ledger = self.ledger
        self._budget = budget
        self._commit = commit
        self._for_good = for_good or not commit
        if ledger.reopen():
            self._save()
        explored = not self.abandoned and self._follow(self._policy.explore)
        self._provisional = not (explored or self.abandoned)
        refit = bool(ledger.plan.search.get("refit")) and (
            self._must_refit or not self._provisional
        )
        self._reserve = -budget.overrun if self._must_refit else 0.0
        ended = self._follow(lambda ledger: ending.next_step(ledger, refit))
        if ledger.missed_refits():
            self._tell_missed_refit(ended and refit)
        spent = commit and self.abandoned and not self._stop_requested
        return "finished" if spent or (explored and ended) else "stopped"

    @property
    def _must_refit(self) -> bool:
        """Whether the refit cannot wait for a later call. No model may lack its latest rows."""
        return self._for_good or self.ledger.plan.forward

    def _tell_missed_refit(self, failed: bool) -> None:
        plan = self.ledger.plan
        if failed:
            text = "the refit on all rows failed"
        elif self._stop_requested:
            text = "the search was stopped before its refit on all rows"
        else:
            text = "max_seconds ran out before the refit on all rows"
        # The runs of random folds have seen every row between them.
        rows_unlearnt = plan.forward or plan.search.get("folds", 1) == 1
        if rows_unlearnt:
            rows = "latest" if plan.forward else "held-out"
            text += f", so the model, or part of it, has not learnt from the {rows} rows"
        self._db.notify(Notice(text, warning=rows_unlearnt and self._must_refit))

    def _follow(self, next_step: Callable[[Ledger], Step | None]) -> bool:
        """Take steps until there are none. False if it was stopped before that."""
        while True:
            step = next_step(self.ledger)
            if step is None:
                return True
            self._db.check_interrupts()
            # Never before something has a score: there would be no model to keep.
            if not isinstance(step, Close | Weigh) and self._stopping and self.ledger.leaders(1):
                while self._under_way:
                    self._poll()
                if self._for_good and not (self._commit and self._stop_requested):
                    self.ledger.abandon()
                    self.abandoned = True
                return False
            self._take(step)

    def _take(self, step: Step) -> None:
        match step:
            case Propose():
                self._propose(step)
            case AddTrial(trial):
                trial.provisional = self._provisional
                self.ledger.add(trial)
            case Round():
                self._train(step)
            case Overlap(rounds):
                self._overlap(rounds)
            case Close(trials, status):
                for trial in trials:
                    self.ledger.close(trial, status)
            case Weigh():
                self._weigh(step)

    def require_winner(self) -> Trial:
        winner = self.ledger.winner()
        if winner:
            return winner
        trials = self.ledger.of_kind("trial")
        trial = next((trial for trial in trials if trial.error), None)
        if trial:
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
        done = self._iterations_done()
        total = self._size.iterations
        leader = next(iter(self.ledger.leaders(1)), None)
        now = time.monotonic()
        seconds_left = None
        if total and done > self._done_earlier:
            seconds_left = max(total - done, 0) * (now - self._began) / (done - self._done_earlier)
        left = max(self._budget.left(), 0)
        if left < math.inf:
            seconds_left = left if seconds_left is None else min(seconds_left, left)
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
            "stop_requested": self._stop_requested,
        }

    def _leaders(self) -> list[Row]:
        """List the best trials for `pg-automl watch`, which cannot read uncommitted tables."""
        return [
            {
                "mst_key": trial.key,
                "score": self.ledger.score(trial),
                "status": trial.status,
                "iterations": trial.iterations,
                "kind": trial.kind,
                "is_best": not place,
                "params": trial.config.flat(),
            }
            for place, trial in enumerate(self.ledger.leaders(_LEADERS))
        ]

    def _iterations_done(self) -> int:
        return sum(trial.iterations for trial in self.ledger.of_kind("trial"))

    @property
    def _stopping(self) -> bool:
        return self._stop_requested or self._budget.left() <= self._reserve

    def _propose(self, step: Propose) -> None:
        def ask(observed: list[Observation], seed: int) -> list[Config]:
            return self._connection.call(Suggest(observed, step.sampler, step.count, seed))

        before = len(self.ledger.trials)
        step.add(self.ledger, ask)
        if len(self.ledger.trials) == before:  # the policy would ask again, for ever
            raise WrongState("the grids' ranges are too narrow for more trials", "Widen one.")

    def _train(self, step: Round) -> None:
        self._round = max(step.index, self._round)
        self._next_tidy = 0.0
        self._save()  # the last round, now that its promotions are decided
        self._start([step])
        while self._poll(step):
            pass
        if not step.outstanding:
            self._report(step)

    def _overlap(self, rounds: list[Round]) -> None:
        new = [
            replace(step, entrants=[e for e in step.entrants if e[0].key not in self._under_way])
            for step in rounds
        ]
        # Starting work would undo a halt, whose last resort must first run its course.
        if not (self._stopping and self._under_way):
            self._start(new)
            self._under_way |= {trial.key: trial for step in new for trial, _ in step.entrants}
        count = len(self._under_way)
        while self._poll() and len(self._under_way) == count:
            pass
        best = next(iter(self.ledger.leaders(1)), None)
        if best and not best.open and self.ledger.score(best) != self._told:
            self._told = self.ledger.score(best)
            tried = counted(len(self.ledger.of_kind("trial")), "trial")
            self._tell(f"{tried} begun", self._standing.of(best))

    def _start(self, rounds: list[Round]) -> None:
        jobs = []
        for step in rounds:
            for trial, i in step.entrants:
                self.ledger.send(trial, step.stop, i)
                jobs += trial.jobs(step.start)
        if jobs:
            self._connection.call(StartRound(jobs, self.elapsed))

    def _poll(self, step: Round | None = None) -> bool:
        """Record what the segments have done. False once they have nothing left to do."""
        self._db.check_interrupts()
        release = self._tidy(step) if time.monotonic() > self._next_tidy else set()
        news = self._connection.call(PollRound(self._progress, list(release), self._stopping))
        for update in news.updates:
            self.ledger.record(update)
            self._blobs.update(filter(None, (update.state.checkpoint, update.state.weights)))
        self._stop_requested |= news.stop
        self._under_way = {k: t for k, t in self._under_way.items() if t.waiting and news.busy}
        return news.busy

    def _tidy(self, step: Round | None) -> set[str]:
        """Prune, report and commit. Returns the blobs that are no longer needed."""
        ledger = self.ledger
        for trial in step.outranked(ledger) if step else ():
            ledger.close(trial, "pruned")
        release = self._blobs - ledger.needed_blobs()
        self._blobs -= release
        self._progress = self.progress() | {"objective": ledger.plan.objective}
        self._progress["leaders"] = self._leaders()
        if not step or step.reported:
            self._standing.glance()
        self._progress["standing"] = self._standing.latest
        searching = not step or step.entrants[0][0].kind == "trial"
        if searching and self._must_refit and not self._stopping:
            self._reserve = self._budget.for_refit(ledger)
        self._next_tidy = time.monotonic() + _TIDY_SECONDS
        if time.monotonic() > self._next_commit:
            self._save()
        return release

    def _save(self) -> None:
        if self._commit:
            started = time.monotonic()
            self._commit()
            took = time.monotonic() - started
            self._next_commit = started + max(_COMMIT_SECONDS, took / _COMMIT_SHARE)

    def _weigh(self, step: Weigh) -> None:
        runs = [model_of(self.ledger, trial).runs for trial in step.finalists]
        blend = self._connection.call(WeighTrials(runs))
        evaluation = replace(blend.evaluation, seconds=self.elapsed)
        ensemble = step.add(self.ledger, replace(blend, evaluation=evaluation))
        ensemble.provisional = self._provisional
        if self.ledger.winner() is ensemble:
            trials = counted(len(ensemble.parents), "trial")
            self._tell(f"ensemble of {trials}")

    def _report(self, step: Round) -> None:
        count = len(step.entrants)
        if step.entrants[0][0].kind == "refit":
            self._tell(f"refit on all rows: {counted(count, 'model')}")
        elif step.reported:
            total = f" of {self._size.rounds}" if self._size.rounds else ""
            leaders = self.ledger.leaders(1)
            standing = self._standing.of(leaders[0]) if leaders else "no score yet"
            self._tell(f"round {step.index + 1}{total}, {counted(count, 'trial')}", standing)

    def tell_result(self) -> None:
        """Give the last notice. Call this once the winner has been stored."""
        if self.ledger.winner():
            trials = counted(len(self.ledger.of_kind("trial")), "trial")
            self._tell(f"the model is ready, after {trials}", self._standing.of_winner())

    def _tell(self, event: str, standing: str | None = None) -> None:
        text = f"{event} ({self.elapsed:.1f} s)"
        self._db.notify(f"{text}: {standing}" if standing else text)


def announce(db: Database, connection: Connection, model: Table) -> None:
    """List the fit in `automl_progress`, and open it to `automl_stop`."""
    caller = db.caller
    fit = FitProgress(model.schema, model.name, {"pid": caller["pid"], "state": "packing"})
    connection.call(RegisterFit(Scope(caller["database"], caller["role"]), fit))
