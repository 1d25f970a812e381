"""The scores of forecasts, in their own units."""

from __future__ import annotations

from collections import defaultdict

import numpy as np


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
