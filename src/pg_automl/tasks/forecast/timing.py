"""Learning how a forecast's series keep time: the step, and what a step with no row means."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pg_automl.common.errors import BadData, InvalidParameter
from pg_automl.common.layout import Notice, Preparation
from pg_automl.common.time_steps import HOUR, Step, Stream
from pg_automl.data.spool import Spool
from pg_automl.tasks.forecast.opening_hours import STRAY_SHARE, open_steps
from pg_automl.tasks.forecast.row_steps import distinct, row_blocks
from pg_automl.tasks.streams.clock import Clock, zone_of
from pg_automl.tasks.streams.holidays import holiday_names
from pg_automl.tasks.streams.spacing import Spacing, pooled
from pg_automl.tasks.streams.timeline import Timeline, is_timed, times_of

SAMPLED_ROWS = 1_000_000
"""So many rows of whole series show the spacing, and take a fraction of a second to sort."""
_UNBROKEN = 0.8
"""Readings keep a timetable if this share of them follow the one before with no step missing."""
_COMMON_GAP = 0.25
"""Of the commonest gap's count. Where rows are absent at random, a gap of one step is no rarer
than any other; where readings only come a little early or late, it hardly occurs."""
_FEW_GAPS = 0.05
"""If fewer rows are followed by a gap, what a missing step means hardly changes a forecast."""
_FEW_ZEROS = 0.1
"""Of the gaps. A table with more rows of zero writes its zeros down."""
_ONE_OF_TWO = 0.5
"""A series that has sold both one and two of a thing has at most this ratio of least to most."""


def learn_stream(spool: Spool, how: Preparation, notices: list[Notice]) -> Stream:
    """Return all of a forecast's stream but its window, which its seasons decide."""
    assert how.horizon
    zero_filled = how.missing_steps == "zero"
    timeline = Timeline(spool, most_rows=SAMPLED_ROWS)
    times = distinct(_times_of_readings(spool, rows) for rows in row_blocks(spool))
    if not len(times):
        raise BadData("no row has both a target and a time")
    steps = _Steps(timeline, times, strays=0 if zero_filled else STRAY_SHARE)
    if how.missing_steps is None:
        _ask_if_sales(spool, timeline, steps.of_sparse_rows(how.time_step))
    step = steps.of_sales(how.time_step) if zero_filled else steps.of_readings(how.time_step)
    notices += timeline.step_notices(step, found=how.time_step is None)
    if step.open_steps:
        period = "year" if step.unit == "month" else "week"
        text = f"only {len(step.open_steps):,} of a {period}'s {step.cycle:,} steps have rows"
        notices.append(Notice(f"{text}; the others are skipped, and are not forecast"))
    if not zero_filled:
        notices += timeline.repeat_notices()
    names: tuple[str, ...] = ()
    if how.holidays is not None:
        names = holiday_names(how.holidays, Clock(step, spool.layout), times)
    return Stream(
        step,
        window=1,
        horizon=how.horizon,
        zero_filled=zero_filled,
        holidays=how.holidays,
        holiday_names=names,
        last_time=times[-1].item(),
    )


