"""Statements in ASCII alone.

PL/Python converts values to the database's encoding, but hands over a statement's text as UTF-8.
In a LATIN1 database, "é" would name a table "Ã©".
"""

from __future__ import annotations

import re

_QUOTED = re.compile(r""" "(?:[^"]|"")*" | (?:\bE)?'(?:[^']|'')*' """, re.VERBOSE)


def in_ascii(sql: str) -> str:
    """`sql` with Unicode escapes in its quoted names and literals."""
    return _QUOTED.sub(_escaped, sql)


def _escaped(match: re.Match[str]) -> str:
    token = match[0]
    if token.isascii():
        return token
    if not token.startswith("E"):
        token = ("U&" if token.startswith('"') else "E") + token.replace("\\", "\\\\")
    escape = r"\U{:08x}" if token.startswith("E") else r"\+{:06x}"
    return "".join(c if c.isascii() else escape.format(ord(c)) for c in token)
