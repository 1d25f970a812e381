"""A category: text or an enum, as a code."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Hashable
from typing import Any

from numpy.typing import ArrayLike

from pg_automl.common.errors import WrongType, shown
from pg_automl.common.layout import CATEGORY_CHARACTERS
from pg_automl.data.columns import Spooled, Texts, Values
from pg_automl.data.encoder import Input
from pg_automl.data.kinds.base import Kind, Learnt, TrainingRows
from pg_automl.data.values.matching import Vocabulary, look_alike_warning
from pg_automl.data.values.scalars import is_null

_MAX_CATEGORIES = 10_000
_FEW_ROWS = 10


class Category(Kind):
    @classmethod
    def recognises(cls, column: Spooled, rows: TrainingRows) -> bool:
        return column.column.kind == "text"

    @classmethod
    def learn(cls, column: Spooled, rows: TrainingRows) -> Learnt:
        assert isinstance(column, Texts)
        counts, total = rows.counts(column), int(rows.mask.sum())
        if column.column.base == "citext":
            counts = _without_case(counts)
        kept = sorted(counts, key=lambda text: (-counts[text], text))[:_MAX_CATEGORIES]
        # New rows are about as often unknown as training rows were the only one of their category.
        unknown = 1 - sum(counts[text] for text in kept if counts[text] > 1) / total
        item = Input(column.name, "category", categories=tuple(sorted(kept)), missing=unknown)
        filled, useless = sum(counts.values()), None
        if not counts:
            useless = "all NULL"
        elif len(counts) == 1 and filled == total:
            useless = "constant"
        elif differs_in_most_rows(counts, column.overflow):
            useless = "differs in most rows"
        if not useless or rows.spool.layout.chosen:
            rows.notices.extend(look_alike_warning(column.name, kept))
        return Learnt(item, useless)

    @functools.cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.item.name, self.item.categories)

    def encode(self, values: Values) -> ArrayLike:
        try:
            distinct = dict.fromkeys(values)
        except TypeError:
            odd = next(v for v in values if not isinstance(v, Hashable))
            raise WrongType(f'feature "{self.item.name}" must be text, not {shown(odd)}') from None
        codes = {value: self._code(value) for value in distinct}
        return list(map(codes.__getitem__, values))

    def _code(self, value: Any) -> int:
        if isinstance(value, str):
            value = value[:CATEGORY_CHARACTERS]
            if self.column.type.startswith("character("):
                value = value.rstrip(" ")
        elif is_null(value):
            return 0
        return self.vocabulary.find(value) + 1


def differs_in_most_rows(counts: dict[str, int], overflow: int) -> bool:
    return len(counts) + overflow > max(sum(counts.values()) + overflow, _FEW_ROWS) / 2


def _without_case(counts: dict[str, int]) -> dict[str, int]:
    """Each under the first of its spellings in sorted order."""
    spellings: dict[str, str] = {}
    merged: Counter[str] = Counter()
    for text in sorted(counts):
        merged[spellings.setdefault(text.lower(), text)] += counts[text]
    return merged
