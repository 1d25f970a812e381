"""The extension's routines as its SQL declares them, for callers that have no extension to ask."""

from __future__ import annotations

import functools
import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from pg_automl.common.errors import InvalidParameter, choose

_PACKAGE = Path(__file__).parents[1]
# A wheel has the scripts inside the package; a checkout has them at its root.
SCRIPTS = _PACKAGE / "sql" if (_PACKAGE / "sql").is_dir() else _PACKAGE.parents[1] / "sql"
_ROUTINE = re.compile(
    r"^CREATE OR REPLACE (?:FUNCTION|PROCEDURE) (\w+)\(([^()]*)\)"
    r"\s*(?:RETURNS (TABLE\([^()]*\)|\w+))?[^$]*(\$\w*\$)(.*?)\4",
    re.MULTILINE | re.DOTALL,
)
_PASSED = re.compile(r"'(\w+)',\s+\1\b")


@dataclass(frozen=True)
class Argument:
    name: str
    type: str
    default: str | None
    """As SQL. None where the caller must give a value."""


@dataclass(frozen=True)
class Routine:
    name: str
    arguments: tuple[Argument, ...]
    passed: tuple[str, ...]
    """The arguments that its handler takes."""
    returns: str
    """A type, or `TABLE(...)`."""


@functools.cache
def declared() -> dict[str, list[Routine]]:
    """The forms of each routine."""
    found = defaultdict(list)
    for name, listed, returns, _, body in _ROUTINE.findall(_script()):
        arguments = tuple(_argument(text) for text in listed.split(",") if text.strip())
        passed = tuple(_PASSED.findall(body))
        found[name].append(Routine(name, arguments, passed, returns or "void"))
    return dict(found)


def routine_for(name: str, given: Collection[str]) -> Routine:
    """The form that takes the arguments of these names."""
    forms = declared()[name]
    for key in given:
        choose(f"argument of {name}", key, (a.name for form in forms for a in form.arguments))
    for form in forms:
        required = {argument.name for argument in form.arguments if argument.default is None}
        if required <= {*given} <= {argument.name for argument in form.arguments}:
            return form
    needed = ", ".join(a.name for a in forms[-1].arguments if a.default is None)
    raise InvalidParameter(f"{name} needs {needed}, and was given {', '.join(given) or 'nothing'}")


def view_of(name: str, rows: str) -> str:
    """A view's query, with the jsonb expression `rows` in the place of its routine `_<name>`."""
    query = _script().split(f"CREATE OR REPLACE VIEW {name} AS")[1].partition(";")[0]
    return query.replace(f"@extschema@._{name}()", rows)


@functools.cache
def _script() -> str:
    return "\n".join(path.read_text(encoding="utf-8") for path in sorted(SCRIPTS.glob("*.sql")))


def _argument(text: str) -> Argument:
    declaration, _, default = " ".join(text.split()).partition(" DEFAULT ")
    name, _, kind = declaration.partition(" ")
    return Argument(name, kind, default or None)
