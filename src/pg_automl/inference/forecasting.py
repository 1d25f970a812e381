"""From a model's corrections to forecasts in their own units: their bands, and their scores."""

from __future__ import annotations

import numpy as np

from pg_automl.common.streams import Forecaster
from pg_automl.inference.understanding.intervals import Intervals

_MEASURES = ("mse", "rmse", "mae", "mase")


def forecasts(forecaster: Forecaster, facts: np.ndarray, corrections: np.ndarray) -> np.ndarray:
    """`facts` are `data.streams.forecasts.FACTS`. NaN where a window had nothing to go by."""
    return _floored(forecaster, facts, facts["base"] + facts["unit"] * corrections)


def learn_bands(forecaster: Forecaster, facts: np.ndarray, corrections: np.ndarray) -> Intervals:
    """Conformal, as for any number; but it is the step ahead that a band's width goes by."""
    varied = facts["unit"] > 0
    errors = facts["actual"] - forecasts(forecaster, facts, corrections)
    errors = errors / np.where(varied, facts["unit"], np.nan if varied.any() else np.inf)
    steps = facts["step"][:, None].astype(np.float64)
    return Intervals.learn(steps, steps + errors[:, None])


def bands(
    forecaster: Forecaster,
    intervals: Intervals,
    facts: np.ndarray,
    values: np.ndarray,
    level: float,
) -> tuple[np.ndarray, np.ndarray]:
    reach = facts["unit"] * intervals.margins(facts["step"][:, None].astype(float), level)[:, 0]
    return _floored(forecaster, facts, values - reach), values + reach


class Backtest:
    """Sums, by target, of the errors of a forecast and of the seasonal naive one."""

    def __init__(self, targets: int) -> None:
        self._sums = np.zeros((9, targets))

    def add(self, facts: np.ndarray, values: np.ndarray, covered: np.ndarray | float) -> None:
        scale = np.where(facts["naive_error"] > 0, facts["naive_error"], np.inf)
        terms: list[np.ndarray | float] = [1.0, scale < np.inf, covered]
        for errors in (np.abs(facts["actual"] - guess) for guess in (values, facts["naive"])):
            terms += [errors**2, errors, errors / scale]
        for total, term in zip(self._sums, terms, strict=True):
            total += np.bincount(facts["target"], np.broadcast_to(term, len(facts)), len(total))

    def measures(self, baseline: bool = False) -> dict[str, np.ndarray]:
        """Each target's; NaN where it is undefined."""
        counts, scaled = np.where(self._sums[:2] > 0, self._sums[:2], np.nan)
        squares, sizes, relative = self._sums[6:] if baseline else self._sums[3:6]
        values = squares / counts, np.sqrt(squares / counts), sizes / counts, relative / scaled
        found = dict(zip(_MEASURES, values, strict=True))
        return found if baseline else found | {"coverage": self._sums[2] / counts}

    def overall(self, baseline: bool = False) -> dict[str, float]:
        """The plain mean over the targets."""
        found = self.measures(baseline).items()
        return {name: float(np.nanmean(v)) for name, v in found if not np.isnan(v).all()}


def _floored(forecaster: Forecaster, facts: np.ndarray, values: np.ndarray) -> np.ndarray:
    """A target that was never negative stays so, unless this series is."""
    floors = np.array(forecaster.nonnegative)[facts["target"]] & ~facts["negative"]
    return np.where(floors, np.maximum(values, 0), values)
