"""The families by name. Each is imported on first use."""

from __future__ import annotations

import functools
import importlib

from pg_automl.common.errors import choose
from pg_automl.common.schema import Schema
from pg_automl.hyperparameters.config import KERAS
from pg_automl.models.family import Family

FAMILIES = {
    "baseline": "baseline.Baseline",
    "linear": "linear.Linear",
    "trees": "trees.family.TreesFamily",
    "mlp": "mlp.Mlp",
    "gaussian_process": "gaussian_process.GaussianProcess",
    "intervals": "intervals.family.Intervals",
    "signal_net": "signal_net.SignalNet",
    "cnn": "cnn.Cnn",
    "seq_autoencoder": "seq_autoencoder.SeqAutoencoder",
    "gmvae": "gmvae.Gmvae",
    "module": "module.Module",
    KERAS: "keras.Keras",
}
"""An `auto` search starts with the first that suits the data, so the cheap ones come first."""


@functools.lru_cache(maxsize=64)
def family_named(name: str) -> Family:
    module, _, attribute = FAMILIES[choose("family", name, FAMILIES)].rpartition(".")
    family: Family = getattr(importlib.import_module(f"pg_automl.models.{module}"), attribute)()
    return family


def default_family(schema: Schema) -> str:
    if schema.embeds:
        return "gmvae"
    if schema.signal:
        return "signal_net"
    return "cnn" if schema.image else "mlp"
