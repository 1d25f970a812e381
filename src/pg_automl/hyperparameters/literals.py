"""Reading what users write: JSON or Python literals, and `key=value` lists.

This runs in the backend, where Python's own parser can overflow the stack on a hostile
expression and take the server with it. So the grammar is ours, and bounded.
"""

from __future__ import annotations

import ast
import json
import math
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pg_automl.common.errors import InvalidParameter, shown
from pg_automl.common.limits import MAX_GRID_CHARACTERS, MAX_NESTING, check_limit

_TOKEN = re.compile(
    r"""\s*(?:
        (?P<number>[-+]?(?:[0-9][0-9_]{0,40}\.?[0-9]{0,80}|\.[0-9]{1,80})(?:[eE][-+]?[0-9]{1,4})?)
      | (?P<text>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')
      | (?P<word>[^\W\d][\w.]*)
      | (?P<mark>\S)
      | (?P<end>\Z))""",
    re.VERBOSE | re.DOTALL,
)
_CONSTANTS = {"true": True, "false": False, "none": None, "null": None}
_CLOSERS = {"[": "]", "(": ")"}


@dataclass(frozen=True)
class Call:
    """`Adam(lr=0.1)`: a name with keyword arguments. Nothing is ever called."""

    name: str
    arguments: dict[str, Any]


def parse_literal(what: str, text: str) -> Any:
    """Parse JSON or a Python literal. Tuples become lists."""
    parser = _Parser(what, text, bare_words=False)
    value = parser.value(0)
    parser.expect("")
    return value


def parse_assignments(what: str, text: str | None) -> dict[str, Any]:
    """Parse `a=1, b=word, c=Name(d=2)`. The last of a repeated key wins."""
    return _Parser(what, text or "", bare_words=True).assignments("", 0)


def write_assignments(values: dict[str, Any]) -> str:
    """Undo `parse_assignments`, writing no spaces outside strings."""
    return ",".join(f"{name}={_write(value)}" for name, value in values.items())


def _write(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_write, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{_write(k)}:{_write(v)}" for k, v in value.items()) + "}"
    return repr(value)


class _Parser:
    def __init__(self, what: str, text: str, bare_words: bool) -> None:
        check_limit(f"the length of {what}", len(text), MAX_GRID_CHARACTERS)
        self._what = what
        self._text = text.rstrip()
        self._bare_words = bare_words
        self._kind = ""
        self._token = ""
        self._start = 0
        self._end = 0
        self._advance()

    def value(self, depth: int) -> Any:
        check_limit(f"the nesting of {self._what}", depth, MAX_NESTING)
        kind = self._kind
        token = self._token
        if token in _CLOSERS:
            self._advance()
            return [self.value(depth + 1) for _ in self._items(_CLOSERS[token])]
        if token == "{":
            self._advance()
            return dict(self._entry(depth + 1) for _ in self._items("}"))
        if kind == "word" and token.lower() not in _CONSTANTS and self._bare_words:
            self._advance()
            return Call(token, self.assignments(")", depth + 1)) if self._skip("(") else token
        value = self._scalar(kind, token)
        self._advance()
        return value

    def assignments(self, closer: str, depth: int) -> dict[str, Any]:
        values = {}
        for _ in self._items(closer):
            if self._kind != "word":
                raise self._error("a parameter's name")
            name = self._token
            self._advance()
            self.expect("=")
            values[name] = self.value(depth)
        return values

    def expect(self, token: str) -> None:
        if not self._skip(token):
            raise self._error(f'"{token}"' if token else "the end")

    def _scalar(self, kind: str, token: str) -> Any:
        try:
            if kind == "word":
                return _CONSTANTS[token.lower()]
            if kind == "number" and math.isfinite(float(token)):
                return float(token) if set(token) & set(".eE") else int(token)
            if kind == "text":
                text = _unquote(token)
                text.encode()  # PostgreSQL can store neither a lone surrogate nor NUL
                if "\0" not in text:
                    return text
        except (KeyError, ValueError, SyntaxError):
            pass
        raise self._error("a number, a quoted string, a list or a dict")

    def _entry(self, depth: int) -> tuple[str, Any]:
        key = self._scalar(self._kind, self._token)
        self._advance()
        self.expect(":")
        return key if isinstance(key, str) else json.dumps(key), self.value(depth)

    def _items(self, closer: str) -> Iterator[None]:
        """Yield once for each item before `closer`, which the caller reads. "" is the end."""
        while not self._skip(closer):
            yield
            if not self._skip(",") and self._token != closer:
                raise self._error(f'"," or "{closer}"' if closer else '","')

    def _skip(self, token: str) -> bool:
        found = self._token == token
        if found:
            self._advance()
        return found

    def _advance(self) -> None:
        match = _TOKEN.match(self._text, self._end)
        assert match and match.lastgroup  # the pattern matches at every position
        self._kind = match.lastgroup
        self._token = match[match.lastgroup]
        self._start = match.start(self._kind)
        self._end = match.end()

    def _error(self, expected: str) -> InvalidParameter:
        found = shown(self._token) if self._token else "the end"
        return InvalidParameter(
            f"{self._what} is malformed at character {self._start + 1}: "
            f"expected {expected}, found {found}"
        )


def _unquote(token: str) -> str:
    try:
        return str(json.loads(token))
    except ValueError:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # an unknown escape stays as it is
            return str(ast.literal_eval(token))
