"""The columns of the table that `automl_forecast` writes."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from pg_automl.common.errors import InvalidParameter
from pg_automl.common.layout import distinct_names
from pg_automl.data.spool import Spool
from pg_automl.inference.formatting import Output, lines_of, suffixed, text_output, time_output
from pg_automl.protocol.predicting import Predict
from pg_automl.tasks.forecast.bands import Bands
from pg_automl.tasks.forecast.grid import Grid
from pg_automl.tasks.forecast.uncertainty import Distribution
from pg_automl.tasks.keys import key_outputs

_TIME_DIGITS = 15
"""A computed time, such as 30.1 + 0.2, is written without the rounding of float64."""


class ForecastColumns:
    def __init__(self, spool: Spool, request: Predict) -> None:
        assert request.level
        self._spool = spool
        self._level = request.level
        self._quantiles = request.quantiles
        self._total_by = request.total_by
        percents = (f"{100 * share:.8f}".rstrip("0").rstrip(".") for share in request.quantiles)
        self._suffixes = ["", "_lower", "_upper", *(f"_q{p.replace('.', '_')}" for p in percents)]
        self._looks_back = request.since is not None
        if self._looks_back:
            self._suffixes.append("_actual")

    def check(self, bands: Sequence[Bands], remedy: str) -> None:
        """Refuse a level or a quantile that lies beyond the errors that were seen."""
        for each in bands:
            hint = f"Ask for a lower level, or {remedy}."
            each.require_rows(f"level {self._level:g}", self._level, hint)
            for share in self._quantiles:
                hint = f"Ask for one nearer to 0.5, or {remedy}."
                each.require_rows(f"the quantile {share:g}", max(share, 1 - share), hint)

    def numbers(self, distribution: Distribution, actual: np.ndarray | None = None) -> np.ndarray:
        """Return (numbers, forecasts): each forecast, its band, its quantiles and what came."""
        found = [distribution.values, *distribution.band(self._level)]
        found += map(distribution.quantile, self._quantiles)
        if self._looks_back and actual is not None:
            found.append(actual)
        return np.stack(found)

    def empty(self) -> list[Output]:
        none = np.empty(0, np.int64)
        numbers = np.empty((len(self._suffixes), 0, len(self._spool.layout.targets)))
        outputs = self._outputs(none, none, none, numbers)
        names = [output.name for output in outputs]
        for name in names:
            if names.count(name) > 1:
                raise InvalidParameter(f'the forecast would have two columns named "{name}"')
        return outputs

    def of(
        self, grid: Grid, origins: np.ndarray, steps: np.ndarray, numbers: np.ndarray
    ) -> list[Output]:
        """`numbers` is (numbers, rows, targets), with a row for each of `origins` and `steps`."""
        times = grid.times(origins, steps[:, None])[:, 0]
        return self._outputs(grid.rows[grid.series_of(origins)], times, steps, numbers)

    def _outputs(
        self, rows: np.ndarray, times: np.ndarray, steps: np.ndarray, numbers: np.ndarray
    ) -> list[Output]:
        layout = self._spool.layout
        assert layout.time
        outputs = key_outputs(self._spool, "series", rows)
        if self._total_by is not None:
            outputs = [output for output in outputs if output.name in self._total_by]
        outputs.append(time_output(layout.time, times, digits=_TIME_DIGITS))
        taken = [*(output.name for output in outputs), *(target.name for target in layout.targets)]
        step = distinct_names([*taken, "step"])[-1]
        outputs.append(Output(step, "integer", lines_of("%d", steps)))
        for index, target in enumerate(layout.targets):
            for suffix, values in zip(self._suffixes, numbers[..., index].tolist(), strict=True):
                texts = ("NULL" if math.isnan(value) else repr(value) for value in values)
                outputs.append(text_output(suffixed(target.name, suffix), "float8", texts))
        return outputs
