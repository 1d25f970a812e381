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
from pg_automl.data.scaling import MOST_SPREADS
from pg_automl.data.values.outcomes import Outcomes
from pg_automl.data.words.bag import Bag, sample_size

_GLANCE = 1_000
"""So many rows give the usual length of a value, and so the size of the sample."""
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
        numbers = kind.counted(values)
        state = item.state
        further = item.size - numbers.shape[1]
        if further > 0:
            topics = further - outcomes.width
            bag, learnt = Bag.learn(cls.split, values, outcomes, places, topics, check)
            numbers = np.hstack([numbers, learnt])
            state = state | {"bag": bag.state}
        numbers = numbers.astype(np.float32).astype(np.float64)
        center = np.zeros(item.size)
        scale = np.ones(item.size)
        if len(numbers):
            # As for any vector, an element that is rarely set must not be blown up.
            spread = np.maximum(numbers.std(0), np.ptp(numbers, axis=0) / MOST_SPREADS)
            center = numbers.mean(0)
            scale = np.where(spread > _ROUNDING, spread, 1)
        item = replace(item, center=tuple(center.tolist()), scale=tuple(scale.tolist()))
        return Completed(replace(item, state=state), outcomes.rows[places], numbers)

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
        """Sample places among the training rows, with their values. Related rows go together."""

        def read(places: np.ndarray) -> tuple[np.ndarray, list[Any]]:
            values = list(map(self.cleaned, column.at(outcomes.rows[places], check)))
            known = [at for at, value in enumerate(values) if value is not None]
            return places[known], [values[at] for at in known]

        order = np.argsort(outcomes.units, kind="stable")
        glance = np.sort(order)[:: len(order) // _GLANCE + 1]
        lengths = list(map(len, read(glance)[1]))
        # Rows that lack it cost nothing.
        known = (len(lengths) + 1) / (len(glance) + 1)
        most = sample_size(np.mean(lengths or 0).item(), outcomes.width) / known
        return read(order[: int(most)])
