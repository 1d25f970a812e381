"""How good a search's best model is, as its notices and its progress say it."""

from __future__ import annotations

import time

from pg_automl.common.errors import counted
from pg_automl.common.findings import Findings
from pg_automl.common.headline import Headline, headline, metric_in_words, rounded
from pg_automl.database.tables.outputs import searched_model
from pg_automl.hyperparameters.metrics import direction, spelt
from pg_automl.protocol.connection import Connection
from pg_automl.protocol.fitting import Assemble, ScoreModel, WinnerFindings
from pg_automl.search.ledger import Ledger
from pg_automl.search.trial import Trial
from pg_automl.tasks import task_named

_PAUSE_SECONDS = 1.0
"""Inside a round the leader keeps changing, and nobody reads a progress bar faster than this."""
_SHARE_OF_TIME = 0.02
"""Inside a round, scoring the leader takes at most about this share of the time."""


class Standing:
    def __init__(self, connection: Connection, ledger: Ledger) -> None:
        self._connection = connection
        self._ledger = ledger
        self._task = task_named(ledger.plan.preparation.task)
        self._scored: Assemble | None = None
        self._next_glance = time.monotonic() + _PAUSE_SECONDS
        self.latest: str | None = None
        """What `of` last returned."""

    def of(self, trial: Trial) -> str | None:
        """Describe a trial. None where the task has no score that means anything to a user."""
        if self._task.baseline is None:
            return None
        model = searched_model(self._ledger, trial)
        if model != self._scored:
            self._scored = model
            found = self._headline(self._connection.call(ScoreModel(model)))
            self.latest = self._sentence(trial, found, "so far")
        return self.latest

    def glance(self) -> None:
        """Bring `latest` up to date with the leader, unless that was done a moment ago."""
        started = time.monotonic()
        if started < self._next_glance:
            return
        for leader in self._ledger.leaders(1):
            self.of(leader)
        took = time.monotonic() - started
        self._next_glance = started + max(_PAUSE_SECONDS, took / _SHARE_OF_TIME)

    def of_winner(self) -> str | None:
        """Describe the winner by the findings that have just been stored with it."""
        winner = self._ledger.winner()
        if winner is None or self._task.baseline is None:
            return None
        findings = self._connection.call(WinnerFindings())
        found = self._headline(findings)
        rows = f"on {counted(findings.rows, 'held-out row')}" if findings and found else ""
        return self._sentence(winner, found, rows)

    def _headline(self, findings: Findings | None) -> Headline | None:
        objective = self._ledger.plan.objective
        if findings is None:
            return None
        return headline(findings, objective, self._task.headline, direction(objective))

    def _sentence(self, trial: Trial, found: Headline | None, when: str) -> str | None:
        if found:
            return found.sentence(when, self._task.baseline or "")
        score = self._ledger.score(trial)
        if score is None or self._task.derives_rows:  # its members' scores are in no known unit
            return None
        objective = metric_in_words(spelt(self._ledger.plan.objective))
        return f"{objective} {rounded(score)} {when}".rstrip()
