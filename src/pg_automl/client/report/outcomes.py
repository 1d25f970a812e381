"""The winner's predictions beside the truth, on a sample of a table's rows."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from pg_automl.client.database import ClientConnection, identifier, quote, temporary_name
from pg_automl.client.report.sources import NUMBER, StreamLayout, located, names_in
from pg_automl.client.search import Search
from pg_automl.common.layout import distinct_names
from pg_automl.common.spelling import folded, whole_number

MOST_ROWS = 1000
"""More dots would only cover each other, and make the page large."""


class Mistake(NamedTuple):
    key: list[Any]
    actual: Any
    predicted: Any
    size: float
    """Actual less predicted, or the confidence in a wrong class."""


@dataclass(frozen=True)
class Comparison:
    rows: int
    total: int
    pairs: dict[str, list[tuple[Any, Any]]]
    """Actual and predicted, for each target or element of one: numbers, or classes as text."""
    key: list[str]
    """The names of the id's columns, where the table has them."""
    mistakes: list[Mistake]
    """In the first target, the worst first."""


def sample(
    db: ClientConnection, search: Search, model: str, table: str, classes: bool, labels: list[str]
) -> Comparison:
    """`labels` are the first target's classes, which the table may spell in other ways."""
    by_spelling = {_label_key(label): label for label in labels}
    whole = located(db, table)
    layout = search.summary["plan"]["layout"]
    targets = [identifier(target["name"]) for target in layout["targets"]]
    ids = names_in(layout["id"])
    key = ids if layout["readings"] else [NUMBER]
    id_col, using = (", ".join(map(spelt, key)) for spelt in (quote, identifier))
    cast = "::pg_catalog.text" if classes else ""
    listed = ", ".join(f"pg_catalog.json_build_array(t.{t}{cast}, p.{t}{cast})" for t in targets)
    stream = StreamLayout(search.summary["plan"])
    shuffled = f'ORDER BY pg_catalog.hashint8(t."{NUMBER}") LIMIT {MOST_ROWS}'
    with db.rolled_back():
        if stream.is_stream:
            copy = stream.copy(db, whole)
            ids = list(dict.fromkeys([*stream.keys, *ids]))
        else:
            copy = temporary_name()
            db.query(
                f"CREATE TABLE {copy} AS SELECT * FROM (SELECT t.*, pg_catalog.row_number() OVER ()"
                f' AS "{NUMBER}" FROM {whole} t WHERE {_labelled(targets)}) t'
                f" {shuffled}"
            )
        predictions = db.apply("automl_predict", model, copy, {"id_col": id_col})
        present = db.columns(copy)
        ids = [name for name in ids if name in present]
        named = ", ".join(f"t.{identifier(name)}::pg_catalog.text" for name in ids)
        leading = [*stream.keys, *key] if stream.is_stream else key
        sure = "p." + identifier(_confidence(leading, layout)) if classes else "NULL"
        rows = db.query(
            f"SELECT pg_catalog.json_build_array({named}), {sure}, {listed}"
            f" FROM {copy} t JOIN {predictions} p USING ({using})"
            f" WHERE {_labelled(targets)} {shuffled}"
        )
    count = f"SELECT pg_catalog.count(*) FROM {whole} t WHERE {_labelled(targets)}"
    pairs: dict[str, list[tuple[Any, Any]]] = {}
    mistakes = []
    for id_, confidence, *row in rows:
        spelling = row[0][0]
        if isinstance(spelling, str) and spelling not in labels:
            row[0][0] = by_spelling.get(_label_key(spelling), spelling)
        for target, (actual, predicted) in zip(layout["targets"], row, strict=True):
            for name, pair in _elements(target["name"], actual, predicted):
                if classes or (isinstance(pair[0], int | float) and math.isfinite(pair[0])):
                    pairs.setdefault(name, []).append(pair)
                    if name == layout["targets"][0]["name"] and actual not in (predicted, None):
                        size = confidence if classes else actual - predicted
                        mistakes.append(Mistake(id_, actual, predicted, size))
    mistakes.sort(key=lambda mistake: -abs(mistake.size))
    return Comparison(len(rows), db.query(count)[0][0], pairs, ids, mistakes)


def _label_key(label: str) -> str:
    return whole_number(label) or folded(label)


def _confidence(key: list[str], layout: dict[str, Any]) -> str:
    """Return what `automl_predict` calls the first target's confidence."""
    first, *others = (target["name"] for target in layout["targets"])
    return distinct_names([*key, first, (f"{first}_" if others else "") + "confidence"])[-1]


def _labelled(targets: list[str]) -> str:
    return " OR ".join(f"t.{target} IS NOT NULL" for target in targets)


def _elements(name: str, actual: Any, predicted: Any) -> list[tuple[str, tuple[Any, Any]]]:
    if not isinstance(predicted, list):
        return [(name, (actual, predicted))]
    pairs = zip(actual or (), predicted, strict=False)
    return [(f"{name}[{index}]", pair) for index, pair in enumerate(pairs, start=1)]
