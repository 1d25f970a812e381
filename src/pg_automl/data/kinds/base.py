"""What every column kind has, and the learning that the kinds of a few numbers share."""

from __future__ import annotations

import functools
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pg_automl.common.layout import Column, Notice, Preparation
from pg_automl.data.columns import Spooled, Texts, Values
from pg_automl.data.encoder import Input
from pg_automl.data.scaling import Scaling, scalar_scaling
from pg_automl.data.spool import Spool
from pg_automl.data.values.outcomes import Outcomes
from pg_automl.data.values.parsing import is_word

_BLOCK_VALUES = 1 << 18
"""A column is learnt in blocks of 2 MB, so that it need not fit in memory."""


@dataclass(frozen=True)
class TrainingRows:
    """The rows that a kind may learn from."""

    spool: Spool
    how: Preparation
    mask: np.ndarray
    """Over the spool's rows."""
    notices: list[Notice]
    outcomes: Outcomes

    def counts(self, column: Texts) -> dict[str, int]:
        """Count the training rows that hold each text, for those within the spool's capacity."""
        return column.counts(self.mask)

    def spellings(self, column: Texts) -> dict[str, int]:
        """As `counts`, for the whole source. How a held-out row is spelt gives nothing away."""
        return column.counts(slice(self._source_rows))

    def has_words(self, column: Texts) -> bool:
        """Tell whether some row of the source has a word in place of a number or a date."""
        if not column.overflow:
            return any(map(is_word, self.spellings(column)))
        for start in range(0, self._source_rows, _BLOCK_VALUES):
            texts = column.values(start, min(start + _BLOCK_VALUES, self._source_rows))
            if any(isinstance(text, str) and is_word(text) for text in texts):
                return True
        return False

    @property
    def _source_rows(self) -> int:
        return self.spool.rows - self.spool.validation_rows

    def may_parse(self, column: Spooled) -> bool:
        """Whether to look for numbers or dates in it. An enum's labels are names by declaration."""
        return isinstance(column, Texts) and column.column.is_string

    def encoded(self, column: Spooled, kind: Kind) -> Iterator[np.ndarray]:
        """(rows, size) blocks of what `kind` makes of them."""
        size = kind.item.size
        step = max(_BLOCK_VALUES // size, 1)
        for start in range(0, self._source_rows, step):
            stop = min(start + step, self._source_rows)
            values = column.values(start, stop)
            wanted = self.mask[start:stop]
            if isinstance(values, np.ndarray):
                values = values[wanted]
            else:
                values = list(itertools.compress(values, wanted))
            yield np.asarray(kind.encode(values)).reshape(-1, size)

    def scaled(self, item: Input, scaling: Scaling) -> Input:
        self.notices.extend(scaling.warnings(item.name))
        return replace(
            item, center=scaling.center, scale=scaling.scale, low=scaling.low, high=scaling.high
        )


class Learnt(NamedTuple):
    item: Input | None
    """None where the column cannot be a feature even if the caller names it."""
    useless: str | None = None
    """Why it is left out, unless the caller names it."""


class Completed(NamedTuple):
    item: Input
    encode_rows: Callable[[np.ndarray], np.ndarray] | None = None
    """Gives a fit its rows of the spool, in place of `encode`, as (views, rows, numbers).

    `CrossFitting` describes the views."""
    scores: range = range(0)
    """Those of its numbers that are learnt from the targets, and so differ between views."""


class Kind(ABC):
    """Every route encodes through an instance: the fit, validation, bulk, row-wise and Python."""

    def __init__(self, item: Input, column: Column) -> None:
        """`column` is as it was in training."""
        self.item = item
        self.column = column

    @classmethod
    @abstractmethod
    def recognises(cls, column: Spooled, rows: TrainingRows) -> bool: ...

    @classmethod
    @abstractmethod
    def learn(cls, column: Spooled, rows: TrainingRows) -> Learnt:
        """All that `encode` and the scaling will need goes into the `Input`, which is stored."""

    @classmethod
    def complete(
        cls, item: Input, column: Spooled, outcomes: Outcomes, check: Callable[[], None]
    ) -> Completed:
        """Any costly learning, which leaves the input's shape as it is.

        It is done once, where `learn` is done for each split that a fit considers.
        """
        return Completed(item)

    @abstractmethod
    def encode(self, values: Values) -> ArrayLike:
        """`item.size` unscaled numbers for each value, NaN where missing; or a code, 0 if unknown.

        The values need not have the type that they had in training.
        """

    @classmethod
    def learn_scalars(cls, item: Input, column: Spooled, rows: TrainingRows) -> Learnt:
        """For the field "scalars": completes `item` from what `encode` makes of the rows."""
        numbers = np.vstack(list(rows.encoded(column, cls(item, column.column))))
        missing = np.isnan(numbers).any(axis=1)
        item = replace(item, flagged=bool(missing.any()), missing=float(missing.mean()))
        if missing.all():
            unscaled = Scaling((0.0,) * item.size, (1.0,) * item.size)
            return Learnt(rows.scaled(item, unscaled), "all NULL")
        each = [scalar_scaling(values) for values in numbers.T]
        parts = ("center", "scale", "low", "high")
        joined: Any = {part: sum((getattr(one, part) for one in each), ()) for part in parts}
        joined["outlier"] = next((one.outlier for one in each if one.outlier is not None), None)
        item = rows.scaled(item, Scaling(**joined))
        item = replace(item, flagged=any(one.incomplete for one in each))
        constant = all(one.constant for one in each) and not item.flagged
        return Learnt(item, "constant" if constant else None)


def each_distinct(function: Callable[[Any], Any], values: Values) -> list[Any]:
    """Apply `function` to each value, but only once to a text that repeats."""
    of_text = functools.cache(function)
    return [of_text(value) if type(value) is str else function(value) for value in values]
