"""One linear map from a window to the whole horizon, shared by all series.

It is NLinear (Zeng and others, "Are Transformers Effective for Time Series Forecasting?", 2023),
solved as a ridge regression. The other members of a forecast are measured against it.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields

import numpy as np
import torch
from torch import Tensor

from pg_automl.models.history import SeriesHistory
from pg_automl.models.member import Member
from pg_automl.models.states import stored_array
from pg_automl.models.windows import Windows, every_step, forward_filled

FEWEST_PAIRS = 8
"""With fewer, neither a regression nor a comparison of two means anything."""
_PENALTIES = 10.0 ** np.arange(-6, 2.1, 0.5)
"""Relative to the lags' mean square, so they run from no shrinkage to nearly all."""
_UNTUNED_PENALTY = 0.01
"""The middle of `_PENALTIES`, for where there are too few pairs to choose."""
_PAIRS_PER_LAG = 4
"""There, this keeps the regression overdetermined."""
_VALIDATION_SHARE = 0.25
"""Of the pairs, the latest, on which the penalty is chosen."""
_FURTHEST = 1e6
"""In scales. Squares of larger values could overflow float32."""
_MOST_WEIGHT = 5.0
"""A pair counts for no more than this many typical ones. Otherwise a quiet window that a burst
follows would drown out the rest."""
_SUMMED_PAIRS = 4096
"""The sums need float64, and this many pairs are widened at a time."""
_CLEAR_GAIN = 0.1
"""A forecast that cuts the naive one's squared error by this share is better, however unevenly."""
_FEWEST_STRETCHES = 3
_MOST_STRETCHES = 10
"""A standard error needs a few stretches of time, and each should be longer than a horizon."""


