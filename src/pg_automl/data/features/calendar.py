"""The cycles of dates and the gaps between them, as a torch module.

It works from the seconds that shards hold, so an exported graph has it too, and whatever changes
a date changes all that is made of it.
"""

from __future__ import annotations

import datetime
import functools
import itertools
import math
import typing

import torch
from torch import Tensor, nn

from pg_automl.common.layout import Zone
from pg_automl.data.encoder import Cycle, Encoder, Input

CYCLES: tuple[Cycle, ...] = typing.get_args(Cycle)
DAY = 86_400
_LEAP_CYCLE = 1461
"""Days after which the calendar repeats, from 1901 to 2099. Beyond, it slips a day a century."""
_SOFT_CLIP = 3.0


class Clock(nn.Module):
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


def phases(wall: Tensor, dates: Tensor) -> Tensor:
    """For each finite time, its place from 0 to 1 in each of `CYCLES`. `dates` is `date_phases`."""
    days = (wall / DAY).floor()
    own = [(wall - days * DAY) / DAY, _remainder(days + 3, 7) / 7]  # 1970 began on a Thursday
    day = _remainder(days, _LEAP_CYCLE).long().clamp(0, _LEAP_CYCLE - 1)
    return torch.cat([torch.stack(own, -1).float(), dates[day]], -1)


@functools.cache
def date_phases() -> tuple[tuple[float, float], ...]:
    """In its month and its year, for each day of the leap cycle. A date has one in every year."""
    dates = [datetime.date(1970, 1, 1) + datetime.timedelta(day) for day in range(_LEAP_CYCLE)]
    return tuple(
        ((date.day - 1) / 31, (date.replace(year=2000).timetuple().tm_yday - 1) / 366)
        for date in dates
    )


def soft_clip(values: Tensor) -> Tensor:
    """Linear near zero and logarithmic far from it, so that no outlier dominates."""
    return _SOFT_CLIP * torch.asinh(values / _SOFT_CLIP)


class Calendar(nn.Module):
    """Maps the raw scalars to `Input.derived` numbers for each, which are 0 where it is missing.

    A cycle gives its phase, for trees to split on, and a sine and a cosine, which have no seam.
    """

    dates: Tensor
    columns: Tensor
    cycles: Tensor
    ends: Tensor
    center: Tensor
    scale: Tensor

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        scalars = encoder.in_field("scalars")
        firsts = itertools.accumulate((item.size for item in scalars), initial=0)
        times = {at: item for at, item in zip(firsts, scalars, strict=False) if item.kind == "time"}
        items = list(times.values())
        self.clock = Clock(items)
        cycles = [
            len(CYCLES) * at + CYCLES.index(c) for at, i in enumerate(items) for c in i.cycles
        ]
        gaps = [(at, gap) for at, item in enumerate(items) for gap in item.gaps]
        # The wall's times are followed by the seconds as they came, which suit two instants.
        ends = [
            [end + len(items) * bool(items[at].zone and items[gap.since].zone) for end in ends]
            for at, gap in gaps
            for ends in [(at, gap.since)]
        ]
        self.register_buffer("dates", torch.tensor(date_phases()))
        for name, places in {"columns": list(times), "cycles": cycles, "ends": ends}.items():
            self.register_buffer(name, torch.tensor(places, dtype=torch.int64))
        for name in ("center", "scale"):
            values = [getattr(gap, name) for _, gap in gaps]
            self.register_buffer(name, torch.tensor(values, dtype=torch.float64))

    def forward(self, scalars: Tensor) -> Tensor:
        seconds = scalars.index_select(1, self.columns)
        wall, parts = self.clock(seconds), []
        if len(self.cycles):
            missing = wall.isnan()
            found = phases(wall.masked_fill(missing, 0), self.dates)
            found = found.masked_fill(missing[..., None], torch.nan).flatten(1)
            angles = 2 * math.pi * found.index_select(1, self.cycles)
            parts += [angles / math.pi - 1, angles.sin(), angles.cos()]
        if len(self.ends):
            both = torch.cat([wall, seconds], 1)
            gaps = both.index_select(1, self.ends[:, 0]) - both.index_select(1, self.ends[:, 1])
            parts.append(soft_clip((gaps - self.center) / self.scale).float())
        return torch.cat(parts, 1).nan_to_num(0.0, 0.0, 0.0)


def _remainder(whole: Tensor, period: int) -> Tensor:
    return whole - (whole / period).floor() * period
