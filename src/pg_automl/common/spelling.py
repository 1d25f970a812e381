"""What the different spellings of one label have in common."""

from __future__ import annotations

import re
import unicodedata

_INVISIBLE = str.maketrans("", "", "\u200b\ufeff")
"""A space of no width and a byte order mark, which come along with pasted or imported text."""
_WHOLE_NUMBER = re.compile(r"(0|-?[1-9]\d*)(?:\.0+)?", re.ASCII)


def trimmed(text: str) -> str:
    """Return the one spelling of all texts that differ only in blanks or in Unicode's forms."""
    return unicodedata.normalize("NFC", " ".join(text.translate(_INVISIBLE).split()))


def folded(text: str) -> str:
    """As `trimmed`, and without regard to case."""
    return trimmed(text.casefold())


def whole_number(text: str) -> str | None:
    """Return '1' for '1' and '1.0', and None for other text. A code such as '01' is no number."""
    match = _WHOLE_NUMBER.fullmatch(trimmed(text))
    return match[1] if match else None
