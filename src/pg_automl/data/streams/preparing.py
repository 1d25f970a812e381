"""Preparing a fit that has a time or one of the tasks of streams."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from pg_automl.common.errors import BadData, counted
from pg_automl.common.layout import Notice, Preparation
from pg_automl.common.limits import MAX_ANOMALY_COLUMNS, check_limit
from pg_automl.common.seeds import derive
from pg_automl.common.streams import Stream
from pg_automl.data.encoder import Encoder, Input, Target
from pg_automl.data.preparing import Preparer
from pg_automl.data.probe import PROBE_ROWS, evenly
from pg_automl.data.rows.extraction import Backbones
from pg_automl.data.rows.holdout import (
    FixedHoldout,
    LatestHoldout,
    RandomHoldout,
    Split,
    Splitter,
    share_of,
)
from pg_automl.data.rows.selection import Selection
from pg_automl.data.shards import Manifest, SelectedRows
from pg_automl.data.spool import Spool
from pg_automl.data.steps import Description, outcomes_of
from pg_automl.data.streams import forecaster, readings
from pg_automl.data.streams.anomalies import Observed
from pg_automl.data.streams.derived import Derived, one_thread
from pg_automl.data.streams.forecasts import FURTHEST, ForecastRows, corrections, target_cells
from pg_automl.data.streams.grid import Grid
from pg_automl.data.streams.timeline import Timeline

_MOST_READINGS, _MOST_SUMMARIES = 500_000, 8_000_000
"""That a fit learns from: in rows, and in rows times channels. Neighbours say much the same."""
_FEWEST_WINDOWS, _MOST_WINDOWS, _MOST_WINDOW_VALUES = 1000, 10_000, 32_000_000
"""Likewise, for a family that reads every step of a window."""
_SHORTEST_SIGNAL, _USUAL_SIGNAL = 16, 256
_MOST_FORECASTS = 60_000
_MOST_OBSERVED, _OBSERVED_VALUES = 100_000, 1_000_000
_ANOMALY_WINDOW = 16
_FEWEST_NORMAL = 20
_FEWEST_LIVES = 5


def preparer_for(
    spool: Spool, how: Preparation, seed: int, trained: Encoder | None, backbones: Backbones
) -> Preparer:
    kind: type[Preparer] = Preparer
    if how.task in ("forecast", "anomaly"):
        kind = ForecastPreparer if how.task == "forecast" else AnomalyPreparer
    elif spool.layout.time:
        kind = ReadingsPreparer if spool.layout.series or how.window_size else TimedPreparer
    return kind(spool, how, seed, trained, backbones)


class TimedPreparer(Preparer):
    """A table whose latest rows are held out."""

    def choose_splitter(self) -> Splitter:
        spool = self.spool
        timeline = Timeline(spool, apart=True)
        self._timeline = timeline
        places = timeline.places(self.selection.rows.index)
        self._remark()
        timed = timeline.timed[places]
        if not timed.any():
            raise BadData("no row has both a target and a time")
        self._keep(np.flatnonzero(timed)[np.argsort(places[timed])])
        self._lives = is_run_to_failure(timeline)
        if spool.layout.validation or spool.layout.group:
            return super().choose_splitter()
        assert spool.layout.time
        places = timeline.places(self.selection.rows.index)
        share = share_of(self.how)
        if self._lives and share:
            text = "the series start together and end apart, so whole series are held out"
            self.notices.append(Notice(text))
            seed = derive(self.seed, "split")
            return RandomHoldout(self.selection.strata, timeline.series[places], share, seed)
        return LatestHoldout(self.selection, timeline.times[places], spool.layout.time.name, share)

    def _remark(self) -> None:
        if not self._timeline.timed.all():
            self.notices.append(self._timeline.remarks()[0])

    def _keep(self, places: np.ndarray) -> None:
        self.selection = replace(self.selection, rows=self.selection.rows.at(places))


class ReadingsPreparer(TimedPreparer):
    """A class or a number for each reading of a stream."""

    def choose_splitter(self) -> Splitter:
        splitter = super().choose_splitter()
        spool, timeline, rows, said = self.spool, self._timeline, self.selection.rows, self.notices
        step = timeline.step(self.how.time_step, said)
        split = splitter.split(1)
        training = np.flatnonzero(split.never_held_out)
        sample = rows.index[evenly(np.flatnonzero(split.learnt), _MOST_OBSERVED)]
        early = rows.index[evenly(training, _MOST_OBSERVED)]
        channels = {}
        for slot, column in readings.channel_columns(spool).items():
            # The refit needs the range of the latest rows, but no run may be scaled by them.
            values = column.numbers()
            ranged = readings.learn_channel(column.name, values[sample], said)
            scaled = readings.learn_channel(column.name, values[early], [])
            channels[slot] = replace(scaled, low=ranged.low, high=ranged.high)
        window = self.how.window_size
        if window is None:
            probed = evenly(training, PROBE_ROWS)
            outcomes = outcomes_of(self.selection, split, np.ones(len(rows.index), bool))
            window = readings.choose_window(
                spool, timeline, step, channels, rows.index[probed], outcomes.values(probed)
            )
            found = f"a window of {counted(window, 'step')} did best"
            if self.how.wants_signal and window < _SHORTEST_SIGNAL:
                window, found = _SHORTEST_SIGNAL, f"the window is {_SHORTEST_SIGNAL} steps"
            said.append(Notice(f"{found}; window_size sets another"))
        self._stream, self.resolved["window_size"] = Stream(step, window), window
        channels = {slot: replace(channel, window=window) for slot, channel in channels.items()}
        if not self.how.wants_signal:
            readings.summarise(spool, timeline, self._stream, channels, np.sort(rows.index))
        else:
            readings.lay_out(spool, timeline, self._stream, channels)
        del self._timeline
        return splitter

    def _remark(self) -> None:
        self.notices += self._timeline.remarks()

    def _keep(self, places: np.ndarray) -> None:
        most = min(_MOST_READINGS, _MOST_SUMMARIES // max(len(self.spool.features), 1))
        if self.how.wants_signal:
            values = (self.how.window_size or _USUAL_SIGNAL) * max(len(self.spool.features), 1)
            most = min(max(_MOST_WINDOW_VALUES // values, _FEWEST_WINDOWS), _MOST_WINDOWS)
        super()._keep(_sample(places, most, True, self.notices))

    @property
    def seeks_relatives(self) -> bool:
        """Readings that are alike have histories that are not."""
        return False

    def describe_split(self, split: Split) -> Description:
        """Later times lie beyond all that was seen, so only their cycles count, unless the time is
        each series' age."""
        description, layout = super().describe_split(split), self.spool.layout
        assert layout.time
        inputs = description.encoder.inputs
        others = tuple(item for item in inputs if item.name != layout.time.name)
        if others and not (self._lives or layout.chosen):
            inputs = others + _cycles_only([item for item in inputs if item not in others])
        encoder = replace(description.encoder, inputs=inputs, stream=self._stream)
        return replace(description, encoder=encoder)


