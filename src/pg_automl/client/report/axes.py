"""Scales, ticks and the frame of a plot."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from xml.etree.ElementTree import Element

from pg_automl.client.report.markup import label, svg, tag
from pg_automl.client.wording import brief

_LEFT = 48
_RIGHT = 14
_TOP = 20
_BOTTOM = 38
"""These four are the pixels around a plot, which hold its ticks and titles."""
_MARGIN = 0.05
"""Of an axis' range, so that no mark lies on the frame."""
Points = Sequence[tuple[float, float]]


@dataclass(frozen=True)
class ChartAxis:
    title: str
    low: float
    high: float
    log: bool = False
    names: Sequence[str] = ()
    """Of the positions 0, 1..., on an axis of choices."""

    @staticmethod
    def around(title: str, values: Sequence[float], log: bool = False) -> ChartAxis:
        low = min(values)
        high = max(values)
        if log and 0 < low < high:
            margin = (high / low) ** _MARGIN
            return ChartAxis(title, low / margin, high * margin, True)
        margin = max((high - low) * _MARGIN, abs(high) * 1e-9) if high > low else abs(high) / 10
        return ChartAxis(title, low - (margin or 1), high + (margin or 1))

    @staticmethod
    def of_choices(title: str, names: Sequence[str]) -> ChartAxis:
        return ChartAxis(title, -0.5, len(names) - 0.5, names=names)

    def share(self, value: float) -> float:
        if self.log:
            return math.log(max(value, self.low / 1e3) / self.low) / math.log(self.high / self.low)
        return (value - self.low) / (self.high - self.low)

    def ticks(self, most: int) -> list[tuple[float, str]]:
        if self.names:
            return list(enumerate(self.names))
        if self.log:
            powers = range(math.floor(math.log10(self.low)), math.ceil(math.log10(self.high)) + 1)
            for factors in ((1, 2, 5), (1, 3), (1,)):
                found = [f * 10.0**power for power in powers for f in factors]
                found = [value for value in found if self.low <= value <= self.high]
                if len(found) <= most:
                    break
            if len(found) > 1:
                return [(value, brief(value)) for value in found[:: math.ceil(len(found) / most)]]
        least = (self.high - self.low) / most
        unit = 10.0 ** math.floor(math.log10(least))
        step = next(f * unit for f in (1, 2, 5, 10) if f * unit >= least)
        digits = max(math.ceil(math.log10(max(abs(self.low), abs(self.high)) / unit)) + 1, 4)
        steps = range(math.ceil(self.low / step), math.floor(self.high / step) + 1)
        return [(count * step, brief(count * step, digits)) for count in steps]


class Plot:
    def __init__(self, x: ChartAxis, y: ChartAxis, width: int, height: int) -> None:
        self.x = x
        self.y = y
        self._size = (width, height)
        self._y_ticks = y.ticks((height - _TOP - _BOTTOM) // 28)
        self._left = max([_LEFT, *(14 + 6 * len(text) for _, text in self._y_ticks)])
        self._width = width - self._left - _RIGHT
        self._height = height - _TOP - _BOTTOM
        # An inner svg clips what strays outside the axes.
        self._area = tag("svg", x=self._left, y=_TOP, width=self._width, height=self._height)

    def line(self, kind: str, points: Points, tip: str) -> None:
        self._area.append(tag(f"polyline.{kind}", tag("title", tip), points=self._listed(points)))

    def band(self, kind: str, lower: Points, upper: Points, tip: str) -> None:
        outline = self._listed([*lower, *reversed(upper)])
        self._area.append(tag(f"polygon.{kind}", tag("title", tip), points=outline))

    def dot(self, kind: str, x: float, y: float, tip: str, radius: float = 3.0) -> None:
        """A dot that lies above or below the axes is drawn hollow, at their edge."""
        across, down = self._place(x, y)
        if not 0 <= down <= self._height:
            kind = f"{kind}.beyond"
            down = min(max(down, radius), self._height - radius)
        self._area.append(tag(f"circle.{kind}", tag("title", tip), cx=across, cy=down, r=radius))

    def drawn(self) -> Element:
        left = self._left
        right = self._left + self._width
        bottom = _TOP + self._height
        parts = [label("title", self.y.title, 2, 11, 44)]
        for value, text in self._y_ticks:
            y = bottom - self.y.share(value) * self._height
            parts.append(tag("line.grid", x1=left, x2=right, y1=y, y2=y))
            parts.append(label("end", text, left - 7, y + 4))
        ticks = self.x.ticks(self._width // 48)
        room = max(self._width // 6 // max(len(ticks), 1), 3) if self.x.names else 40
        for value, text in ticks:
            x = left + self.x.share(value) * self._width
            parts.append(tag("line.axis", x1=x, x2=x, y1=bottom, y2=bottom + 4))
            parts.append(label("middle", text, x, bottom + 17, room))
        parts.append(tag("line.axis", x1=left, x2=right, y1=bottom, y2=bottom))
        parts.append(label("title.middle", self.x.title, (left + right) / 2, bottom + 34))
        return svg(*self._size, f"{self.y.title} against {self.x.title}", *parts, self._area)

    def _listed(self, points: Points) -> str:
        return " ".join("{:.1f},{:.1f}".format(*self._place(*point)) for point in points)

    def _place(self, x: float, y: float) -> tuple[float, float]:
        down = min(max(1 - self.y.share(y), -50), 50)  # browsers drop a line that runs far away
        return self.x.share(x) * self._width, down * float(self._height)
