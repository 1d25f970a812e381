"""The scores of forecasts, in their own units."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from pg_automl.protocol.predicting import MetricValue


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
        self._add("bias", facts["target"], values - facts["actual"])
        self._add("size", facts["target"], np.abs(facts["actual"]))
        if covered is not None:
            self._add("coverage", facts["target"], covered)

    def by_target(self) -> dict[str, np.ndarray]:
        """Return each metric for each target, with NaN where it is undefined."""
        means = {
            name: total / np.where(self._counts[name] > 0, self._counts[name], np.nan)
            for name, total in self._sums.items()
        }
        size = means.pop("size")
        wape = means["mae"] / np.where(size > 0, size, np.nan)
        return {"mse": means["mse"], "rmse": np.sqrt(means["mse"])} | means | {"wape": wape}

    def overall(self) -> dict[str, float]:
        """Return the plain mean over the targets of each metric that is defined for any."""
        metrics = self.by_target().items()
        return {name: float(np.nanmean(v)) for name, v in metrics if not np.isnan(v).all()}

    def _add(self, name: str, targets: np.ndarray, terms: np.ndarray) -> None:
        self._sums[name] += np.bincount(targets, terms, self._targets)
        self._counts[name] += np.bincount(targets, minlength=self._targets)


class BacktestScores:
    """Adds up what a backtest measures, for the model and for the seasonal naive forecast."""

    def __init__(self, targets: list[str]) -> None:
        self._targets = targets
        self._own = Errors(len(targets))
        self._naive = Errors(len(targets))
        self._loss = 0.0
        self._count = 0

    def add(
        self, facts: np.ndarray, values: np.ndarray, covered: np.ndarray, losses: np.ndarray
    ) -> None:
        self._own.add(facts, values, covered)
        self._naive.add(facts, facts["naive"])
        self._loss += float(losses.sum())
        self._count += len(facts)

    def measures(self, held_out: Mapping[str, float]) -> list[MetricValue]:
        """`held_out` has the fit's own scores, to be listed beside these."""
        overall = self._own.overall()
        by_target = self._own.by_target()
        found = [MetricValue("loss", None, self._loss / self._count)]
        found += [MetricValue(metric, None, overall.get(metric)) for metric in by_target]
        for index, name in enumerate(self._targets):
            for metric, each in by_target.items():
                value = None if math.isnan(each[index]) else float(each[index])
                found.append(MetricValue(metric, name, value))
        for prefix, scores in (("baseline_", self._naive.overall()), ("held_out_", held_out)):
            found += [MetricValue(prefix + metric, None, value) for metric, value in scores.items()]
        return [*found, MetricValue("forecasts", None, float(self._count))]
