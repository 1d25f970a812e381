"""Faults that are planted in copies of normal readings, to rank detectors where none is labelled.

The kinds follow Goswami and others, "Unsupervised Model Selection for Time-series Anomaly
Detection" (2023).
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from pg_automl.models.readings import ScaledReadings
from pg_automl.models.windows import nan_mean

_FAULTS = 400
"""Enough to tell average precisions apart that differ by a few hundredths."""
_MOST_VALUES = 2_000_000
"""In all the copies. Long windows of many channels get fewer faults."""
_LENGTHS = (8, 400)
"""The shortest and the longest fault that lasts, in readings."""
_LONGEST_GAP = 4
"""In steps. A fault does not go on after a longer one."""
_SCORED_READINGS = 4
"""Of each fault, spread over its length, so that a long one counts no more than a short one."""
_SIZES = (1.0, 8.0)
"""The least and the greatest, in spreads: from barely there to plain."""
_LEAST_CHANGE = 0.25
"""In spreads. A fault that changes less, such as a constant that sticks, is none."""
_AFFECTED_SHARES = (0.0, 0.0, 0.0, 0.3, 0.3, 1.0)
"""A fault is in one channel, and in one of these shares of the others."""
_SAMPLED_READINGS = 200
"""Of a series, for its spread."""


@dataclass(frozen=True)
class _Site:
    """The readings that a fault takes the place of. The arrays are (readings, channels)."""

    values: np.ndarray
    elsewhere: np.ndarray
    """As many readings from another time of the series."""
    means: np.ndarray
    spreads: np.ndarray
    sizes: np.ndarray
    """These three are (channels,). The last is how far each moves, in either direction."""
    random: np.random.Generator


def _shift(site: _Site) -> np.ndarray:
    return site.values + site.sizes


def _drift(site: _Site) -> np.ndarray:
    return site.values + np.linspace(0, 1, len(site.values) + 1)[1:, None] * site.sizes


def _stuck(site: _Site) -> np.ndarray:
    return np.broadcast_to(site.values[0], site.values.shape)


def _noise(site: _Site) -> np.ndarray:
    return site.values + site.random.normal(size=site.values.shape) * site.sizes / 2


def _swollen(site: _Site) -> np.ndarray:
    return site.values + (site.values - site.means) * np.abs(site.sizes / site.spreads) / 2


def _slow(site: _Site) -> np.ndarray:
    return site.values[np.arange(len(site.values)) // 2]


def _foreign(site: _Site) -> np.ndarray:
    """In some channels it breaks their relation to the others. In all, it is the wrong phase."""
    return site.elsewhere


_Fault = Callable[[_Site], np.ndarray]
_OF_ONE_READING: tuple[_Fault, ...] = (_shift, _noise, _swollen, _foreign)
_LASTING: tuple[_Fault, ...] = (*_OF_ONE_READING, _drift, _stuck, _slow)


class PlantedFaults(NamedTuple):
    readings: ScaledReadings
    origins: np.ndarray
    """For each of its rows, the place of the normal reading at which that fault begins."""


def plant_faults(
    normal: ScaledReadings, series: np.ndarray, window: int, seed: int
) -> PlantedFaults:
    """Return copies of some of the rows, each with its history and a fault.

    `series` is that of each row, and ascends. A fault's size follows the spread of these rows, and
    so two models that scale them differently are still given the same faults.
    """
    random = np.random.default_rng(seed)
    # A fault ends with its run of neighbouring rows.
    follows = (np.diff(normal.rows) == 1) & (normal.starts(_LONGEST_GAP)[1:] < normal.rows[1:])
    ends = np.flatnonzero(np.append(~follows, True)) + 1
    firsts = random.integers(len(normal), size=_FAULTS)
    copies = []
    size = 0
    for index, first in enumerate(firsts.tolist()):
        room = int(ends[np.searchsorted(ends, first, "right")]) - first
        lasts = room >= _LENGTHS[0] and index % (len(_LASTING) + 1) > 0
        length = min(round(_log_uniform(random, *_LENGTHS)), room) if lasts else 1
        kinds = _LASTING if lasts else _OF_ONE_READING
        own = normal[slice(*np.searchsorted(series, [series[first], series[first] + 1]))]
        copy = normal[first : first + length].with_only_history(window)
        faulty = _with_fault(copy, kinds[random.integers(len(kinds))], own, random)
        copies.append(faulty.with_only_history(window))
        size += copies[-1].values.size
        if size > _MOST_VALUES:
            break
    origins = normal.rows[firsts[: len(copies)]].repeat(list(map(len, copies)))
    readings = ScaledReadings.joined(copies, window) if len(origins) else normal[:0]
    return PlantedFaults(readings, origins)


def _with_fault(
    copy: ScaledReadings, fault: _Fault, series: ScaledReadings, random: np.random.Generator
) -> ScaledReadings:
    """Change the rows of `copy`, and keep as rows a few that follow the first real change."""
    sample = series[random.integers(len(series), size=_SAMPLED_READINGS)].own.T
    means = nan_mean(sample)
    spreads = np.sqrt(nan_mean(np.square(sample - means[:, None])))
    spreads = np.where(spreads > 0, spreads, 1)
    affected = random.random(copy.channels) < random.choice(_AFFECTED_SHARES)
    affected[random.integers(copy.channels)] = True
    sizes = _log_uniform(random, *_SIZES) * random.choice([-1, 1], copy.channels) * spreads
    other = random.integers(len(series) - len(copy) + 1)
    before = copy.own
    site = _Site(before, series[other : other + len(copy)].own, means, spreads, sizes, random)
    after = np.where(affected, fault(site), before)
    copy.values[copy.rows] = after
    copy.faulty[copy.rows] = True
    changed = (np.abs(after - before) > _LEAST_CHANGE * spreads).any(axis=1)
    faulty = copy.rows[changed.cumsum() > 0]
    middles = (2 * np.arange(_SCORED_READINGS) + 1) * len(faulty) // (2 * _SCORED_READINGS)
    return replace(copy, rows=faulty[np.unique(middles)] if len(faulty) else faulty)


def _log_uniform(random: np.random.Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** random.random())
