"""How far rows are from normal, and the table from which the search learns to expect them.

The distance is Mahalanobis's, to the nearest place where normal rows gather. A reading is described
by its value, and its window's mean and spread; a plain row, by its values. The search's model
predicts a reading's change from the readings before it, or a plain row from its principal axes.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterator

import numpy as np
from threadpoolctl import threadpool_limits

from pg_automl.common.errors import counted
from pg_automl.common.layout import Column, Notice
from pg_automl.common.streams import Normal, Stream, require
from pg_automl.data.spool import Spool
from pg_automl.data.streams.derived import Derived
from pg_automl.data.streams.grid import row_means
from pg_automl.data.streams.matrices import packed, unpacked
from pg_automl.data.streams.readings import learn_channel
from pg_automl.data.streams.timeline import Timeline, Windows
from pg_automl.data.values.windows import Totals

_OWN_ROWS, _MOST_SERIES = 50, 1000
"""A series with so many training rows has a normal of its own."""
_TAMED = 4.0
"""In spreads. A spike counts for no more in later rows' windows."""
_FURTHEST = 1e6
_LEAST_SPREAD, _SHRINKAGE = 0.05, 0.02
_CENTRE_ROWS, _MOST_CENTRES, _CLUSTERED_ROWS = 100, 32, 20_000
_EXPLAINED = 0.9
_BLOCK_VALUES = 1 << 20
_SUMMARIES, _FEATURES, _RECENT = 3, 4, 5


