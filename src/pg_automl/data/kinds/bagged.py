"""What the kinds share whose values are bags of terms: free text, and tags."""

from __future__ import annotations

import functools
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pg_automl.common.errors import Corrupt, shown
from pg_automl.data.columns import Spooled, Values
from pg_automl.data.encoder import Input
from pg_automl.data.kinds.base import Completed, Kind
from pg_automl.data.probe import seeded_sample
from pg_automl.data.scaling import MOST_SPREADS
from pg_automl.data.values.outcomes import Outcomes
from pg_automl.data.words.bag import Bag, sample_size
from pg_automl.data.words.ridge import Ridges

_GLANCE = 1_000
"""So many rows give the usual length of a value, and so the size of the sample."""
_SCALED_ROWS = 2_000
"""So many give the mean and the spread of its numbers closely enough."""
_ROUNDING = 1e-5
"""A number that spreads less is constant, but for rounding in float32."""


class Bagged(Kind):
    """Its numbers are those that `counted` gives, a score for each target, and some topics."""

    @staticmethod
    @abstractmethod
    def split(values: Sequence[Any]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Split what `cleaned` gives into terms."""

    @abstractmethod
    def cleaned(self, value: Any) -> Sequence[str] | None:
        """Return the value in its one canonical form, or None if it is missing."""

    @abstractmethod
    def counted(self, values: Sequence[Any]) -> np.ndarray:
        """Return, for each value, a row of the numbers that need no `Bag`."""

    @classmethod
    def complete(
        cls, item: Input, column: Spooled, outcomes: Outcomes, check: Callable[[], None]
    ) -> Completed:
        kind = cls(item, column.column)
        places, values = kind._sample(column, outcomes, check)
        further = item.size - kind.counted([]).shape[1]
        if further > 0:
            bag, ridges = Bag.learn(
                cls.split, values, outcomes, places, further - outcomes.width, check
            )
            item = replace(item, state=item.state | {"bag": bag.state})
            crossed = _CrossFitted(kind, column, outcomes, bag, ridges)
            scores = range(item.size - further, item.size - further + outcomes.width)
            completed = Completed(item, crossed.encode, scores)
        else:
            completed = Completed(item)
        early = outcomes.rows[places[outcomes.never_held_out(places)]]
        early = seeded_sample(early, _SCALED_ROWS)
        if not len(early):
            return completed._replace(item=_scaled(item, np.zeros((1, item.size))))
        if completed.encode_rows:
            numbers = completed.encode_rows(early)[0]
        else:
            numbers = np.asarray(kind.encode(column.at(early)))
        return completed._replace(item=_scaled(item, numbers))

    def encode(self, values: Values) -> ArrayLike:
        cleaned = list(map(self.cleaned, values))
        distinct = [value for value in dict.fromkeys(cleaned) if value is not None]
        found = self.counted(distinct)
        found = np.hstack([found, self._bag.numbers(distinct)]) if self._bag else found
        if found.shape[1] != self.item.size:
            raise Corrupt(f"feature {shown(self.item.label)} has an impossible size")
        places = {value: at for at, value in enumerate(distinct)}
        found = np.vstack([found, np.full(self.item.size, np.nan)], dtype=np.float32)
        return found[[places.get(value, -1) for value in cleaned]]  # type: ignore[arg-type]

    @functools.cached_property
    def _bag(self) -> Bag | None:
        return Bag.load(self.split, self.item.state["bag"]) if "bag" in self.item.state else None

    def _sample(
        self, column: Spooled, outcomes: Outcomes, check: Callable[[], None]
    ) -> tuple[np.ndarray, list[Any]]:
        """Sample places among the training rows, with their values."""

        def read(places: np.ndarray) -> tuple[np.ndarray, list[Any]]:
            values = list(map(self.cleaned, column.at(outcomes.rows[places], check)))
            known = [at for at, value in enumerate(values) if value is not None]
            return places[known], [values[at] for at in known]

        order = np.random.default_rng(0).permutation(len(outcomes.rows))
        glance = order[:_GLANCE]
        lengths = list(map(len, read(glance)[1]))
        # Rows that lack it cost nothing.
        known = (len(lengths) + 1) / (len(glance) + 1)
        most = sample_size(np.mean(lengths or 0).item(), outcomes.width) / known
        return read(order[: int(most)])


class _CrossFitted:
    """Encodes a fit's own rows, with scores that owe nothing to the targets that they are for."""

    def __init__(
        self, kind: Bagged, column: Spooled, outcomes: Outcomes, bag: Bag, ridges: Ridges
    ) -> None:
        self._kind = kind
        self._column = column
        self._bag = bag
        self._ridges = ridges
        fitting = outcomes.cross_fitting
        # One more cell, the last, is for the rows that no regression has learnt from.
        self._scored_by = np.pad(fitting.scored_by, ((0, 0), (0, 1)), constant_values=fitting.ALL)
        self._cells = np.full(outcomes.rows.max() + 2, -1, np.int16)
        self._cells[outcomes.rows] = fitting.cells

    def encode(self, rows: np.ndarray) -> np.ndarray:
        """Return (views, rows, numbers) for some rows of the spool."""
        cleaned = list(map(self._kind.cleaned, self._column.at(rows)))
        known = [at for at, value in enumerate(cleaned) if value is not None]
        values = [cleaned[at] for at in known]
        counted = self._kind.counted(values)
        matrix = self._bag.matrix(values)
        shape = (len(self._scored_by), len(rows), self._kind.item.size)
        found = np.full(shape, np.nan, np.float32)
        found[:, known] = np.hstack([counted, self._bag.projected(matrix)])
        cells = self._cells.take(rows[known], mode="clip")
        scores = slice(counted.shape[1], counted.shape[1] + self._ridges.offsets.shape[1])
        for view, scored_by in zip(found, self._scored_by, strict=True):
            view[known, scores] = self._ridges.scores(matrix, scored_by[cells])
        return found


def _scaled(item: Input, numbers: np.ndarray) -> Input:
    numbers = numbers.astype(np.float64)
    # As for any vector, an element that is rarely set must not be blown up.
    spread = np.maximum(numbers.std(0), np.ptp(numbers, axis=0) / MOST_SPREADS)
    scale = np.where(spread > _ROUNDING, spread, 1)
    return replace(item, center=tuple(numbers.mean(0).tolist()), scale=tuple(scale.tolist()))
