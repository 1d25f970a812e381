"""What the members of a detector are given for each row.

A detector reads summaries: each channel's value, and on a stream its window's mean and spread. A
family for tables predicts a reading's change from the readings before it, or a plain row from its
principal axes.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pg_automl.common.layout import Column, Notice
from pg_automl.common.time_steps import Stream
from pg_automl.data.spool import Spool
from pg_automl.data.values.windows import Totals
from pg_automl.models.detectors.detector import Detector
from pg_automl.models.detectors.mahalanobis import shrunk_covariance
from pg_automl.models.windows import nan_mean
from pg_automl.tasks.anomaly.normal import Normal, principal_axes
from pg_automl.tasks.streams.derived import DerivedRows
from pg_automl.tasks.streams.learning import learn_channel
from pg_automl.tasks.streams.timeline import Timeline, WindowBounds

_FEWEST_OWN_ROWS = 50
"""A series with this many training rows has a normal of its own: its spread is known to 10%."""
_MOST_SERIES = 1000
"""With a normal of their own. Each adds nine numbers for every channel to the stored model."""
_WINSORISED = 4.0
"""In spreads. A spike counts for no more than this in the windows of later rows."""
_FURTHEST = 1e6
"""In spreads. It is beyond any threshold, and its square is still finite in float32."""
_FURTHEST_NORMAL = 1e3
"""In spreads. A training value beyond it is an error of entry, and does not widen the normal."""
_LEAST_LEVEL_SPREAD = 1e-3
"""Of a channel's spread over all series. A series in which it is constant needs a unit too."""
_LEAST_SUMMARY_SPREAD = 0.05
"""A window's mean and spread may hardly vary in training, and must not alarm on a rounding."""
_DRIFT_ALLOWANCE = 8
"""A summary that crossed its mean only once has its spread widened by this many times itself."""
_RECENT_STEPS = 5
"""A reading is set against the mean of this many, as well as against its whole window."""
_STREAM_FEATURES = 4
"""For each channel: the reading before, and its rise over three earlier levels."""
_BLOCK_VALUES = 1 << 20
"""Rows are scored 8 MB at a time."""


def summaries_per_channel(stream: Stream | None) -> int:
    return 3 if stream else 1


class _ChannelRows(NamedTuple):
    """One channel's part of the rows. Each array is (rows, columns)."""

    summaries: np.ndarray
    target: np.ndarray
    features: np.ndarray


