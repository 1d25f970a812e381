"""The winner's predictions beside the truth, on a sample of a table's rows."""

from __future__ import annotations

import math
import uuid
from dataclasses import dataclass
from typing import Any

from pg_automl.client.database import ClientConnection, identifier, quote
from pg_automl.client.search import Search
from pg_automl.common.errors import UndefinedTable

MOST_ROWS = 1000
_NUMBER = "$row"


@dataclass(frozen=True)
class Outcomes:
    rows: int
    total: int
    pairs: dict[str, list[tuple[Any, Any]]]
    """Actual and predicted, for each target or element of one: numbers, or classes as text."""


def sample(db: ClientConnection, search: Search, model: str, table: str, classes: bool) -> Outcomes:
    place = db.locate(table)
    if place is None:
        raise UndefinedTable(f"table '{table}' does not exist")
    layout = search.summary["plan"]["layout"]
    targets = [identifier(target["name"]) for target in layout["targets"]]
    parts = layout["id"].get("parts") or [layout["id"]] if layout["readings"] else []
    key = [part["name"] for part in parts] or [_NUMBER]
    id_col, using = (", ".join(map(spelt, key)) for spelt in (quote, identifier))
    copy = f"pg_temp.automl_{uuid.uuid4().hex}"
    cast = "::pg_catalog.text" if classes else ""
    listed = ", ".join(f"pg_catalog.json_build_array(t.{t}{cast}, p.{t}{cast})" for t in targets)
    with db.rolled_back():
        db.query(
            f"CREATE TABLE {copy} AS SELECT * FROM (SELECT t.*, pg_catalog.row_number() OVER () AS"
            f' "{_NUMBER}" FROM {identifier(*place)} t WHERE {_labelled(targets)}) t'
            f' ORDER BY pg_catalog.hashint8("{_NUMBER}") LIMIT {MOST_ROWS}'
        )
        predictions = db.apply("automl_predict", model, copy, {"id_col": id_col})
        rows = db.query(f"SELECT {listed} FROM {copy} t JOIN {predictions} p USING ({using})")
    count = f"SELECT pg_catalog.count(*) FROM {identifier(*place)} t WHERE {_labelled(targets)}"
    pairs: dict[str, list[tuple[Any, Any]]] = {}
    for row in rows:
        for target, (actual, predicted) in zip(layout["targets"], row, strict=True):
            for name, pair in _elements(target["name"], actual, predicted):
                if classes or (isinstance(pair[0], int | float) and math.isfinite(pair[0])):
                    pairs.setdefault(name, []).append(pair)
    return Outcomes(len(rows), db.query(count)[0][0], pairs)


def _labelled(targets: list[str]) -> str:
    return " OR ".join(f"t.{target} IS NOT NULL" for target in targets)


def _elements(name: str, actual: Any, predicted: Any) -> list[tuple[str, tuple[Any, Any]]]:
    if not isinstance(predicted, list):
        return [(name, (actual, predicted))]
    pairs = zip(actual or (), predicted, strict=False)
    return [(f"{name}[{index}]", pair) for index, pair in enumerate(pairs, start=1)]
