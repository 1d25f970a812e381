"""`common.spelling` and Python's `str` methods, in SQL.

PostgreSQL's own idea of a letter, a digit or a space depends on the collation, so each is listed.
"""

from __future__ import annotations

import functools
import itertools
import sys
import unicodedata
from collections.abc import Iterable, Iterator

from pg_automl.inference.compiling import literals

_INVISIBLE = literals.text("\u200b\ufeff")


def stripped(text: str) -> str:
    return f"btrim({text}, {literals.text(spaces())})"


def trimmed(text: str) -> str:
    visible = f"translate({text}, {_INVISIBLE}, '')"
    spaced = f"regexp_replace({visible}, {literals.text(f'[{spaces()}]+')}, ' ', 'g')"
    return f"normalize(btrim({spaced}), NFC)"


def casefolding(variable: str, known: Iterable[str] | None = None) -> str:
    """Return a statement that folds a variable's case.

    If it is only to be found among `known` texts, letters that none of them has stay as they are.
    """
    folds = _case_folds()
    if known is not None:
        letters = set(unicodedata.normalize("NFD", "".join(known).casefold()))
        folds = {
            letter: folded
            for letter, folded in folds.items()
            if letters.issuperset(unicodedata.normalize("NFD", folded))
        }
    return f"""
IF octet_length({variable}) = length({variable}) THEN
    {variable} := lower({variable});
ELSE
    {variable} := (
        SELECT string_agg(coalesce({literals.mapping(folds)} ->> letter, letter), '' ORDER BY nth)
        FROM unnest(string_to_array({variable}, NULL)) WITH ORDINALITY AS letters(letter, nth));
END IF;
"""


def has_digit(text: str) -> str:
    return f"{text} ~ {literals.text(_digits())}"


@functools.cache
def spaces() -> str:
    return "".join(filter(str.isspace, _characters()))


@functools.cache
def _digits() -> str:
    """Return a pattern for any character of which `str.isdigit` is true."""
    runs = (list(run) for found, run in itertools.groupby(_characters(), str.isdigit) if found)
    return f"[{''.join(f'{run[0]}-{run[-1]}' for run in runs)}]"


@functools.cache
def _case_folds() -> dict[str, str]:
    return {letter: letter.casefold() for letter in _characters() if letter.casefold() != letter}


def _characters() -> Iterator[str]:
    return map(chr, range(sys.maxunicode + 1))
