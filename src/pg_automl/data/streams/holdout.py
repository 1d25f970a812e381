"""Holding out the rows that are most like those to come: the latest, or whole series."""

from __future__ import annotations

import numpy as np

from pg_automl.common.errors import BadData, counted, shown
from pg_automl.common.layout import Notice
from pg_automl.data.encoder import Target
from pg_automl.data.splitting import TRAINING, assign_folds
from pg_automl.data.streams.timeline import Timeline

_FEWEST_LIVES = 5
_RUNS = 20
_FEWEST_IN_STRETCH = 50


class FixedHoldout:
    """One split, which the order of the rows has decided."""

    def __init__(self, held: np.ndarray) -> None:
        self._held = held

    def folds(self, count: int, originals: np.ndarray | None, notices: list[Notice]) -> np.ndarray:
        if count > 1:
            raise BadData(
                "folds cannot be used for a forecast or a detector",
                "They hold out their latest rows. automl_evaluate backtests a forecast.",
            )
        return np.where(self._held, 0, TRAINING).astype(np.int8)

    def related(self, originals: np.ndarray | None) -> np.ndarray:
        """Neighbours are alike, so they stay together."""
        return np.arange(len(self._held)) * _RUNS // len(self._held)


class LatestHoldout(FixedHoldout):
    """Its folds are stretches of time, each predicted from the rows before it. One stretch can
    flatter a model that has learnt whatever happened to drift along with the target."""

    def __init__(
        self, held: np.ndarray, times: np.ndarray, target: Target, classes: np.ndarray | None
    ) -> None:
        super().__init__(held)
        self._times, self._target, self._classes = times, target, classes

    def folds(self, count: int, originals: np.ndarray | None, notices: list[Notice]) -> np.ndarray:
        folds = super().folds(1, None, [])
        text = f"the latest {counted(int(self._held.sum()), 'row')}"
        if count > 1:
            ends = np.quantile(self._times, np.arange(1, count + 1) / (count + 1), method="lower")
            folds = (np.searchsorted(ends, self._times) - 1).astype(np.int8)
            if np.bincount(folds + 1, minlength=count + 1).min() < _FEWEST_IN_STRETCH:
                raise BadData(f"there are too few rows or times for {count} folds", "Lower folds.")
            text = f"{count} stretches of time in turn, each predicted from the rows before it"
        if (held := folds != TRAINING).any():
            if (warnings := self._one_sided(held)) and count > 1:
                raise BadData(
                    "a class is missing from the first stretch of time, or the rest",
                    "Lower folds, or hold out whole groups with group_col.",
                )
            notices += [Notice(f"held out: {text}"), *warnings]
        return folds

    def _one_sided(self, held: np.ndarray) -> list[Notice]:
        target, sides = self._target, (("earlier", ~held), ("held-out", held))
        for side, rows in sides if self._classes is not None else ():
            counts = np.bincount(np.asarray(self._classes)[rows], minlength=len(target.labels))
            if not counts.all():
                label = shown(target.parts[counts.argmin()])
                text = f'no {side} row has the class {label} of "{target.name}"'
                return [Notice(f"{text}; group_col holds out whole groups instead", warning=True)]
        return []


class SeriesHoldout:
    def __init__(self, series: np.ndarray, strata: np.ndarray, share: float, seed: int) -> None:
        self._series, self._strata, self._share, self._seed = series, strata, share, seed

    def folds(self, count: int, originals: np.ndarray | None, notices: list[Notice]) -> np.ndarray:
        return assign_folds(self._strata, self._series, self._share, count, self._seed)

    def related(self, originals: np.ndarray | None) -> np.ndarray:
        return self._series


def latest(times: np.ndarray, share: float, name: str) -> np.ndarray:
    """About that share of the rows. Those of one time stay together."""
    if not share:
        return np.zeros(len(times), bool)
    held = times > np.quantile(times, 1 - share, method="lower")
    held = held if held.any() else times == times.max()
    if held.all():
        raise BadData(
            f'every row has the same "{name}", so none is later than the others',
            "Leave time_col out, or give a validation_table.",
        )
    return held


def are_lives(timeline: Timeline) -> bool:
    """The series start together and end apart, as machines that are run until they fail do.

    The latest rows would then be only the last days of those that lasted longest.
    """
    series, times = timeline.series[timeline.timed], timeline.times[timeline.timed]
    firsts = np.flatnonzero(np.diff(series, prepend=-1))
    starts, ends = times[firsts], times[np.append(firsts[1:], len(times)) - 1]
    span = ends.max() - starts.min()
    together = np.quantile(starts, 0.8) - starts.min() <= 0.02 * span
    apart = ends.max() - np.median(ends) > 0.1 * span
    return bool(len(firsts) >= _FEWEST_LIVES and together and apart)
