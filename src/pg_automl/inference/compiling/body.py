"""The body of a PL/pgSQL function, as it is written."""

from __future__ import annotations

import textwrap
from collections import Counter

from pg_automl.common.errors import AutomlError
from pg_automl.inference.compiling import literals


class FunctionBody:
    """It refers to arguments by number, so their names mean nothing in it."""

    def __init__(self) -> None:
        self._declarations: list[str] = []
        self._statements: list[str] = []
        self._counts: Counter[str] = Counter()

    def declare(self, stem: str, kind: str) -> str:
        """Return the name of a new variable. Text is compared by its bytes."""
        self._counts[stem] += 1
        name = f"{stem}{self._counts[stem]}"
        collation = ' COLLATE "C"' if kind.startswith("text") else ""
        self._declarations.append(f"{name} {kind}{collation};")
        return name

    def assign(self, stem: str, kind: str, value: str) -> str:
        """Return the name of a new variable that has this value."""
        name = self.declare(stem, kind)
        self.add(f"{name} := {value};")
        return name

    def add(self, statements: str) -> None:
        self._statements.append(statements.strip("\n"))

    def text(self) -> str:
        declarations = textwrap.indent("\n".join(self._declarations), "    ")
        statements = textwrap.indent("\n".join(self._statements), "    ")
        return (
            f"\n#variable_conflict use_column\nDECLARE\n{declarations}\nBEGIN\n{statements}\nEND\n"
        )


def refusal(kind: type[AutomlError], message: str, *values: str) -> str:
    """Return a statement that raises. `message` has a `%s` or a `%L` for each SQL value."""
    formatted = f"format({literals.text(message)}, {', '.join(values)})"
    return f"RAISE EXCEPTION USING ERRCODE = '{kind.sqlstate}', MESSAGE = {formatted};"


def nested(statements: str, depth: int) -> str:
    """Indent all lines but the first, to stand in a template that many levels deep."""
    return textwrap.indent(statements.strip("\n"), "    " * depth).lstrip()
