"""Shards: immutable files of raw, unscaled rows.

A shard is an array of fixed-size records. Its signals lie end to end in a second file, as
float32 readings by channels, so that a long one can be read by range.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from pg_automl.common.errors import BadData, InvalidParameter, WrongType
from pg_automl.common.layout import Notice
from pg_automl.data.columns import Arrays, DiskArray, Values
from pg_automl.data.encoder import Encoder, Input, SignalInput
from pg_automl.data.features.encoding import RowEncoder
from pg_automl.data.kinds.base import Completed
from pg_automl.data.kinds.pretrained import Extracted, Pretrained
from pg_automl.data.kinds.window import WindowSignals
from pg_automl.data.sources import ArraySignals, SignalCopier, SignalSource
from pg_automl.data.splitting import TRAINING
from pg_automl.data.spool import Spool

SHARD_BYTES = 32 << 20
"""Small enough to send to a segment in a moment, and large enough to train on for a slice."""
_BLOCK_BYTES = 4 << 20
"""Of the rows that are encoded at once."""
_COLUMN_BYTES = 16 << 10
"""A wide table has larger blocks, since each column of a block is a read of its own."""
_PRETRAINED_ROWS = 32
"""In a block whose features a backbone has yet to compute."""


@dataclass(frozen=True)
class ShardInfo:
    name: str
    bytes: int
    units: int
    """What batches are made of: rows, or for an embedding, windows."""
    held: tuple[int, ...] = ()
    """Units in each fold."""
    signal_name: str | None = None
    forward: bool = False
    """A fold's run learns only from the rows of earlier folds, and those of none."""
    scores_name: str | None = None
    """Of the file with `Manifest.fold_scores`, as float32 rows by folds by scores."""
    history_name: str | None = None
    """Of the file with a forecast's `SeriesHistory`, which has a row for each of the shard's."""
    readings_name: str | None = None
    """Likewise, of the file with a detector's `ScaledReadings`."""

    @property
    def files(self) -> list[str]:
        beside = (self.signal_name, self.scores_name, self.history_name, self.readings_name)
        return [self.name, *filter(None, beside)]

    def held_out(self, split: int | None) -> int:
        return self.held[split] if split is not None and split < len(self.held) else 0

    def training(self, split: int | None) -> int:
        if self.forward and split is not None:
            return self.units - sum(self.held[split:])
        return self.units - self.held_out(split)


@dataclass(frozen=True)
class Manifest:
    encoder: Encoder
    shards: tuple[ShardInfo, ...]
    weighted: bool = False
    score_stride: int = 1
    """Training scores are taken on every so-manyth training row."""
    class_counts: tuple[float, ...] = ()
    """Of the first target, over the training rows."""
    forward: bool = False
    """Every held-out row is later than the rows that its run learns from."""

    fold_scores: tuple[int, ...] = ()
    """The elements of the field "vectors" that are learnt from targets, where folds are random.

    Each fold's run has values of its own for them, which owe nothing to that fold's targets."""

    @property
    def bytes(self) -> int:
        return sum(shard.bytes for shard in self.shards)

    def validates(self, split: int | None) -> bool:
        return any(shard.held_out(split) for shard in self.shards)


@dataclass(frozen=True)
class SelectedRows:
    """Some rows of a spool, in a canonical order. A place is an index into them."""

    index: np.ndarray
    """Each one's row of the spool."""
    targets: np.ndarray
    weights: np.ndarray | None = None

    def at(self, places: np.ndarray) -> SelectedRows:
        """Return only the rows at those places."""
        weights = None if self.weights is None else self.weights[places]
        return SelectedRows(self.index[places], self.targets[places], weights)


def record_type(encoder: Encoder) -> np.dtype:
    channels = len(encoder.signal.channels) if encoder.signal else 0
    starts = [("start", np.int64)] if encoder.signal and encoder.stream else []
    return np.dtype(
        [
            ("place", np.int64),
            ("length", np.int64),
            ("targets", np.float64, (sum(t.head.target_columns for t in encoder.targets),)),
            *((name, dtype, (width,)) for name, (dtype, width) in encoder.fields.items()),
            ("mean", np.float32, (channels,)),
            ("spread", np.float32, (channels,)),
            *starts,
            ("weight", np.float32),
            ("fold", np.int32),
        ]
    )


def signal_starts(lengths: np.ndarray, starts: np.ndarray | None) -> np.ndarray:
    """Locate signals in a shard's file. Only a stream's windows overlap, and record `starts`."""
    return np.cumsum(lengths) - lengths if starts is None else starts