class Observed:
    """Some ascending rows of a spool, in the units of their series' normal."""

    def __init__(
        self, spool: Spool, timeline: Timeline | None, stream: Stream | None, rows: np.ndarray
    ) -> None:
        self._spool, self._timeline, self._stream, self.rows = spool, timeline, stream, rows
        self._order = timeline.order if timeline else np.arange(spool.rows)
        self._places = timeline.places(rows) if timeline else rows

    def learn(self, training: np.ndarray, notices: list[Notice]) -> Normal:
        """`training` is over `rows`."""
        channels, series = tuple(self._spool.features), self._own_series(training)
        groups = self._groups(series)[self._places]
        in_order = np.argsort(self._places[training], kind="stable")
        in_order = np.flatnonzero(training)[in_order]
        members = [*(in_order[groups[in_order] == at] for at in range(len(series))), in_order]
        levels = np.empty((len(members), 3, len(channels)))
        for at, name in enumerate(channels):
            values = self._spool.features[name].numbers()[self._order]
            channel = learn_channel(name, values[self._places[training]], notices)
            values = channel.standardised(values) * channel.unit + channel.center
            changes = np.diff(values, prepend=np.nan)
            changes[self._timeline.first if self._timeline else 0] = np.nan
            least = 1e-3 * channel.unit
            for group, own in enumerate(self._places[each] for each in members):
                center, spread = _moments(values[own], channel.center, channel.unit)
                change = _moments(changes[own], 0.0, channel.unit)[1]
                levels[group, :, at] = center, max(spread, least), max(change, least)
        raw = np.hstack([part[0] for part in self._channels(channels, series, levels)])
        summaries = np.stack([self._usual(raw[own]) for own in members])
        mean, spread = summaries[groups[training]].swapaxes(0, 1)
        standard = np.nan_to_num((raw[training] - mean) / spread).clip(-2 * _TAMED, 2 * _TAMED)
        covariance = standard.T @ standard / len(standard)
        np.fill_diagonal(covariance, np.diag(covariance).clip(1) + _SHRINKAGE)
        axes = np.empty((len(channels), 0)) if self._stream else _principal_axes(covariance)
        parts = levels, summaries, covariance, _centres(standard, covariance), axes
        return Normal(channels, series, *map(packed, parts))

    def derive(self, normal: Normal) -> Derived:
        """Its facts are each row's `distance` and its `cause`; the `actual` values to predict;
        and whether what they are predicted from is `whole`."""
        count, folder = len(normal.channels), self._spool.folder
        width = _SUMMARIES if self._stream else 1
        require(normal.covariance.shape[0] == width * count, "account of normal rows")
        shape = (count, len(self.rows), width + 1 + _FEATURES * bool(self._stream))
        held = np.memmap(folder / "observed", np.float32, "w+", shape=shape)
        parts = self._channels(normal.channels, normal.series, unpacked(normal.levels))
        for at, own in enumerate(parts):
            held[at] = np.hstack(own)
        facts = np.dtype(
            [("distance", "f8"), ("cause", "i4"), ("actual", "f8", (count,)), ("whole", bool)]
        )
        derived = Derived(self._spool, [Column("context", "array")], facts)
        groups, usual = self._groups(normal.series)[self._places], unpacked(normal.summaries)
        distances, axes = _Distances(normal), unpacked(normal.axes)
        for start in range(0, len(self.rows), size := _BLOCK_VALUES // (count * shape[2]) + 1):
            self._spool.check()
            block = held[:, start : start + size].swapaxes(0, 1).astype(np.float64)
            mean, spread = usual[groups[start : start + size]].swapaxes(0, 1)
            standard = distances.completed((block[..., :width].reshape(mean.shape) - mean) / spread)
            found = np.empty(len(block), facts)
            found["distance"], furthest = distances(standard)
            found["cause"], found["actual"] = furthest // width, block[..., width]
            context = block[..., width + 1 :].reshape(len(block), -1)
            found["whole"] = ~np.isnan(context).any(axis=1)
            derived.append([context if self._stream else _tamed(standard) @ axes], found)
        return derived

    def strangers(self, normal: Normal) -> list[Notice]:
        """About series that have no normal of their own, where others do."""
        if not normal.series or not self._timeline:
            return []
        pooled = np.unique(self._timeline.series[self._groups(normal.series) == len(normal.series)])
        if not len(pooled):
            return []
        text = f"the fit saw too little of {self._timeline.describe(pooled[0])}"
        text += f" and {counted(len(pooled) - 1, 'other')}" * (len(pooled) > 1)
        return [Notice(f"{text}; such a series is set against all the training rows together")]

    def _own_series(self, training: np.ndarray) -> tuple[str | None, ...]:
        if not self._timeline or not self._spool.layout.series:
            return ()
        counts = np.bincount(self._timeline.series[self._places[training]])
        longest = np.argsort(-counts, kind="stable")[:_MOST_SERIES]
        return tuple(self._timeline.names[at] for at in sorted(longest) if counts[at] >= _OWN_ROWS)

    def _groups(self, series: tuple[str | None, ...]) -> np.ndarray:
        """For each place."""
        if not self._timeline:
            return np.full(len(self._order), len(series))
        own = {name: at for at, name in enumerate(series)}
        groups = np.array([own.get(name, len(series)) for name in self._timeline.names])
        return groups[self._timeline.series]

    def _channels(
        self, names: tuple[str, ...], series: tuple[str | None, ...], levels: np.ndarray
    ) -> Iterator[list[np.ndarray]]:
        """For each channel, (rows, columns) of: its summaries, its target, and any features."""
        places, groups, stream = self._places, self._groups(series), self._stream
        if stream and self._timeline:
            windows = Windows(self._timeline, stream)
            starts = windows.starts(places, stream.window)
            recent = windows.starts(places, min(stream.window, _RECENT))
            previous = windows.starts(places, 2)
            stops, earlier = windows.stops(places), windows.earlier_stops(places)
        for at, name in enumerate(names):
            self._spool.check()
            values = self._spool.features[name].numbers()[self._order]
            with np.errstate(over="ignore"):
                values = (values - levels[groups, 0, at]) / levels[groups, 1, at]
            values = values.clip(-_FURTHEST, _FURTHEST)
            own = values[places]
            if not stream:
                yield [own[:, None], own[:, None]]
                continue
            before = Totals(values).last(previous, earlier)
            tamed = Totals(_tamed(values))
            pace = (levels[:, 2, at] / levels[:, 1, at])[groups[places]]
            count, mean, spread = tamed.moments(starts, stops)
            # The first readings of a series say less of their window than a full one does.
            fullness = np.sqrt(np.minimum(count / stream.window, 1))
            spread = np.where(count >= max(stream.window / 2, 2), np.log(spread + pace / 4), np.nan)
            means = [tamed.moments(first, earlier)[1] for first in (recent, starts)]
            second = tamed.last(starts, np.maximum(earlier - 1, starts))
            rises = [(_tamed(before) - level) / pace for level in (second, *means)]
            yield [
                np.column_stack([own, mean * fullness, spread]),
                ((own - before) / pace)[:, None],
                _tamed(np.column_stack([before, *rises])),
            ]

    def _usual(self, raw: np.ndarray) -> np.ndarray:
        """(2, summaries), from one group's training rows in their order.

        A summary that has only drifted, and seldom come back, has yet to show its range.
        """
        raw = np.where(np.abs(raw) < _FURTHEST / 1e3, raw, np.nan)
        mean = np.nan_to_num(row_means(raw.T))
        spread = np.sqrt(np.nan_to_num(row_means(np.square(raw - mean).T), nan=1.0))
        for at in range(raw.shape[1] if self._stream else 0):
            sides = np.sign((away := raw[:, at] - mean[at])[np.abs(away) > spread[at] / 2])
            spread[at] *= 1 + 8 / max(int(np.count_nonzero(np.diff(sides))), 1) ** 2
        return np.stack([mean, spread.clip(_LEAST_SPREAD)])


class _Distances:
    def __init__(self, normal: Normal) -> None:
        self._covariance, self._centres = unpacked(normal.covariance), unpacked(normal.centres)
        require(np.linalg.eigvalsh(self._covariance)[0] > _SHRINKAGE / 2, "covariance")
        self._precision = np.linalg.inv(self._covariance)

    def completed(self, rows: np.ndarray) -> np.ndarray:
        """What is missing becomes what the rest of its row would lead one to expect."""
        missing = np.isnan(rows)
        rows, partial = np.nan_to_num(rows), np.flatnonzero(missing.any(1))
        patterns, which = np.unique(missing[partial], axis=0, return_inverse=True)
        ends = np.bincount(which).cumsum()
        for lacks, own in zip(patterns, np.split(partial[which.argsort()], ends), strict=False):
            pull = rows[own] @ self._precision[:, lacks]
            rows[np.ix_(own, lacks)] = -np.linalg.solve(self._precision[lacks][:, lacks], pull.T).T
        return rows

    def __call__(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Also the summary that would bring each row nearest, were it changed alone."""
        pulled = self._centres @ self._precision
        nearest = ((pulled * self._centres).sum(1) - 2 * rows @ pulled.T).argmin(1)
        away = rows - self._centres[nearest]
        pull = away @ self._precision
        furthest = (np.square(pull) / np.diag(self._precision)).argmax(1)
        return np.sqrt(np.maximum((pull * away).sum(1), 0)), furthest


def _tamed(values: np.ndarray) -> np.ndarray:
    return values.clip(-_TAMED, _TAMED)


def _moments(values: np.ndarray, center: float, spread: float) -> tuple[float, float]:
    """Those given, where there are no values."""
    known = values[~np.isnan(values)]
    return (float(known.mean()), float(known.std())) if len(known) else (center, spread)


def _principal_axes(covariance: np.ndarray) -> np.ndarray:
    """At most half of them, so that a row cannot simply be copied."""
    variances, axes = np.linalg.eigh(covariance)
    enough = np.searchsorted(variances[::-1].cumsum(), _EXPLAINED * variances.sum()) + 1
    return axes[:, ::-1][:, : max(min(int(enough), len(axes) // 2), 1)]


def _centres(rows: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """A small cluster is none: it may be anomalies among the training rows."""
    from sklearn.cluster import KMeans  # takes a second to import

    rows = rows[:: len(rows) // _CLUSTERED_ROWS + 1]
    count = min(max(len(rows) // _CENTRE_ROWS, 1), _MOST_CENTRES)
    whitened = np.linalg.solve(np.linalg.cholesky(covariance), rows.T).T
    # It warns where there are fewer distinct rows than clusters.
    with warnings.catch_warnings(action="ignore"), threadpool_limits(1, "openmp"):
        clusters = KMeans(count, n_init=1, max_iter=30, random_state=0).fit_predict(whitened)
    common = np.flatnonzero(np.bincount(clusters) >= len(rows) / count / 4)
    return np.stack([rows[clusters == cluster].mean(0) for cluster in common])
