"""A stream's numeric columns, each of which becomes its window or summaries of that window."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from pg_automl.common.layout import Notice
from pg_automl.common.time_steps import Step, Stream
from pg_automl.data.columns import Spooled
from pg_automl.data.encoder import Encoder
from pg_automl.data.kinds.history import Summaries, channel_of
from pg_automl.data.kinds.window import WindowColumn
from pg_automl.data.lessons import Segments
from pg_automl.data.probe import out_of_fold
from pg_automl.data.spool import Spool
from pg_automl.data.values.windows import Channel, Totals, spans_of
from pg_automl.tasks.streams.timeline import Timeline, WindowBounds

_WINDOWS = (1, 4, 16, 64, 256, 1024)
"""To choose among. Each has the spans of the one before it, and one more."""
_SUMMARIES_PER_SPAN = 3
"""Its mean, its spread and the rise above it."""
_PROBED_CHANNELS = 40
_PROBED_TARGETS = 4
_PROBE_FOLDS = 3
"""These three keep the choice of a window to a few seconds."""
_FEWEST_PROBED_ROWS = 30
"""With under ten rows in a fold, trees have no split to make."""
_LEAST_GAIN = 0.03
"""A longer window must cut the error by this share. A useless one often gains 1% by chance."""
_PATIENCE = 2
"""After this many longer windows have not gained, one more is tried."""
_BLOCK_ROWS = 1 << 16
"""Their summaries take a few megabytes."""


def channel_columns(spool: Spool) -> dict[str, Spooled]:
    """Return, by slot, the features that have a history: numbers and booleans, but not the time."""
    assert spool.layout.time
    return {
        slot: column
        for slot, column in spool.columns.items()
        if slot.startswith("feature")
        and column.column.kind in ("number", "integer", "boolean")
        and column.name != spool.layout.time.name
    }


def choose_window(
    spool: Spool,
    segments: Segments,
    timeline: Timeline,
    step: Step,
    channels: Mapping[str, Channel],
    rows: np.ndarray,
    targets: np.ndarray,
    whole_series: bool,
) -> int:
    """Choose by how well small boosted trees predict stretches of some rows from the others.

    The rows are in the timeline's order. Only the total error counts: in a stretch where nothing
    happens every window is right, and one of them is worse by chance. With `whole_series`, the
    longest that is tried holds all of a usual series.
    """
    if not channels or len(rows) < _FEWEST_PROBED_ROWS:
        return 1
    length = np.median(np.diff(np.flatnonzero(timeline.first), append=len(timeline.first)))
    fitting = sum(window < length for window in _WINDOWS)
    windows = _WINDOWS[: max(fitting + whole_series, 1)]
    slots = list(channels)[:_PROBED_CHANNELS]
    probed = {slot: replace(channels[slot], window=windows[-1]) for slot in slots}
    stream = Stream(step, windows[-1])
    parts = [
        np.vstack([*blocks]) for _, blocks in _summaries(spool, timeline, stream, probed, rows)
    ]
    folds = np.arange(len(rows)) * _PROBE_FOLDS // len(rows)
    targets = targets.T[:_PROBED_TARGETS]
    best = 0
    least_error = np.inf
    for index in range(len(windows)):
        spool.check()
        features = np.hstack([part[:, : 1 + _SUMMARIES_PER_SPAN * index] for part in parts])
        predictions = out_of_fold(
            segments, features, folds, targets, max_bin=31, feature_fraction=0.5
        )
        error = np.square(predictions - targets).sum()
        if error < (1 - _LEAST_GAIN) * least_error:
            best = index
            least_error = error
        elif index > best + _PATIENCE:
            break
    return windows[best]


def as_trained(
    spool: Spool, encoder: Encoder, since: float | None, notices: list[Notice]
) -> np.ndarray:
    """Give the spool the windows or the summaries that a model reads. Mask the rows `since`."""
    assert encoder.stream
    timeline = Timeline(spool)
    notices += timeline.untimed_warnings(kept=True) + timeline.repeat_notices()
    notices += timeline.spacing_warnings(encoder.stream.step)
    wanted = np.ones(spool.rows, bool)
    if since is not None:
        wanted[timeline.order] = timeline.since(since)
        if not wanted.any():
            return wanted
    slots = {column.name: slot for slot, column in channel_columns(spool).items()}
    items = [item for item in encoder.inputs if item.kind in ("history", "window")]
    channels = {slots[item.name]: channel_of(item) for item in items}
    if any(item.kind == "window" for item in items):
        replace_by_windows(spool, timeline, encoder.stream, channels)
    else:
        replace_by_summaries(spool, timeline, encoder.stream, channels, np.flatnonzero(wanted))
    return wanted


def replace_by_summaries(
    spool: Spool,
    timeline: Timeline,
    stream: Stream,
    channels: Mapping[str, Channel],
    rows: np.ndarray,
) -> None:
    """Put `Summaries` of some ascending rows in the place of the channels, which are by slot."""
    for slot, blocks in _summaries(spool, timeline, stream, channels, rows):
        path = spool.folder / f"{slot} summaries"
        column = Summaries(spool.columns[slot].column, path, channels[slot], rows)
        for block in blocks:
            column.disk.append(block)
        spool.columns[slot] = column


def replace_by_windows(
    spool: Spool, timeline: Timeline, stream: Stream, channels: Mapping[str, Channel]
) -> None:
    """Put `WindowColumn` in the place of the channels, for a family that reads whole windows."""
    bounds = WindowBounds(timeline, stream)
    places = np.arange(spool.rows)
    starts = bounds.starts(places, stream.window)
    stops = bounds.stops(places)
    spans = np.empty((spool.rows, 2), np.int32 if spool.rows < 2**31 else np.int64)
    spans[timeline.order, 0] = np.maximum(starts, stops - stream.window)
    spans[timeline.order, 1] = stops
    del bounds, places, stops  # each is as long as the table
    for slot, channel in channels.items():
        spool.check()
        values = channel.standardised(spool.columns[slot].numbers()[timeline.order])
        path = spool.folder / f"{slot} readings"
        column = WindowColumn(spool.columns[slot].column, path, channel, spans)
        column.disk.append(Totals(values).filled(starts))
        spool.columns[slot] = column


def _summaries(
    spool: Spool,
    timeline: Timeline,
    stream: Stream,
    channels: Mapping[str, Channel],
    rows: np.ndarray,
) -> Iterator[tuple[str, Iterator[np.ndarray]]]:
    """Yield each slot with the blocks of its summaries. One channel is in memory at a time."""
    bounds = WindowBounds(timeline, stream)
    places = timeline.places(rows)
    narrow = np.min_scalar_type(spool.rows)
    stops = bounds.stops(places).astype(narrow)
    starts = [bounds.starts(places, span).astype(narrow) for span in spans_of(stream.window)]
    del bounds

    def blocks(slot: str) -> Iterator[np.ndarray]:
        totals = Totals(channels[slot].standardised(spool.columns[slot].numbers()[timeline.order]))
        for start in range(0, len(rows), _BLOCK_ROWS):
            spool.check()
            part = slice(start, start + _BLOCK_ROWS)
            firsts = [each[part] for each in starts]
            yield totals.summaries(places[part], firsts, stops[part], stream.window)

    return ((slot, blocks(slot)) for slot in channels)