class AnomalyRows:
    """Some rows of a spool, in the units of their series' normal."""

    def __init__(
        self, spool: Spool, timeline: Timeline | None, stream: Stream | None, rows: np.ndarray
    ) -> None:
        self._spool = spool
        self._timeline = timeline
        self._stream = stream
        self._order = timeline.order if timeline else np.arange(spool.rows)
        self._places = timeline.places(rows) if timeline else rows

    def learn_normal(
        self, training: np.ndarray, notices: list[Notice]
    ) -> tuple[Normal, np.ndarray]:
        """Learn from the rows that `training` masks. Return those too, as a detector reads them."""
        channels = tuple(self._spool.features)
        series = self._long_series(training)
        groups = self._groups(series)[self._places]
        in_order = np.flatnonzero(training)[np.argsort(self._places[training], kind="stable")]
        rows_of_groups = [in_order[groups[in_order] == group] for group in range(len(series))]
        rows_of_groups.append(in_order)
        levels = np.stack([self._levels(name, rows_of_groups, notices) for name in channels], -1)

        raw = np.hstack([part.summaries for part in self._channels(channels, series, levels)])
        scalings = np.stack([self._summary_scaling(raw[rows]) for rows in rows_of_groups])
        means, spreads = scalings[groups[training]].swapaxes(0, 1)
        standard = np.nan_to_num((raw[training] - means) / spreads)
        covariance = shrunk_covariance(standard)
        axes = np.empty((len(channels), 0)) if self._stream else principal_axes(covariance)
        normal = Normal(channels, series, levels, scalings, covariance, axes)
        return normal, standard.reshape(len(standard), len(channels), -1)

    def derive(self, normal: Normal, detectors: Sequence[Detector]) -> DerivedRows:
        """Compute the rows, and have the detectors score them."""
        channels = len(normal.channels)
        width = summaries_per_channel(self._stream)
        facts_type = np.dtype(
            [
                ("scores", np.float64, (len(detectors),)),
                ("causes", np.int32, (len(detectors),)),
                ("actual", np.float64, (channels,)),  # what the search's members predict
                ("complete", np.bool_),  # none of the features that they read is missing
            ]
        )
        derived = DerivedRows(self._spool, [Column("context", "array")], facts_type)
        columns = width + 1 + (_STREAM_FEATURES if self._stream else 0)
        # Channels are computed one at a time and rows are scored whole, so they meet on disk.
        shape = (channels, len(self._places), columns)
        computed = np.memmap(self._spool.folder / "channels", np.float32, "w+", shape=shape)
        for index, part in enumerate(self._channels(normal.channels, normal.series, normal.levels)):
            computed[index] = np.hstack(part)

        groups = self._groups(normal.series)[self._places]
        size = _BLOCK_VALUES // (channels * columns) + 1
        for start in range(0, len(groups), size):
            self._spool.check()
            block = computed[:, start : start + size].swapaxes(0, 1).astype(np.float64)
            raw = block[..., :width].reshape(len(block), -1)
            summaries = normal.standardised(raw, groups[start : start + size])
            facts = np.empty(len(block), facts_type)
            for index, detector in enumerate(detectors):
                scores = detector.predict(summaries.reshape(len(block), channels, width))
                facts["scores"][:, index] = scores.sizes
                facts["causes"][:, index] = scores.causes
            facts["actual"] = block[..., width]
            if self._stream:
                features = block[..., width + 1 :].reshape(len(block), -1)
            else:
                features = _winsorised(summaries) @ normal.axes
            facts["complete"] = ~np.isnan(features).any(axis=1)
            derived.append([features], facts)
        return derived

    def unknown_series_notices(self, normal: Normal) -> list[Notice]:
        """Tell of series that have no normal of their own, where others do."""
        if not normal.series or not self._timeline:
            return []
        pooled = np.unique(self._timeline.series[self._groups(normal.series) == len(normal.series)])
        if not len(pooled):
            return []
        text = f"the fit saw too little of {self._timeline.describe(pooled)}"
        return [Notice(f"{text}; such a series is set against all the training rows together")]

    def _long_series(self, training: np.ndarray) -> tuple[str | None, ...]:
        if not self._timeline or not self._spool.layout.series:
            return ()
        counts = np.bincount(self._timeline.series[self._places[training]])
        longest = sorted(np.argsort(-counts, kind="stable")[:_MOST_SERIES])
        return tuple(self._timeline.names[n] for n in longest if counts[n] >= _FEWEST_OWN_ROWS)

    def _groups(self, series: tuple[str | None, ...]) -> np.ndarray:
        """Return the group of the reading at each place."""
        if not self._timeline:
            return np.full(len(self._order), len(series))
        numbers = {name: number for number, name in enumerate(series)}
        groups = np.array([numbers.get(name, len(series)) for name in self._timeline.names])
        return groups[self._timeline.series]

    def _levels(
        self, name: str, rows_of_groups: list[np.ndarray], notices: list[Notice]
    ) -> np.ndarray:
        """Return one channel's part of `Normal.levels`. The last group has every training row."""
        values = self._spool.features[name].numbers()[self._order]
        channel = learn_channel(name, values[self._places[rows_of_groups[-1]]], notices)
        values = values.clip(channel.low, channel.high)
        changes = np.diff(values, prepend=np.nan)
        if self._timeline:
            changes[self._timeline.first] = np.nan
        levels = np.empty((len(rows_of_groups), 3))
        for group, rows in enumerate(rows_of_groups):
            places = self._places[rows]
            levels[group, :2] = _moments(values[places]) or (channel.center, channel.unit)
            levels[group, 2] = (_moments(changes[places]) or (0.0, channel.unit))[1]
        levels[:, 1:] = levels[:, 1:].clip(_LEAST_LEVEL_SPREAD * channel.unit)
        return levels

    def _channels(
        self, names: tuple[str, ...], series: tuple[str | None, ...], levels: np.ndarray
    ) -> Iterator[_ChannelRows]:
        groups = self._groups(series)
        windows = None
        if self._stream and self._timeline:
            windows = _RowWindows(self._timeline, self._stream, self._places)
        for index, name in enumerate(names):
            self._spool.check()
            means, spreads, change_spreads = levels[:, :, index].T
            values = self._spool.features[name].numbers()[self._order]
            with np.errstate(over="ignore"):
                values = ((values - means[groups]) / spreads[groups]).clip(-_FURTHEST, _FURTHEST)
            if windows:
                yield windows.describe(values, (change_spreads / spreads)[groups[self._places]])
            else:
                own = values[self._places, None]
                yield _ChannelRows(own, own, own[:, :0])

    def _summary_scaling(self, raw: np.ndarray) -> np.ndarray:
        """Return (2, summaries): the means and the spreads of one group's rows, which are in order.

        A summary that has only drifted, and seldom come back, has yet to show its range.
        """
        raw = np.where(np.abs(raw) < _FURTHEST_NORMAL, raw, np.nan)
        means = np.nan_to_num(nan_mean(raw.T))
        offsets = (raw - means).T
        spreads = np.sqrt(np.nan_to_num(nan_mean(np.square(offsets)), nan=1.0))
        if self._stream:
            for index, own in enumerate(offsets):
                sides = np.sign(own[np.abs(own) > spreads[index] / 2])
                crossings = max(int(np.count_nonzero(np.diff(sides))), 1)
                spreads[index] *= 1 + _DRIFT_ALLOWANCE / crossings**2
        return np.stack([means, spreads.clip(_LEAST_SUMMARY_SPREAD)])


