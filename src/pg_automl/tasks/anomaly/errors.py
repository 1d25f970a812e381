"""The measures of a fit whose families are those for tables: they predict each reading.

On a stream they predict its change from the readings before it. A plain row is rebuilt from its
principal axes. Beside their error stands the Mahalanobis distance of each channel's value, and on
a stream of its window's mean and spread.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from pg_automl.data.preprocessor import Preprocessor
from pg_automl.inference.model import Model, ModelCard
from pg_automl.models.batch import Batch
from pg_automl.models.detectors.detector import AnomalyScores
from pg_automl.models.detectors.mahalanobis import Mahalanobis
from pg_automl.models.detectors.moments import ENOUGH_HISTORY, LEAST_SPREAD
from pg_automl.models.readings import ScaledReadings
from pg_automl.models.states import require_stored, stored_array
from pg_automl.tasks.anomaly.learning import FEWEST_OWN_ROWS, group_moments
from pg_automl.tasks.anomaly.measures import BLOCK_ROWS, Measures
from pg_automl.tasks.workflow import HeldOutRows

_WINSORISED = 4.0
"""In spreads. A spike counts for no more than this in the windows of later rows."""
_RECENT_STEPS = 5
"""A reading is set against the mean of this many, as well as against its whole window."""
_LEAST_CHANGE = 1e-3
"""In spreads. A channel that never changed needs a unit for its changes too."""
_EXPLAINED = 0.9
"""The share of the variance that a plain row's principal axes hold. The rest is taken for noise."""
_USUAL_ERROR = 0.95
"""The quantile of each channel's errors that they are measured in."""
_BATCH_ROWS = 512
"""Members always predict so many rows, since rounding in float32 follows the size of a batch."""


class RegressionRows(NamedTuple):
    """What the members are given of some rows, and what they are to predict."""

    features: np.ndarray
    actual: np.ndarray
    complete: np.ndarray
    """Masks the rows that lack nothing. A member errs for that reason on the others."""


