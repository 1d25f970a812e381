"""The cycles of dates and the gaps between them, as a torch module.

It works from the seconds that shards hold, so an exported graph has it too, and whatever changes
a date changes all that is made of it.
"""

from __future__ import annotations

import datetime
import functools
import itertools
import math

import torch
from torch import Tensor, nn

from pg_automl.common.layout import Zone
from pg_automl.data.encoder import Cycle, Encoder, Input

CYCLE_STEPS: dict[Cycle, int] = {"day": 1440, "week": 7, "month": 31, "year": 366}
CYCLES = tuple(CYCLE_STEPS)
DAY = 86_400
_LEAP_CYCLE = 1461
"""Days after which the calendar repeats, from 1901 to 2099. Beyond, it slips a day a century."""
END_OF_TIME = 1e15
"""Seconds beyond PostgreSQL's last date. An infinite time has no place in any cycle."""
SOFT_CLIP = 3.0
"""In interquartile ranges. Nearly all of a normal distribution lies within half of it."""


class WallClock(nn.Module):
    """Maps (rows, columns) of seconds to the time on the wall, for columns of one zone or none."""

    changes: Tensor
    offsets: Tensor
    zoned: Tensor

    def __init__(self, items: list[Input]) -> None:
        super().__init__()
        zone = next((item.zone for item in items if item.zone), Zone("UTC"))
        self._is_utc = not any(zone.offsets)
        zoned = [item.zone is not None for item in items]
        for name, values in {
            "changes": zone.changes,
            "offsets": zone.offsets,
            "zoned": zoned,
        }.items():
            self.register_buffer(name, torch.tensor(values, dtype=torch.float64))

    def forward(self, seconds: Tensor) -> Tensor:
        if self._is_utc:
            return seconds
        if not len(self.changes):
            return seconds + self.offsets * self.zoned
        if torch.compiler.is_exporting():  # ONNX has no search
            places = (seconds[..., None] >= self.changes).long().sum(-1)
        else:
            places = torch.searchsorted(self.changes, seconds.contiguous(), right=True)
        return seconds + self.offsets[places] * self.zoned


def positions(wall: Tensor, dates: Tensor) -> Tensor:
    """Return each finite time's step in each of `CYCLES`. `dates` is `date_positions`."""
    days = (wall / DAY).floor()
    minutes = ((wall - days * DAY) / 60).floor().clamp(0, CYCLE_STEPS["day"] - 1)
    weekdays = _remainder(days + 3, 7)  # 1970 began on a Thursday
    own = torch.stack([minutes, weekdays], -1).long()
    return torch.cat([own, dates[_remainder(days, _LEAP_CYCLE).long()]], -1)


@functools.cache
def date_positions() -> tuple[tuple[int, int], ...]:
    """Return each day of the leap cycle's place in its month, and in a leap year."""
    dates = [datetime.date(1970, 1, 1) + datetime.timedelta(day) for day in range(_LEAP_CYCLE)]
    return tuple((d.day - 1, d.replace(year=2000).timetuple().tm_yday - 1) for d in dates)


def _cycle_numbers() -> Tensor:
    """Return a phase, a sine and a cosine for each step of each cycle, and then three zeros.

    They are looked up, since runtimes round a sine differently, and a tree may split on that.
    """
    angles = (
        torch.cat([torch.arange(n, dtype=torch.float64) / n for n in CYCLE_STEPS.values()])
        * math.tau
    )
    numbers = torch.stack([angles / math.pi - 1, angles.sin(), angles.cos()], 1)
    return nn.functional.pad(numbers.round(decimals=6), (0, 0, 0, 1)).float()


def clip(values: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """Clamp `values`, but keep NaN, which the Min and Max of an ONNX runtime need not do."""
    return torch.where(values < low, low, torch.where(values > high, high, values))


def soft_clip(values: Tensor) -> Tensor:
    """Compress what lies far from zero as a logarithm does, so that no tail dominates."""
    return SOFT_CLIP * torch.asinh(values / SOFT_CLIP)


class Calendar(nn.Module):
    """Maps the raw scalars to `Input.derived` numbers for each, which are 0 where it is missing.

    A cycle gives its phase, for trees to split on, and a sine and a cosine, which have no seam.
    """

    numbers: Tensor
    starts: Tensor
    dates: Tensor
    columns: Tensor
    cycles: Tensor
    ends: Tensor
    center: Tensor
    scale: Tensor
    edge: Tensor

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        scalars = encoder.in_field("scalars")
        firsts = itertools.accumulate((item.size for item in scalars), initial=0)
        times = {at: item for at, item in zip(firsts, scalars, strict=False) if item.kind == "time"}
        items = list(times.values())
        self.clock = WallClock(items)
        cycles = [
            len(CYCLES) * at + CYCLES.index(c) for at, i in enumerate(items) for c in i.cycles
        ]
        gaps = [(at, gap) for at, item in enumerate(items) for gap in item.gaps]
        # The wall's times are followed by the seconds as they came, which suit two instants.
        ends = []
        for at, gap in gaps:
            first = len(items) if items[at].zone and items[gap.since].zone else 0
            ends.append([first + at, first + gap.since])
        self.register_buffer("dates", torch.tensor(date_positions()))
        self.register_buffer("numbers", _cycle_numbers())
        self.register_buffer("starts", torch.tensor([0, *CYCLE_STEPS.values()][:-1]).cumsum(0))
        for name, places in {"columns": list(times), "cycles": cycles, "ends": ends}.items():
            self.register_buffer(name, torch.tensor(places, dtype=torch.int64))
        for name in ("center", "scale", "edge"):
            values = [getattr(gap, name) for _, gap in gaps]
            self.register_buffer(name, torch.tensor(values, dtype=torch.float64))

    def forward(self, scalars: Tensor) -> Tensor:
        seconds = scalars.index_select(1, self.columns)
        wall = self.clock(seconds)
        parts = []
        if len(self.cycles):
            missing = ~(wall.abs() < END_OF_TIME)
            places = positions(wall.masked_fill(missing, 0), self.dates) + self.starts
            places = places.masked_fill(missing[..., None], len(self.numbers) - 1)
            parts.append(self.numbers[places.flatten(1).index_select(1, self.cycles)].flatten(1))
        if len(self.ends):
            both = torch.cat([wall, seconds], 1)
            gaps = both.index_select(1, self.ends[:, 0]) - both.index_select(1, self.ends[:, 1])
            scaled = clip((gaps - self.center) / self.scale, -self.edge, self.edge)
            parts.append(soft_clip(scaled).float().nan_to_num(0, 0, 0))
        return torch.cat(parts, 1)


def _remainder(whole: Tensor, period: int) -> Tensor:
    return (whole - (whole / period).floor() * period).clamp(0, period - 1)
