"""Preparing a fit for classes or numbers: on a plain table, on one with a time, and on a stream."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from pg_automl.common.errors import BadData, counted
from pg_automl.common.layout import Notice
from pg_automl.common.seeds import derive
from pg_automl.common.time_steps import DAY, Step, Stream
from pg_automl.data.encoder import Target
from pg_automl.data.preparing import Preparer
from pg_automl.data.probe import PROBE_ROWS, seeded_sample
from pg_automl.data.rows.holdout import LatestHoldout, RandomHoldout, Split, Splitter, share_of
from pg_automl.data.rows.selection import Selection
from pg_automl.data.steps import Description, outcomes_of
from pg_automl.data.values.windows import Channel
from pg_automl.tasks.streams.learning import cycles_only, learn_channel, sample_rows
from pg_automl.tasks.streams.timeline import Timeline
from pg_automl.tasks.supervised import channels
from pg_automl.tasks.supervised.countdown import still_running_warnings
from pg_automl.tasks.supervised.task import Classification, Regression

_LONGEST_GAP = 366 * DAY
"""An outcome seldom looks more than a year ahead."""
_MOST_READINGS = 500_000
"""That a fit learns from. Neighbouring readings say much the same."""
_MOST_CHANNEL_READINGS = 8_000_000
"""The same in rows times channels. Each has up to 17 summaries, so this is about 500 MB."""
_MOST_WINDOWS = 10_000
_MOST_WINDOW_VALUES = 32_000_000
"""These two keep an epoch to seconds, for a family that reads every step of a window."""
_FEWEST_WINDOWS = 1000
"""Such a family gets this many however long they are, since it learns little from fewer."""
_ASSUMED_WINDOW = 256
"""The sample is drawn before the window is chosen, so it is sized for this one."""
_SHORTEST_SIGNAL = 16
"""Convolutions and intervals find little shape in fewer steps."""
_SCALED_READINGS = 100_000
"""A channel's scaling is as good from this many as from all."""
FEWEST_SERIES = 5
"""With fewer series, holding out a fifth of them would hold out none."""
_STARTING_SHARE = 0.8
_STARTING_SPAN = 0.02
"""Series start together if the first share of them does so within the second of the whole span."""
_ENDING_SPAN = 0.1
"""They end apart if half of them end this share of the span before the last."""


def task_of_targets(targets: tuple[Target, ...]) -> str:
    """Name the task of a fit that left the choice to its targets."""
    return Classification.name if targets[0].kind == "class" else Regression.name


class SupervisedPreparer(Preparer):
    def select(self) -> Selection:
        selection = super().select()
        self.how = replace(self.how, task=self.how.task or task_of_targets(selection.targets))
        self.resolved["task"] = self.how.task
        return selection


class TimedPreparer(SupervisedPreparer):
    """Holds out the rows that are most like those to come: the latest, or whole series."""

    def select(self) -> Selection:
        """Keep the rows that have a time, in the order of their series and times."""
        selection = super().select()
        self._timeline = Timeline(self.spool, apart=True)
        places = self._timeline.places(selection.rows.index)
        timed = self._timeline.timed[places]
        if not timed.any():
            raise BadData("no row has both a target and a time")
        self._run_to_failure = is_run_to_failure(self._timeline)
        rows = selection.rows.at(np.flatnonzero(timed)[np.argsort(places[timed])])
        notices = (*selection.notices, *self._timeline.untimed_warnings())
        return replace(selection, rows=rows, notices=notices)

    @property
    def reason_to_hold_out_series(self) -> str | None:
        """Say why the latest rows would be a poor guide, if they would."""
        return "the series start together and end apart" if self._run_to_failure else None

    def choose_splitter(self) -> Splitter:
        layout = self.spool.layout
        if layout.validation or layout.group:
            return super().choose_splitter()
        assert layout.time
        places = self._timeline.places(self.selection.rows.index)
        share = share_of(self.how)
        reason = self.reason_to_hold_out_series
        if reason and share:
            self.notices.append(Notice(f"{reason}, so whole series are held out"))
            series = self._timeline.series[places]
            return RandomHoldout(self.selection.strata, series, share, derive(self.seed, "split"))
        times = self._timeline.times[places]
        latest = LatestHoldout(self.selection, times, layout.time.name, share, self.how.outcome_gap)
        if self.how.validation_split is None:
            latest = latest.after_newcomers(self.spool)
        if layout.related and not latest.gap:
            return latest.with_likely_gap(_LONGEST_GAP if layout.time.kind == "time" else math.inf)
        return latest