class DerivedPreparer(Preparer):
    """The search learns a regression, on rows that are computed from the source's."""

    facts: np.ndarray
    """Of each of those rows."""

    def _adopt(
        self, derived: Derived, target: Target, values: np.ndarray, held: np.ndarray
    ) -> Selection:
        self._source, self.spool = self.spool, derived.spool
        self.spool.layout = replace(self.spool.layout, chosen=True)
        self.how = replace(self.how, task="regression", window_size=None, objective=None)
        kept = np.flatnonzero(~np.isnan(values).all(axis=1))
        self.facts, values, held = derived.facts.read()[kept], values[kept], held[kept]
        if held.all() or not held.any():
            raise BadData(
                "there are too few readings both to learn from some and to hold out later ones",
                "Add readings; or for a forecast, shorten the horizon.",
            )
        values = np.where(np.isnan(values[~held]).all(axis=0), 0, values)
        self._held = held
        return Selection("regression", (target,), SelectedRows(kept, values))

    def choose_splitter(self) -> Splitter:
        return FixedHoldout(self._held)

    def describe_split(self, split: Split) -> Description:
        """The first input is always kept, and as it is: its numbers are on the target's scale."""
        description = super().describe_split(split)
        inputs = description.encoder.inputs
        first = replace(inputs[0], center=(0.0,), scale=(1.0,), low=(), high=())
        inputs = (first, *(item for item in inputs[1:] if len(item.categories) != 1))
        encoder = self._completed(replace(description.encoder, inputs=inputs))
        return replace(description, encoder=encoder, notices=())

    def _completed(self, encoder: Encoder) -> Encoder:
        raise NotImplementedError

    def review(self) -> list[Notice]:
        names = ", ".join(self._source.features)
        return [Notice(f"features: {names}")] if names else []

    def _held_as_asked(self) -> np.ndarray | None:
        """Over the source's rows: those of a validation table, or of some groups."""
        spool = self.spool
        if spool.layout.validation:
            return np.arange(spool.rows) >= spool.rows - spool.validation_rows
        if not spool.layout.group:
            return None
        groups, seed = spool.columns["group"].labels()[0], derive(self.seed, "split")
        holdout = RandomHoldout(np.zeros_like(groups), groups, share_of(self.how), seed)
        return holdout.split(1).folds == 0


