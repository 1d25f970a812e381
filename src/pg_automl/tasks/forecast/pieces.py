"""Some origins with all that their forecasts read, as plain arrays that a segment can be sent."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from itertools import islice
from pathlib import Path
from typing import TypeVar

import numpy as np

from pg_automl.data.lessons import Segments
from pg_automl.models.forecasters.regression import KnownFeatures

Result = TypeVar("Result")
PIECE_VALUES = 1 << 19
"""A piece has about so many values in its windows and rows, which take a segment half a second."""
_PIECES_AT_ONCE = 48
"""They keep many segments busy, and their results take about 100 MB at most."""


@dataclass(frozen=True)
class Piece:
    """Windows overlap, so each step is held once, on one line for all the origins."""

    values: np.ndarray
    """(targets, line), with NaN for what is not known."""
    features: np.ndarray
    """(features, line). A text is its code."""
    is_text: np.ndarray
    """For each feature."""
    holidays: np.ndarray
    """(line,): which steps hold one."""
    places: np.ndarray
    """Of each origin on the line, with a whole window up to it and a whole horizon after."""
    steps: np.ndarray
    """(origins, steps ahead) to forecast, which count from 1."""
    anniversaries: np.ndarray
    """(targets, origins, steps ahead, 2): how far the same date lay from the weeks around it, one
    year earlier and two."""

    def window_places(self, window: int) -> np.ndarray:
        return self.places[:, None] + np.arange(1 - window, 1)

    def known_features(self, window: int) -> KnownFeatures:
        past = self.features[:, self.window_places(window)].swapaxes(0, 1)
        ahead = self.features[:, self.places[:, None] + self.steps].swapaxes(0, 1)
        return KnownFeatures(past, ahead, tuple(self.is_text.tolist()))

    def excused(self, window: int) -> np.ndarray:
        """Return (origins, window): the steps at which a far value may have a known reason."""
        return self.known_features(window).unusual() | self.holidays[self.window_places(window)]


def on_segments(
    segments: Segments, work: Callable[[Piece], Result], pieces: Iterable[Piece]
) -> Iterator[Result]:
    """Yield what `work` makes of each piece, in order. It must be picklable."""
    waiting = iter(pieces)
    while some := list(islice(waiting, _PIECES_AT_ONCE)):
        lessons = [functools.partial(_work_on, work, index) for index in range(len(some))]
        yield from segments.learn(functools.partial(_save, some), lessons)


def _save(pieces: Sequence[Piece], path: Path) -> None:
    arrays = {
        f"{field.name} {index}": getattr(piece, field.name)
        for index, piece in enumerate(pieces)
        for field in fields(Piece)
    }
    with path.open("wb") as file:
        np.savez(file, **arrays)


def _work_on(
    work: Callable[[Piece], Result], index: int, path: Path, check: Callable[[], object]
) -> Result:
    check()
    with np.load(path, allow_pickle=False) as saved:
        piece = Piece(*(saved[f"{field.name} {index}"] for field in fields(Piece)))
    return work(piece)