class _RowWindows:
    """The windows that end at some places, which are the same for every channel."""

    def __init__(self, timeline: Timeline, stream: Stream, places: np.ndarray) -> None:
        bounds = WindowBounds(timeline, stream)
        self._window = stream.window
        self._places = places
        self._starts = bounds.starts(places, stream.window)
        self._recent_starts = bounds.starts(places, min(stream.window, _RECENT_STEPS))
        self._previous_starts = bounds.starts(places, 2)
        self._stops = bounds.stops(places)
        self._earlier_stops = bounds.earlier_stops(places)

    def describe(self, values: np.ndarray, usual_changes: np.ndarray) -> _ChannelRows:
        """Stored models read these columns, so they cannot change without a migration."""
        own = values[self._places]
        totals = Totals(_winsorised(values))
        count, mean, spread = totals.moments(self._starts, self._stops)
        # The mean of a series' first few readings is noisier than that of a full window.
        mean *= np.sqrt(np.minimum(count / self._window, 1))
        # The logarithm makes a stuck sensor as far out as a noisy one.
        log_spread = np.log(spread + usual_changes / 4)
        log_spread[count < max(self._window / 2, 2)] = np.nan

        earlier = self._earlier_stops
        previous = Totals(values).last(self._previous_starts, earlier)
        earlier_levels = [
            totals.last(self._starts, np.maximum(earlier - 1, self._starts)),
            totals.moments(self._recent_starts, earlier)[1],
            totals.moments(self._starts, earlier)[1],
        ]
        rises = [(_winsorised(previous) - level) / usual_changes for level in earlier_levels]
        return _ChannelRows(
            summaries=np.column_stack([own, mean, log_spread]),
            target=((own - previous) / usual_changes)[:, None],
            features=_winsorised(np.column_stack([previous, *rises])),
        )


def _winsorised(values: np.ndarray) -> np.ndarray:
    return values.clip(-_WINSORISED, _WINSORISED)


def _moments(values: np.ndarray) -> tuple[float, float] | None:
    """Return the mean and the standard deviation of the known values, if there are any."""
    known = values[~np.isnan(values)]
    return (float(known.mean()), float(known.std())) if len(known) else None
