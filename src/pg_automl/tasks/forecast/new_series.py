"""A history for a series that has none: the mean of the series that are most like it."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from pg_automl.data.probe import seeded_sample
from pg_automl.models.windows import nan_mean
from pg_automl.tasks.forecast.grid import values_at
from pg_automl.tasks.forecast.series import Series

_FEWEST_ALIKE = 3
"""Fewer series would not show how much such series differ."""
_MOST_ALIKE = 200
"""Their mean is then known to a fourteenth of their spread."""
_LEVEL_STEPS = 32
"""The latest steps that say how large a series is."""


def borrow_histories(
    series: Series, origins: np.ndarray, lasts: np.ndarray, window: int
) -> np.ndarray:
    """Fill in the window up to each origin, from series that end at the cells `lasts`.

    Return (targets, origins): the standard deviation of those series about their mean.
    """
    grid = series.grid
    traits = _traits(series, np.concatenate([lasts, origins]), len(lasts))
    old_traits = traits[: len(lasts)]
    recent = values_at(series.targets[0], grid.cells(lasts, np.arange(1 - _LEVEL_STEPS, 1)))
    levels = np.arcsinh(np.nan_to_num(nan_mean(recent)))
    telling_first = np.argsort([_unexplained(trait, levels) for trait in old_traits.T])

    groups = defaultdict(list)
    for place, (step, own) in enumerate(
        zip(grid.steps_of(origins), traits[len(lasts) :], strict=True)
    ):
        groups[(step, *own)].append(place)
    offsets = np.arange(1 - window, 1)
    spread = np.zeros((len(series.targets), len(origins)))
    for (step, *own), places in groups.items():
        anchors, alike = _lenders(series, lasts, step)
        for trait in telling_first:
            narrower = alike[old_traits[alike, trait] == own[trait]]
            alike = narrower if len(narrower) >= _FEWEST_ALIKE else alike
        lent = grid.cells(anchors[seeded_sample(alike, _MOST_ALIKE)], offsets)
        cells = grid.cells(origins[places], offsets)
        for target, values in enumerate(series.targets):
            theirs = values_at(values, lent)
            values[cells] = mean = nan_mean(theirs.T)
            spread[target, places] = _deviation(theirs, mean)
        for feature in series.features.values():
            if feature.is_text:
                feature.values[cells] = feature.values[lent[0]]
            else:
                feature.values[cells] = nan_mean(values_at(feature.values, lent).T)
    return spread


def _lenders(series: Series, lasts: np.ndarray, step: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the cell at which each series' loan ends, and which series are recent enough to lend.

    One that was not read at `step` lends up to its latest step at that point of the season.
    """
    grid = series.grid
    exact = grid.cells_at(grid.series_of(lasts), step)
    cycle = grid.clock.step.open_cycle or 1
    back = (grid.steps_of(lasts) - step) % cycle
    in_phase = grid.cells(lasts, -back[:, None])[:, 0]
    latest = np.where(in_phase >= 0, in_phase, lasts)
    recent = exact >= 0
    anchors = np.where(recent & series.known[exact], exact, latest)
    return anchors, np.flatnonzero(recent | ~recent.any())


def _traits(series: Series, origins: np.ndarray, old: int) -> np.ndarray:
    """Return (origins, traits): a code for each column of the series' keys, and for each text
    feature, such as a category. Those after the first `old` take -1 for a value that is new."""
    grid = series.grid
    owners = grid.series_of(origins)
    columns: list[list[object]] = [list(key) for key in zip(*map(grid.keys, owners), strict=True)]
    for feature in series.features.values():
        if feature.is_text:
            last_given = np.where(feature.values >= 0, np.arange(grid.size, dtype=np.int32), -1)
            latest = np.maximum.reduceat(last_given, grid.starts[:-1])[owners]
            columns.append(np.where(latest >= 0, feature.values[latest], -1).tolist())
    traits = []
    for column in columns:
        codes = {value: code for code, value in enumerate(dict.fromkeys(column[:old]))}
        traits.append([codes.get(value, -1) for value in column])
    return np.array(traits).T


def _unexplained(trait: np.ndarray, levels: np.ndarray) -> float:
    """Return the variance of the levels among series that share a trait; with none, infinity."""
    sizes = np.bincount(trait)
    residuals = levels - (np.bincount(trait, levels) / sizes)[trait]
    freedom = len(trait) - len(sizes)
    return float(residuals @ residuals / freedom) if freedom else np.inf


def _deviation(values: np.ndarray, mean: np.ndarray) -> float:
    """Return how far a further row would lie from the rows' mean. One row could be any size."""
    count = len(values)
    squares = np.square(values - mean if count > 1 else mean)
    variance = float(np.nan_to_num(nan_mean(squares.reshape(1, -1)))[0])
    return float(np.sqrt(variance * ((count + 1) / (count - 1) if count > 1 else 1)))
