"""Deciding each target's classes or shape."""

from __future__ import annotations

import math

import numpy as np

from pg_automl.common.errors import BadData, InvalidParameter, WrongType, shown
from pg_automl.common.layout import Column, Notice, Preparation
from pg_automl.common.limits import MAX_CLASSES, MAX_ROW_VALUES, check_limit
from pg_automl.data.columns import Arrays, Integers, Spooled, Texts
from pg_automl.data.encoder import Target
from pg_automl.data.targets.reading import numbers_of
from pg_automl.data.values.conventions import FEW_VALUES, decimal_mark, holds_numbers
from pg_automl.data.values.matching import case_warning, merge_spellings
from pg_automl.data.values.parsing import is_blank, is_word


def describe_targets(
    columns: list[Spooled], rows: np.ndarray, how: Preparation, notices: list[Notice]
) -> tuple[Target, ...]:
    """Learn from the spool's `rows` alone. Numbers are left unscaled: that waits for the split."""
    if any(column.column.shape for column in columns):
        return tuple(given_target(column.column) for column in columns)
    kind = how.target_kind
    if kind != "class":
        said: list[Notice] = []
        numbers = [_number(column, rows, how, said) for column in columns]
        targets = tuple(filter(None, numbers))
        numeric = len(targets) == len(columns)
        if numeric and (kind == "number" or not _few_whole(targets, columns, rows)):
            notices += said
            return targets
        notices += [] if numeric else said
        if kind == "number":
            raise _not_numeric(columns[numbers.index(None)], rows)
    if len(columns) > 1:
        raise InvalidParameter(
            f"a classification has one target, not {len(columns)}",
            "Fit a model for each class column; several targets must all be numbers.",
        )
    return (_classes(columns[0], rows, kind is None, notices),)


def given_target(column: Column) -> Target:
    """Describe a target whose classes, or shape, a packed table has already fixed."""
    if column.labels:
        return Target(column.name, "class", column.type, column.labels, (), (0.0,), (1.0,))
    size = math.prod(column.shape)
    return Target(column.name, "array", column.type, (), column.shape, (0.0,) * size, (1.0,) * size)


def _classes(column: Spooled, rows: np.ndarray, guessed: bool, notices: list[Notice]) -> Target:
    if isinstance(column, Texts):
        labels = sorted(merge_spellings(column.column, column.counts(rows)))
    else:
        codes, known = column.labels()
        labels = [known[code] for code in np.unique(codes[rows]).tolist() if code >= 0]
    check_limit(f'the number of classes in "{column.name}"', len(labels), MAX_CLASSES)
    if len(labels) < 2:
        found = f"only one class, {shown(labels[0])}" if labels else "no value but NULL"
        raise BadData(f'target "{column.name}" has {found}', "A classifier needs two or more.")
    if guessed and isinstance(column, Integers):
        notices.append(
            Notice(
                f'target "{column.name}" has {len(labels)} whole values, and is taken for a '
                "class; pass task => 'regression' if it is a quantity"
            )
        )
    notices += case_warning(column.column, labels) + _blank_warning(column.name, labels)
    return Target(column.name, "class", column.column.type, tuple(labels), (), (0.0,), (1.0,))


def _blank_warning(name: str, labels: list[str]) -> list[Notice]:
    blanks = [label for label in labels if is_blank(label) and not label.strip().isalpha()]
    if not blanks:
        return []
    text = f'{shown(blanks[0])} counts as a class of "{name}"; make it NULL if it means unknown'
    return [Notice(text, warning=True)]


def _number(
    column: Spooled, rows: np.ndarray, how: Preparation, notices: list[Notice]
) -> Target | None:
    """Describe a target of numbers, or return None where the column does not hold them."""
    name = column.name
    sql_type = column.column.type
    if isinstance(column, Texts):
        if not (how.target_kind == "number" or column.column.is_string):
            return None
        counts = dict(sorted(column.counts(rows).items()))
        if not holds_numbers(name, counts, notices):
            return None
        decimal = decimal_mark(name, counts, units_matter=True)
        return Target(name, "number", sql_type, decimal=decimal)
    if not isinstance(column, Arrays):
        return Target(name, "number", sql_type)
    known = list(column.shapes)
    shapes = [known[code] for code in np.unique(column.shape_codes[rows]).tolist() if known[code]]
    if len(shapes) != 1 or len(shapes[0]) != 1:
        raise BadData(f'target "{name}" must be a 1-D array of the same length in every row')
    check_limit(f'the length of target "{name}"', shapes[0][0], MAX_ROW_VALUES)
    return Target(name, "number", sql_type, shape=shapes[0])


def _few_whole(targets: tuple[Target, ...], columns: list[Spooled], rows: np.ndarray) -> bool:
    if len(columns) != 1 or not isinstance(columns[0], Integers | Texts):
        return False
    values = numbers_of(targets[0], columns[0], rows)
    distinct = np.unique(values[~np.isnan(values)])
    return len(distinct) <= FEW_VALUES and not (distinct % 1).any()


def _not_numeric(column: Spooled, rows: np.ndarray) -> WrongType:
    assert isinstance(column, Texts)
    texts = sorted(column.counts(rows))
    words = list(filter(is_word, texts))
    return WrongType(
        f'target "{column.name}" must be numeric for a regression, not {column.column.type}',
        "Cast it in a view.",
        f"It holds text such as {shown((words or texts)[0])}.",
    )
