"""Which texts are one label, and finding a value among labels when its type or spelling differs."""

from __future__ import annotations

import datetime
import functools
import re
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from pg_automl.common.errors import BadData, WrongType, shown
from pg_automl.common.layout import Column, Notice
from pg_automl.common.spelling import folded, trimmed, whole_number
from pg_automl.data.values.parsing import TRUTHS, is_blank, is_code, parse_boolean, parse_date

_NUMERAL = re.compile(r"[-+]?\d+(?:\.\d+)?", re.ASCII)
_LISTED = 5
"""A message lists so many examples."""
_INITIALS = {*"yntfm"}
"""Of yes and no, true and false, male and female. Other single letters are codes."""
Key = Callable[[str], Hashable]
"""What texts have in common that are the same in some sense; None where it does not apply."""


def numeral(text: str) -> Decimal | None:
    text = trimmed(text)
    return Decimal(text) if _NUMERAL.fullmatch(text) else None


class Vocabulary:
    """The categories or classes of a column."""

    def __init__(self, name: str, known: Sequence[str | None]) -> None:
        self._name = name
        self._known = known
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
            return self._only(value, numeral if self._index(numeral) else None, number)
        return self.find(value.isoformat() if isinstance(value, datetime.date) else str(value))

    def respellings(self, seen: Iterable[str]) -> dict[str, int]:
        """Return the likeliest texts that `find` knows, for a runtime that can only look one up.

        `seen` are other spellings that training had.
        """
        texts = {*seen, *TRUTHS} if self._all_truths else {*seen}
        for known in self.places:
            number = numeral(known)
            texts |= {known.strip(), known if number is None else f"{number.normalize():f}"}
        cased = {c for t in texts for c in (t, t.lower(), t.upper(), t.title())}
        found = {text: self.find(text) for text in sorted(cased)}
        return {text: place for text, place in found.items() if place >= 0} | self.places

    def matches(self) -> dict[Key, dict[Hashable, int]]:
        """Return what `find` tries in turn for an unknown text, each with the places it leads to.

        A text that is a code skips those that read a number.
        """
        return {
            key: {same: places[0] for same, places in self._index(key).items() if len(places) == 1}
            for key in self._keys(as_number=True)
        }

    def _keys(self, as_number: bool) -> list[Key]:
        keys: list[Key] = [str.strip, trimmed, str.casefold, folded, parse_date]
        # 'F' is not false beside 'M', and '07' is another code than '007'.
        if self._all_truths:
            keys.append(parse_boolean)
        if as_number:
            keys += [whole_number, numeral]
        return keys

    def _find_text(self, text: str) -> int:
        for key in self._keys(as_number=not is_code(text)):
            places = self._index(key).get(key(text), [])
            if len(places) == 1:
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


def merge_spellings(column: Column, counts: Mapping[str, int]) -> dict[str, int]:
    """Count the rows of each label under its commonest spelling.

    Texts that differ only in blanks or case are one label, except that codes keep their case.
    Among whole numbers, so are '1' and '1.0'. An enum's labels differ by declaration.
    """
    if not column.is_string:
        return dict(counts)
    return {
        min(spellings, key=lambda text: (-counts[text], text)): sum(counts[t] for t in spellings)
        for spellings in _spellings_by_label(column, counts)
    }


def _spellings_by_label(column: Column, texts: Collection[str]) -> list[list[str]]:
    if all(whole_number(text) or is_blank(text) for text in texts):
        return list(_grouped(texts, lambda text: whole_number(text) or folded(text)).values())
    groups = _grouped(texts, folded)
    labels: list[list[str]] = []
    for spellings in groups.values():
        variants = _grouped(spellings, trimmed)
        if len(variants) > 1 and column.base != "citext" and _is_cased_code(variants, groups):
            labels += variants.values()
        else:
            labels.append(spellings)
    return labels


def case_warning(column: Column, labels: Iterable[str]) -> list[Notice]:
    """Name the labels that were kept apart as codes, since only the user can be sure of that."""
    groups = [group for group in _grouped(sorted(labels), folded).values() if len(group) > 1]
    if not groups or not column.is_string:
        return []
    listed = "; ".join(", ".join(map(shown, group[:_LISTED])) for group in groups[:_LISTED])
    if len(groups) > _LISTED:
        listed += f"; and {len(groups) - _LISTED} more"
    text = f'"{column.name}" has codes that differ only in case, and count as different: {listed}'
    return [Notice(text, warning=True)]


def _is_cased_code(variants: Collection[str], all_labels: Collection[str]) -> bool:
    """Tell whether the case of texts that are otherwise equal is more than a habit of typing."""
    text = next(iter(variants))
    if " " in text:
        return False
    if len(text) == 1:
        letters = {label for label in all_labels if len(label) == 1 and label.isalpha()}
        return not letters <= _INITIALS
    mixed = [each for each in variants if each not in (text.lower(), text.upper(), text.title())]
    has_digit = any(map(str.isdigit, text))
    # One mixed spelling of a longer word is a name, such as 'PayPal'.
    is_mixed = len(mixed) > 1 or (bool(mixed) and len(text) <= 3 and parse_boolean(text) is None)
    # Genotypes, such as 'AA', 'Aa' and 'aa', would leave nothing to tell apart.
    is_genotype = len(all_labels) == 1 and len(text) == 2 and text[0].lower() == text[1].lower()
    return has_digit or is_mixed or is_genotype


def _grouped(texts: Iterable[str], key: Callable[[str], str]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for text in texts:
        groups.setdefault(key(text), []).append(text)
    return groups