class ForecastPreparer(DerivedPreparer):
    @one_thread
    def select(self) -> Selection:
        spool, how, said = self.spool, self.how, self.notices
        assert how.horizon
        timeline = Timeline(spool)
        said += timeline.remarks()
        grid = Grid(timeline, timeline.step(how.time_step, said))
        series = self._series(grid, how.horizon)
        seasons = forecaster.choose_seasons(series)
        window = how.window_size or forecaster.default_window(series, seasons, how.horizon)
        may_rest = how.family in (None, "baseline") and not (how.shaped or spool.features)
        self._forecaster, self._final = forecaster.learn_forecaster(
            series, seasons, window, how.horizon, may_rest, spool.check
        )
        self._stream = Stream(grid.clock.step, window)
        season = f", with a season of {' and '.join(map(str, seasons))}" * (seasons != (1,))
        said.append(Notice(f"a forecast looks back {counted(window, 'step')}{season}"))
        if self._forecaster.steady:
            text = "the past did not foretell the changes, so the forecast is the latest value"
            said.append(Notice(f"{text}; family => 'auto' searches all the same"))
            self.resolved["family"] = "baseline"
        rows = ForecastRows(spool, grid, series.targets, self._stream, self._forecaster)
        self._add_sample(rows, series, seasons[0], how.horizon)
        facts = rows.derived.facts.read()
        after = np.minimum(facts["origin"] + 1, len(series.held) - 1)
        target = Target("correction", "number", center=(0.0,), scale=(1.0,))
        return self._adopt(rows.derived, target, corrections(facts)[:, None], series.held[after])

    def _series(self, grid: Grid, horizon: int) -> forecaster.Series:
        """Where there is room, at least a whole horizon is held out."""
        targets = target_cells(self.spool, grid, self.spool.rows)
        series = forecaster.Series(grid, targets, np.zeros(len(grid.steps), bool))
        if not (known := series.known).any():
            raise BadData("no row has both a target and a time")
        if (asked := self._held_as_asked()) is not None:
            held = grid.means(asked.astype(float)) > 0
        else:
            steps, share = grid.steps[known], share_of(self.how)
            cut = min(np.quantile(steps, 1 - share, method="lower"), steps.max() - horizon)
            held = grid.steps > max(cut, np.quantile(steps, min(1 - share, 0.5), method="lower"))
            count = round(float(steps.max() - grid.steps[~held].max()))
            text = f"held out: the latest {counted(count, 'step')}"
            if short := count < horizon:
                text += ", which is less than the horizon, so the furthest bands are too narrow"
            self.notices.append(Notice(text, warning=short))
        if not (known & ~held).any():
            raise BadData("no row of the source table has both a target and a time")
        return replace(series, held=held)

    def _add_sample(
        self, rows: ForecastRows, series: forecaster.Series, season: int, horizon: int
    ) -> None:
        """No training forecast reaches a held-out step, and no held-out one crosses a training
        step. The first few readings of a series are only history."""
        known, held = series.known, series.held
        least = min(max(2 * season, 8), series.length // 3)
        origins = np.flatnonzero(known & (series.grid.ages(known) > least))
        most = max(_MOST_FORECASTS // len(series.targets), 1000)
        origins, random = evenly(origins, most // min(horizon, 2)), np.random.default_rng(0)
        count = min(max(most // max(len(origins), 1), 1), horizon)
        ahead = (np.arange(count) + random.random((len(origins), 1))) * horizon // count + 1

        def wanted(facts: np.ndarray, cells: np.ndarray) -> np.ndarray:
            one_side = held[cells] == held[np.minimum(facts["origin"] + 1, len(held) - 1)]
            return one_side & ~np.isnan(facts["actual"] - facts["base"])

        rows.add(origins, ahead.astype(np.int64), wanted)

    def _completed(self, encoder: Encoder) -> Encoder:
        times = [item for item in encoder.inputs if item.kind == "time"]
        inputs = tuple(item for item in encoder.inputs if item not in times) + _cycles_only(times)
        return replace(encoder, inputs=inputs, stream=self._stream, forecaster=self._forecaster)

    def write(self, folder: Path, check: Callable[[], None]) -> Manifest:
        """The stored map has learnt from the held-out steps too, unless they are another table."""
        manifest = super().write(folder, check)
        if self._source.layout.validation:
            return manifest
        return replace(manifest, encoder=replace(manifest.encoder, forecaster=self._final))


class AnomalyPreparer(DerivedPreparer):
    @one_thread
    def select(self) -> Selection:
        spool, how, said = self.spool, self.how, self.notices
        check_limit("the number of features", len(spool.features), MAX_ANOMALY_COLUMNS)
        timeline = self._stream = None
        rows = np.arange(spool.rows)
        if spool.layout.time:
            timeline = Timeline(spool)
            said += timeline.remarks()
            step = timeline.step(how.time_step, said)
            self._stream = Stream(step, how.window_size or _ANOMALY_WINDOW)
            rows = timeline.order[timeline.timed]
        if (held := self._held_as_asked()) is None:
            held = self._latest_of_each(timeline)
        most = min(_MOST_OBSERVED, _OBSERVED_VALUES // len(spool.features))
        rows = _sample(rows, most, timeline is not None, said)
        observed = Observed(spool, timeline, self._stream, rows)
        held = held[observed.rows]
        if (few := int((~held).sum())) < _FEWEST_NORMAL:
            raise BadData(f"{counted(few, 'training row')} cannot show what is normal", "Add rows.")
        self._normal = observed.learn(~held, said)
        derived, count = observed.derive(self._normal), len(spool.features)
        target = Target("expected", "number", "", (), (count,), (0.0,) * count, (1.0,) * count)
        return self._adopt(
            derived, target, derived.facts.read()["actual"].clip(-FURTHEST, FURTHEST), held
        )

    def _latest_of_each(self, timeline: Timeline | None) -> np.ndarray:
        """Each series has its own normal, so needs rows on both sides. Plain rows are drawn."""
        share, count = share_of(self.how), self.spool.rows
        if timeline is None:
            drawn = np.random.default_rng(derive(self.seed, "split")).permutation(count)
            return drawn < share * count
        sizes, held = np.bincount(timeline.series), np.empty(count, bool)
        held[timeline.order] = np.arange(count) >= (sizes.cumsum() - share * sizes)[timeline.series]
        return held

    def _completed(self, encoder: Encoder) -> Encoder:
        return replace(encoder, stream=self._stream, normal=self._normal)


def is_run_to_failure(timeline: Timeline) -> bool:
    """Say whether the series start together and end apart, as machines run until they fail do.

    The latest rows would then be only the last days of those that lasted longest.
    """
    series, times = timeline.series[timeline.timed], timeline.times[timeline.timed]
    firsts = np.flatnonzero(np.diff(series, prepend=-1))
    starts, ends = times[firsts], times[np.append(firsts[1:], len(times)) - 1]
    span = ends.max() - starts.min()
    together = np.quantile(starts, 0.8) - starts.min() <= 0.02 * span
    apart = ends.max() - np.median(ends) > 0.1 * span
    return bool(len(firsts) >= _FEWEST_LIVES and together and apart)


def _sample(rows: np.ndarray, most: int, windowed: bool, notices: list[Notice]) -> np.ndarray:
    if len(rows) > most:
        what = "readings, each with its whole window" if windowed else "rows"
        text = f"the fit learns from a sample: {most:,} of the {len(rows):,} {what}"
        notices.append(Notice(text, left_out=True))
    return evenly(rows, most)


def _cycles_only(times: list[Input]) -> tuple[Input, ...]:
    return tuple(replace(item, trend=False) for item in times if item.cycles)
