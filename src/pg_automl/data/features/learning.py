"""Deciding what kind each feature is, and having that kind learn it from the training rows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pg_automl.common.errors import BadData, InvalidParameter
from pg_automl.common.kinds import KINDS
from pg_automl.common.layout import Notice, Preparation
from pg_automl.common.limits import MAX_ROW_VALUES, check_limit
from pg_automl.data.columns import Spooled
from pg_automl.data.encoder import Input
from pg_automl.data.features.dates import with_calendar
from pg_automl.data.features.keys import column_of, key_columns
from pg_automl.data.kinds import kind_named
from pg_automl.data.kinds.base import Completed, Learnt, TrainingRows
from pg_automl.data.spool import Spool
from pg_automl.data.values.outcomes import Outcomes


def describe_inputs(
    spool: Spool, how: Preparation, outcomes: Outcomes, notices: list[Notice]
) -> tuple[Input, ...]:
    training = np.zeros(spool.rows, bool)
    training[outcomes.rows] = True
    rows = TrainingRows(spool, how, training, notices, outcomes)
    inputs: list[Input] = []
    left_out: list[str] = []
    for column in spool.features.values():
        if column.column.is_json:
            inputs += _keys(column, rows, left_out)
            continue
        item, useless = _learn(column, rows)
        if useless and not spool.layout.chosen:
            left_out.append(f"{column.name} ({useless})")
        elif item is None:
            raise BadData(f'feature "{column.name}" is {useless}')
        else:
            inputs.append(item)
    for item in [] if spool.layout.chosen else _spare_pictures(inputs, spool):
        inputs.remove(item)
        left_out.append(f"{item.name} (an image; a model takes one image or one signal)")
    _check_arrays(inputs, spool)
    if left_out:
        notices.append(Notice(f"left out: {', '.join(left_out)}", left_out=True))
    if not inputs and not spool.layout.readings:
        raise BadData(
            "there is no feature to learn from",
            "Name some in features, or give a signal_table.",
            f"Left out: {', '.join(left_out)}." if left_out else None,
        )
    check_limit("the number of values in a row", sum(i.size for i in inputs), MAX_ROW_VALUES)
    return tuple(with_calendar(inputs, rows))


def rescaled_inputs(
    spool: Spool, how: Preparation, inputs: tuple[Input, ...], outcomes: Outcomes
) -> tuple[Input, ...]:
    """Learn each input's centre and scale again, from only the rows of `outcomes`.

    Dates keep theirs, since the calendar is known ahead. So does what is constant in those rows.
    """
    mask = np.zeros(spool.rows, bool)
    mask[outcomes.rows] = True
    rows = TrainingRows(spool, how, mask, [], outcomes)
    time = spool.layout.time
    return tuple(
        item if item.kind == "time" or (time and item.name == time.name) else _rescaled(item, rows)
        for item in inputs
    )


def _rescaled(item: Input, rows: TrainingRows) -> Input:
    if not item.scale:
        return item
    kind = kind_named(item.kind)
    column = column_of(rows.spool, item)
    if item.field == "scalars":
        again, useless = kind.learn_scalars(item, column, rows)
    else:
        again, useless = kind.learn(column, rows)
    if useless or again is None or again.shape != item.shape:
        return item
    return replace(item, center=again.center, scale=again.scale)


def complete_inputs(
    spool: Spool, inputs: tuple[Input, ...], outcomes: Outcomes, check: Callable[[], None]
) -> list[Completed]:
    return [kind_named(i.kind).complete(i, column_of(spool, i), outcomes, check) for i in inputs]


def _learn(column: Spooled, rows: TrainingRows) -> Learnt:
    kind = next((kind for kind in map(kind_named, KINDS) if kind.recognises(column, rows)), None)
    return kind.learn(column, rows) if kind else Learnt(None, f"of type {column.column.type}")


def _keys(column: Spooled, rows: TrainingRows, left_out: list[str]) -> list[Input]:
    """Learn a JSON column's keys. Naming the column does not name each of them."""
    inputs = []
    said = list[Notice]()
    keys = key_columns(column, rows)
    for path, part in keys.items():
        item, useless = _learn(part, replace(rows, notices=said))
        if item is None or useless:
            left_out.append(f"{part.name} ({useless})")
        else:
            inputs.append(replace(item, name=column.name, path=path))
    # Every key is read as text, so that some of them hold numbers is no news.
    rows.notices.extend(notice for notice in said if not notice.text.startswith("text column"))
    if not inputs and rows.spool.layout.chosen:
        raise BadData(f'feature "{column.name}" has no common key that can be learnt from')
    left_out += [] if keys else [f"{column.name} (no common key)"]
    return inputs


def _spare_pictures(inputs: list[Input], spool: Spool) -> list[Input]:
    """Return pictures to leave out. A thumbnail beside a photograph is no reason to refuse."""
    pictures = [item for item in inputs if item.kind == "picture"]
    taken = spool.layout.readings or any(item.kind in ("image", "signal") for item in inputs)
    return pictures if taken else pictures[1:]


def _check_arrays(inputs: list[Input], spool: Spool) -> None:
    """Refuse a second image or signal, since a model takes one of each."""
    images = [item.name for item in inputs if item.field == "image"]
    signals = [item.name for item in inputs if item.field == "signal"]
    hint = "Choose one with features or exclude."
    if len(images) > 1:
        raise InvalidParameter(f'"{images[0]}" and "{images[1]}" are both images', hint)
    if signals and spool.layout.readings:
        raise InvalidParameter(f'both "{signals[0]}" and signal_table are signals', hint)
