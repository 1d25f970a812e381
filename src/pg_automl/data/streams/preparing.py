"""Preparing a fit that has a time or one of the tasks of streams."""

from __future__ import annotations

import functools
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
from pg_automl.data.probe import PROBE_ROWS, Probe, evenly
from pg_automl.data.rows.extraction import Backbones
from pg_automl.data.rows.holdout import share_of
from pg_automl.data.shards import Manifest, SelectedRows
from pg_automl.data.spool import Spool
from pg_automl.data.streams import forecaster, readings
from pg_automl.data.streams.anomalies import Observed
from pg_automl.data.streams.derived import Derived, one_thread
from pg_automl.data.streams.forecasts import FURTHEST, ForecastRows, corrections, target_cells
from pg_automl.data.streams.grid import Grid
from pg_automl.data.streams.holdout import (
    FixedHoldout,
    LatestHoldout,
    SeriesHoldout,
    are_lives,
    latest,
)
from pg_automl.data.streams.timeline import Timeline
from pg_automl.data.values.outcomes import Outcomes

_MOST_READINGS, _MOST_SUMMARIES = 500_000, 8_000_000
"""That a fit learns from: in rows, and in rows times channels. Neighbours say much the same."""
_FEWEST_WINDOWS, _MOST_WINDOWS, _MOST_WINDOW_VALUES = 1000, 10_000, 32_000_000
"""Likewise, for a family that reads every step of a window."""
_SHORTEST_SIGNAL, _USUAL_SIGNAL = 16, 256
_MOST_FORECASTS = 60_000
_MOST_OBSERVED, _OBSERVED_VALUES = 100_000, 1_000_000
_ANOMALY_WINDOW = 16
_FEWEST_NORMAL = 20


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

    def _plan_holdout(self) -> None:
        spool = self._spool
        self._timeline = timeline = Timeline(spool, apart=True)
        places = timeline.places(self._rows.index)
        self._remark()
        if not (timed := timeline.timed[places]).any():
            raise BadData("no row has both a target and a time")
        self._keep(np.flatnonzero(timed)[np.argsort(places[timed])])
        self._lives = are_lives(timeline)
        if spool.layout.validation or spool.layout.group:
            super()._plan_holdout()
            return
        assert spool.layout.time
        places, share = timeline.places(self._rows.index), share_of(self._how)
        classes = self._rows.targets[:, 0].astype(int) if self._task == "classification" else None
        if self._lives and share:
            text = "the series start together and end apart, so whole series are held out"
            strata = np.zeros(len(places), int) if classes is None else classes
            seed = derive(self._seed, "split")
            self._holdout = SeriesHoldout(timeline.series[places], strata, share, seed)
            self._first_notices.append(Notice(text))
            return
        held = latest(timeline.times[places], share, spool.layout.time.name)
        self._holdout = LatestHoldout(held, timeline.times[places], self._targets[0], classes)

    @property
    def forward(self) -> bool:
        return isinstance(self._holdout, LatestHoldout) and bool(self._rows.folds.max() > 0)

    def _remark(self) -> None:
        if not self._timeline.timed.all():
            self._first_notices.append(self._timeline.remarks()[0])

    def _keep(self, places: np.ndarray) -> None:
        self._rows = self._rows.at(places)

    def _copies(self, inputs: tuple[Input, ...]) -> np.ndarray | None:
        """A row that comes again later is no leak: so will the rows to be predicted."""
        return None if isinstance(self._holdout, FixedHoldout) else super()._copies(inputs)


