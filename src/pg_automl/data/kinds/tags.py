"""A set of tags: an array of text, whose order, repeats and case mean nothing."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from pg_automl.common.errors import WrongType, shown
from pg_automl.common.kinds import KINDS
from pg_automl.common.layout import CATEGORY_CHARACTERS
from pg_automl.common.spelling import folded
from pg_automl.data.columns import Spooled
from pg_automl.data.encoder import Input
from pg_automl.data.kinds.bagged import Bagged
from pg_automl.data.kinds.base import Learnt, TrainingRows
from pg_automl.data.probe import seeded_sample
from pg_automl.data.values.documents import scalar_text
from pg_automl.data.values.scalars import is_null
from pg_automl.data.words.terms import tag_terms

_MOST_FLAGS = 64
"""Each flag widens every model. Rarer tags are learnt together, as the words of a text are."""
_SAMPLE_ROWS = 20_000
"""Enough to rank the commonest tags."""
_Many = list | tuple | set | frozenset | np.ndarray


class Tags(Bagged):
    """A model gets their number, and a flag for each of its `categories`: the commonest tags.

    Where other tags repeat too, it also gets what all of them say of each target.
    """

    split = staticmethod(tag_terms)

    @classmethod
    def recognises(cls, column: Spooled, rows: TrainingRows) -> bool:
        return column.column.kind == "document" and f"{column.column.base}[]" in KINDS["tags"].types

    @classmethod
    def learn(cls, column: Spooled, rows: TrainingRows) -> Learnt:
        kind = cls(Input(column.name, "tags"), column.column)
        values = list(map(kind.cleaned, column.at(seeded_sample(rows.outcomes.rows, _SAMPLE_ROWS))))
        counts = Counter(tag for tags in values for tag in tags or ())
        repeated = sorted((t for t in counts if counts[t] > 1), key=lambda t: (-counts[t], t))
        flags = sorted(repeated[:_MOST_FLAGS])
        missing = values.count(None) / len(values)
        size = 1 + len(flags)
        if len(repeated) > len(flags):
            size += rows.outcomes.width
        item = Input(
            column.name,
            "tags",
            (size,),
            flagged=missing > 0,
            categories=tuple(flags),
            missing=missing,
        )
        if len(set(values)) == 1:
            return Learnt(item, "all NULL" if missing else "constant")
        return Learnt(item, None if repeated else "no tag repeats")

    def cleaned(self, value: Any) -> tuple[str, ...] | None:
        if not isinstance(value, _Many) and is_null(value):
            return None
        if self.item.path is None and not isinstance(value, _Many):
            raise WrongType(
                f'feature "{self.item.label}" must be an array of text, not {shown(value)}'
            )
        return tuple(sorted({folded(text[:CATEGORY_CHARACTERS]) for text in _texts(value)} - {""}))

    def counted(self, values: Sequence[Sequence[str]]) -> np.ndarray:
        found = np.zeros((len(values), 1 + len(self.item.categories)))
        for numbers, tags in zip(found, values, strict=True):
            numbers[0] = math.log1p(len(tags))
            numbers[[self._places[tag] for tag in tags if tag in self._places]] = 1
        return found

    @functools.cached_property
    def _places(self) -> dict[str, int]:
        return {tag: at for at, tag in enumerate(self.item.categories, start=1)}


def _texts(value: Any) -> Iterator[str]:
    """Yield the scalars of nested arrays. Those in a JSON object carry their keys: `sku=a1`."""
    waiting = [("", value)]
    while waiting:
        prefix, value = waiting.pop()
        if isinstance(value, _Many):
            waiting.extend((prefix, element) for element in value)
        elif isinstance(value, Mapping):
            waiting.extend((f"{prefix}{key}=", inner) for key, inner in value.items())
        elif text := scalar_text(value):
            yield prefix + text
