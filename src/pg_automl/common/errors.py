"""Errors that reach the user, each with a SQLSTATE and, where there is one, a remedy."""

from __future__ import annotations

import difflib
from collections.abc import Collection, Iterable
from typing import Any

_LISTED_CHOICES = 20
"""A longer list of the user's own names is no help."""
_LETTERS_PER_EDIT = 4
"""A word that differs in more than one of so many letters is another word, and no slip."""
_SHOWN_CHARACTERS = 80
"""A value in a message fills at most a line."""


class AutomlError(Exception):
    """Root of our errors. It keeps its fields across pickling and the wire."""

    sqlstate = "XX000"

    def __init__(self, message: str, hint: str | None = None, detail: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint
        self.detail = detail

    def to_json(self) -> dict[str, Any]:
        return {
            "sqlstate": self.sqlstate,
            "message": self.message,
            "hint": self.hint,
            "detail": self.detail,
        }

    @staticmethod
    def from_json(fields: dict[str, Any]) -> AutomlError:
        kinds = {kind.sqlstate: kind for kind in AutomlError.__subclasses__()}
        kind = kinds.get(fields["sqlstate"], AutomlError)
        error = kind(fields["message"], fields.get("hint"), fields.get("detail"))
        error.sqlstate = fields["sqlstate"]
        return error


class InvalidParameter(AutomlError):
    sqlstate = "22023"


class BadData(AutomlError):
    sqlstate = "22000"


class Corrupt(AutomlError):
    """A stored model, plan or checkpoint is not what we wrote."""

    sqlstate = "XX001"


class UndefinedTable(AutomlError):
    sqlstate = "42P01"


class UndefinedColumn(AutomlError):
    sqlstate = "42703"


class UndefinedObject(AutomlError):
    sqlstate = "42704"


class DuplicateTable(AutomlError):
    sqlstate = "42P07"


class DuplicateFunction(AutomlError):
    sqlstate = "42723"


class NameTooLong(AutomlError):
    sqlstate = "42622"


class WrongType(AutomlError):
    sqlstate = "42804"


class NotPermitted(AutomlError):
    sqlstate = "42501"


class NotSupported(AutomlError):
    sqlstate = "0A000"


class LimitExceeded(AutomlError):
    sqlstate = "54000"


class WrongState(AutomlError):
    sqlstate = "55000"


class InUse(AutomlError):
    sqlstate = "55006"


class ReadOnly(AutomlError):
    sqlstate = "25006"


class CannotCommit(AutomlError):
    sqlstate = "2D000"


class DiskFull(AutomlError):
    sqlstate = "53100"


class Unavailable(AutomlError):
    """The service, or every segment, cannot be reached."""

    sqlstate = "08006"


class ProtocolError(AutomlError):
    sqlstate = "08P01"


class TrainingFailed(AutomlError):
    sqlstate = "38000"


def shown(value: object) -> str:
    """Return a user's value as it should appear in a message: quoted, and cut if long."""
    text = repr(value)
    return text if len(text) <= _SHOWN_CHARACTERS else text[:_SHOWN_CHARACTERS] + "..."


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def suggest(name: object, choices: Iterable[str]) -> str | None:
    """Return a hint that names a choice that `name` misspells, or else lists a few choices."""
    by_folded = {choice.lower(): choice for choice in choices}
    nearest = _misspelt(str(name).lower()[:_SHOWN_CHARACTERS], by_folded)
    if nearest is not None:
        return f'Did you mean "{by_folded[nearest]}"?'
    return _listed(by_folded.values()) if 0 < len(by_folded) <= _LISTED_CHOICES else None


def choose(what: str, name: object, choices: Iterable[str]) -> str:
    """Return the one of `choices` that `name` spells, in any letter case."""
    by_folded = {choice.lower(): choice for choice in choices}
    if isinstance(name, str) and name.lower() in by_folded:
        return by_folded[name.lower()]
    hint = suggest(name, by_folded.values())
    if hint is None and by_folded:  # these are our own words, so the list has an end
        hint = _listed(by_folded.values())
    raise InvalidParameter(f"unknown {what} {shown(name)}", hint)


def _listed(choices: Iterable[str]) -> str:
    return f"Choose from: {', '.join(choices)}."


def _misspelt(name: str, choices: Collection[str]) -> str | None:
    """Return the choice that has the same letters as `name`, or differs from it by a few."""
    swapped = [choice for choice in choices if sorted(choice) == sorted(name)]
    if swapped:
        return swapped[0]
    for choice in difflib.get_close_matches(name, choices):
        changes = difflib.SequenceMatcher(None, name, choice).get_opcodes()
        edits = sum(max(b - a, d - c) for change, a, b, c, d in changes if change != "equal")
        if edits <= max(len(choice) // _LETTERS_PER_EDIT, 1):
            return choice
    return None
