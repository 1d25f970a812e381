"""Between a lifetime and its score: the log odds of an event by then, among the training rows."""

from __future__ import annotations

import math

import numpy as np
import torch
from scipy.special import logit
from torch import Tensor, nn

from pg_automl.common.errors import BadData, counted
from pg_automl.data.encoder import TimeScale
from pg_automl.data.values.censoring import HALF_A_ROW, kaplan_meier
from pg_automl.models.lifetimes import spread_of
from pg_automl.models.member import FEWEST_ROWS_IN_A_MEAN

_MOST_RANGES = 64
"""Events are dealt into so many ranges of time. A finer scale ranks rows no better."""
_FEWEST_RANGES = 3
"""With so many, two distinct times are never in one range."""
_EVENTS_IN_A_RANGE = 10
"""With fewer, the slope of the scale would be mostly noise."""
_INSTANT = 1e-3
"""Of the next time. It stands for a time of zero, which has no logarithm."""
_FURTHEST = 50.0
"""A tail ends at e to this power times its last knot, so that a time stays finite."""


def learn_time_scale(name: str, times: np.ndarray, events: np.ndarray) -> TimeScale:
    """Place knots on the Kaplan-Meier curve, with about as many events between any two."""
    values, counts = np.unique(times[events > 0], return_counts=True)
    if len(values) < 2:
        raise BadData(
            f'the training rows have events at {counted(len(values), "value")} of "{name}", '
            "and lifetimes need two or more",
            "event_col is true where the event has happened.",
        )
    count = np.clip(counts.sum() // _EVENTS_IN_A_RANGE, _FEWEST_RANGES, _MOST_RANGES)
    ranges = (counts.cumsum() - counts / 2) * count // counts.sum()
    lasts = np.flatnonzero(np.diff(ranges, append=count))
    gaps = np.diff(values, append=2 * values[-1] - values[-2])[lasts]
    # A time that only one row has is that row's target, so the knot goes after it.
    shared = counts[lasts] >= FEWEST_ROWS_IN_A_MEAN
    knots = np.where(shared, np.maximum(values[lasts], _INSTANT * gaps), values[lasts] + gaps / 2)
    distinct, surviving = kaplan_meier(times, events, spare=HALF_A_ROW)
    surviving = surviving[np.searchsorted(distinct, values[lasts])]

    outlasting = np.sort(times[times > knots[-1]])
    if len(outlasting) >= FEWEST_ROWS_IN_A_MEAN:  # they show that events have become rare
        knots = np.append(knots, outlasting[-FEWEST_ROWS_IN_A_MEAN:].mean())
        hazard = HALF_A_ROW / (len(outlasting) + HALF_A_ROW)
        surviving = np.append(surviving, surviving[-1] * (1 - hazard))
    # A batch's scores are float32, and a tied time must fall exactly on its knot.
    scores = (-logit(surviving)).astype(np.float32)
    rising = np.diff(scores, prepend=-np.inf) > 0
    whole = not (values % 1).any()
    return TimeScale(tuple(knots[rising].tolist()), tuple(scores[rising].tolist()), whole)


class LifetimeScaler(nn.Module):
    """Joins the knots by straight lines, and goes on beyond them as a log-logistic curve does.

    A prediction is a row's median time and the spread of its score. All is float64, on the CPU.
    """

    times: Tensor
    scores: Tensor

    def __init__(self, scale: TimeScale) -> None:
        super().__init__()
        self.scale = scale
        self.register_buffer("times", torch.tensor(scale.times, dtype=torch.float64))
        self.register_buffer("scores", torch.tensor(scale.scores, dtype=torch.float64))
        # Each tail has the slope of its half of the knots, since that of two would be noise.
        last = len(scale.times) - 1
        self._early_slope = self._slope(0, (last + 1) // 2)
        self._late_slope = self._slope(last // 2, last)

    def forward(self, targets: Tensor) -> Tensor:
        """Map (rows, 2) of times and events to `Batch.targets`."""
        return torch.stack([self.score_of(targets[:, 0]), targets[:, 1]], 1)

    def prediction(self, outputs: Tensor) -> Tensor:
        """Map a member's two outputs to a prediction."""
        spread = spread_of(outputs[..., 1]) * self.scale.widening
        return torch.stack([self.time_of(outputs[..., 0]), spread], -1)

    def score_of(self, times: Tensor) -> Tensor:
        early = (times / self.times[0]).log().clamp(-_FURTHEST, 0) / self._early_slope
        late = (times / self.times[-1]).log().clamp(0, _FURTHEST) / self._late_slope
        return _interpolated(times, self.times, self.scores) + early + late

    def time_of(self, scores: Tensor) -> Tensor:
        early = ((scores - self.scores[0]) * self._early_slope).clamp(-_FURTHEST, 0)
        late = ((scores - self.scores[-1]) * self._late_slope).clamp(0, _FURTHEST)
        return _interpolated(scores, self.scores, self.times) * (early + late).exp()

    def risks(self, predictions: Tensor, within: float) -> Tensor:
        """Return each row's chance of the event by that time."""
        medians, spreads = predictions.unbind(-1)
        score = self.score_of(predictions.new_tensor([within]))
        return ((score - self.score_of(medians)) / spreads).sigmoid()

    def interval(self, predictions: Tensor, level: float) -> tuple[Tensor, Tensor]:
        """Return the times between which that share of each row's events lie."""
        medians, spreads = predictions.unbind(-1)
        reach = spreads * float(logit((1 + level) / 2))
        middle = self.score_of(medians)
        lower = self.time_of(middle - reach)
        upper = self.time_of(middle + reach)
        return (lower.floor(), upper.ceil()) if self.scale.whole else (lower, upper)

    def _slope(self, first: int, last: int) -> float:
        rise = math.log(self.scale.times[last] / self.scale.times[first])
        return rise / (self.scale.scores[last] - self.scale.scores[first])


def _interpolated(values: Tensor, knots: Tensor, heights: Tensor) -> Tensor:
    """Do `numpy.interp`, exactly at the knots. ONNX has no binary search, so this counts."""
    inside = values.maximum(knots[0]).minimum(knots[-1])
    below = (inside[..., None] >= knots[1:-1]).sum(-1)
    share = (inside - knots[below]) / (knots[below + 1] - knots[below])
    return heights[below] * (1 - share) + heights[below + 1] * share
