"""Deciding what each feature is, and learning its scaling from the training rows."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from pg_automl.common.errors import BadData, InvalidParameter
from pg_automl.common.layout import Notice, Preparation
from pg_automl.common.limits import MAX_ROW_VALUES, check_limit
from pg_automl.data.columns import Arrays, Spooled, Texts
from pg_automl.data.encoder import Input, Target
from pg_automl.data.sources import channels_of
from pg_automl.data.spool import Spool

_MAX_CATEGORIES = 10_000
_BLOCK_VALUES = 1 << 18
_LEAK_ROWS = 20
_READS_SIGNALS = ("signal_net", "seq_autoencoder", "gmvae")


def describe_inputs(
    spool: Spool, how: Preparation, training: np.ndarray, notices: list[Notice]
) -> tuple[Input, ...]:
    """`training` is a mask over the spool's rows."""
    arrays = _array_kinds(spool, how)
    inputs: list[Input] = []
    left_out = []
    for column in spool.features.values():
        if isinstance(column, Arrays):
            item, useless = _array(column, arrays[column.name], training)
        elif isinstance(column, Texts):
            item, useless = _category(column, training)
        else:
            item, useless = _scalar(column, training)
        if useless and not spool.layout.chosen:
            left_out.append(f"{column.name} ({useless})")
        elif item is None:
            raise BadData(f'feature "{column.name}" is {useless}')
        else:
            inputs.append(item)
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


def tensor_input(name: str, shape: tuple[int, ...], divisor: float) -> Input:
    """Divided by a constant, and otherwise left as it is: Keras weights expect no more."""
    check_limit(f'the size of "{name}"', math.prod(shape), MAX_ROW_VALUES)
    return Input(name, "vector", shape, (0.0,), (divisor,))


def warn_of_leaks(
    spool: Spool, inputs: tuple[Input, ...], target: Target, values: np.ndarray, rows: np.ndarray
) -> list[Notice]:
    """Find single columns that give the target away. `values` are the target's, in `rows`."""
    notices = []
    for item in inputs:
        column = spool.features[item.name]
        if isinstance(column, Arrays):
            continue
        named = isinstance(column, Texts)
        feature = column.disk.read()[rows] if named else column.numbers()[rows]
        known = ~np.isnan(feature) & ~np.isnan(values)
        x, y = feature[known], values[known]
        if len(x) < max(_LEAK_ROWS, len(rows) / 2) or np.ptp(x) == 0 or np.ptp(y) == 0:
            continue
        order = np.argsort(x, kind="stable")
        changes, repeats = np.diff(y[order]) != 0, np.diff(x[order]) == 0
        determines = not (changes & repeats).any() and repeats.mean() > 0.8
        if target.kind == "class":
            leak = determines or (not named and changes.sum() < len(target.labels) < len(x) / 5)
            leak = leak and not (changes & repeats).any()
        else:
            leak = determines or (not named and abs(np.corrcoef(x, y)[0, 1]) > 0.9999)
        if leak:
            text = f'column "{item.name}" alone gives away "{target.name}"'
            notices.append(Notice(f"{text}; exclude it unless new rows will have it", True))
    return notices


def _scalar(column: Spooled, training: np.ndarray) -> tuple[Input, str | None]:
    values = column.numbers()[training]
    known = values[~np.isnan(values)]
    kind: Any = column.column.kind if column.column.kind in ("boolean", "time") else "number"
    item = Input(column.name, kind, (), (0.0,), (1.0,), flagged=len(known) < len(values))
    if not len(known):
        return item, "all NULL"
    low, median, high = np.quantile(known, [0.25, 0.5, 0.75]).tolist()
    with np.errstate(over="ignore"):
        spread = high - low or float(known.std())
    constant = np.ptp(known) == 0
    scale = spread if 0 < spread < math.inf and not constant else 1.0
    useless = "constant" if constant and not item.flagged else None
    return replace(item, center=(median,), scale=(scale,)), useless


def _category(column: Texts, training: np.ndarray) -> tuple[Input, str | None]:
    codes = column.disk.read()[training]
    counts = np.bincount(codes[codes >= 0], minlength=len(column.codes)).tolist()
    seen = sorted((-counts[code], value) for value, code in column.codes.items() if counts[code])
    categories = tuple(sorted(value for _, value in seen[:_MAX_CATEGORIES]))
    useless = None
    if not seen:
        useless = "all NULL"
    elif len(seen) == 1 and sum(counts) == len(codes):
        useless = "constant"
    elif len(seen) + column.overflow > max(sum(counts) + column.overflow, _LEAK_ROWS / 2) / 2:
        useless = "differs in most rows"
    return Input(column.name, "category", categories=categories), useless


