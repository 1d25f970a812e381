"""Deciding what kind each feature is, and having that kind learn it from the training rows."""

from __future__ import annotations

import numpy as np

from pg_automl.common.errors import BadData, InvalidParameter
from pg_automl.common.kinds import KINDS
from pg_automl.common.layout import Notice, Preparation
from pg_automl.common.limits import MAX_ROW_VALUES, check_limit
from pg_automl.data.encoder import Input
from pg_automl.data.kinds import kind_named
from pg_automl.data.kinds.base import Learnt, TrainingRows
from pg_automl.data.spool import Spool


def describe_inputs(
    spool: Spool, how: Preparation, training: np.ndarray, notices: list[Notice]
) -> tuple[Input, ...]:
    """`training` is a mask over the spool's rows."""
    rows, kinds = TrainingRows(spool, how, training, notices), list(map(kind_named, KINDS))
    inputs: list[Input] = []
    left_out = []
    for column in spool.features.values():
        kind = next((kind for kind in kinds if kind.recognises(column, rows)), None)
        item, useless = (
            kind.learn(column, rows) if kind else Learnt(None, f"of type {column.column.type}")
        )
        if useless and not spool.layout.chosen:
            left_out.append(f"{column.name} ({useless})")
        elif item is None:
            raise BadData(f'feature "{column.name}" is {useless}')
        else:
            inputs.append(item)
    _check_arrays(inputs, spool)
    if left_out:
        notices.append(Notice(f"left out: {', '.join(left_out)}"))
    if not inputs and not spool.layout.readings:
        raise BadData(
            "there is no feature to learn from",
            "Name some in features, or give a signal_table.",
            f"Left out: {', '.join(left_out)}." if left_out else None,
        )
    check_limit("the number of values in a row", sum(i.size for i in inputs), MAX_ROW_VALUES)
    return tuple(inputs)


def _check_arrays(inputs: list[Input], spool: Spool) -> None:
    """A model takes one image and one signal."""
    images = [item.name for item in inputs if item.field == "image"]
    signals = [item.name for item in inputs if item.field == "signal"]
    hint = "Choose one with features or exclude."
    if len(images) > 1:
        raise InvalidParameter(f'"{images[0]}" and "{images[1]}" are both images', hint)
    if signals and spool.layout.readings:
        raise InvalidParameter(f'both "{signals[0]}" and signal_table are signals', hint)
