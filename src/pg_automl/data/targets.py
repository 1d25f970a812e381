"""Deciding the task, and learning the targets' classes or scales."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from pg_automl.common.errors import BadData, InvalidParameter, shown
from pg_automl.common.layout import Column, Notice
from pg_automl.common.limits import MAX_CLASSES, MAX_ROW_VALUES, check_limit
from pg_automl.common.schema import Task
from pg_automl.data.columns import Arrays, Integers, Spooled, Texts
from pg_automl.data.encoder import Target

_INTEGER_CLASSES = 20


def describe_targets(
    columns: list[Spooled], task: Task | None, notices: list[Notice]
) -> tuple[Task, tuple[Target, ...]]:
    """Numbers are left unscaled: that waits for the split."""
    if any(column.column.shape for column in columns):
        targets = tuple(given_target(column.column) for column in columns)
        return task_of(targets), targets
    classes = task == "classification" or (task != "regression" and _holds_classes(columns))
    if not classes:
        return task or "regression", tuple(map(_number, columns))
    if len(columns) > 1:
        raise InvalidParameter(
            f"a classification has one target, not {len(columns)}",
            "Fit a model for each class column; several targets must all be numbers.",
        )
    column, labels = columns[0], columns[0].labels()[1]
    check_limit(f'the number of classes in "{column.name}"', len(labels), MAX_CLASSES)
    if len(labels) < 2:
        found = f"only one class, {shown(labels[0])}" if labels else "no value but NULL"
        raise BadData(f'target "{column.name}" has {found}', "A classifier needs two or more.")
    if task is None and isinstance(column, Integers):
        notices.append(
            Notice(
                f'target "{column.name}" has {len(labels)} whole values, and is taken for a '
                "class; pass task => 'regression' if it is a quantity"
            )
        )
    target = Target(column.name, "class", column.column.type, tuple(labels), (), (0.0,), (1.0,))
    return task or "classification", (target,)


def given_target(column: Column) -> Target:
    """One whose classes, or shape, a packed table has already fixed."""
    if column.labels:
        return Target(column.name, "class", column.type, column.labels, (), (0.0,), (1.0,))
    size = math.prod(column.shape)
    return Target(column.name, "array", column.type, (), column.shape, (0.0,) * size, (1.0,) * size)


def task_of(targets: tuple[Target, ...]) -> Task:
    return "classification" if targets[0].kind == "class" else "regression"


def target_matrix(targets: tuple[Target, ...], columns: list[Spooled], rows: int) -> np.ndarray:
    """(rows, target columns) float64. NaN is missing, and -1 a class that the model lacks."""
    if not columns:
        return np.broadcast_to(np.nan, (rows, sum(t.head.target_columns for t in targets)))
    return np.column_stack([_values(t, c, rows) for t, c in zip(targets, columns, strict=True)])


def with_scales(targets: tuple[Target, ...], training: np.ndarray) -> tuple[Target, ...]:
    scaled, start = [], 0
    for target in targets:
        values = training[:, start : start + target.head.target_columns]
        start += values.shape[1]
        if np.isnan(values).all(axis=0).any():
            raise BadData(f'target "{target.name}" is NULL in every training row')
        if target.kind == "number":
            center, spread = np.nanmean(values, axis=0), np.nanstd(values, axis=0)
            scale = np.where(spread > 0, spread, 1.0)
            target = replace(target, center=tuple(center.tolist()), scale=tuple(scale.tolist()))
        scaled.append(target)
    return tuple(scaled)


def _holds_classes(columns: list[Spooled]) -> bool:
    if any(isinstance(column, Texts) for column in columns):
        return True
    if len(columns) != 1 or not isinstance(columns[0], Integers):
        return False
    values = columns[0].numbers()
    return len(np.unique(values[~np.isnan(values)])) <= _INTEGER_CLASSES


def _number(column: Spooled) -> Target:
    if not isinstance(column, Arrays):
        return Target(column.name, "number", column.column.type)
    shapes = [shape for shape in column.shapes if shape]
    if len(shapes) != 1 or len(shapes[0]) != 1:
        raise BadData(f'target "{column.name}" must be a 1-D array of the same length in every row')
    check_limit(f'the length of target "{column.name}"', shapes[0][0], MAX_ROW_VALUES)
    return Target(column.name, "number", column.column.type, shape=shapes[0])


def _values(target: Target, column: Spooled, rows: int) -> np.ndarray:
    if isinstance(column, Arrays):
        for shape in column.shapes.keys() - {(), target.shape}:
            raise BadData(
                f'target "{column.name}" has shape {list(shape)}, '
                f"and the model's has {list(target.shape)}"
            )
        return column.matrix(0, rows, target.head.width).astype(np.float64)
    if target.kind != "class":
        return column.numbers()
    codes, labels = column.labels()
    # Backwards, so that a NULL class is not mistaken for the padding after the last class.
    places = {label: index for index, label in reversed(list(enumerate(target.labels)))}
    return np.array([*(places.get(label, -1) for label in labels), np.nan])[codes]
