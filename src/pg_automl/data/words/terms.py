"""The terms of a text in any language: words, pairs of words, and runs of characters.

Terms are hashed, so a model holds none of its training text. Models store the hashes, so nothing
here may change what a text gives. scikit-learn's vectorisers take ten times as long.
"""

from __future__ import annotations

import re
import unicodedata
import zlib
from collections.abc import Iterator, Sequence

import numpy as np

BITS = 20
"""Of a term's hash. The highest is set for a run of characters."""
UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")
"""Thai, Lao, Burmese, Khmer, Japanese and Chinese put no space between words."""
_RUNS = 3, 4, 5
"""Lengths of runs of characters, which match a word's other forms and misspellings."""
MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
"""The golden ratio in 64 bits, as in Fibonacci hashing."""


class _Spacing(dict[int, str]):
    """For `str.translate`: what a character becomes, so that spaces part the words."""

    def __missing__(self, code: int) -> str:
        character = chr(code)
        category = unicodedata.category(character)
        if character in "'’" or category == "Cf":
            spaced = ""
        elif character in "!?" or category in ("So", "Sc") or UNSPACED.match(character):
            spaced = f" {character} "
        else:
            spaced = character if category[0] in "LMN" else " "
        return self.setdefault(code, spaced)


_SPACING = _Spacing()


def words_of(text: str) -> list[str]:
    """Split a text into words. In a script without spaces, each character is one."""
    return unicodedata.normalize("NFKC", text).casefold().translate(_SPACING).split()


def text_terms(values: Sequence[str]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield pairs of arrays: the index of a text, and the hash of a term in it."""
    worded = list(map(words_of, values))
    rows, words = _hashes(worded)
    yield rows, _bucket(words)
    within = rows[1:] == rows[:-1]
    yield rows[1:][within], _bucket((words[:-1] * MULTIPLIER + words[1:])[within])
    lines = [f" {' '.join(each)} " for each in worded]
    rows = np.repeat(np.arange(len(lines)), list(map(len, lines)))
    runs = codes = np.frombuffer("".join(lines).encode("utf-32-le"), "<u4").astype(np.uint64)
    for size in range(2, _RUNS[-1] + 1):
        runs = runs[:-1] * MULTIPLIER + codes[size - 1 :]
        if size in _RUNS:
            within = rows[size - 1 :] == rows[: len(runs)]
            yield rows[size - 1 :][within], _bucket(runs[within]) | 1 << BITS - 1


def tag_terms(values: Sequence[Sequence[str]]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the same as `text_terms`, where each tag is one term."""
    rows, tags = _hashes(values)
    yield rows, _bucket(tags)


def _hashes(lists: Sequence[Sequence[str]]) -> tuple[np.ndarray, np.ndarray]:
    hashes = [zlib.crc32(text.encode(errors="replace")) for each in lists for text in each]
    return np.repeat(np.arange(len(lists)), list(map(len, lists))), np.array(hashes, np.uint64)


def _bucket(hashes: np.ndarray) -> np.ndarray:
    return ((hashes ^ hashes >> 29) * MULTIPLIER >> 65 - BITS).astype(np.int64)
