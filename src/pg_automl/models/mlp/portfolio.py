"""The networks that `family => 'auto'` tries on a table.

Tables with a noisy target are overfitted within a few epochs, and those with an exact one are
still underfitted after a hundred. So short runs and long ones alternate, each annealed to its end,
and the ensemble chooses.
"""

from __future__ import annotations

from typing import Any

from pg_automl.common.schema import Schema
from pg_automl.models.family import PORTFOLIO_ITERATIONS, Grids

_SHORT, _LONG = 0.2, 1.3
_MOST_EMBEDDED = 256
"""In a longer vector no one element matters enough to be worth bins or waves."""


def entries(schema: Schema) -> list[Grids]:
    bins, periodic = _embeddings(schema)
    return [
        _grids(schema, 0.6, 0.02, 0.5, width=64, dropout=0.1, **bins),
        _grids(schema, _SHORT, 0.008, 0.5, depth=2, activation="relu", scale_rate=4),
        _grids(schema, 1, 0.02, 0.2, width=64, dropout=0.05, scale_rate=4, **bins, **periodic),
        _grids(schema, 0.6, 0.02, 2.0, width=64, dropout=0.1, **periodic),
    ]


def ranges(schema: Schema) -> list[Grids]:
    bins, periodic = _embeddings(schema)
    lr, decay = [0.002, 0.02, "log"], [0.05, 2.0, "log"]
    return [
        _grids(schema, _LONG, lr, decay, width=64, dropout=[0, 0.05, 0.15], **bins),
        _grids(schema, _SHORT, lr, decay, depth=2, dropout=[0.1, 0.25, 0.4], **periodic),
    ]


def _embeddings(schema: Schema) -> tuple[dict[str, Any], dict[str, Any]]:
    if not 0 < schema.numbers <= _MOST_EMBEDDED:
        return {}, {}
    return {"bins": min(24 * schema.numbers, 256), "fill_bins": True}, {
        "periodic": 3,
        "frequency": 0.3,
    }


def _grids(schema: Schema, length: float, lr: Any, weight_decay: Any, **model: Any) -> Grids:
    modern = {"init": "he", "scale_rate": 16, "sliding_dropout": True, "category_size": 4}
    usual = {"depth": 3, "width": 128, "activation": "silu", "dropout": 0.15}
    optimizer = {"optimizer": "AdamW", "lr": lr, "weight_decay": weight_decay, "beta_2": 0.95}
    compiled = {"optimizer_params_list": [optimizer], "lr_schedule": "one_cycle"}
    return Grids(usual | modern | model, compiled, _iteration(schema.rows, length))


def _iteration(rows: int, length: float) -> dict[str, int]:
    """A run of `length` 1 has 45 epochs of 1,000 rows, and grows as the root of the rows."""
    size = 64 if rows < 1200 else 128 if rows < 5000 else 256
    epochs = length * min(45 * (rows / 1000) ** -0.5, 80) / PORTFOLIO_ITERATIONS
    if epochs >= 0.8:
        return {"batch_size": size, "epochs": round(epochs)}
    return {"batch_size": size, "epochs": 1, "steps_per_epoch": max(round(epochs * rows / size), 1)}
