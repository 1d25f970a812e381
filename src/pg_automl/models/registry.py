"""The families by name. Each is imported on first use."""

from __future__ import annotations

import functools
import pkgutil

from pg_automl.common.errors import choose
from pg_automl.common.families import FAMILIES
from pg_automl.common.schema import Schema
from pg_automl.models.family import Family


@functools.lru_cache(maxsize=64)
def family_named(name: str) -> Family:
    location = FAMILIES[choose("family", name, FAMILIES)].location
    family: Family = pkgutil.resolve_name(f"pg_automl.models.{location}")()
    return family


def default_family(schema: Schema) -> str:
    if schema.embeds:
        return "gmvae"
    if schema.signal:
        return "signal_net"
    if schema.monotone:
        return "linear" if schema.image else "trees"
    return "cnn" if schema.image else "mlp"