def _array_kinds(spool: Spool, how: Preparation) -> dict[str, Any]:
    columns = [column for column in spool.features.values() if isinstance(column, Arrays)]
    kinds = {column.name: _array_kind(column, how) for column in columns}
    wants_signal = how.family in _READS_SIGNALS or how.task == "embedding"
    if wants_signal and not spool.layout.readings and "signal" not in kinds.values():
        # Arrays of one fixed length are then the signal's channels: the longest such.
        lengths = {c.name: max(c.shapes)[0] for c in columns if kinds[c.name] == "vector"}
        kinds |= {name: "signal" for name, n in lengths.items() if n == max(lengths.values())}
    images = [name for name, kind in kinds.items() if kind == "image"]
    signals = [name for name, kind in kinds.items() if kind == "signal"]
    hint = "Choose one with features or exclude."
    if len(images) > 1:
        raise InvalidParameter(f'"{images[0]}" and "{images[1]}" are both images', hint)
    if signals and spool.layout.readings:
        raise InvalidParameter(f'both "{signals[0]}" and signal_table are signals', hint)
    return kinds


def _array_kind(column: Arrays, how: Preparation) -> str | None:
    shapes = [shape for shape in column.shapes if shape]
    if not shapes:
        return None
    shape, fixed = shapes[0], len(shapes) == 1
    if not fixed and len(shape) > 2:
        raise BadData(
            f'"{column.name}" holds images of shapes {list(shape)} and {list(shapes[1])}',
            "Bring them to one size.",
        )
    if not fixed:
        return "signal"
    if len(shape) not in (2, 3) or how.family == "mlp":
        return "vector"
    if len(shape) == 3 or how.family == "cnn":
        return "image"
    near_square = min(shape) >= 16 and max(shape) <= 2 * min(shape)
    as_signal = how.family in _READS_SIGNALS or how.task == "embedding"
    return "image" if near_square and not as_signal else "signal"


def _array(column: Arrays, kind: Any, training: np.ndarray) -> tuple[Input | None, str | None]:
    if kind is None:
        return None, "all NULL"
    shapes = list(column.shapes)
    if kind == "signal":  # the commonest count, so that an error names the odd row out
        widths = np.array([channels_of(shape) for shape in shapes])[column.shape_codes]
        width = int(np.bincount(widths[widths > 0]).argmax())
        return Input(column.name, kind, (width,)), None
    item = Input(column.name, kind, max(shapes))
    check_limit(f'the size of "{column.name}"', item.size, MAX_ROW_VALUES)
    count, total, squares, low, high = _moments(column, item.size, training)
    if kind == "image":
        channels = item.image_shape[0]
        form, axis = ((channels, -1), 1) if item.channels_first else ((-1, channels), 0)
        count, total, squares = (sums.reshape(form).sum(axis) for sums in (count, total, squares))
    center = total / np.maximum(count, 1)
    scale = np.sqrt(np.maximum(squares / np.maximum(count, 1) - center**2, 0))
    if kind == "vector":
        # An element that is rarely set, such as a pixel at the edge, must not be blown up.
        scale = np.where(high > low, np.maximum(scale, (high - low) / 8), 0)
    scale = np.where(scale > 0, scale, scale.max() or 1.0)
    flagged = kind == "vector" and bool(count.min() < training.sum())
    item = replace(item, center=tuple(center.tolist()), scale=tuple(scale.tolist()))
    return replace(item, flagged=flagged), None if (high > low).any() else "constant"


def _moments(column: Arrays, size: int, training: np.ndarray) -> tuple[np.ndarray, ...]:
    """Per element, over the training rows: count, sum, sum of squares, least and greatest."""
    count, total, squares = np.zeros((3, size))
    low, high = np.full(size, np.inf), np.full(size, -np.inf)
    step = max(_BLOCK_VALUES // size, 1)
    for start in range(0, len(training), step):
        wanted = training[start : start + step]
        block = column.matrix(start, start + len(wanted), size)[wanted].astype(np.float64)
        low = np.fmin(low, np.fmin.reduce(block, axis=0, initial=np.inf))
        high = np.fmax(high, np.fmax.reduce(block, axis=0, initial=-np.inf))
        missing = np.isnan(block)
        block[missing] = 0
        count += len(block) - missing.sum(axis=0)
        total += block.sum(axis=0)
        squares += np.einsum("ij,ij->j", block, block)
    return count, total, squares, low, high