class ErrorMeasures(Measures):
    count = 2
    least_unit = 1.0

    def __init__(self, groups: int, channels: int, window: int | None) -> None:
        """Plain rows have no `window`."""
        super().__init__(groups, channels)
        self._streamed = window is not None
        self.window = max(window or 1, 2)
        self._span = window or 1
        self._width = 3 if self._streamed else 1
        self._distance = Mahalanobis(channels, self._width)
        self._enough_history = ENOUGH_HISTORY

    def learn(self, training: np.ndarray, path: Path, check: Callable[[], object]) -> ErrorMeasures:
        """Learn from those of some saved rows that `training` masks. This runs on a segment."""
        readings = ScaledReadings.load(path)
        normal = readings[training].without_faults()
        groups = normal.own_groups
        changes = normal.own - _last_known(normal, normal.starts(2), _earlier_stops(normal))
        spreads = [self._moments(own, groups)[1] for own in changes.T]
        self._changes = np.column_stack(spreads).clip(_LEAST_CHANGE)
        summaries = self._summaries(normal).reshape(len(normal), -1)
        moments = [self._moments(own, groups) for own in summaries.T]
        self._scaling = np.array(moments).transpose(2, 1, 0).copy()
        # A value is scaled already. Its window's mean may drift as far as it was allowed to.
        allowed = 1 / self._scaling[:, 1, :: self._width].clip(LEAST_SPREAD, 1)
        self._scaling[:, 1, :: self._width] = 1
        if self._streamed:
            self._scaling[:, 1, 1 :: self._width] *= allowed
        self._scaling[:, 1] = self._scaling[:, 1].clip(LEAST_SPREAD)
        for _ in self._distance.learn(self._standardised(normal)):
            check()
        self._axes = np.empty((self.channels, 0))
        if not self._streamed:
            self._axes = principal_axes(self._distance.covariance)
        blocks = [self._of_block(block) for block in readings.blocks(BLOCK_ROWS)]
        self._distances = np.concatenate([distances.sizes for distances, _ in blocks])
        self.regression = RegressionRows(
            *map(np.concatenate, zip(*(b for _, b in blocks), strict=True))
        )
        return self

    def keep(self, rows: np.ndarray) -> None:
        """Forget all but some of the rows, which the search then numbers afresh."""
        self._distances = self._distances[rows]
        self.regression = RegressionRows(*(part[rows] for part in self.regression))

    def of_held_out(
        self, card: ModelCard, held_out: HeldOutRows, normal: np.ndarray
    ) -> tuple[np.ndarray, dict[str, Any]]:
        places = held_out.places
        errors = np.abs(self.regression.actual[places] - held_out.predictions.numpy())
        known = np.where(np.isnan(errors[normal]).all(axis=0), 1, errors[normal])
        usual = np.nanquantile(known, _USUAL_ERROR, axis=0).clip(LEAST_SPREAD)
        largest = AnomalyScores.of_largest(errors / usual).sizes * self.regression.complete[places]
        arrays = {"changes": self._changes, "scaling": self._scaling, "axes": self._axes}
        state = {name: torch.tensor(array) for name, array in (arrays | {"errors": usual}).items()}
        more = {"distance": self._distance.state(), "enough_history": self._enough_history}
        return np.column_stack([self._distances[places], largest]), state | more

    def load(self, state: Mapping[str, Any], model: Model) -> None:
        require_stored(self.channels == model.encoder.schema.outputs, "number of channels")
        width = self.channels * self._width
        self._changes = stored_array(state, "changes", (self.groups, self.channels))
        self._scaling = stored_array(state, "scaling", (self.groups, 2, width))
        self._axes = stored_array(state, "axes", (self.channels, None))
        self._usual_errors = stored_array(state, "errors", (self.channels,))
        units = (self._changes, self._scaling[:, 1], self._usual_errors)
        require_stored(all((each > 0).all() for each in units), "spread")
        self._distance.load(state["distance"])
        self._enough_history = float(state["enough_history"])
        self._model = model
        self._preprocessor = Preprocessor(model.encoder)

    def of_readings(self, readings: ScaledReadings) -> AnomalyScores:
        distances, rows = self._of_block(readings)
        errors = np.abs(rows.actual - self._predictions(rows.features)) / self._usual_errors
        largest = AnomalyScores.of_largest(errors)
        return AnomalyScores(
            np.column_stack([distances.sizes, largest.sizes * rows.complete]),
            np.column_stack([distances.causes, largest.causes]),
        )

    def _moments(self, values: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """Return (2, groups). A series that the sample has all but missed gets those of all."""
        own = np.array(group_moments(values, groups, self.groups))
        pooled = np.array(group_moments(values, np.zeros_like(groups), 1))
        counts = np.bincount(groups[~np.isnan(values)], minlength=self.groups)
        return np.where(counts >= FEWEST_OWN_ROWS, own, pooled)

    @torch.no_grad()
    def _predictions(self, features: np.ndarray) -> np.ndarray:
        padded = np.pad(features, ((0, -len(features) % _BATCH_ROWS), (0, 0)))
        none = torch.empty(_BATCH_ROWS, 0)
        predictions = [
            self._model(Batch(self._preprocessor.numbers(none, vectors), none.long()))
            for vectors in torch.from_numpy(padded).float().split(_BATCH_ROWS)
        ]
        return torch.cat(predictions)[: len(features)].numpy()

    def _of_block(self, readings: ScaledReadings) -> tuple[AnomalyScores, RegressionRows]:
        readings = readings.with_only_history(self.window)
        summaries = self._standardised(readings)
        distances = self._distance.predict(summaries)
        if self._streamed:
            return distances, self._changes_of(readings)
        features = _winsorised(self._distance.completed(summaries)) @ self._axes
        return distances, RegressionRows(features, readings.own, np.ones(len(readings), bool))

    def _standardised(self, readings: ScaledReadings) -> np.ndarray:
        summaries = self._summaries(readings)
        means, spreads = self._scaling[readings.own_groups].swapaxes(0, 1)
        return ((summaries.reshape(means.shape) - means) / spreads).reshape(summaries.shape)

    def _summaries(self, readings: ScaledReadings) -> np.ndarray:
        """Return (rows, channels, summaries). Stored models read these, and the features below."""
        if not self._streamed:
            return readings.own[:, :, None]
        bounded = readings.with_values(_winsorised(readings.values))
        bounds = readings.starts(self._span), readings.stops[readings.rows]
        counts, means, spreads = bounded.moments(*bounds)
        # The mean of fewer readings is noisier than that of a full window.
        means *= np.sqrt(np.minimum(counts / self._span, 1))
        # The logarithm makes a stuck sensor as far out as a noisy one.
        log_spreads = np.log(spreads + self._changes[readings.own_groups] / 4)
        log_spreads[counts < max(self._span / 2, 2)] = np.nan
        of_window = np.stack([means, log_spreads], axis=2)
        of_window[counts < self._enough_history * self._span] = np.nan
        return np.concatenate([readings.own[:, :, None], of_window], axis=2)

    def _changes_of(self, readings: ScaledReadings) -> RegressionRows:
        """A channel's features are the reading before, and its rise over three earlier levels."""
        usual = self._changes[readings.own_groups]
        bounded = readings.with_values(_winsorised(readings.values))
        starts = readings.starts(self._span)
        earlier = _earlier_stops(readings)
        previous = _last_known(readings, readings.starts(2), earlier)
        counts, mean, _ = bounded.moments(starts, earlier)
        levels = [
            _last_known(bounded, starts, earlier - 1),
            bounded.moments(readings.starts(min(self._span, _RECENT_STEPS)), earlier)[1],
            mean,
        ]
        rises = [(_winsorised(previous) - level) / usual for level in levels]
        features = _winsorised(np.stack([previous, *rises], axis=2)).reshape(len(readings), -1)
        complete = ~np.isnan(features).any(axis=1)
        complete &= counts.min(axis=1) + 1 >= self._enough_history * self._span
        return RegressionRows(features, (readings.own - previous) / usual, complete)


def principal_axes(covariance: np.ndarray) -> np.ndarray:
    """Return at most half of them, the largest first, so that a row cannot simply be copied."""
    variances, axes = np.linalg.eigh(covariance)
    enough = int(np.searchsorted(variances[::-1].cumsum(), _EXPLAINED * variances.sum())) + 1
    count = max(min(enough, len(axes) // 2), 1)
    return axes[:, ::-1][:, :count].copy()


def _earlier_stops(readings: ScaledReadings) -> np.ndarray:
    """Return, for each row, the place after the last reading of an earlier time."""
    return np.searchsorted(readings.stops, readings.stops[readings.rows])


def _last_known(readings: ScaledReadings, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """Return (rows, channels): the last known value in some ranges of places."""
    places = np.where(np.isnan(readings.values), -1, np.arange(len(readings.values))[:, None])
    last = np.maximum.accumulate(places, axis=0)[(stops - 1).clip(0)]
    values = np.take_along_axis(readings.values, last, axis=0).astype(np.float64)
    return np.where((last >= starts[:, None]) & (stops > 0)[:, None], values, np.nan)


def _winsorised(values: np.ndarray) -> np.ndarray:
    return values.clip(-_WINSORISED, _WINSORISED)
