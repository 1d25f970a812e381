"""Preparing a detector: its split, what is normal, its detectors, and the search's rows."""

from __future__ import annotations

import functools
from collections.abc import Callable
from pathlib import Path

import numpy as np

from pg_automl.common.errors import BadData, counted
from pg_automl.common.limits import MAX_ANOMALY_COLUMNS, check_limit
from pg_automl.common.seeds import derive
from pg_automl.common.time_steps import Stream
from pg_automl.data.encoder import Target
from pg_automl.data.rows.holdout import share_of
from pg_automl.data.rows.selection import Selection
from pg_automl.models.detectors import DETECTORS, build_detector
from pg_automl.models.detectors.detector import Detector
from pg_automl.tasks.anomaly.normal import Normal
from pg_automl.tasks.anomaly.rows import AnomalyRows
from pg_automl.tasks.streams.derived import DerivedPreparer, one_thread
from pg_automl.tasks.streams.learning import sample_rows
from pg_automl.tasks.streams.timeline import Timeline

_MOST_ROWS = 100_000
"""A fifth of them sets a threshold at the highest level, 0.9998, with four scores beyond it."""
_MOST_VALUES = 1_000_000
"""Rows times channels. Each becomes eight numbers, which are held in memory."""
_DEFAULT_WINDOW = 16
"""Its mean has a quarter of a reading's noise, and still follows a fault within a few steps."""
_FEWEST_ROWS = 20
"""With fewer training rows, even one channel's spread is a guess."""
_FURTHEST_TARGET = 30.0
"""In spreads. A fault among the training rows must not dominate a member's squared error."""


class AnomalyPreparer(DerivedPreparer):
    normal: Normal
    detectors: dict[str, Detector]

    @one_thread
    def select(self) -> Selection:
        source = self.source
        channels = len(source.features)
        check_limit("the number of features", channels, MAX_ANOMALY_COLUMNS)
        timeline = None
        self.stream = None
        index = np.arange(source.rows)
        if source.layout.time:
            timeline = Timeline(source)
            self.notices += timeline.untimed_warnings() + timeline.repeat_notices()
            step = timeline.step(self.how.time_step, self.notices)
            self.stream = Stream(step, self.how.window_size or _DEFAULT_WINDOW)
            index = timeline.order[timeline.timed]
        most = min(_MOST_ROWS, _MOST_VALUES // channels)
        index = sample_rows(index, most, timeline is not None, self.notices)
        held = self._held_out(timeline)[index]
        training = int((~held).sum())
        if training < _FEWEST_ROWS:
            few = counted(training, "training row")
            raise BadData(f"{few} cannot show what is normal", "Add rows.")

        rows = AnomalyRows(source, timeline, self.stream, index)
        self.normal, summaries = rows.learn_normal(~held, self.notices)
        jobs = [functools.partial(_learn_detector, name) for name in DETECTORS]
        learnt = self.segments.learn(functools.partial(_save, summaries), jobs)
        self.detectors = dict(zip(DETECTORS, learnt, strict=True))

        derived = rows.derive(self.normal, learnt)
        target = Target(
            "expected",
            "number",
            shape=(channels,),
            center=(0.0,) * channels,
            scale=(1.0,) * channels,
        )
        values = derived.facts.read()["actual"].clip(-_FURTHEST_TARGET, _FURTHEST_TARGET)
        return self.adopt(derived, target, values, held)

    def _held_out(self, timeline: Timeline | None) -> np.ndarray:
        """Mask the latest rows of each series, since each has its own normal and so needs rows on
        both sides. Plain rows are drawn at random."""
        asked = self.held_as_asked()
        if asked is not None:
            return asked
        share = share_of(self.how)
        count = self.source.rows
        if timeline is None:
            ranks = np.random.default_rng(derive(self.seed, "split")).permutation(count)
            return ranks < share * count
        sizes = np.bincount(timeline.series)
        first_held = sizes.cumsum() - share * sizes
        held = np.empty(count, bool)
        held[timeline.order] = np.arange(count) >= first_held[timeline.series]
        return held


def _save(summaries: np.ndarray, path: Path) -> None:
    with path.open("wb") as file:
        np.save(file, summaries)


def _learn_detector(name: str, path: Path, check: Callable[[], object]) -> Detector:
    """Learn from the saved summaries. This runs on a segment."""
    summaries = np.load(path, allow_pickle=False)
    detector = build_detector(name, *summaries.shape[1:])
    for _ in detector.learn(summaries):
        check()
    return detector
