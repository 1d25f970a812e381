"""Errors that reach the user, each with a SQLSTATE and, where there is one, a remedy."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from typing import Any

_LISTED_CHOICES = 20
"""A hint lists up to this many, and of more it names the nearest."""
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
    """Return a hint that names the choice nearest to `name`, or else lists the choices."""
    by_folded = {choice.lower(): choice for choice in choices}
    if not by_folded:
        return None
    folded = str(name).lower()[:_SHOWN_CHARACTERS]
    few = len(by_folded) <= _LISTED_CHOICES
    swapped = [choice for choice in by_folded if sorted(choice) == sorted(folded)]
    nearest = swapped or difflib.get_close_matches(folded, by_folded, n=1, cutoff=0.6 if few else 0)
    if nearest:
        return f'Did you mean "{by_folded[nearest[0]]}"?'
    return f"Choose from: {', '.join(by_folded.values())}."


def choose(what: str, name: object, choices: Iterable[str]) -> str:
    """Return the one of `choices` that `name` spells, in any letter case."""
    by_folded = {choice.lower(): choice for choice in choices}
    if isinstance(name, str) and name.lower() in by_folded:
        return by_folded[name.lower()]
    raise InvalidParameter(f"unknown {what} {shown(name)}", suggest(name, by_folded.values()))
