"""Rows read back from shards as they were encoded, before any scaling."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from pg_automl.data.encoder import Encoder
from pg_automl.data.features.records import RawInputs
from pg_automl.data.shards import Manifest, ShardInfo, record_type, signal_starts
from pg_automl.data.targets.reading import split_targets
from pg_automl.data.targets.time_scale import LifetimeScaler
from pg_automl.inference.understanding.features import FIELDS

_BLOCK_BYTES = 4 << 20
"""Small enough to hold, and large enough that numpy does the work."""


@dataclass(frozen=True)
class SampledRows:
    records: np.ndarray
    signals: list[tuple[Path, int]]
    """Where each record's readings begin: a file, and a count of readings."""

    def inputs(self, encoder: Encoder) -> RawInputs:
        parts = [torch.from_numpy(self.records[field].copy()) for field in FIELDS]
        parts[1] = parts[1].long()
        if encoder.signal:
            lengths = self.records["length"].copy()
            channels = len(encoder.signal.channels)
            origin = np.array(encoder.signal.origin)
            signals: list[Tensor] = []
            for (path, start), length in zip(self.signals, lengths.tolist(), strict=True):
                flat = np.fromfile(path, np.float32, length * channels, offset=4 * start * channels)
                readings = flat.reshape(length, channels)
                signals.append(torch.from_numpy(readings + origin if len(origin) else readings))
            parts.append(torch.nn.utils.rnn.pad_sequence(signals, batch_first=True))
            parts.append(torch.from_numpy(lengths))
        return RawInputs(*parts)

    def openings(self, channels: int, steps: int, most: int) -> Iterator[np.ndarray]:
        """Yield the first `steps` readings of up to `most` signals, less their origin."""
        pairs = list(zip(self.signals, self.records["length"].tolist(), strict=False))
        for (path, start), length in pairs[:: len(pairs) // most + 1]:
            count = min(length, steps) * channels
            offset = 4 * start * channels
            yield np.fromfile(path, np.float32, count, offset=offset).reshape(-1, channels)


class ShardRows:
    def __init__(
        self, folder: Path, manifest: Manifest, check: Callable[[], None], fold: int | None = None
    ) -> None:
        """Read all rows, or those of one `fold`. `check` raises to abandon the work."""
        self.encoder = manifest.encoder
        self._folder = folder
        self._shards = manifest.shards
        self._type = record_type(manifest.encoder)
        self._fold = fold
        self._check = check

    def count(self) -> int:
        return sum(len(self._mapped(shard)[1]) for shard in self._shards)

    def at(self, places: np.ndarray) -> np.ndarray:
        """Return the records that have these places, in that order, and without their images."""
        names = [name for name in self._type.names or () if name != "image"]
        found = np.zeros(len(places), [(name, self._type[name]) for name in names])
        for shard in self._shards:
            self._check()
            records = np.memmap(self._folder / shard.name, self._type, "r")
            own = records["place"]  # ascending
            if not ((places >= own[0]) & (places <= own[-1])).any():
                continue
            index = np.searchsorted(own, places).clip(max=len(own) - 1)
            here = own[index] == places
            found[here] = records[names][index[here]]
        return found

    def blocks(self) -> Iterator[np.ndarray]:
        step = max(_BLOCK_BYTES // self._type.itemsize, 1)
        for shard in self._shards:
            records, index = self._mapped(shard)
            for start in range(0, len(index), step):
                self._check()
                yield records[index[start : start + step]]

    def sample(self, most: int) -> SampledRows:
        """Draw the same rows every time."""
        counts = [len(self._mapped(shard)[1]) for shard in self._shards]
        drawn = np.random.default_rng(0).choice(sum(counts), min(most, sum(counts)), replace=False)
        drawn = np.sort(drawn)
        ends = np.cumsum(counts)
        parts = []
        signals = []
        for shard, count, end in zip(self._shards, counts, ends, strict=True):
            self._check()
            records, index = self._mapped(shard)
            index = index[drawn[(drawn >= end - count) & (drawn < end)] - (end - count)]
            parts.append(np.asarray(records[index]))
            if shard.signal_name:
                starts = signal_starts(
                    records["length"], records["start"] if self.encoder.stream else None
                )
                signals += [(self._folder / shard.signal_name, int(at)) for at in starts[index]]
        return SampledRows(np.concatenate(parts), signals)

    def constant_guess(self) -> tuple[float, ...]:
        """Return each class's share of the rows, and each number's mean; or a lifetime's curve."""
        scale = self.encoder.targets[0].time_scale if self.encoder.targets else None
        if scale:
            return float(LifetimeScaler(scale).time_of(torch.zeros(1).double())), 1.0
        targets = () if self.encoder.embeds else self.encoder.targets
        totals = [np.zeros((2, target.head.width)) for target in targets]
        for records in self.blocks() if targets else ():
            parts = split_targets(targets, records["targets"])
            for target, values, total in zip(targets, parts, totals, strict=True):
                if target.kind == "class":
                    known = values[values >= 0].astype(int)
                    total[0] += np.bincount(known, minlength=target.head.width)
                    total[1] += len(known)
                else:
                    total[0] += np.nansum(values, 0)
                    total[1] += (~np.isnan(values)).sum(0)
        return tuple(x for sums, counts in totals for x in (sums / np.maximum(counts, 1)).tolist())

    def _mapped(self, shard: ShardInfo) -> tuple[np.ndarray, np.ndarray]:
        records = np.memmap(self._folder / shard.name, self._type, "r")
        if self._fold is None:
            return records, np.arange(len(records))
        return records, np.flatnonzero(records["fold"] == self._fold)
