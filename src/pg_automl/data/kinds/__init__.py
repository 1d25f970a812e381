"""One column kind a file: how it is recognised, learnt and encoded. `common.kinds` lists them."""

from __future__ import annotations

import importlib

from pg_automl.data.kinds.base import Kind


def kind_named(name: str) -> type[Kind]:
    kind: type[Kind] = getattr(importlib.import_module(f"{__name__}.{name}"), name.capitalize())
    return kind
