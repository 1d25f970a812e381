"""Reading how a search stands."""

from __future__ import annotations

from typing import Any, NamedTuple

from pg_automl.client.database import ClientConnection, Rows, identifier, quote
from pg_automl.common.errors import UndefinedTable, WrongType
from pg_automl.database.names import table_parts
from pg_automl.hyperparameters.metrics import direction
from pg_automl.migrations.tables import as_current


class LeaderboardRow(NamedTuple):
    mst_key: int
    score: float | None
    status: str
    iterations: int
    kind: str
    is_best: bool
    params: dict[str, Any]


class Progress(NamedTuple):
    model_table: str
    pid: int | None
    state: str
    diagonal: int | None
    diagonals: int | None
    iterations_done: int | None
    iterations_total: int | None
    best_score: float | None
    seconds_left: float | None
    objective: str | None
    leaders: list[LeaderboardRow]
    """Of a fit that is training now, whose tables may not be committed yet."""
    error: str | None = None
    standing: str | None = None
    """How good the best model is so far, in words."""
    seconds: float | None = None


class Search:
    """The tables of one search."""

    def __init__(self, db: ClientConnection, model: str) -> None:
        place = db.locate(model)
        if place is None:
            raise UndefinedTable(
                f"table '{model}' does not exist", "A fit's tables appear when it commits."
            )
        self._db = db
        (schema, self.name) = place
        self.table = identifier(*place)
        self.info = identifier(schema, f"{self.name}_info")
        found: list[Any] = []
        if all(db.locate(f"{quote(schema)}.{quote(self.name + s)}") for s in ("_info", "_summary")):
            table = identifier(schema, f"{self.name}_summary")
            found = db.query(f"SELECT pg_catalog.to_json(s) FROM {table} s")
        if len(found) != 1 or "objective" not in found[0][0]:
            raise WrongType(
                f'"{self.name}" is not the model table of a search',
                "Pass the output table of automl_fit, with its _info and _summary beside it.",
            )
        self.summary: dict[str, Any] = found[0][0]
        for role in ("source_table", "validation_table"):
            self.summary[role] = _recalled(db, self.summary[role], schema)
        self.objective: str = self.summary["objective"]

    def leaderboard(self, limit: int | None) -> Rows[LeaderboardRow]:
        """Return the winner, then the rest from best to worst."""
        order = "ASC" if direction(self.objective) > 0 else "DESC"
        rows = self._db.query(
            f"SELECT {', '.join(LeaderboardRow._fields)} FROM {self.info}"
            f" ORDER BY is_best DESC, score {order} NULLS LAST, mst_key LIMIT :limit",
            limit=limit,
        )
        return Rows(LeaderboardRow._fields, (LeaderboardRow(*row) for row in rows))

    def trials(self) -> list[dict[str, Any]]:
        """Every trial, with its history."""
        info = as_current("_info", self.info, self._db.columns(self.info))
        rows = self._db.query(
            f"SELECT {', '.join(LeaderboardRow._fields)}, s, i, sweep, parents, error,"
            f" model_type, metrics, weight FROM {info} t ORDER BY mst_key"
        )
        return [row._asdict() for row in rows]


def _recalled(db: ClientConnection, name: str | None, schema: str) -> str | None:
    """Spell a table that a summary in `schema` names so that this session finds the same one."""
    if name is None or len(table_parts(name, "input")) > 1:
        return name
    near = f"{quote(schema)}.{name.strip()}"
    return name if db.locate(near) in (None, db.locate(name)) else near


def progress(db: ClientConnection) -> Rows[Progress]:
    """Return what the view `automl_progress` is made from, which also has the leading trials."""
    fits = []
    for fit in db.call("_automl_progress", {})[0][0]:
        fit["leaders"] = [LeaderboardRow(**trial) for trial in fit.get("leaders", ())]
        fits.append(Progress(*map(fit.get, Progress._fields)))
    return Rows(Progress._fields, fits)
