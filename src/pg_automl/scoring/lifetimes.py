"""Measures of predicted lifetimes, which compare rows with each other and so must keep them."""

from __future__ import annotations

import math
from collections.abc import Collection

import numpy as np
import torch
from torch import Tensor

from pg_automl.data.targets.time_scale import LifetimeScaler
from pg_automl.data.values.censoring import kaplan_meier

MOST_ROWS = 200_000
"""A sample of so many gives a concordance to about 0.001."""
_HORIZONS = np.linspace(0.1, 0.9, 9)
"""Brier's score is averaged over these quantiles of the events' times."""


def kept_rows(predictions: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """Return (rows, 5): the weight, the `Batch`'s two targets, and the two predictions."""
    return torch.column_stack([weights, targets, predictions])


def resampled(rows: Tensor) -> Tensor:
    """Return `MOST_ROWS` of `kept_rows`, drawn by weight, which weigh as much as all did."""
    totals = rows[:, 0].cumsum(0)
    step = totals[-1] / MOST_ROWS
    # One draw in each stretch of the total. A fixed stride could fall in with a period.
    offsets = np.arange(MOST_ROWS) + np.random.default_rng(0).random(MOST_ROWS)
    places = torch.searchsorted(totals, torch.from_numpy(offsets) * step)
    sample = rows[places.clamp_max(len(rows) - 1)]
    sample[:, 0] = step
    return sample


def lifetime_measures(
    rows: Tensor, scaler: LifetimeScaler, wanted: Collection[str]
) -> dict[str, float]:
    """Return those of `wanted` that are of lifetimes. `brier:30` takes `brier` at a time of 30."""
    weights, scores, events, medians, spreads = rows.numpy().T
    locations = scaler.score_of(rows[:, 3]).numpy()
    found = {}
    for name in wanted:
        measure, _, within = name.partition(":")
        if measure == "concordance":
            found[measure] = concordance(scores, events, medians, weights)
        elif measure == "brier" and (within or events.any()):
            if within:  # rounded as the rows' own scores were
                horizons = scaler.score_of(rows.new_tensor([float(within)])).float().numpy()
            else:
                horizons = np.quantile(scores[events > 0], _HORIZONS, method="lower")
            risks = torch.from_numpy((horizons[:, None] - locations) / spreads).sigmoid().numpy()
            found[measure] = brier(scores, events, weights, horizons, risks)
    return found


def concordance(
    times: np.ndarray, events: np.ndarray, predicted: np.ndarray, weights: np.ndarray
) -> float:
    """Return Harrell's index: of the pairs whose order is known, the share that are predicted so.

    An event comes before a censoring at the same time. Equal predictions count for a half.
    """
    order = 2 * np.unique(times, return_inverse=True)[1] + (events == 0)
    ranks = np.unique(predicted, return_inverse=True)[1]
    by_time = np.argsort(order)
    order = order[by_time]
    ranks = ranks[by_time]
    weights = weights[by_time]
    failing = weights * (events[by_time] > 0)

    def pairs(groups: np.ndarray, earlier: np.ndarray, later: np.ndarray) -> float:
        """Weigh the pairs of one group in which an `earlier` row strictly precedes a `later`."""
        by_group = np.argsort(groups, kind="stable")
        groups = groups[by_group]
        new_group = np.diff(groups, prepend=-1) != 0
        new_time = new_group | (np.diff(order[by_group], prepend=-1) != 0)
        before = np.cumsum(earlier[by_group]) - earlier[by_group]
        until_time = np.maximum.accumulate(before * new_time)
        until_group = np.maximum.accumulate(before * new_group)
        return float((until_time - until_group) @ later[by_group])

    known = pairs(np.zeros_like(ranks), failing, weights)
    right = pairs(ranks, failing, weights) / 2
    # Two unequal ranks agree down to some bit, at which the greater has a one.
    for bit in range(int(ranks.max()).bit_length()):
        ones = (ranks >> bit) & 1
        right += pairs(ranks >> (bit + 1), failing * (1 - ones), weights * ones)
    return right / known if known > 0 else math.nan


def brier(
    times: np.ndarray,
    events: np.ndarray,
    weights: np.ndarray,
    horizons: np.ndarray,
    risks: np.ndarray,
) -> float:
    """Return the mean squared error of (horizons, rows) `risks`.

    Only rows whose fate is known by a horizon count, each divided by its chance of being known
    (Graf and others, 1999). It is undefined at a horizon that nothing is known of.
    """
    # An event at the time of a censoring comes first, and is no longer at risk of one.
    order = 2 * np.unique(times, return_inverse=True)[1] + (events == 0)
    distinct, followed = kaplan_meier(order, events == 0, weights)
    followed = followed[np.searchsorted(distinct, order)]
    scores = []
    for horizon, risk in zip(horizons, risks, strict=True):
        ended = times <= horizon
        failed = ended & (events > 0)
        still_followed = followed[ended].min(initial=1.0)
        if still_followed <= 0:
            return math.nan
        of_failed = weights[failed] @ (np.square(1 - risk[failed]) / followed[failed])
        of_others = weights[~ended] @ np.square(risk[~ended]) / still_followed
        scores.append((of_failed + of_others) / weights.sum())
    return float(np.mean(scores))