class StreamPreparer(TimedPreparer):
    """Gives each reading the window that ends at it."""

    def select(self) -> Selection:
        selection = super().select()
        notices = [*selection.notices, *self._timeline.repeat_notices()]
        notices += still_running_warnings(self.spool, self._timeline, selection)
        features = max(len(self.spool.features), 1)
        most = min(_MOST_READINGS, _MOST_CHANNEL_READINGS // features)
        if self.how.wants_signal:
            values = (self.how.window_size or _ASSUMED_WINDOW) * features
            most = min(max(_MOST_WINDOW_VALUES // values, _FEWEST_WINDOWS), _MOST_WINDOWS)
        places = sample_rows(np.arange(len(selection.rows.index)), most, True, notices)
        return replace(selection, rows=selection.rows.at(places), notices=tuple(notices))

    def choose_splitter(self) -> Splitter:
        """The windows are learnt here too, since only training rows may have a say in them."""
        splitter = super().choose_splitter()
        split = splitter.split(1)
        index = self.selection.rows.index
        step = self._timeline.step(self.how.time_step, self.notices)
        learnt = self._learn_channels(split)
        window = self.how.window_size or self._choose_window(split, step, learnt)
        self.resolved["window_size"] = window
        self._stream = Stream(step, window)
        learnt = {slot: replace(channel, window=window) for slot, channel in learnt.items()}
        if self.how.wants_signal:
            channels.replace_by_windows(self.spool, self._timeline, self._stream, learnt)
        else:
            rows = np.sort(index)
            channels.replace_by_summaries(self.spool, self._timeline, self._stream, learnt, rows)
        del self._timeline  # it has several arrays as long as the table
        return splitter

    @property
    def seeks_relatives(self) -> bool:
        """Readings that are alike have histories that are not."""
        return False

    @property
    def learns_age(self) -> bool:
        """Whether the time is each series' age, which new series will go through too."""
        return self._run_to_failure

    @property
    def reads_whole_series(self) -> bool:
        """Whether the window that the fit chooses may be longer than its series."""
        return True

    def describe_split(self, split: Split) -> Description:
        """Only the cycles of the time count, unless it was named or is each series' age."""
        description = super().describe_split(split)
        layout = self.spool.layout
        assert layout.time
        inputs = description.encoder.inputs
        times = [item for item in inputs if item.name == layout.time.name]
        others = [item for item in inputs if item.name != layout.time.name]
        if others and not (self.learns_age or layout.chosen):
            inputs = (*others, *cycles_only(times))
        encoder = replace(description.encoder, inputs=inputs, stream=self._stream)
        return replace(description, encoder=encoder)

    def _learn_channels(self, split: Split) -> dict[str, Channel]:
        """Scale by the training rows, but take the edges from all that a refit will learn from."""
        index = self.selection.rows.index
        training = index[seeded_sample(np.flatnonzero(split.never_held_out), _SCALED_READINGS)]
        refitted = index[seeded_sample(np.flatnonzero(split.learnt), _SCALED_READINGS)]
        learnt = {}
        for slot, column in channels.channel_columns(self.spool).items():
            values = column.numbers()
            scaled = learn_channel(column.name, values[training], [])
            edged = learn_channel(column.name, values[refitted], self.notices)
            learnt[slot] = replace(scaled, low=edged.low, high=edged.high)
        return learnt

    def _choose_window(self, split: Split, step: Step, learnt: dict[str, Channel]) -> int:
        index = self.selection.rows.index
        probed = seeded_sample(np.flatnonzero(split.never_held_out), PROBE_ROWS)
        targets = outcomes_of(self.selection, split, np.ones(len(index), bool)).values(probed)
        window = channels.choose_window(
            self.spool,
            self.segments,
            self._timeline,
            step,
            learnt,
            index[probed],
            targets,
            self.reads_whole_series,
        )
        text = f"a window of {counted(window, 'step')} did best"
        if self.how.wants_signal and window < _SHORTEST_SIGNAL:
            window = _SHORTEST_SIGNAL
            text = f"the window is {window} steps"
        self.notices.append(Notice(f"{text}; window_size sets another"))
        return window


def is_run_to_failure(timeline: Timeline) -> bool:
    """Return whether the series start together and end apart, as machines run until they fail do.

    The latest rows would then be only the last days of those that lasted longest.
    """
    series = timeline.series[timeline.timed]
    times = timeline.times[timeline.timed]
    firsts = np.flatnonzero(np.diff(series, prepend=-1))
    starts = times[firsts]
    ends = times[np.append(firsts[1:], len(times)) - 1]
    span = ends.max() - starts.min()
    together = np.quantile(starts, _STARTING_SHARE) - starts.min() <= _STARTING_SPAN * span
    apart = ends.max() - np.median(ends) > _ENDING_SPAN * span
    return bool(len(firsts) >= FEWEST_SERIES and together and apart)