class _Steps:
    """The steps that a table could be read in."""

    def __init__(self, timeline: Timeline, times: np.ndarray, strays: float) -> None:
        self._spacing = timeline.spacing
        self._layout = timeline.layout
        self._times = times
        self._strays = strays

    def of_readings(self, given: Step | None) -> Step:
        """Return the usual step; or a shorter one, for rows such as Mondays' and Thursdays'."""
        step = self._spacing.step(given)
        finest = None if given or self._spacing.keeps(step) else self._spacing.finest_step()
        if finest:
            finest = self._with_open_steps(finest)
            if finest.open_steps and (self._spacing.whole_gaps(finest) == 1).mean() >= _UNBROKEN:
                return finest
        return self._with_open_steps(step)

    def of_sparse_rows(self, given: Step | None) -> Step:
        """Return the step in which the table would be read if its missing rows were zeros."""
        step = self._spacing.step(given)
        if self._spacing.keeps(step):
            return self._with_open_steps(step)
        if given:
            return self._with_open_steps(pooled(step))
        finest = self._finest()
        if finest:
            lengths, counts = np.unique(self._spacing.whole_gaps(finest), return_counts=True)
            if lengths[0] == 1 and counts[0] >= _COMMON_GAP * counts.max():
                return self._with_open_steps(finest)
        return self.of_readings(None)

    def of_sales(self, given: Step | None) -> Step:
        """Return the step of a table whose missing rows are zeros, so that any gap is possible."""
        step = self.of_sparse_rows(given)
        if given or self._spacing.keeps(step):
            return step
        finest = self._finest()
        if finest is None:
            raise InvalidParameter(
                "missing_steps => 'zero' needs time_step, since the rows come at uneven times",
                "With time_step => '1 day', for example, the rows of each day are added up.",
            )
        return self._with_open_steps(finest)

    def _finest(self) -> Step | None:
        """Less than an hour is the precision of the times, and no step that sales are kept in."""
        step = self._spacing.finest_step()
        return None if step and step.unit == "microsecond" and step.size < HOUR else step

    def _with_open_steps(self, step: Step) -> Step:
        """Opening hours are mostly those of the wall's clock, which steps of an hour ignore."""
        candidates = [step]
        if zone_of(self._layout) and step.cycle and not step.wall and step.size <= HOUR:
            on_wall = replace(step, wall=True)
            candidates.insert(0, on_wall if step.pooled else self._spacing.aligned(step, wall=True))
        found = []
        for candidate in candidates:
            ticks = Clock(candidate, self._layout).nearest(self._times)
            places = open_steps(candidate, ticks, self._strays)
            if places:
                found.append(replace(candidate, open_steps=places))
        return min(found, key=lambda each: len(each.open_steps), default=step)


def _times_of_readings(spool: Spool, rows: slice) -> np.ndarray:
    times = times_of(spool.columns["time"], rows.start, rows.stop)
    known = [np.isfinite(target.numbers(rows.start, rows.stop)) for target in spool.targets]
    return times[is_timed(times) & np.any(known, axis=0)]


def _ask_if_sales(spool: Spool, timeline: Timeline, step: Step) -> None:
    """Refuse to guess where many steps have no row, and the target could be zero but never is."""
    spacing: Spacing = timeline.spacing
    gaps = spacing.whole_gaps(step)
    broken = float((gaps > 1).mean()) if len(gaps) else 0.0
    if broken < _FEW_GAPS:
        return
    for target in spool.targets:
        values = target.numbers()[timeline.order]
        known = np.isfinite(values)
        if known.any() and _lacks_zeros(values[known], timeline.series[known], broken):
            raise BadData(
                f'many steps of {step} have no row, and "{target.name}" is hardly ever zero: '
                "a missing row could mean zero, or that the value is unknown",
                "Give missing_steps => 'zero' for a table of sales or events, or "
                "missing_steps => 'unknown' for one of readings.",
            )


def _lacks_zeros(values: np.ndarray, series: np.ndarray, broken: float) -> bool:
    """Return whether the values are positive, and come so near to zero that the gaps could be it.

    The more rows are followed by a gap (`broken`), the less near they need to come.
    """
    positive = values > 0
    if (values == 0).mean() > _FEW_ZEROS * broken or (values < 0).mean() > _FEW_ZEROS:
        return False
    if not positive.any():
        return False
    values = values[positive]
    if values.min() == 1 and not (values % 1).any():
        return True
    starts = np.flatnonzero(np.diff(series[positive], prepend=-1))
    ratios = np.minimum.reduceat(values, starts) / np.maximum.reduceat(values, starts)
    return bool(np.quantile(ratios, 0.25, method="lower") <= min(broken, _ONE_OF_TWO))
