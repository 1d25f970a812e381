"""The rows that a forecast's members are given: one for each origin, step ahead and target.

The service cuts the series into pieces, the segments compute their rows, and the service spools
them. A family for tables reads a row's features, and a forecaster reads its window.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from pg_automl.common.errors import WrongState
from pg_automl.common.families import families_that_need
from pg_automl.common.layout import Column, distinct_names
from pg_automl.common.limits import MAX_FORECASTS, check_limit
from pg_automl.common.time_steps import SECOND, Stream
from pg_automl.data.columns import Texts
from pg_automl.data.encoder import Encoder
from pg_automl.data.lessons import Segments
from pg_automl.data.shards import Manifest, record_type
from pg_automl.data.spool import Spool
from pg_automl.models.forecasters.chronos import tokens
from pg_automl.models.forecasters.forecaster import ForecasterFamily, as_corrections
from pg_automl.models.forecasters.summaries import SUMMARIES
from pg_automl.models.history import ROW, SeriesHistory
from pg_automl.models.registry import family_named
from pg_automl.tasks.forecast.base import BaseForecast
from pg_automl.tasks.forecast.computing import (
    FACTS,
    ComputedRows,
    compute_rows,
    pretrained_forecasts,
)
from pg_automl.tasks.forecast.gathering import gather_anniversaries, gather_history, gather_piece
from pg_automl.tasks.forecast.pieces import PIECE_VALUES, Piece, on_segments
from pg_automl.tasks.forecast.series import Series
from pg_automl.tasks.streams.derived import DerivedRows

Wanted = Callable[[np.ndarray], np.ndarray]
"""Masks the rows to keep, given their facts, which it may complete."""
_PRETRAINED_TOKENS = 600
"""A piece for the pretrained forecaster takes a segment a few seconds."""


class ForecastRows:
    def __init__(
        self,
        spool: Spool,
        series: Series,
        stream: Stream,
        base: BaseForecast,
        segments: Segments,
        encoder: Encoder | None = None,
    ) -> None:
        """A stored model's `encoder` says how much of each array its members read."""
        self.series = series
        self.digest = base.digest
        """Of the weights of the pretrained forecaster, once it has run."""
        self.effects: list[np.ndarray] | None = None if encoder else []
        """`ComputedRows.effects`, which only a fit keeps."""
        self._stream = stream
        self._base = base
        self._segments = segments
        self._check = spool.check
        self._widths = {item.name: item.size for item in encoder.inputs} if encoder else {}
        time = spool.layout.time
        assert time
        self._dated = time.kind == "time"

        names = [time.name, *series.features, "history", "step", "target", "calendar"]
        history, step, target, calendar = distinct_names(names)[-4:]
        columns = [Column(history, "array"), Column(step, "number"), Column(target, "text")]
        codes = {target: {column.name: index for index, column in enumerate(spool.layout.targets)}}
        if self._dated:
            columns.append(time)
        for name, feature in series.features.items():
            columns.append(feature.column if feature.is_text else Column(name, "array"))
            codes[name] = feature.codes or {}
        if base.dates:
            columns.append(Column(calendar, "array"))
        self.derived = DerivedRows(spool, columns, FACTS)
        for name, column in self.derived.spool.features.items():
            if isinstance(column, Texts):
                column.codes = codes[name]

    def add(
        self,
        origins: np.ndarray,
        steps: np.ndarray,
        wanted: Wanted,
        cleaned: Series | None = None,
        pretrained: bool = False,
    ) -> None:
        """Add the rows of ascending `origins` and their `steps`, which count from 1.

        Each window is cleaned by itself, unless it is read from the `cleaned` series.
        """
        series = self.series
        targets = len(series.targets)
        hint = "Raise stride, or give a later since, or fewer series."
        check_limit("the number of values to forecast", steps.size * targets, MAX_FORECASTS, hint)
        span = self._stream.window + int(steps.max(initial=0))
        values = span * (targets + len(series.features))
        size = PIECE_VALUES // (values + len(SUMMARIES) // 4 * steps.shape[1] * targets)
        if pretrained:
            cost = tokens(self._stream.window, int(steps.max(initial=1)), len(series.features))
            size = min(size, _PRETRAINED_TOKENS // (cost * targets))
        size = max(size, 1)
        blocks = [slice(start, start + size) for start in range(0, len(origins), size)]
        pieces = (self.piece(origins[block], steps[block], cleaned) for block in blocks)
        computed = self.compute(pieces, raw=cleaned is None, pretrained=pretrained)
        for block, rows in zip(blocks, computed, strict=True):
            self.append(rows, origins[block], steps[block], wanted)

    def piece(self, origins: np.ndarray, steps: np.ndarray, cleaned: Series | None = None) -> Piece:
        """What recurs every year may look like a shock, so it is read from the raw values."""
        self._check()
        piece = gather_piece(cleaned or self.series, origins, steps, self._stream)
        return replace(piece, anniversaries=gather_anniversaries(self.series, origins, steps))

    def compute(
        self, pieces: Iterable[Piece], raw: bool, pretrained: bool
    ) -> Iterator[ComputedRows]:
        work = functools.partial(compute_rows, self._stream, self._base, raw)
        if not pretrained:
            yield from on_segments(self._segments, work, pieces)
            return
        pieces, again = itertools.tee(pieces)
        forecast = functools.partial(pretrained_forecasts, self._stream, self._base, raw)
        for rows, (forecasts, digest) in zip(
            on_segments(self._segments, work, pieces),
            on_segments(self._segments, forecast, again),
            strict=True,
        ):
            if self.digest not in ("", digest):
                raise WrongState(
                    f"the files of {self._stream.pretrained} have changed since the fit",
                    "Restore them, or fit it again.",
                )
            self.digest = digest
            rows.facts["pretrained"] = forecasts
            yield rows

    def append(
        self, rows: ComputedRows, origins: np.ndarray, dates: np.ndarray, wanted: Wanted
    ) -> None:
        """Spool the rows of one piece. Their calendar is that of the steps ahead in `dates`."""
        self._check()
        series = self.series
        targets = len(series.targets)
        facts = rows.facts
        facts["origin"] = origins.repeat(dates.shape[1] * targets)
        columns = [rows.summaries, facts["step"], facts["target"]]
        if self._dated:
            columns.append(series.grid.times(origins, dates).repeat(targets) / SECOND)
        columns += rows.features
        if self._base.dates:
            chosen = [series.calendar.names.index(name) for name in self._base.dates]
            calendar = series.calendar.features(origins, dates)[..., chosen]
            columns.append(calendar.reshape(-1, len(chosen)).repeat(targets, 0))
        kept = wanted(facts)
        read = [
            values[kept, : self._widths.get(name)] if values.ndim > 1 else values[kept]
            for name, values in zip(self.derived.spool.features, columns, strict=True)
        ]
        self.derived.append(read, facts[kept])
        if self.effects is not None:
            self.effects.append(rows.effects[kept])

    def with_history(
        self, manifest: Manifest, folder: Path, cleaned: Series | None = None
    ) -> Manifest:
        """Write, beside each shard of these rows, what its forecasters read."""
        stream = self._stream
        shards = []
        for shard in manifest.shards:
            self._check()
            places = np.memmap(folder / shard.name, record_type(manifest.encoder), "r")["place"]
            first = int(places.min())
            facts = self.derived.facts.read(first, int(places.max()) + 1)[places - first]
            rows = np.zeros(len(facts), ROW)
            for name in ("step", "base", "unit", "pretrained"):
                rows[name] = facts[name]
            rows["held"] = self.series.held_after(facts["origin"])
            rows["usual_scale"] = self._base.scales[facts["target"]]
            history = SeriesHistory(np.empty(0), np.empty(0, bool), rows, 0, stream.horizon, 1)
            if windows_are_read():
                series = cleaned or self.series
                history = gather_history(series, facts["origin"], facts["target"], rows, stream)
            cycles = self._base.cycles
            raw = bool(cycles) and cleaned is None
            history = replace(history, season=self._base.seasons[0], cycles=cycles, raw=raw)
            path = folder / f"{shard.name}-history"
            history.save(path)
            size = shard.bytes + path.stat().st_size
            shards.append(replace(shard, bytes=size, history_name=path.name))
        return replace(manifest, shards=tuple(shards))


def windows_are_read() -> bool:
    """Say whether any family reads the values themselves. The built-in ones read summaries."""
    families = map(family_named, families_that_need("history"))
    return any(isinstance(family, ForecasterFamily) for family in families)


def true_corrections(facts: np.ndarray) -> np.ndarray:
    """Return what a member should predict for each row."""
    return as_corrections(facts["actual"], facts["base"], facts["unit"])


def is_scorable(facts: np.ndarray) -> np.ndarray:
    """Mask the rows that have both a base forecast and a true value."""
    return ~np.isnan(facts["actual"] - facts["base"])