@dataclass(frozen=True)
class Pairs:
    """Windows and the horizons that followed, less their last value and in units of their scale.

    The training pairs come first, in order of time, so every part that is used is a slice.
    """

    lags: np.ndarray
    following: np.ndarray
    seasonal: np.ndarray
    """The seasonal naive forecast of `following`."""
    times: np.ndarray
    held: np.ndarray

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, rows: slice) -> Pairs:
        return Pairs(*(getattr(self, field.name)[rows] for field in fields(self)))

    @staticmethod
    def of(history: SeriesHistory, lags: int) -> Pairs:
        """Return a pair for each row, unless its window is flat or nothing is known after it."""
        history = history[np.lexsort((history.rows["time"], history.rows["held"]))]
        count = len(history.rows)
        pairs = Pairs(
            np.empty((count, lags), np.float32),
            np.empty((count, history.horizon), np.float32),
            np.empty((count, history.horizon), np.float32),
            np.empty(count),
            np.empty(count, bool),
        )
        done = 0
        for block in history.blocks():
            found = _scaled_pairs(block, lags)
            for field in fields(Pairs):
                getattr(pairs, field.name)[done : done + len(found)] = getattr(found, field.name)
            done += len(found)
        pairs = pairs[:done]
        if len(pairs.training):
            sizes = np.maximum(np.abs(pairs.lags).mean(1), np.abs(pairs.following).mean(1))
            largest = _MOST_WEIGHT * np.median(sizes[~pairs.held]) or 1.0
            excess = (sizes / largest).clip(1)[:, None]
            for values in (pairs.lags, pairs.following, pairs.seasonal):
                values /= excess
        return pairs

    @property
    def training(self) -> Pairs:
        return self[: np.count_nonzero(~self.held)]

    def errors(self, weights: np.ndarray) -> np.ndarray:
        """Return what a map with these weights leaves unexplained."""
        latest = self.lags[:, self.lags.shape[1] - len(weights) :]
        return self.following - latest @ weights.astype(np.float32)

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the two sides of the normal equations, as means over the pairs."""
        gram = np.zeros((self.lags.shape[1], self.lags.shape[1]))
        moment = np.zeros((self.lags.shape[1], self.following.shape[1]))
        for start in range(0, len(self), _SUMMED_PAIRS):
            block = self[start : start + _SUMMED_PAIRS]
            lags = block.lags.astype(np.float64)
            gram += lags.T @ lags
            moment += lags.T @ block.following
        return gram / len(self), moment / len(self)


class LinearMap(Member[Pairs, Windows, np.ndarray]):
    """Until it learns, it repeats the last `lags` values. With none, it is the naive forecast."""

    def __init__(self, horizon: int, lags: int = 0, penalty: float = _UNTUNED_PENALTY) -> None:
        self._horizon = horizon
        self._penalty = penalty
        self.weights = np.zeros((lags, horizon))
        """(lags, horizon), between values less the last."""
        if lags:
            self.weights[np.arange(horizon) % lags, np.arange(horizon)] = 1

    def learn(self, rows: Pairs) -> Iterator[None]:
        self.weights = _Ridge(*rows.moments(), len(self.weights)).solve(self._penalty)
        yield

    def predict(self, inputs: Windows) -> np.ndarray:
        return inputs.last[:, None] + inputs.lags(len(self.weights)) @ self.weights

    def state(self) -> dict[str, Tensor]:
        return {"weights": torch.from_numpy(self.weights)}

    def load(self, state: Mapping[str, Tensor]) -> None:
        self.weights = stored_array(state, "weights", (None, self._horizon))


@dataclass(frozen=True)
class Tuning:
    lags: int
    penalty: float
    beats_naive: bool
    """The map or the seasonal naive forecast is better than the last value, as far as is known."""


def tune(pairs: Pairs, season: int) -> Tuning:
    """Choose the penalty that best predicts the latest pairs from the earlier ones."""
    lags = pairs.lags.shape[1]
    horizon = pairs.following.shape[1]
    cut = np.quantile(pairs.times, 1 - _VALIDATION_SHARE)
    early = pairs[: np.count_nonzero(pairs.times <= cut - horizon)]
    late = pairs[np.count_nonzero(pairs.times <= cut) :]
    if min(len(early), len(late)) < FEWEST_PAIRS:
        lags = min(lags, max(season, len(pairs) // _PAIRS_PER_LAG))
        return Tuning(lags, _UNTUNED_PENALTY, beats_naive=True)

    ridge = _Ridge(*early.moments(), lags)
    penalty = float(_PENALTIES[ridge.errors(*late.moments(), _PENALTIES).argmin()])
    rivals = [late.errors(ridge.solve(penalty)), late.following - late.seasonal]
    return Tuning(lags, penalty, any(_beats_naive(late, errors) for errors in rivals))


class _Ridge:
    """The ridge regression on the latest `lags`. One decomposition serves every penalty."""

    def __init__(self, gram: np.ndarray, moment: np.ndarray, lags: int) -> None:
        used = slice(len(gram) - lags, None)
        self._eigenvalues, self._axes = np.linalg.eigh(gram[used, used])
        self._rotated = self._axes.T @ moment[used]
        self._mean_square = self._eigenvalues.sum() / max(lags, 1) or 1.0

    def solve(self, penalty: float) -> np.ndarray:
        shrunk = self._eigenvalues[:, None] + penalty * self._mean_square
        return self._axes @ (self._rotated / shrunk)

    def errors(self, gram: np.ndarray, moment: np.ndarray, penalties: np.ndarray) -> np.ndarray:
        """Return each penalty's squared error on pairs with these moments, less a constant.

        The steps ahead are summed over once, so a long horizon costs no more for each penalty.
        """
        shares = 1 / (self._eigenvalues + penalties[:, None] * self._mean_square)
        quadratic = (self._axes.T @ gram @ self._axes) * (self._rotated @ self._rotated.T)
        linear = (self._rotated * (self._axes.T @ moment)).sum(axis=1)
        return (shares * (shares @ quadratic - 2 * linear)).sum(axis=1)


def _scaled_pairs(history: SeriesHistory, lags: int) -> Pairs:
    examples = history.examples()
    windows = examples.windows
    last = windows.last[:, None]
    kept = (windows.scale > 0) & ~np.isnan(last + examples.following).all(1)

    def scaled(changes: np.ndarray) -> np.ndarray:
        relative = changes[kept] / windows.scale[kept, None]
        return relative.clip(-_FURTHEST, _FURTHEST).astype(np.float32)

    following = forward_filled(np.hstack([last, examples.following]))[:, 1:]
    seasonal = windows.seasonal_naive(every_step(len(windows), history.horizon))
    rows = history.rows[kept]
    return Pairs(
        scaled(windows.lags(lags)),
        scaled(following - last),
        scaled(seasonal - last),
        rows["time"],
        rows["held"],
    )


def _beats_naive(pairs: Pairs, errors: np.ndarray) -> bool:
    """Apply the one-standard-error rule: the last value is kept only if it is that near the best.

    Asking for more proof would skip searches that gain far more than the map does. Forecasts that
    overlap err together, so the standard error counts stretches of time and not pairs.
    """
    naive = np.square(pairs.following).mean(1)
    gains = naive - np.square(errors).mean(1)
    horizons = int(np.ptp(pairs.times)) // errors.shape[1]
    count = min(max(horizons, _FEWEST_STRETCHES), _MOST_STRETCHES, len(gains))
    means = np.array([stretch.mean() for stretch in np.array_split(gains, count)])
    standard_error = means.std(ddof=1) / np.sqrt(count)
    return bool(means.mean() > standard_error or gains.mean() > _CLEAR_GAIN * naive.mean())
