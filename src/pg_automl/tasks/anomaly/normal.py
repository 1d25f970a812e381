"""What is normal for each series: the scaling that every detector reads rows through."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pg_automl.common import serial
from pg_automl.common.layout import Notice
from pg_automl.data.spool import Spool
from pg_automl.models.readings import ScaledReadings
from pg_automl.models.states import require_stored, stored_array
from pg_automl.tasks.anomaly.channels import LONGEST_COUNTED_GAP, ColumnReader
from pg_automl.tasks.anomaly.cycles import Cycle
from pg_automl.tasks.anomaly.order import ReadingOrder

FURTHEST = 1e6
"""In spreads. It is beyond any threshold, and its square is still finite in float32."""


@dataclass(frozen=True)
class Normal:
    """Its groups are each of `series`, and last any other series."""

    readers: tuple[ColumnReader, ...]
    series: tuple[str | None, ...]
    """Those that have a normal of their own."""
    means: np.ndarray
    spreads: np.ndarray
    """Both are (groups, channels). A spread is that of what the cycles leave."""
    cycles: tuple[Cycle, ...] = ()

    @property
    def causes(self) -> list[str]:
        """The column that each channel is made of."""
        return [reader.name for reader in self.readers for _ in range(reader.channels)]

    @property
    def history(self) -> int:
        """The steps before a reading that its channels depend on."""
        return LONGEST_COUNTED_GAP if any(reader.direction for reader in self.readers) else 0

    def groups(self, order: ReadingOrder) -> np.ndarray:
        """Return the group of each reading."""
        numbers = {name: number for number, name in enumerate(self.series)}
        groups = [numbers.get(name, len(self.series)) for name in order.names]
        return np.array(groups, np.int32)[order.series]

    def scale(
        self,
        read: Callable[[ColumnReader], np.ndarray],
        order: ReadingOrder,
        groups: np.ndarray,
        path: Path | None = None,
    ) -> ScaledReadings:
        """Scale the columns that `read` gives. With a `path`, one is in memory at a time."""
        shape = (self.means.shape[1], len(order.rows))
        scaled = np.memmap(path, np.float64, "w+", shape=shape) if path else np.empty(shape)
        channels = (c for reader in self.readers for c in reader.channels_of(read(reader), order))
        for index, values in enumerate(channels):
            with np.errstate(over="ignore"):
                offsets = values - self.means[groups, index]
                for cycle in self.cycles:
                    if cycle.channel == index:
                        offsets -= cycle.at(order.calendar, groups)
                offsets /= self.spreads[groups, index]
            scaled[index] = np.where(np.isinf(values), values, offsets).clip(-FURTHEST, FURTHEST)
        faulty = np.zeros(len(groups), bool)
        rows = np.arange(len(groups))
        values = np.asarray(scaled).T
        return ScaledReadings(values, groups, order.line, order.stops, faulty, order.jitter, rows)

    def scale_spool(
        self, spool: Spool, order: ReadingOrder, groups: np.ndarray, name: str
    ) -> ScaledReadings:
        """Scale a spool's columns, into its file of that name."""

        def read(reader: ColumnReader) -> np.ndarray:
            spool.check()
            return reader.read(spool.features[reader.name])

        return self.scale(read, order, groups, spool.folder / name)

    def notices(self) -> list[Notice]:
        """Name the columns that are not simply compared with their usual values."""
        counters = [reader.name for reader in self.readers if reader.direction]
        cyclic = dict.fromkeys(self.causes[cycle.channel] for cycle in self.cycles)
        kinds = {"counters, judged by their rate": counters, "judged by the calendar": cyclic}
        return [Notice(f"{kind}: {', '.join(names)}") for kind, names in kinds.items() if names]

    def dump(self) -> dict[str, Any]:
        return {
            "readers": [serial.dump(reader) for reader in self.readers],
            "series": list(self.series),
            "means": torch.tensor(self.means),
            "spreads": torch.tensor(self.spreads),
            "cycles": [cycle.dump() for cycle in self.cycles],
        }

    @staticmethod
    def load(state: Mapping[str, Any]) -> Normal:
        readers = serial.load(tuple[ColumnReader, ...], state["readers"])
        series = serial.load(tuple[str | None, ...], state["series"])
        require_stored(readers, "number of channels")
        shape = (len(series) + 1, sum(reader.channels for reader in readers))
        spreads = stored_array(state, "spreads", shape)
        require_stored((spreads > 0).all(), "spread")
        cycles = tuple(Cycle.load(cycle, *shape) for cycle in state["cycles"])
        return Normal(readers, series, stored_array(state, "means", shape), spreads, cycles)
