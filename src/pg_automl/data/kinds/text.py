"""Free text, in any language."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pg_automl.common.errors import WrongType, shown
from pg_automl.common.layout import TEXT_CHARACTERS
from pg_automl.data.columns import Spooled, Texts
from pg_automl.data.encoder import Input
from pg_automl.data.kinds.bagged import Bagged
from pg_automl.data.kinds.base import Learnt, TrainingRows
from pg_automl.data.kinds.category import differs_in_most_rows
from pg_automl.data.probe import seeded_sample
from pg_automl.data.values.parsing import is_blank
from pg_automl.data.values.scalars import is_null
from pg_automl.data.words.prose import usual_words
from pg_automl.data.words.terms import text_terms

_TOPICS = 16
_ROWS_A_TOPIC = 25
"""Trees cannot read single terms, and gain from up to `_TOPICS` topics. Each needs so many rows."""
_PHRASE = 2.8
"""Texts that all differ are free text from about three words. A person's name has two."""
_NAMED_PHRASE = 1.5
"""Two words do where the caller named the column."""
_SENTENCE = 5
"""Texts that often repeat need so many words, since a category's name may have several."""
_MANY_TEXTS = 100
_OFTEN_NEW = 0.1
"""With no more than `_MANY_TEXTS`, or a smaller share of new texts, categories lose nothing."""
_SAMPLE_ROWS = 10_000
"""Enough to tell whether long texts repeat."""


class Text(Bagged):
    """A model gets its length, what its terms say of each target, and its main topics."""

    split = staticmethod(text_terms)

    @classmethod
    def recognises(cls, column: Spooled, rows: TrainingRows) -> bool:
        if not rows.may_parse(column):
            return False
        assert isinstance(column, Texts)
        counts = _written(rows.counts(column))
        if not differs_in_most_rows(counts, column.overflow) and not column.fully_coded:
            # Codes tell long texts apart by their starts, which may be all the same.
            sample = column.at(seeded_sample(rows.outcomes.rows, _SAMPLE_ROWS))
            counts = _written(Counter(text for text in sample if text))
        if differs_in_most_rows(counts, column.overflow):
            return usual_words(counts) >= (_NAMED_PHRASE if rows.spool.layout.chosen else _PHRASE)
        # Texts that all repeat are told apart as categories.
        new = sum(count == 1 for count in counts.values())
        often_new = len(counts) > _MANY_TEXTS and new > _OFTEN_NEW * sum(counts.values())
        return often_new and usual_words(counts) >= _SENTENCE

    @classmethod
    def learn(cls, column: Spooled, rows: TrainingRows) -> Learnt:
        assert isinstance(column, Texts)
        counts = rows.counts(column)
        total = int(rows.mask.sum())
        blank = sum(counts.values()) - sum(_written(counts).values())
        filled = min(sum(counts.values()) + column.overflow, total) - blank
        size = 1 + rows.outcomes.width + min(_TOPICS, filled // _ROWS_A_TOPIC)
        item = Input(
            column.name,
            "text",
            (size,),
            flagged=filled < total,
            missing=1 - filled / total,
        )
        return Learnt(item)

    def cleaned(self, value: Any) -> str | None:
        if isinstance(value, str):
            value = value[:TEXT_CHARACTERS].strip()
            return None if is_blank(value) else value
        if is_null(value):
            return None
        raise WrongType(f'feature "{self.item.label}" must be text, not {shown(value)}')

    def counted(self, values: Sequence[str]) -> np.ndarray:
        return np.array([math.log(len("".join(text.split()))) for text in values])[:, None]


def _written(counts: Mapping[str, int]) -> dict[str, int]:
    return {text: rows for text, rows in counts.items() if not is_blank(text)}
