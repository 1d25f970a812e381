"""Read a `pg_node_tree`: the parsed form in which the catalog keeps a view or an expression."""

from __future__ import annotations

import re
from typing import Any

Node = dict[str, Any]
"""Its fields by name, and its type, such as VAR, under `TYPE`."""

TYPE = "$type"
_TOKEN = re.compile(r"[(){}]|(?:\\.|[^ \t\n(){}\\])+", re.DOTALL)


def parse(text: str) -> Any:
    """Return nodes as dicts, lists as lists, `<>` as None, and any other value as its text.

    Of a field with several values, such as a constant's bytes, only the first is kept.
    """
    result: list[Any] = []
    open_items: list[Any] = [result]
    field = None
    for token in _TOKEN.findall(text):
        if token in ("}", ")"):
            open_items.pop()
            continue
        parent = open_items[-1]
        value = _value_of(token)
        if isinstance(parent, list):
            parent.append(value)
        elif field is not None:
            parent[field] = value
            field = None
        elif token.startswith(":"):
            field = token[1:]
        if token in ("{", "("):
            open_items.append(value)
        if token == "{":
            field = TYPE
    return result[0]


def _value_of(token: str) -> Any:
    if token == "{":
        return {}
    if token == "(":
        return []
    return None if token == "<>" else token
