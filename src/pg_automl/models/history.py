"""What a batch of a forecast holds of its series: the values before and after each row's origin."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from pg_automl.models.shocks import without_shocks
from pg_automl.models.windows import Windows

ROW = np.dtype(
    [
        ("origin", np.int64),  # its place in `SeriesHistory.values`
        ("step", np.int64),  # how far ahead the row lies, from 1
        ("time", np.float64),  # of the origin, in steps
        ("held", np.bool_),  # the row is held out
        ("usual_scale", np.float64),  # of its target
        ("base", np.float64),  # the linear map's forecast
        ("unit", np.float64),  # that forecast's usual error
        ("pretrained", np.float64),  # the pretrained forecaster's forecast, or NaN
    ]
)
_BLOCK_VALUES = 1 << 19
"""Windows are gathered 4 MB at a time, since a forecaster makes several copies of them."""


@dataclass(frozen=True)
class ForecastExamples:
    """Some windows to learn from."""

    windows: Windows
    following: np.ndarray
    """(windows, horizon): what came next, with NaN for what is missing or may not be seen."""


@dataclass(frozen=True)
class SeriesHistory:
    """Windows overlap, so each value is held once, and a row says where its window ends."""

    values: np.ndarray
    held: np.ndarray
    """Which of the values are held out."""
    rows: np.ndarray
    """Of the type `ROW`."""
    window: int
    horizon: int
    season: int
    cycles: tuple[int, ...] = ()
    """The seasons that each window chooses among."""
    raw: bool = False
    """The values may hold shocks, so each window is cleaned as it is read."""

    def __getitem__(self, rows: np.ndarray | slice) -> SeriesHistory:
        return replace(self, rows=self.rows[rows])

    def by_origin(self) -> tuple[SeriesHistory, np.ndarray]:
        """Return one row for each distinct origin, and the place of every row among those."""
        _, firsts, places = np.unique(self.rows["origin"], return_index=True, return_inverse=True)
        return self[firsts], places

    def blocks(self) -> Iterator[SeriesHistory]:
        """Cut the rows into parts whose windows take little memory."""
        size = max(_BLOCK_VALUES // (self.window + self.horizon), 1)
        for start in range(0, len(self.rows), size):
            yield self[start : start + size]

    def windows(self) -> Windows:
        places = self.rows["origin"][:, None] + np.arange(1 - self.window, 1)
        values = self.values[places]
        if self.raw:
            values = without_shocks(values, self.cycles)
        return Windows(values, self.season, self.rows["usual_scale"], self.cycles, self.horizon)

    def examples(self) -> ForecastExamples:
        """Return the rows' windows and what followed. A training row sees no held-out value."""
        places = self.rows["origin"][:, None] + np.arange(1, self.horizon + 1)
        hidden = self.held[places] & ~self.rows["held"][:, None]
        return ForecastExamples(self.windows(), np.where(hidden, np.nan, self.values[places]))

    def save(self, path: Path) -> None:
        with path.open("wb") as file:
            sizes = [self.window, self.horizon, self.season, self.raw, *self.cycles]
            np.savez(file, values=self.values, held=self.held, rows=self.rows, sizes=sizes)

    @staticmethod
    def load(path: Path) -> SeriesHistory:
        with np.load(path, allow_pickle=False) as saved:
            window, horizon, season, raw, *cycles = saved["sizes"].tolist()
            values, held, rows = (saved[name] for name in ("values", "held", "rows"))
            return SeriesHistory(
                values, held, rows, window, horizon, season, tuple(cycles), bool(raw)
            )