def signal_source(
    spool: Spool, inputs: tuple[Input, ...], rows: np.ndarray
) -> SignalSource | WindowSignals | None:
    windows: list[Any] = [spool.features[item.name] for item in inputs if item.kind == "window"]
    if windows:
        arrays = [item.name for item in inputs if item.kind == "signal"]
        if arrays:
            raise InvalidParameter(
                f'"{arrays[0]}" is a signal, and so are the windows of the stream',
                "A model takes one. Leave the column out with exclude.",
            )
        return WindowSignals(windows)
    if spool.layout.readings:
        return spool.readings
    columns = [(_arrays(spool, item), item.size) for item in inputs if item.field == "signal"]
    return ArraySignals(columns, spool.name_of, rows) if columns else None


def window_counts(lengths: np.ndarray, signal: SignalInput | None) -> np.ndarray:
    if not signal or not signal.window_size:
        return np.ones(len(lengths), np.int64)
    return (lengths - signal.window_size) // (signal.window_step or signal.window_size) + 1


class ShardWriter:
    def __init__(
        self,
        spool: Spool,
        encoder: Encoder,
        rows: SelectedRows,
        folds: np.ndarray,
        check: Callable[[], None],
        completed: Sequence[Completed] = (),
    ) -> None:
        """`check` is called between blocks of work, and raises to abandon it."""
        self._spool = spool
        self._encoder = encoder
        self._rows = rows
        self._folds = folds
        self._check = check
        self._type = record_type(encoder)
        self._crossed = [each for each in completed if each.encode_rows]
        count = 0 if (folds == TRAINING).any() else int(folds.max()) + 1
        self.fold_scores = tuple(
            encoder.span(each.item).start + score
            for each in self._crossed
            for score in each.scores
            if count
        )
        self._by_fold = np.zeros((len(folds), count, len(self.fold_scores)), np.float32)
        self._features = spool.features
        self._row_encoder = RowEncoder(encoder, spool.layout)
        self._source = signal_source(spool, encoder.inputs, rows.index)
        self._check_shapes()
        self.lengths = np.zeros(len(rows.index), np.int64)
        self._copier = None
        if self._source and encoder.signal:
            if not isinstance(self._source, WindowSignals):
                self._copier = SignalCopier(self._source, encoder.signal, spool.name_of)
            self.lengths = self._source.lengths[rows.index]
            self._check_windows()
        self.means, self.spreads = np.zeros((2, len(rows.index), *self._type["mean"].shape))
        """Of each row's signal, once `write` has run."""

    def write(self, folder: Path, seed: int | None, all_new: bool) -> tuple[ShardInfo, ...]:
        """Deal the rows at random, or in their order when there is no seed.

        `all_new` says that the encoder was learnt from other rows.
        """
        rows = len(self._rows.index)
        readings = self.lengths.sum()
        if isinstance(self._source, WindowSignals):
            readings = min(readings, self._source.readings)
        size = rows * self._type.itemsize + readings * self._type["mean"].itemsize
        count = math.ceil(size / SHARD_BYTES)
        count = min(count if count == 1 else math.ceil(count / 4) * 4, rows)  # deals evenly
        shard_of = np.arange(rows) * count // rows
        if seed is not None:
            shard_of = np.random.default_rng(seed).permutation(shard_of)
        files = [DiskArray(folder / f"shard-{index}", self._type) for index in range(count)]
        place_of = np.full(self._spool.rows, -1)
        place_of[self._rows.index] = np.arange(rows)
        block_bytes = max(_BLOCK_BYTES, len(self._features) * _COLUMN_BYTES)
        step = max(block_bytes // self._type.itemsize, 1)
        if all_new and any(item.kind == "pretrained" for item in self._encoder.inputs):
            step = min(step, _PRETRAINED_ROWS)
        for start in range(0, self._spool.rows, step):
            self._check()
            records = self._records(start, place_of[start : start + step])
            shards = shard_of[records["place"]]
            for index in np.flatnonzero(np.bincount(shards)):
                files[index].append(_taken(records, np.flatnonzero(shards == index)))
        return tuple(map(self._finish, files))

    def warnings(self) -> list[Notice]:
        """Return what there is to say about the signals that `write` copied."""
        return self._copier.warnings() if self._copier else []

    def _records(self, start: int, places: np.ndarray) -> np.ndarray:
        stop = start + len(places)
        wanted = slice(None) if (places >= 0).all() else places >= 0
        places = places[wanted]
        records = np.zeros(len(places), self._type)
        if not len(places):
            return records
        records["place"] = places
        records["length"] = self.lengths[places]
        records["targets"] = self._rows.targets[places]
        records["fold"] = self._folds[places]
        records["weight"] = 1 if self._rows.weights is None else self._rows.weights[places]

        def values_of(name: str) -> Values:
            """Leave out the values of skipped rows, which must not be at fault or cost time."""
            if any(each.item.name == name and each.item.path is None for each in self._crossed):
                return [None] * (stop - start)
            values = self._features[name].values(start, stop)
            if isinstance(values, np.ndarray) or isinstance(wanted, slice):
                return values
            return [value if kept else None for value, kept in zip(values, wanted, strict=True)]

        fields = self._row_encoder.encode(stop - start, values_of)
        for name, values in fields.items():
            records[name] = values[wanted]
        fold_scores = []
        for each in self._crossed:
            assert each.encode_rows
            views = each.encode_rows(self._rows.index[places])
            records["vectors"][:, self._encoder.span(each.item)] = views[0]
            fold_scores.append(views[1:, :, each.scores])
        if self.fold_scores:
            self._by_fold[places] = np.concatenate(fold_scores, axis=2).swapaxes(0, 1)
        return records

    def _finish(self, disk: DiskArray) -> ShardInfo:
        """Put the records in canonical order, and write their signals."""
        records = disk.read()
        unordered = (np.diff(records["place"]) < 0).any()
        if unordered:
            records = _taken(records, np.argsort(records["place"]))
        places = records["place"]
        units = window_counts(records["length"], self._encoder.signal)
        held = np.bincount(records["fold"] + 1, units)[1:].astype(int)
        info = ShardInfo(disk.path.name, records.nbytes, int(units.sum()), tuple(held.tolist()))
        if self._source and self._encoder.signal:
            path = disk.path.with_name(f"{info.name}-signal")
            with path.open("wb") as file:
                self._write_signals(records, file)
                info = replace(info, signal_name=path.name, bytes=info.bytes + file.tell())
            records["mean"] = self.means[places]
            records["spread"] = self.spreads[places]
        if self.fold_scores:
            path = disk.path.with_name(f"{info.name}-scores")
            size = path.write_bytes(self._by_fold[places].tobytes())
            info = replace(info, scores_name=path.name, bytes=info.bytes + size)
        if unordered or self._source:
            disk.path.write_bytes(records.view(np.uint8).data)
        return info

    def _write_signals(self, records: np.ndarray, file: BinaryIO) -> None:
        places = records["place"]
        rows = self._rows.index[places]
        if isinstance(self._source, WindowSignals):
            written = self._source.write(rows, file)
            records["start"], self.means[places], self.spreads[places] = written
            return
        assert self._copier
        if self._encoder.stream:
            records["start"] = signal_starts(records["length"], None)
        for place, row in zip(places.tolist(), rows.tolist(), strict=True):
            self._check()
            self.means[place], self.spreads[place] = self._copier.copy(row, file)

    def _check_shapes(self) -> None:
        for item in self._encoder.in_field("vectors", "image"):
            column = self._features[item.name]
            if not isinstance(column, Arrays):
                continue
            wanted = item.shape
            if item.kind == "pretrained" and not isinstance(column, Extracted):
                wanted = Pretrained(item, column.column).extraction.shape
            for shape, code in column.shapes.items():
                if shape and shape != wanted:
                    name = self._spool.name_of(int((column.shape_codes == code).argmax()))
                    raise BadData(
                        f'"{item.name}" of {name} has shape {list(shape)}, '
                        f"and the model takes {list(wanted)}"
                    )

    def _check_windows(self) -> None:
        size = self._encoder.signal and self._encoder.signal.window_size
        if size and 0 < self.lengths.min() < size:
            name = self._spool.name_of(self._rows.index[self.lengths.argmin()])
            raise BadData(f"{name} has {self.lengths.min()} readings, and a window takes {size}")


def _taken(records: np.ndarray, index: np.ndarray) -> np.ndarray:
    """Return `records[index]`, which numpy would copy a field at a time."""
    whole = records.view(np.uint8).reshape(len(records), -1)
    return whole.take(index, axis=0).view(records.dtype)[:, 0]


def _arrays(spool: Spool, item: Input) -> Arrays:
    column = spool.features[item.name]
    if not isinstance(column, Arrays):
        raise WrongType(f'"{item.name}" must be a numeric array, not {column.column.type}')
    return column
