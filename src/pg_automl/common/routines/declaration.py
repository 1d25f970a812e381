"""How a routine or a view of the extension is declared."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Argument:
    name: str
    type: str = "text"
    """A bytea reaches the handler as `blob`, and a json as its text."""
    default: str | None = None
    """As SQL. None where the caller must give a value."""
    unused: bool = False
    """It is accepted for MADlib's sake, and the handler never sees it."""
    tag: str | None = None
    """The handler gets `{tag: value}`, since JSON would not tell this overload from another."""

    @property
    def json_value(self) -> str:
        """SQL for what the handler gets."""
        if self.tag:
            return f"pg_catalog.jsonb_build_object('{self.tag}', {self.name})"
        return f"{self.name}::pg_catalog.text" if self.type == "json" else self.name


def required(*names: str, type: str = "text") -> list[Argument]:
    return [Argument(name, type) for name in names]


def optional(*names: str, type: str = "text", default: str = "NULL") -> list[Argument]:
    return [Argument(name, type, default) for name in names]


@dataclass(frozen=True, kw_only=True)
class Routine:
    """One form of a function or a procedure. It has either a `handler` or a `row_answer`."""

    name: str
    handler: str | None = None
    """A function under `pg_automl`. It takes a `Database` and the arguments by name, and returns
    a JSON value, bytes, or a list of rows."""
    row_answer: str | None = None
    """What `RowPredictor` is asked, by a function that runs once for each row of a query."""
    arguments: Sequence[Argument] = ()
    returns: str = "void"
    columns: Mapping[str, str] = field(default_factory=dict)
    """With these, it returns a table."""
    chunked: bool = False
    """It may return more rows than one JSON value holds. So its handler returns a list of chunks,
    each with an array literal for each column."""
    stable: bool = False
    commits: bool = False
    """It is a procedure."""
    restricted: bool = False
    """Only members of `automl_user` may call it."""
    comment: str

    @property
    def json_arguments(self) -> str:
        """SQL for the handler's arguments as one jsonb, where each is in scope by its name."""
        passed = [a for a in self.arguments if not a.unused and a.type != "bytea"]
        pairs = ", ".join(f"'{argument.name}', {argument.json_value}" for argument in passed)
        return f"pg_catalog.jsonb_build_object({pairs})"


@dataclass(frozen=True, kw_only=True)
class View:
    name: str
    handler: str
    """It returns the rows, as a routine's handler does."""
    columns: Mapping[str, str]
    """Those of the handler's rows that the view reads."""
    select: str = "*"
    restricted: bool = False
    comment: str

    @property
    def routine(self) -> Routine:
        """The internal function that gives its rows."""
        return Routine(
            name=f"_{self.name}",
            handler=self.handler,
            returns="jsonb",
            restricted=self.restricted,
            comment=f"Internal: the rows of {self.name}.",
        )

    def query(self, rows: str) -> str:
        return f"SELECT {self.select} FROM {recordset(rows, self.columns)}"


def column_list(columns: Mapping[str, str]) -> str:
    return ", ".join(f'"{name}" {kind}' for name, kind in columns.items())


def recordset(rows: str, columns: Mapping[str, str]) -> str:
    """Return SQL for the table `r`, given SQL for its rows as jsonb."""
    return f"pg_catalog.jsonb_to_recordset({rows}) AS r({column_list(columns)})"


def unnested(texts: str, columns: Mapping[str, str]) -> str:
    """Return SQL for the table `r`, given SQL for a chunk of its rows as a text[]."""
    arrays = ", ".join(
        f"pg_catalog.unnest({texts}[{number}]::{kind}[])"
        for number, kind in enumerate(columns.values(), start=1)
    )
    names = ", ".join(f'"{name}"' for name in columns)
    return f"ROWS FROM ({arrays}) AS r({names})"
