"""`Preprocessor.numbers` in SQL.

PostgreSQL raises an error where a float underflows, so what float32 would round to zero is made
zero before any arithmetic.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from pg_automl.data.encoder import Cycle, Encoder, Gap, Input
from pg_automl.data.values.calendar import CYCLE_STEPS, DAY, END_OF_TIME, SOFT_CLIP, date_positions
from pg_automl.inference.compiling.body import FunctionBody
from pg_automl.inference.compiling.inputs import ReadInputs, zone_of
from pg_automl.inference.compiling.literals import integers, number
from pg_automl.inference.compiling.typed_text import offset_at

_TINY = 1e-37
"""About the least float32 that has all its digits."""
_PERIOD = len(date_positions())


def scaled_numbers(body: FunctionBody, encoder: Encoder, read: ReadInputs) -> list[str]:
    """Return a float8 expression for each column of `Batch.numbers`."""
    scalars = list(zip(encoder.in_field("scalars"), read.scalars, strict=True))
    vectors = list(zip(encoder.in_field("vectors"), read.vectors, strict=True))
    found = [_scalar(item, value) for item, value in scalars]
    for item, array in vectors:
        found += _elements(item, array)
    found += [f"({value} IS NULL)::int4" for item, value in scalars if item.flagged]
    found += [
        f"(coalesce(cardinality(array_remove({array}, NULL)), 0) < {item.size})::int4"
        for item, array in vectors
        if item.flagged
    ]
    times = [(item, value) for item, value in scalars if item.kind == "time"]
    walls = []
    for item, seconds in times:
        wall = f"{seconds} + {offset_at(zone_of(encoder), seconds)}"
        walls.append(body.assign("wall", "float8", wall) if item.zone else seconds)
    for (item, _), wall in zip(times, walls, strict=True):
        for cycle in item.cycles:
            found += _cycle(body, cycle, wall)
    for (item, seconds), wall in zip(times, walls, strict=True):
        for gap in item.gaps:
            other, its_seconds = times[gap.since]
            are_instants = item.zone and other.zone
            ends = (seconds, its_seconds) if are_instants else (wall, walls[gap.since])
            found.append(_gap(body, gap, *ends))
    return found


def _scalar(item: Input, value: str) -> str:
    if not item.trend:
        return "0"
    low, high = (float(edges[0]) for edges in item.edges)
    return _soft_clipped(value, item.center[0], item.scale[0], low, high)


def _soft_clipped(value: str, center: float, scale: float, low: float, high: float) -> str:
    with np.errstate(all="ignore"):
        least, most = SOFT_CLIP * np.arcsinh((np.array([low, high]) - center) / scale / SOFT_CLIP)
    away = f"({value} - {number(center)})"
    return (
        f"CASE WHEN {value} < {number(low)} THEN {number(least)}"
        f" WHEN {value} > {number(high)} THEN {number(most)}"
        f" WHEN abs{away} > {number(_TINY * scale)}"
        f" THEN {number(SOFT_CLIP)} * asinh({away} / {number(scale)} / {number(SOFT_CLIP)})"
        " ELSE 0 END"
    )


def _elements(item: Input, array: str) -> Iterator[str]:
    """Scale in the type that the `Preprocessor` uses, so that even rounding agrees."""
    kind, dtype = ("float8", np.float64) if item.wide else ("float4", np.float32)
    largest = np.finfo(dtype).max
    centers, scales, lows, highs = (
        np.broadcast_to(np.clip(values, -largest, largest), item.size).astype(dtype)
        for values in (item.center, item.scale, *item.edges)
    )
    for at, (center, scale, low, high) in enumerate(zip(centers, scales, lows, highs, strict=True)):
        value = f"{array}[{at + 1}]"
        with np.errstate(all="ignore"):
            least, zero, most = (np.array([low, 0, high], dtype) - center) / scale
        near_zero = "" if item.wide else f" WHEN abs({value}) < {number(_TINY)} THEN {number(zero)}"
        yield (
            f"CASE WHEN {value} < {number(low)} THEN {number(least)}"
            f" WHEN {value} > {number(high)} THEN {number(most)}{near_zero}"
            f" WHEN abs({value} - {number(center)}) > {number(_TINY * float(scale))}"
            f" THEN ({value}::{kind} - {number(center, kind)}) / {number(scale, kind)}"
            " ELSE 0 END"
        )


def _cycle(body: FunctionBody, cycle: Cycle, wall: str) -> list[str]:
    """Return its phase, sine and cosine."""
    days = f"floor({wall} / {DAY})"
    in_period = f"({days}::int8 % {_PERIOD} + {_PERIOD}) % {_PERIOD} + 1"
    in_month, in_year = zip(*date_positions(), strict=True)
    step = {
        "day": f"least(greatest(floor(({wall} - {days} * {DAY}) / 60), 0), 1439)",
        "week": f"({days}::int8 % 7 + 10) % 7",
        "month": f"({integers(in_month)})[{in_period}]",
        "year": f"({integers(in_year)})[{in_period}]",
    }[cycle]
    turned = f"({step})::float8 / {CYCLE_STEPS[cycle]} * {number(math.tau)}"
    angle = body.assign(
        "angle", "float8", f"CASE WHEN abs({wall}) < {number(END_OF_TIME)} THEN {turned} END"
    )
    values = (f"{angle} / pi() - 1", f"sin({angle})", f"cos({angle})")
    return [f"coalesce(round(({value}) * 1000000) / 1000000, 0)" for value in values]


def _gap(body: FunctionBody, gap: Gap, end: str, start: str) -> str:
    seconds = body.assign("gap", "float8", f"nullif({end} - {start}, 'NaN')")
    reach = gap.edge * gap.scale
    return _soft_clipped(seconds, gap.center, gap.scale, gap.center - reach, gap.center + reach)
