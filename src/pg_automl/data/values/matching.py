"""Finding a value among the texts that training saw, when its type or spelling has changed."""

from __future__ import annotations

import datetime
import functools
import re
import unicodedata
from collections.abc import Callable, Hashable, Iterable, Sequence
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from pg_automl.common.errors import BadData, WrongType, shown
from pg_automl.common.layout import Notice
from pg_automl.data.values.parsing import TRUTHS, is_blank, is_code, parse_boolean, parse_date

_NUMERAL = re.compile(r"[-+]?\d+(?:\.\d+)?", re.ASCII)
_LISTED = 5
Key = Callable[[str], Hashable]
"""What texts have in common that are the same in some sense; None where it does not apply."""


def folded(text: str) -> str:
    return unicodedata.normalize("NFC", " ".join(text.split()).casefold())


def _numeral(text: str) -> Decimal | None:
    return Decimal(text) if _NUMERAL.fullmatch(text := text.strip()) else None


class Vocabulary:
    """The categories or classes of a column."""

    def __init__(self, name: str, known: Sequence[str | None]) -> None:
        self._name, self._known = name, known
        self.places = {
            text: at for at, text in reversed(list(enumerate(known))) if text is not None
        }
        self._indexes: dict[Key, dict[Hashable, list[int]]] = {}

    def find(self, value: Any) -> int:
        """The place of a text, a boolean, a number or a date; -1 if it has none.

        Text that fits two known texts equally well is simply another text. A value of another type
        must have been one of them, so it is refused.
        """
        if isinstance(value, str):
            return self.places[value] if value in self.places else self._find_text(value)
        if isinstance(value, bool | np.bool_):
            return self._only(value, parse_boolean if self._has_truths else None, bool(value))
        if isinstance(value, Real | Decimal):
            number = Decimal(str(value))
            if number in (0, 1) and self._all_truths:
                return self._only(value, parse_boolean, bool(number))
            return self._only(value, _numeral if self._index(_numeral) else None, number)
        return self.find(value.isoformat() if isinstance(value, datetime.date) else str(value))

    def respellings(self) -> dict[str, int]:
        """The likeliest texts that `find` knows, for a runtime that can only look a text up."""
        texts = {*TRUTHS} if self._all_truths else set()
        for known in self.places:
            number = _numeral(known)
            texts |= {known.strip(), known if number is None else f"{number.normalize():f}"}
        cased = {c for t in texts for c in (t, t.lower(), t.upper(), t.title())}
        found = {text: self.find(text) for text in sorted(cased)}
        return {text: place for text, place in found.items() if place >= 0} | self.places

    def _find_text(self, text: str) -> int:
        keys: list[Key] = [str.strip, str.casefold, folded, parse_date]
        # 'F' is not false beside 'M', and '07' is another code than '007'.
        keys += [parse_boolean] * self._all_truths + [_numeral] * (not is_code(text))
        for key in keys:
            if len(places := self._index(key).get(key(text), [])) == 1:
                return places[0]
        return -1

    def _only(self, value: Any, key: Key | None, meaning: Hashable) -> int:
        if key is None and self.places:
            raise WrongType(
                f'"{self._name}" was text such as {shown(min(self.places))} in training, '
                f"and cannot be {shown(value)}"
            )
        places = self._index(key).get(meaning, []) if key else []
        if len(places) > 1:
            first, second = (shown(self._known[place]) for place in sorted(places)[:2])
            raise BadData(
                f'{shown(value)} in "{self._name}" could be {first} or {second} of training',
                "Give the column as text, spelt as it was in training.",
            )
        return places[0] if places else -1

    def _index(self, key: Key) -> dict[Hashable, list[int]]:
        if key not in self._indexes:
            index: dict[Hashable, list[int]] = {}
            for text, place in self.places.items():
                index.setdefault(key(text), []).append(place)
            index.pop(None, None)
            self._indexes[key] = index
        return self._indexes[key]

    @functools.cached_property
    def _all_truths(self) -> bool:
        return all(parse_boolean(text) is not None or is_blank(text) for text in self.places)

    @property
    def _has_truths(self) -> bool:
        return self._all_truths or len(self._index(parse_boolean)) == 2


def look_alikes(texts: Iterable[str]) -> list[list[str]]:
    """Groups that differ only in case or blanks, or that all say that there is no value."""
    groups: dict[str, list[str]] = {}
    for text in sorted(texts):
        key = folded(text)
        # Among names, 'none' is an answer.
        groups.setdefault("" if is_blank(key) and key != "none" else key, []).append(text)
    return [group for group in groups.values() if len(group) > 1]


def look_alike_warning(name: str, texts: Iterable[str]) -> list[Notice]:
    if not (groups := look_alikes(texts)):
        return []
    listed = "; ".join(", ".join(map(shown, group[:_LISTED])) for group in groups[:_LISTED])
    more = f"; and {len(groups) - _LISTED} more" * (len(groups) > _LISTED)
    text = f'"{name}" has values that look alike, and count as different: {listed}{more}'
    return [Notice(text, warning=True)]
