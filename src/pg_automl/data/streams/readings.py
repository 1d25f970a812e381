"""A class or a number for each reading: each channel becomes its window, or summaries of it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from pg_automl.common.layout import Notice
from pg_automl.common.streams import Step, Stream
from pg_automl.data.columns import Spooled
from pg_automl.data.kinds.history import Summaries
from pg_automl.data.kinds.window import Readings
from pg_automl.data.probe import out_of_fold
from pg_automl.data.scaling import moments, scalar_scaling
from pg_automl.data.spool import Spool
from pg_automl.data.streams.timeline import Timeline, Windows
from pg_automl.data.values.outliers import READING_ROOM
from pg_automl.data.values.windows import Channel, Totals, spans_of

_WINDOWS = (1, 4, 16, 64, 256, 1024)
"""Each has the spans of the one before it, and one more."""
_PROBED_CHANNELS, _PROBED_TARGETS, _PROBE_FOLDS = 40, 4, 3
_NUMERIC = ("number", "integer", "boolean")
_LEAST_GAIN = 0.97
_BLOCK_ROWS = 1 << 16


def channel_columns(spool: Spool) -> dict[str, Spooled]:
    """By slot, the features that have a history: numbers and booleans, but not the time."""
    time = spool.layout.time and spool.layout.time.name
    return {
        slot: column
        for slot, column in spool.columns.items()
        if slot.startswith("feature") and column.column.kind in _NUMERIC
        if column.name != time
    }


def learn_channel(name: str, readings: np.ndarray, notices: list[Notice]) -> Channel:
    """From some training rows. Its window is yet to be chosen."""
    if not np.isfinite(readings).any():
        return Channel(0.0, 1.0, -READING_ROOM, READING_ROOM, 1)
    scaling = scalar_scaling(readings, READING_ROOM)
    notices += scaling.warnings(name)
    (low,), (high,) = scaling.low, scaling.high
    center, spread = moments(readings[(readings >= low) & (readings <= high)])
    return Channel(float(center), float(spread) or 1.0, low, high, 1)


def choose_window(
    spool: Spool, timeline: Timeline, step: Step, channels: Mapping[str, Channel],
    rows: np.ndarray, targets: np.ndarray,
) -> int:  # fmt: skip
    """By how well small boosted trees predict stretches of these training rows from the others.

    The rows are in the timeline's order. A longer window must gain in every stretch.
    """
    length = np.median(np.diff(np.flatnonzero(timeline.first), append=len(timeline.first)))
    windows = [window for window in _WINDOWS if window < 4 * length]
    probed = {slot: replace(c, window=windows[-1]) for slot, c in channels.items()}
    probed = dict(list(probed.items())[:_PROBED_CHANNELS])
    stream = Stream(step, windows[-1])
    parts = [np.vstack(list(b)) for _, b in _summaries(spool, timeline, stream, probed, rows)]
    if not parts or len(rows) < 10 * _PROBE_FOLDS:
        return 1
    folds = np.arange(len(rows)) * _PROBE_FOLDS // len(rows)
    targets = targets.T[:_PROBED_TARGETS]
    best, least = 0, np.full(_PROBE_FOLDS, np.inf)
    for index in range(len(windows)):
        spool.check()
        features = np.hstack([part[:, : 1 + 3 * index] for part in parts])
        predictions = out_of_fold(features, folds, targets, max_bin=31, feature_fraction=0.5)
        errors = np.bincount(folds, np.square(predictions - targets).sum(0))
        if errors.sum() < _LEAST_GAIN * least.sum() and (errors <= least).all():
            best, least = index, errors
        elif index > best + 2:
            break
    return windows[best]


def summarise(
    spool: Spool, timeline: Timeline, stream: Stream, channels: Mapping[str, Channel],
    rows: np.ndarray,
) -> None:  # fmt: skip
    """Put `Summaries` of some ascending rows in the place of the channels, which are by slot."""
    for slot, blocks in _summaries(spool, timeline, stream, channels, rows):
        path = spool.folder / f"{slot} summaries"
        column = Summaries(spool.columns[slot].column, path, channels[slot], rows)
        for block in blocks:
            column.disk.append(block)
        spool.columns[slot] = column


def lay_out(
    spool: Spool, timeline: Timeline, stream: Stream, channels: Mapping[str, Channel]
) -> None:
    """Put `Readings` in the place of the channels, for a family that reads whole windows."""
    windows, everywhere = Windows(timeline, stream), np.arange(spool.rows)
    starts, stops = windows.starts(everywhere, stream.window), windows.stops(everywhere)
    spans = np.empty((spool.rows, 2), np.int32 if spool.rows < 2**31 else np.int64)
    spans[timeline.order, 0] = np.maximum(starts, stops - stream.window)
    spans[timeline.order, 1] = stops
    del windows, everywhere, stops
    for slot, channel in channels.items():
        spool.check()
        values = channel.standardised(spool.columns[slot].numbers()[timeline.order])
        path = spool.folder / f"{slot} readings"
        column = spool.columns[slot] = Readings(spool.columns[slot].column, path, channel, spans)
        column.disk.append(Totals(values).filled(starts))


def _summaries(
    spool: Spool, timeline: Timeline, stream: Stream, channels: Mapping[str, Channel],
    rows: np.ndarray,
) -> Iterator[tuple[str, Iterator[np.ndarray]]]:  # fmt: skip
    """One channel is in memory at a time."""
    windows, places = Windows(timeline, stream), timeline.places(rows)
    narrow = np.min_scalar_type(spool.rows)
    stops = windows.stops(places).astype(narrow)
    starts = [windows.starts(places, span).astype(narrow) for span in spans_of(stream.window)]
    del windows

    def blocks(slot: str) -> Iterator[np.ndarray]:
        totals = Totals(channels[slot].standardised(spool.columns[slot].numbers()[timeline.order]))
        for start in range(0, len(rows), _BLOCK_ROWS):
            spool.check()
            part = slice(start, start + _BLOCK_ROWS)
            firsts = [each[part] for each in starts]
            yield totals.summaries(places[part], firsts, stops[part], stream.window)

    return ((slot, blocks(slot)) for slot in channels)
