"""The one measure that says how good a model is, in words that its user knows."""

from __future__ import annotations

import math
from dataclasses import dataclass

from pg_automl.common.findings import Findings

_NAMES = {
    "auc": "AUC",
    "f1": "F1",
    "f1_macro": "macro F1",
    "f1_micro": "micro F1",
    "f1_weighted": "weighted F1",
    **{name: name.upper() for name in ("mse", "rmse", "mae", "mase", "wape")},
    "r2": "R2",
}
_ERRORS = ("mse", "rmse", "mae", "mase", "wape", "log_loss", "brier")
_STANDARD_ERRORS = 2.5
"""The winner is the best of many trials, so its luck is more than that of a single test."""
_LUCKY_ROWS = 3
"""On noise, the best of many trials saves about as much error as so many rows have."""
_DIGITS = 3
"""Held-out rows seldom settle a fourth digit."""


@dataclass(frozen=True)
class Headline:
    metric: str
    score: float
    baseline: float | None
    """The score of a guess that took no learning."""
    doubt: str | None = None
    """Unless it beats that guess by more than chance would, words to put before the guess."""

    def sentence(self, when: str, guess: str) -> str:
        """Return, for example, "RMSE 285 so far; a constant guess has 801"."""
        own = f"{metric_in_words(self.metric)} {rounded(self.score)} {when}"
        if self.baseline is None:
            return own
        if self.doubt:
            return f"{own}, which {self.doubt} {guess} ({rounded(self.baseline)})"
        return f"{own}; {guess} has {rounded(self.baseline)}"


def headline(findings: Findings, objective: str, preferred: str, better: int) -> Headline | None:
    """Choose the measure: the `objective` if the user named one, and else one that suits the data.

    `preferred` is the task's measure of numbers, and `better` the objective's `direction`.
    """
    scores = findings.scores
    if objective in scores:
        metric = objective
    else:
        # Accuracy flatters a model that never names a rare class. Neither of these does.
        of_classes = "auc" if len(findings.constant) == 2 else "balanced_accuracy"
        metric = of_classes if "accuracy" in scores else preferred
        better = 1 if metric in _ERRORS else -1
    if metric not in scores:
        return None
    baseline = findings.baseline.get(metric)
    if baseline is None:
        return Headline(metric, scores[metric], None)
    gain = better * (baseline - scores[metric])
    if gain > _luck(findings, metric, baseline):
        return Headline(metric, scores[metric], baseline)
    doubt = "may be no better than" if gain > 0 else "is no better than"
    return Headline(metric, scores[metric], baseline, doubt)


def _luck(findings: Findings, metric: str, baseline: float) -> float:
    """Return the gain that a model of pure noise may show on so many rows."""
    rows = max(findings.rows, 1)
    if metric in _ERRORS:
        return baseline * _LUCKY_ROWS / rows
    inverse_sizes = [1 / (share * rows) for share in findings.constant if share > 0]
    if metric == "auc":  # the variance of Mann and Whitney's statistic
        return _STANDARD_ERRORS * math.sqrt(sum(inverse_sizes) / 12)
    if metric == "balanced_accuracy":  # that of a mean of binomial recalls
        variance = baseline * (1 - baseline) * sum(inverse_sizes)
        return _STANDARD_ERRORS * math.sqrt(variance) / max(len(inverse_sizes), 1)
    return 0.0


def metric_in_words(metric: str) -> str:
    """Return "RMSE" for `rmse`, and "recall of yes" for `recall:yes`."""
    measure, colon, part = metric.partition(":")
    name = _NAMES.get(measure, measure.replace("_", " "))
    return f"{name} of {part}" if colon else name


def rounded(value: float, digits: int = _DIGITS) -> str:
    """Write so many significant digits, but every digit of a whole number that people can read."""
    return f"{value:,.0f}" if 10**digits - 0.5 <= abs(value) < 1e9 else f"{value:.{digits}g}"