class ReadingsPreparer(TimedPreparer):
    """A class or a number for each reading of a stream."""

    def _plan_holdout(self) -> None:
        super()._plan_holdout()
        spool, timeline, rows, said = self._spool, self._timeline, self._rows, self._first_notices
        step = timeline.step(self._how.time_step, said)
        training = np.flatnonzero(self._holdout.folds(1, None, []) < 0)
        sample = rows.index[evenly(training, _MOST_OBSERVED)]
        channels = {
            slot: readings.learn_channel(column.name, column.numbers()[sample], said)
            for slot, column in readings.channel_columns(spool).items()
        }
        window = self._how.window_size
        if window is None:
            probed = evenly(training, PROBE_ROWS)
            related = functools.partial(self._holdout.related, None)
            outcomes = Outcomes(self._targets, rows.index, rows.targets, None, rows.folds, related)
            window = readings.choose_window(
                spool, timeline, step, channels, rows.index[probed], outcomes.values(probed)
            )
            found = f"a window of {counted(window, 'step')} did best"
            if self._how.wants_signal and window < _SHORTEST_SIGNAL:
                window, found = _SHORTEST_SIGNAL, f"the window is {_SHORTEST_SIGNAL} steps"
            said.append(Notice(f"{found}; window_size sets another"))
        self._stream, self.resolved["window_size"] = Stream(step, window), window
        channels = {slot: replace(channel, window=window) for slot, channel in channels.items()}
        if not self._how.wants_signal:
            readings.summarise(spool, timeline, self._stream, channels, np.sort(rows.index))
        else:
            readings.lay_out(spool, timeline, self._stream, channels)
        del self._timeline

    def _remark(self) -> None:
        self._first_notices += self._timeline.remarks()

    def _keep(self, places: np.ndarray) -> None:
        most = min(_MOST_READINGS, _MOST_SUMMARIES // max(len(self._spool.features), 1))
        if self._how.wants_signal:
            values = (self._how.window_size or _USUAL_SIGNAL) * max(len(self._spool.features), 1)
            most = min(max(_MOST_WINDOW_VALUES // values, _FEWEST_WINDOWS), _MOST_WINDOWS)
        super()._keep(_sample(places, most, True, self._first_notices))

    def _copies(self, inputs: tuple[Input, ...]) -> None:
        """Readings that are alike have histories that are not."""

    def _split(self, folds: int, originals: np.ndarray | None) -> tuple[Input, ...]:
        """Later times lie beyond all that was seen, so only their cycles count, unless the time is
        each series' age."""
        inputs, layout = super()._split(folds, originals), self._spool.layout
        assert layout.time
        others = tuple(item for item in inputs if item.name != layout.time.name)
        if self._lives or layout.chosen or not others:
            return inputs
        return others + _cycles_only([item for item in inputs if item not in others])

    def _completed(self, encoder: Encoder) -> Encoder:
        return replace(encoder, stream=self._stream)

    def _encoded_from(self, folds: int) -> np.ndarray:
        """A stream's scaling owes nothing to its latest rows."""
        return self._rows.folds < folds - 1 if self.forward else super()._encoded_from(folds)


class DerivedPreparer(Preparer):
    """The search learns a regression, on rows that are computed from the source's."""

    facts: np.ndarray
    """Of each of those rows."""

    def _adopt(
        self, derived: Derived, target: Target, values: np.ndarray, held: np.ndarray
    ) -> None:
        self._source, self._spool, self._task = self._spool, derived.spool, "regression"
        self._how = replace(self._how, task="regression", window_size=None, objective=None)
        kept = np.flatnonzero(~np.isnan(values).all(axis=1))
        self.facts, values, held = derived.facts.read()[kept], values[kept], held[kept]
        if held.all() or not held.any():
            raise BadData(
                "there are too few readings both to learn from some and to hold out later ones",
                "Add readings; or for a forecast, shorten the horizon.",
            )
        values = np.where(np.isnan(values[~held]).all(axis=0), 0, values)
        self._targets, self._holdout = (target,), FixedHoldout(held)
        self._rows = SelectedRows(kept, values, None, np.empty(0))

    def _plan_holdout(self) -> None:
        """`_select` has."""

    def _copies(self, inputs: tuple[Input, ...]) -> None:
        """None are sought."""

    def _scaled_targets(self, probe: Probe | None) -> tuple[Target, ...]:
        """They have been scaled already."""
        return self._targets

    def _split(self, folds: int, originals: np.ndarray | None) -> tuple[Input, ...]:
        """The first input is always kept, and as it is: its numbers are on the target's scale."""
        self._spool.layout = replace(self._spool.layout, chosen=True)
        inputs = super()._split(folds, originals)
        self.notices = list(self._first_notices)
        first = replace(inputs[0], center=(0.0,), scale=(1.0,), low=(), high=())
        return (first, *(item for item in inputs[1:] if len(item.categories) != 1))

    def _tell_features(self, encoder: Encoder) -> None:
        if names := ", ".join(self._source.features):
            self.notices.append(Notice(f"features: {names}"))

    def _held_as_asked(self) -> np.ndarray | None:
        """Over the source's rows: those of a validation table, or of some groups."""
        spool = self._spool
        if spool.layout.validation:
            return np.arange(spool.rows) >= spool.rows - spool.validation_rows
        if not spool.layout.group:
            return None
        groups, seed = spool.columns["group"].labels()[0], derive(self._seed, "split")
        holdout = SeriesHoldout(groups, np.zeros_like(groups), share_of(self._how), seed)
        return holdout.folds(1, None, []) == 0


class ForecastPreparer(DerivedPreparer):
    @one_thread
    def _select(self) -> None:
        spool, how, said = self._spool, self._how, self._first_notices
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
        self._adopt(rows.derived, target, corrections(facts)[:, None], series.held[after])

    def _series(self, grid: Grid, horizon: int) -> forecaster.Series:
        """Where there is room, at least a whole horizon is held out."""
        targets = target_cells(self._spool, grid, self._spool.rows)
        series = forecaster.Series(grid, targets, np.zeros(len(grid.steps), bool))
        if not (known := series.known).any():
            raise BadData("no row has both a target and a time")
        if (asked := self._held_as_asked()) is not None:
            held = grid.means(asked.astype(float)) > 0
        else:
            steps, share = grid.steps[known], share_of(self._how)
            cut = min(np.quantile(steps, 1 - share, method="lower"), steps.max() - horizon)
            held = grid.steps > max(cut, np.quantile(steps, min(1 - share, 0.5), method="lower"))
            count = round(float(steps.max() - grid.steps[~held].max()))
            text = f"held out: the latest {counted(count, 'step')}"
            if short := count < horizon:
                text += ", which is less than the horizon, so the furthest bands are too narrow"
            self._first_notices.append(Notice(text, warning=short))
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

    def _split(self, folds: int, originals: np.ndarray | None) -> tuple[Input, ...]:
        inputs = super()._split(folds, originals)
        times = [item for item in inputs if item.kind == "time"]
        return tuple(item for item in inputs if item not in times) + _cycles_only(times)

    def _completed(self, encoder: Encoder) -> Encoder:
        return replace(encoder, stream=self._stream, forecaster=self._forecaster)

    def write(self, folder: Path, check: Callable[[], None]) -> Manifest:
        """The stored map has learnt from the held-out steps too, unless they are another table."""
        manifest = super().write(folder, check)
        if self._source.layout.validation:
            return manifest
        return replace(manifest, encoder=replace(manifest.encoder, forecaster=self._final))


class AnomalyPreparer(DerivedPreparer):
    @one_thread
    def _select(self) -> None:
        spool, how, said = self._spool, self._how, self._first_notices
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
        self._adopt(derived, target, derived.facts.read()["actual"].clip(-FURTHEST, FURTHEST), held)

    def _latest_of_each(self, timeline: Timeline | None) -> np.ndarray:
        """Each series has its own normal, so needs rows on both sides. Plain rows are drawn."""
        share, count = share_of(self._how), self._spool.rows
        if timeline is None:
            drawn = np.random.default_rng(derive(self._seed, "split")).permutation(count)
            return drawn < share * count
        sizes, held = np.bincount(timeline.series), np.empty(count, bool)
        held[timeline.order] = np.arange(count) >= (sizes.cumsum() - share * sizes)[timeline.series]
        return held

    def _completed(self, encoder: Encoder) -> Encoder:
        return replace(encoder, stream=self._stream, normal=self._normal)


def _sample(rows: np.ndarray, most: int, windowed: bool, notices: list[Notice]) -> np.ndarray:
    if len(rows) > most:
        what = "readings, each with its whole window" if windowed else "rows"
        text = f"the fit learns from a sample: {most:,} of the {len(rows):,} {what}"
        notices.append(Notice(text, left_out=True))
    return evenly(rows, most)


def _cycles_only(times: list[Input]) -> tuple[Input, ...]:
    """Nor is a later time unusual."""
    return tuple(replace(item, trend=False, usual=(-1e300, 1e300)) for item in times if item.cycles)
