"""A category: text or an enum, as a code."""

from __future__ import annotations

import functools
from collections.abc import Hashable
from typing import Any

from numpy.typing import ArrayLike

from pg_automl.common.errors import WrongType, shown
from pg_automl.common.layout import CATEGORY_CHARACTERS
from pg_automl.data.columns import Spooled, Texts, Values
from pg_automl.data.encoder import Input
from pg_automl.data.kinds.base import Kind, Learnt, TrainingRows
from pg_automl.data.values.matching import Vocabulary, case_warning, merge_spellings
from pg_automl.data.values.scalars import is_null

_MAX_CATEGORIES = 10_000
"""Bounds the size of a model. Rarer categories count as unknown."""
_FEW_ROWS = 10
"""In fewer rows, even a real category may differ in most."""


class Category(Kind):
    """Its state has the other `spellings` that training saw, which an exported graph must list."""

    @classmethod
    def recognises(cls, column: Spooled, rows: TrainingRows) -> bool:
        return column.column.kind == "text"

    @classmethod
    def learn(cls, column: Spooled, rows: TrainingRows) -> Learnt:
        assert isinstance(column, Texts)
        spellings = rows.counts(column)
        counts = merge_spellings(column.column, spellings)
        total = int(rows.mask.sum())
        kept = sorted(counts, key=lambda text: (-counts[text], text))[:_MAX_CATEGORIES]
        # New rows are about as often unknown as training rows were the only one of their category.
        unknown = 1 - sum(counts[text] for text in kept if counts[text] > 1) / total
        others = sorted(spellings.keys() - counts.keys(), key=lambda text: (-spellings[text], text))
        state = {"spellings": others[:_MAX_CATEGORIES]} if others else {}
        categories = tuple(sorted(kept))
        item = Input(column.name, "category", categories=categories, missing=unknown, state=state)
        useless = None
        if not counts:
            useless = "all NULL"
        elif len(counts) == 1 and sum(counts.values()) == total:
            useless = "constant"
        elif differs_in_most_rows(counts, column.overflow):
            useless = "differs in most rows"
        if not useless or rows.spool.layout.chosen:
            rows.notices.extend(case_warning(column.column, kept))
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
