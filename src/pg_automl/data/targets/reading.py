"""The values of targets, whatever type or spelling the table at hand gives them."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from pg_automl.common.errors import BadData, shown, suggest
from pg_automl.common.layout import Notice
from pg_automl.common.spelling import folded
from pg_automl.data.columns import Arrays, PackedClasses, Spooled, Texts
from pg_automl.data.encoder import Target
from pg_automl.data.values.matching import Vocabulary
from pg_automl.data.values.parsing import is_word, number_readings
from pg_automl.data.values.scalars import as_number

UNSEEN = -1
"""A class that the model lacks."""


def has_target(columns: list[Spooled], rows: int) -> np.ndarray:
    """Tell whether each row has a target that is not NULL."""
    found = np.zeros(rows, bool)
    for column in columns:
        if isinstance(column, Arrays):
            found |= np.diff(column.offsets) > 0
        elif isinstance(column, Texts | PackedClasses):
            found |= column.disk.read() >= 0
        else:
            found |= ~np.isnan(column.finite_numbers())
    return found


def target_matrix(
    targets: tuple[Target, ...], columns: list[Spooled], rows: np.ndarray
) -> np.ndarray:
    """Return (rows, target columns) as float64, with NaN for what is missing."""
    if not columns:
        return np.broadcast_to(np.nan, (len(rows), sum(t.head.target_columns for t in targets)))
    return np.column_stack(
        [
            (_classes_of if target.kind == "class" else numbers_of)(target, column, rows)
            for target, column in zip(targets, columns, strict=True)
        ]
    )


def split_targets(targets: tuple[Target, ...], matrix: np.ndarray) -> list[np.ndarray]:
    """Return each target's columns of a `target_matrix`, as views."""
    ends = np.cumsum([target.head.target_columns for target in targets], dtype=int)
    return np.split(matrix, ends, axis=1)[:-1]


def numbers_of(target: Target, column: Spooled, rows: np.ndarray) -> np.ndarray:
    if isinstance(column, Arrays):
        return _arrays_of(target, column, rows)
    if not isinstance(column, Texts):
        return column.finite_numbers()[rows]
    counts = column.counts(rows)
    words = set(filter(is_word, counts))
    # A few words among numbers say that the number is not known, as they did in training.
    if target.decimal is None or 2 * sum(counts[word] for word in words) > len(rows):
        words = set()
    decimal = _decimal_mark(target, counts)
    numbers = np.full(len(column.codes) + 1, np.nan)
    for text in sorted(counts.keys() - words):
        numbers[column.codes[text]] = as_number(column.name, text, decimal)
    numbers[np.isinf(numbers)] = np.nan
    return numbers[column.disk.read()[rows]]


def check_classes(target: Target, column: Spooled, rows: np.ndarray, warn: bool) -> list[Notice]:
    """Check rows that a classifier is scored on. Refuse labels that seem to be another coding."""
    unseen = _classes_of(target, column, rows) == UNSEEN
    if not unseen.any():
        return []
    codes, labels = column.labels()
    example = labels[codes[rows][unseen].min()]
    text = f'a class of "{target.name}" that the model never saw, such as {shown(example)}'
    if unseen.all():
        raise BadData(f"every row has {text}", suggest(example, target.parts))
    given = {folded(str(labels[code])) for code in np.unique(codes[rows]).tolist()}
    if given.isdisjoint(folded(str(label)) for label in target.labels):
        raise BadData(f"{unseen.sum()} of {len(rows)} rows have {text}", "Spell it as in training.")
    return [Notice(f"{unseen.sum()} of {len(rows)} rows count as errors, having {text}", warn)]


def _decimal_mark(target: Target, texts: Collection[str]) -> str | None:
    """Return that of training, unless only a point suits: a numeric column arrives as its text."""
    if target.decimal != ",":
        return target.decimal
    readings = list(filter(None, map(number_readings, texts)))
    only_point = all("." in each for each in readings) and not all("," in each for each in readings)
    return "." if only_point else ","


def _arrays_of(target: Target, column: Arrays, rows: np.ndarray) -> np.ndarray:
    shapes = list(column.shapes)
    codes = column.shape_codes[rows]
    found = {shapes[code] for code in np.unique(codes).tolist()}
    others = found - {(), target.shape}
    if others:
        raise BadData(
            f'target "{column.name}" has shape {list(min(others))}, '
            f"and the model's has {list(target.shape)}"
        )
    matrix = np.full((len(rows), target.head.width), np.nan)
    filled = codes == column.shapes.get(target.shape, -1)
    if filled.any():
        windows = np.lib.stride_tricks.sliding_window_view(column.disk.read(), target.head.width)
        matrix[filled] = windows[column.offsets[rows[filled]]]
    matrix[np.isinf(matrix)] = np.nan
    return matrix


def _classes_of(target: Target, column: Spooled, rows: np.ndarray) -> np.ndarray:
    codes, labels = column.labels()
    # Backwards, so that a NULL class is not mistaken for the padding after the last class.
    places = {label: index for index, label in reversed(list(enumerate(target.labels)))}
    known = Vocabulary(target.name, target.labels)
    found = np.full(len(labels) + 1, np.nan)
    for code in np.unique(codes[rows]).tolist():
        if code >= 0:
            label = labels[code]
            found[code] = places[label] if label in places else known.find(label or "")
    return found[codes[rows]]
