"""Putting readings, which come in any order, into signals, without holding them in memory."""

from __future__ import annotations

import datetime
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from pathlib import Path

import numpy as np

from pg_automl.common.errors import BadData, ProtocolError
from pg_automl.common.layout import Column, Readings
from pg_automl.data.columns import DiskArray, Spooled, Texts, lookup, read_texts
from pg_automl.data.decoding import NULL_INTEGER, read_column, read_order
from pg_automl.protocol.wire import Buffer

BLOCK_VALUES = 1 << 21
_POSTGRES_EPOCH = datetime.datetime(2000, 1, 1)
_UNIX_EPOCH = datetime.datetime(1970, 1, 1)


class ReadingsSpool:
    """A `SignalSource` made from a table with one row per reading."""

    def __init__(
        self,
        table: Readings,
        ids: Spooled,
        folder: Path,
        name_of: Callable[[int], str],
        first_validation_row: int,
    ) -> None:
        self._table = table
        self._ids = ids
        self._name_of = name_of
        self.channels = tuple(column.name for column in table.channels)
        self._block = max(BLOCK_VALUES // len(self.channels), 1)
        keys = ids.disk.read().astype(np.int64)
        self._rows = np.argsort(keys, kind="stable")
        self._keys = keys[self._rows]
        self._check_ids(first_validation_row)
        self.lengths = np.zeros(len(keys), np.int64)
        self._owners = DiskArray(folder / "owners", np.int32)
        self._order = DiskArray(folder / "order", np.int64)
        narrow = all(column.base in ("float4", "int2", "bool") for column in table.channels)
        self._values = DiskArray(folder / "values", np.float32 if narrow else np.float64)
        self._whole_order = True
        self._starts: np.ndarray | None = None

    def append(self, rows: int, buffers: Sequence[Buffer]) -> None:
        """Readings whose key is no row's id are dropped: one table may serve many sources."""
        if len(buffers) != 2 + len(self.channels):
            raise ProtocolError("a chunk of readings does not have its channels")
        if isinstance(self._ids, Texts):
            keys = lookup(self._ids.codes, read_texts(buffers[0], rows))
        else:
            keys = read_column(buffers[0], rows).astype(np.int64)
        places = np.minimum(np.searchsorted(self._keys, keys), len(self._keys) - 1)
        known = self._keys[places] == keys
        wanted = slice(None) if known.all() else known
        owners = self._rows[places[wanted]]
        times = read_order(buffers[1], rows)[wanted]
        order = _sortable(times)
        self._whole_order = times.dtype.kind == "i"
        if not self._order.size:
            self._order.dtype = order.dtype
        unordered = np.isnan(times) | (order == NULL_INTEGER)
        if unordered.any():
            name = self._name_of(owners[unordered][0])
            raise BadData(f'a reading of {name} has no "{self._table.order.name}"')
        values = np.empty((len(owners), len(self.channels)), self._values.dtype)
        for index, buffer in enumerate(buffers[2:]):
            values[:, index] = read_column(buffer, rows)[wanted]
        self.lengths += np.bincount(owners, minlength=len(self.lengths))
        self._owners.append(owners)
        self._order.append(order)
        self._values.append(values)

    def blocks(self, row: int) -> Iterator[np.ndarray]:
        if self._starts is None:
            self._starts = self._group()
        width = len(self.channels)
        start = int(self._starts[row])
        stop = start + int(self.lengths[row])
        spans = [(at, min(at + self._block, stop)) for at in range(start, stop, self._block)]
        orders = (self._order.read(max(at - 1, start), end) for at, end in spans)
        if all((order[1:] > order[:-1]).all() for order in orders):
            for at, end in spans:
                yield self._values.read(at * width, end * width).reshape(-1, width)
            return
        permutation = self._permutation(row, self._order.read(start, stop))
        for at, end in spans:
            # Mapped afresh each time, so that the pages it touches are let go again.
            dtype = self._values.dtype
            shape = (stop - start, width)
            signal = np.memmap(self._values.path, dtype, "r", start * width * dtype.itemsize, shape)
            yield np.asarray(signal[permutation[at - start : end - start]])

    def _permutation(self, row: int, order: np.ndarray) -> np.ndarray:
        permutation = np.argsort(order)
        order.sort()
        repeated = order[1:] == order[:-1]
        if repeated.any():
            column = self._table.order
            time = _shown_time(column, order[repeated.argmax()].item(), self._whole_order)
            raise BadData(
                f'{self._name_of(row)} has two readings with the same "{column.name}", {time}',
                "signal_order must give each reading of a sample its own place.",
            )
        return permutation

    def _group(self) -> np.ndarray:
        """Make each row's readings adjacent on the files, and return where they start."""
        size = self._owners.size
        width = len(self.channels)
        spans = [(at, min(at + self._block, size)) for at in range(0, size, self._block)]
        starts = np.zeros(len(self.lengths), np.int64)
        runs = 0
        previous = -1
        for at, end in spans:
            owners = self._owners.read(at, end)
            firsts = np.flatnonzero(np.diff(owners, prepend=previous))
            starts[owners[firsts]] = at + firsts
            runs = runs + len(firsts)
            previous = owners[-1]
        if runs == np.count_nonzero(self.lengths):
            return starts
        starts = np.cumsum(self.lengths) - self.lengths
        filled = starts.copy()
        order = _blank(self._order)
        values = _blank(self._values)
        for at, end in spans:
            owners = self._owners.read(at, end)
            by_owner = np.argsort(owners, kind="stable")
            counts = np.bincount(owners, minlength=len(starts))
            places = np.arange(end - at) + (filled - np.cumsum(counts) + counts)[owners[by_owner]]
            filled += counts
            np.memmap(order.path, order.dtype)[places] = self._order.read(at, end)[by_owner]
            block = self._values.read(at * width, end * width).reshape(-1, width)
            np.memmap(values.path, values.dtype, shape=(size, width))[places] = block[by_owner]
        self._order.path.unlink()
        self._values.path.unlink()
        self._order = order
        self._values = values
        return starts

    def _check_ids(self, first_validation_row: int) -> None:
        if self._keys[0] == (-1 if isinstance(self._ids, Texts) else NULL_INTEGER):
            raise BadData(f'a row has no "{self._ids.name}", so its readings cannot be found')
        repeated = self._keys[1:] == self._keys[:-1]
        if repeated.any():
            place = repeated.argmax()
            first, second = self._rows[place : place + 2]
            if first < first_validation_row <= second:
                raise BadData(
                    f"{self._name_of(first)} is in both the source and the validation table",
                    "signal_table serves both, so their ids must differ.",
                )
            raise BadData(f"{self._name_of(first)} occurs twice, so its readings are ambiguous")


def _blank(like: DiskArray) -> DiskArray:
    """A disk of zeros, really written: a full disk kills a process that fills a mapped hole."""
    disk = DiskArray(like.path.with_suffix(".grouped"), like.dtype)
    while disk.size < like.size:
        disk.append(np.zeros(min(BLOCK_VALUES, like.size - disk.size), like.dtype))
    return disk


def _sortable(order: np.ndarray) -> np.ndarray:
    """int64 values in the same order, with `NULL_INTEGER` for what is missing. Pairs stay."""
    if order.dtype.kind == "c":
        return order
    if order.dtype.kind == "i":
        return order.astype(np.int64)
    numbers = order.astype(np.float64) + 0.0  # -0.0 and 0.0 are one time
    bits = numbers.view(np.int64)
    return np.where(np.isnan(numbers), NULL_INTEGER, bits ^ ((bits >> 63) & (2**63 - 1)))


def _shown_time(column: Column, key: int | complex, whole: bool) -> str:
    """The value that `_sortable` made `key` of."""
    if isinstance(key, complex):
        return f"{(Decimal(f'{key.real:.15g}') + Decimal(repr(key.imag))).normalize():f}"
    number = key if whole else np.int64(key ^ ((key >> 63) & (2**63 - 1))).view(np.float64).item()
    if column.kind != "time":
        return str(number).removesuffix(".0")
    try:
        if whole:
            time = _POSTGRES_EPOCH + datetime.timedelta(microseconds=number)
            return f"{time}{'+00' * (column.time_type == 'timestamptz')}"
        elapsed = datetime.timedelta(seconds=number)
        return str((_UNIX_EPOCH + elapsed).date() if column.time_type == "date" else elapsed)
    except OverflowError:
        return "a time beyond the calendar"
