"""From members' corrections to forecasts in their own units, with their bands and their scores."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from pg_automl.inference.understanding.intervals import Intervals


def forecasts(
    facts: np.ndarray, corrections: np.ndarray, nonnegative: tuple[bool, ...]
) -> np.ndarray:
    """Return each row's forecast, or NaN where its window was empty. `facts` are `rows.FACTS`."""
    return _floored(facts, facts["base"] + facts["unit"] * corrections, nonnegative)


def learn_bands(facts: np.ndarray, values: np.ndarray) -> Intervals:
    """Learn conformal intervals from held-out forecasts. A band's width goes by the step ahead."""
    varied = facts["unit"] > 0
    # A flat window says nothing of the width, unless there is no other, and then it is 0.
    units = np.where(varied, facts["unit"], np.nan if varied.any() else np.inf)
    errors = (facts["actual"] - values) / units
    steps = facts["step"][:, None].astype(np.float64)
    return Intervals.learn(steps, steps + errors[:, None])


def bands(
    facts: np.ndarray,
    values: np.ndarray,
    intervals: Intervals,
    level: float,
    nonnegative: tuple[bool, ...],
) -> tuple[np.ndarray, np.ndarray]:
    """Return the lower and the upper ends of the bands about some forecasts."""
    steps = facts["step"][:, None].astype(np.float64)
    margins = facts["unit"] * intervals.margins(steps, level)[:, 0]
    return _floored(facts, values - margins, nonnegative), values + margins


class Errors:
    """Adds up the errors of some forecasts, by target."""

    def __init__(self, targets: int) -> None:
        self._targets = targets
        self._sums: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(targets))
        self._counts: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(targets))

    def add(self, facts: np.ndarray, values: np.ndarray, covered: np.ndarray | None = None) -> None:
        """`covered` says which true values lie inside their bands."""
        errors = np.abs(facts["actual"] - values)
        self._add("mse", facts["target"], errors**2)
        self._add("mae", facts["target"], errors)
        scaled = facts["naive_error"] > 0
        self._add("mase", facts["target"][scaled], errors[scaled] / facts["naive_error"][scaled])
        if covered is not None:
            self._add("coverage", facts["target"], covered)

    def by_target(self) -> dict[str, np.ndarray]:
        """Return each metric for each target, with NaN where it is undefined."""
        means = {
            name: total / np.where(self._counts[name] > 0, self._counts[name], np.nan)
            for name, total in self._sums.items()
        }
        return {"mse": means["mse"], "rmse": np.sqrt(means["mse"])} | means

    def overall(self) -> dict[str, float]:
        """Return the plain mean over the targets of each metric that is defined for any."""
        metrics = self.by_target().items()
        return {name: float(np.nanmean(v)) for name, v in metrics if not np.isnan(v).all()}

    def _add(self, name: str, targets: np.ndarray, terms: np.ndarray) -> None:
        self._sums[name] += np.bincount(targets, terms, self._targets)
        self._counts[name] += np.bincount(targets, minlength=self._targets)


def _floored(facts: np.ndarray, values: np.ndarray, nonnegative: tuple[bool, ...]) -> np.ndarray:
    """A target that was never negative stays so, unless it is in this window."""
    floored = np.array(nonnegative)[facts["target"]] & ~facts["negative"]
    return np.where(floored, np.maximum(values, 0), values)
