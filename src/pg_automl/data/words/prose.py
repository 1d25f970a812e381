"""Telling free text from categories, ids, codes and addresses."""

from __future__ import annotations

import re
from collections.abc import Mapping

import numpy as np

from pg_automl.data.words.terms import UNSPACED, words_of

_GLANCE = 300
"""So many texts give their usual length."""
_CHARACTERS_A_WORD = 2
"""In a script without spaces."""
_NO_WORD = re.compile(r"[\d@_]|\w[./:\\]\w.*[./:\\]\w|://")
_STREET = re.compile(
    r"^\d+\w?,? +[^\W\d]|[^\W\d],? +\d{4,6}\b|\b\d{4,5} +[^\W\d]"
    r"|\b(?:street|st|road|rd|avenue|ave|lane|drive|box|rue|calle|rua|via|ul|ул)\b"
    r"|(?:strasse|straße|str\.|weg|straat|gatan)\b|\d *[号號番丁]",
    re.IGNORECASE,
)
_ADDRESS_WORDS = 12
"""A longer text that mentions a street is prose."""
_ADDRESS_SHARE = 0.8
"""Of the texts. The pattern misses some addresses of a column that holds nothing else."""


def usual_words(counts: Mapping[str, int]) -> float:
    """Return the mean number of words in some distinct texts, or 0 for street addresses."""
    texts = sorted(counts)[:: len(counts) // _GLANCE + 1]
    if not texts:
        return 0.0
    words = list(map(_count_words, texts))
    addresses = sum(
        count <= _ADDRESS_WORDS and bool(re.search(r"\d", text) and _STREET.search(text))
        for text, count in zip(texts, words, strict=True)
    )
    return 0.0 if addresses > _ADDRESS_SHARE * len(texts) else float(np.mean(words))


def _count_words(text: str) -> float:
    """Count the words. What holds a digit, an @ or a path is a code, and no word."""
    spaced, unspaced = UNSPACED.subn(" ", text)
    words = [part for part in spaced.split() if not _NO_WORD.search(part) and words_of(part)]
    return len(words) + unspaced / _CHARACTERS_A_WORD
