"""Making PL/Python safe in a database that is not UTF-8.

It converts values, but takes statements, errors and the names of result columns for UTF-8. In
LATIN1, "é" would name a table "Ã©". Worse, text that it cannot convert makes it jump out of the
running interpreter, and the backend crashes a few calls later.
"""

from __future__ import annotations

import codecs
import re
import sys
from collections.abc import Callable
from typing import Any

_QUOTED = re.compile(r""" "(?:[^"]|"")*" | (?:\bE)?'(?:[^']|'')*' """, re.VERBOSE)
_CODECS = {
    "UTF8": "utf-8",
    "SQL_ASCII": "utf-8",
    "KOI8R": "koi8-r",
    "KOI8U": "koi8-u",
    "EUC_TW": "ascii",  # Python has no codec for these two
    "MULE_INTERNAL": "ascii",
}


class ServerEncoding:
    def __init__(self, name: str) -> None:
        self._name = name
        self._codec = codecs.lookup(_CODECS.get(name, name.replace("WIN", "cp"))).name

    def statement(self, sql: str) -> str:
        """`sql` with Unicode escapes in its quoted names and literals, where it needs them."""
        return sql if self._codec == "utf-8" or sql.isascii() else _QUOTED.sub(_escaped, sql)

    def notice(self, text: str) -> str:
        """`text` with escapes for the characters that the database lacks."""
        return text.encode(self._codec, "backslashreplace").decode(self._codec)

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call into PostgreSQL, and decode for PL/Python what it would fail on.

        Its only hook is the error handler "strict". Catching errors in PL/pgSQL would not do:
        a cancel is raised before that block is entered, in the language of `lc_messages`.
        """
        if self._name == "UTF8":
            return function(*arguments)
        strict = codecs.lookup_error("strict")
        codecs.register_error("strict", self._decode_the_rest)
        try:
            return function(*arguments)
        finally:
            codecs.register_error("strict", strict)

    def _decode_the_rest(self, error: UnicodeError) -> tuple[str, int]:
        """Answer only PL/Python itself. Other code, such as a trigger's, still gets its error."""
        from_plpython = sys._getframe(1).f_code is self.call.__code__
        if not (from_plpython and isinstance(error, UnicodeDecodeError)):
            raise error
        rest = error.object[error.start :]
        return rest.decode(self._codec, "backslashreplace"), len(error.object)


def _escaped(match: re.Match[str]) -> str:
    token = match[0]
    if token.isascii():
        return token
    if not token.startswith("E"):
        token = ("U&" if token.startswith('"') else "E") + token.replace("\\", "\\\\")
    escape = r"\U{:08x}" if token.startswith("E") else r"\+{:06x}"
    return "".join(c if c.isascii() else escape.format(ord(c)) for c in token)
