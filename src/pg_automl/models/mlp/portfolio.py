"""The networks that `family => 'auto'` tries on a table.

A noisy target is overfitted within a few epochs, while an exact one still gains after a hundred.
So most networks watch their held-out score, one is annealed to the end, and the ensemble chooses.
On a CPU, narrow layers at a high learning rate give the most for their time.
"""

from __future__ import annotations

import math
from typing import Any

from pg_automl.common.schema import Schema
from pg_automl.models.family import PORTFOLIO_ITERATIONS, Grids

_MODEL = {
    "depth": 3,
    "width": 64,
    "activation": "silu",
    "init": "he",
    "category_size": 4,
    "sliding_dropout": True,
}
_MOST_BINNED = 256
"""Numbers. In a longer vector no one element matters enough to be worth its bins."""
_MOST_PERIODIC = 100
"""Numbers. Each gets inputs of its own, so cosines cost more than bins."""
_MOST_ROWS_SEEN = 1_500_000
"""This bounds one network's time on a large table."""
_AVERAGED_SHARE = 0.04
"""The share of a watched run's length that its moving average spans."""
_PATIENT_SHARE = 0.4
"""The share of a watched run's length for which it may go without a gain."""


def entries(schema: Schema) -> list[Grids]:
    bins, periodic = _embeddings(schema)
    return [
        _watched(schema, 0.02, 0.3, dropout=0.1, **bins),
        _watched(schema, 0.012, 0.4, dropout=0.15, scale_rate=16, width=96, **periodic),
        _annealed(schema, 0.015, 0.2, dropout=0.0, activation="relu", init="torch", **bins),
        _watched(schema, 0.02, 0.3, dropout=0.1, scale_rate=8, **bins, **periodic),
    ]


def ranges(schema: Schema) -> list[Grids]:
    """Return the ranges to search. They have two shapes only, so that cohorts are large."""
    bins, periodic = _embeddings(schema)
    lr = [0.005, 0.04, "log"]
    weight_decay = [0.05, 2.0, "log"]
    if periodic:
        periodic["frequency"] = [0.05, 1.0, "log"]
    return [
        _watched(schema, lr, weight_decay, dropout=[0, 0.1, 0.25], **bins),
        _annealed(
            schema, lr, weight_decay, dropout=[0, 0.1, 0.25], scale_rate=4, **bins, **periodic
        ),
    ]


def _embeddings(schema: Schema) -> tuple[dict[str, Any], dict[str, Any]]:
    bins = {"bins": min(24 * schema.numbers, 256), "fill_bins": True}
    periodic = {"periodic": 3, "frequency": 0.3}
    return (
        bins if 0 < schema.numbers <= _MOST_BINNED else {},
        periodic if 0 < schema.numbers <= _MOST_PERIODIC else {},
    )


def _annealed(schema: Schema, lr: Any, weight_decay: Any, **model: Any) -> Grids:
    optimizer = {"optimizer": "AdamW", "lr": lr, "weight_decay": weight_decay, "beta_2": 0.95}
    compiled = {"optimizer_params_list": [optimizer], "lr_schedule": "trapezoid"}
    return Grids(_MODEL | model, compiled, _iteration(schema.rows))


def _watched(schema: Schema, lr: Any, weight_decay: Any, **model: Any) -> Grids:
    """Keeps the best moving average of its weights, and stops when that is long past."""
    grids = _annealed(schema, lr, weight_decay, **model)
    epochs = PORTFOLIO_ITERATIONS * grids.fit["epochs"]
    steps = grids.fit.get("steps_per_epoch", math.ceil(schema.rows / grids.fit["batch_size"]))
    decay = round(1 - 1 / max(_AVERAGED_SHARE * epochs * steps, 2), 4)
    stopping = {"restore_best": True, "patience": math.ceil(_PATIENT_SHARE * epochs)}
    return Grids(grids.model, {**grids.compile, "ema_decay": decay}, {**grids.fit, **stopping})


def _iteration(rows: int) -> dict[str, int]:
    """A whole run has 45 epochs of 1,000 rows, and 18 of 10,000."""
    size = 64 if rows < 1200 else 128 if rows < 5000 else 256 if rows < 100_000 else 512
    epochs = min(45 * (rows / 1000) ** -0.4, 72, _MOST_ROWS_SEEN / rows) / PORTFOLIO_ITERATIONS
    if epochs >= 0.75:
        return {"batch_size": size, "epochs": round(epochs)}
    return {"batch_size": size, "epochs": 1, "steps_per_epoch": round(epochs * rows / size)}
