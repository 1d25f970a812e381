"""The column kinds. The backend reads this table too, so it names them and imports none."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

Field = Literal["scalars", "codes", "vectors", "image", "signal"]
"""The part of an encoded row that a kind's numbers go into, which decides how they are scaled."""


@dataclass(frozen=True)
class Registration:
    field: Field
    types: tuple[str, ...] = ()
    """SQL types that only this kind makes usable, such as "inet" or "text[]". Their values reach it
    whole, as `to_json` writes them and `json.loads` reads them."""


KINDS = {
    "history": Registration("vectors"),
    "window": Registration("signal"),
    "pretrained": Registration("vectors"),
    "boolean": Registration("scalars"),
    "time": Registration("scalars"),
    "number": Registration("scalars"),
    "text": Registration("vectors"),
    "tags": Registration("vectors", types=("text[]", "varchar[]", "bpchar[]", "citext[]")),
    "category": Registration("codes"),
    "picture": Registration("image", types=("bytea",)),
    "image": Registration("image"),
    "signal": Registration("signal"),
    "vector": Registration("vectors"),
}
"""Kind "x" is the class `X` of `data/kinds/x.py`. The first to recognise a column takes it."""

JSON_TYPES = ("json", "jsonb")
"""Such a column has no kind. Each of its common keys has one."""
