"""Bounds on what one call may ask for. docs/operations.md lists them for users."""

from __future__ import annotations

from pg_automl.common.errors import LimitExceeded

MAX_R = 100_000
"""With the next two, it bounds the schedule and the ledger that a backend holds in memory."""
MAX_TRIALS = 20_000
"""In one sweep, counting each replica and fold."""
MAX_ITERATIONS = 1_000_000
MAX_PHASES = 1_000_000
"""To shards in one iteration, which are listed in memory."""
MAX_GRID_CHARACTERS = 100_000
"""With the next two, it bounds the time that a backend spends on parsing a grid."""
MAX_NESTING = 12
MAX_CHOICES = 1_000
MAX_SPACE_VALUES = 200_000
"""Choices and ranges, summed over a space's arms: each optimizer repeats the other keys."""
MAX_MEMBERS = 1_000
"""Networks in one stored model: replicas x folds x ensemble."""
MAX_LAYERS = 50_000
"""Over all its members. A layer takes memory even where it has no weights."""
MAX_MODEL_VALUES = 100_000_000
"""400 MB of float32: pg_dump writes a bytea as hex, and no value can pass 1 GB."""
MAX_PRETRAINED_VALUES = 125_000_000
"""In one stored model. They are float16, so count half towards `MAX_MODEL_VALUES`."""
MAX_FOREST_VALUES = 4_000_000
"""In one forest, which stops growing before that: about a million nodes."""
MAX_TREE_DEPTH = 64
"""It bounds the steps of a prediction from a stored forest, which any role can forge."""
MAX_CLASSES = 10_000
"""A target with more is an id, and its confusion matrix would take gigabytes."""
MAX_GROUPS = 1_000
"""Values of the column that an evaluation is divided by. Each is scored by itself."""
MAX_ROW_VALUES = 10_000_000
"""Inputs or targets of one row, its signal aside."""
MAX_IMAGE_PIXELS = 64_000_000
"""A PNG or JPEG file of this many takes 256 MB once it is decoded."""
MAX_IMAGE_SIDE = 65_535
"""JPEG itself allows no more."""
MAX_IMAGE_BYTES = 100_000_000
"""The size of one file, which travels whole in a chunk."""
MAX_WINDOW = 10_000
MAX_HORIZON = 10_000
"""In steps of a stream."""
MAX_STEPS = 100_000_000
"""In all the series of a forecast, with those that have no row: 800 MB for each target."""
MAX_FORECASTS = 20_000_000
"""Origins x steps x targets, in one forecast or backtest."""
MAX_QUANTILES = 99
"""Of a forecast. Each is a column for each target."""
MAX_ANOMALY_COLUMNS = 300
MAX_HEADER_BYTES = 64 << 20
MAX_MESSAGE_BYTES = 1 << 30
"""PostgreSQL's own limit on a value, so no row or model needs more."""


def check_limit(what: str, value: int, limit: int, hint: str | None = None) -> None:
    if value > limit:
        raise LimitExceeded(f"{what} is {value:,}, and the limit is {limit:,}", hint)
