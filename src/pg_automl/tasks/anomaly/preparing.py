"""Preparing a detector: its split, what is normal, and the rows of its search."""

from __future__ import annotations

import functools
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from pg_automl.common.errors import BadData, counted
from pg_automl.common.families import DETECTOR
from pg_automl.common.layout import Column, Notice
from pg_automl.common.limits import MAX_ANOMALY_COLUMNS, check_limit
from pg_automl.common.schema import DetectionShape
from pg_automl.common.seeds import derive
from pg_automl.common.time_steps import Stream
from pg_automl.data.encoder import Target
from pg_automl.data.probe import seeded_sample
from pg_automl.data.rows.holdout import Split, Splitter, share_of
from pg_automl.data.rows.selection import Selection
from pg_automl.data.shards import Manifest, record_type
from pg_automl.data.steps import Description
from pg_automl.models.readings import ScaledReadings
from pg_automl.tasks.anomaly.channels import learn_readers, read_labels
from pg_automl.tasks.anomaly.errors import ErrorMeasures
from pg_automl.tasks.anomaly.examples import FACTS, DetectorExamples, StretchFolds, sample_stretches
from pg_automl.tasks.anomaly.faults import plant_faults
from pg_automl.tasks.anomaly.learning import learn_normal
from pg_automl.tasks.anomaly.measures import DetectorMeasures, Measures
from pg_automl.tasks.anomaly.normal import Normal
from pg_automl.tasks.anomaly.order import ReadingOrder
from pg_automl.tasks.anomaly.windows import DEFAULT_WINDOW, choose_windows
from pg_automl.tasks.streams.derived import DerivedPreparer, DerivedRows, one_thread
from pg_automl.tasks.streams.timeline import Timeline

FEWEST_LABELS = 5
"""Fewer faulty rows cannot rank detectors or place a threshold by themselves."""
_MOST_ROWS = 45_000
"""Each is held out once, and they set a threshold at the highest level with nine beyond it."""
_MOST_VALUES = 1_500_000
"""Rows times channels. A segment holds their running totals in memory."""
_COPIED_SHARE = 8
"""Labelled faults, and the rows that stand for a new series, may each add one row to so many."""
_FEWEST_ROWS = 20
"""With fewer training rows, even one channel's spread is a guess."""
_FURTHEST_TARGET = 30.0
"""In spreads. A fault among the training rows must not dominate a member's squared error."""
_GOLDEN = (5**0.5 - 1) / 2
"""Its multiples, less their whole part, spread evenly however few they are."""


class AnomalyPreparer(DerivedPreparer):
    """Learns what is normal, and samples the readings. A subclass makes the search's rows."""

    normal: Normal
    measures: Measures
    labelled: bool
    """There are enough known faults to choose by."""

    @one_thread
    def select(self) -> Selection:
        source = self.source
        check_limit("the number of features", len(source.features), MAX_ANOMALY_COLUMNS)
        timed = self._put_in_order()
        self._facts = self._split()
        faulty = self._facts["faulty"]
        usable = timed & ~faulty
        training = int((usable & ~self._facts["held"]).sum())
        if training < _FEWEST_ROWS:
            few = counted(training, "training row")
            raise BadData(f"{few} cannot show what is normal", "Add rows.")
        learnt = usable if self._asked is None else usable & ~self._facts["held"]
        late = self._facts["position"] >= 1 - share_of(replace(self.how, validation_split=None))
        readers = learn_readers(source, self._order, learnt, late, self.notices)
        self.normal, self._fitted = learn_normal(source, readers, self._order, learnt, self.notices)
        self.notices += self.normal.notices()
        self._groups, self._channels = self.normal.means.shape
        self._most = min(_MOST_ROWS, _MOST_VALUES // self._channels)
        self._faults = np.flatnonzero(timed & faulty)
        self.labelled = len(self._faults) >= FEWEST_LABELS
        readings = self._scaled(self._fitted.groups(self._order), "own")
        return self.select_rows(readings[np.flatnonzero(usable)])

    @abstractmethod
    def select_rows(self, normal: ScaledReadings) -> Selection:
        """Make the search's rows, given all the source's normal ones."""

    def review(self) -> list[Notice]:
        return [Notice(f"features: {', '.join(reader.name for reader in self.normal.readers)}")]

    def sampled(self, normal: ScaledReadings, window: int) -> list[DetectorExamples]:
        """Return a sample of the normal rows, one of the known faults, and one for new series."""
        if self.stream:
            self.stream = replace(self.stream, window=window)
        places = sample_stretches(normal.rows, self._most, window)
        if len(places) < len(normal):
            what = "readings, each with its whole window" if self.stream else "rows"
            text = f"the fit learns from a sample: {len(places):,} of the {len(normal):,} {what}"
            self.notices.append(Notice(text, left_out=True))
        few = self._most // _COPIED_SHARE
        faults = self._examples(normal, seeded_sample(self._faults, few), len(self._faults), window)
        # No detector learns from a fault, so each may be held out anywhere.
        faults.facts["position"] = np.arange(len(faults.facts)) * _GOLDEN % 1
        faults.facts["held"] = True
        parts = [self._examples(normal, places, len(normal), window), faults]
        known = places[normal.groups[places] < self._groups - 1]
        if len(known):
            parts.append(self._as_new_series(sample_stretches(known, few, window), window))
        return parts

    def _put_in_order(self) -> np.ndarray:
        """Find the order of the readings and their step. Mask those that have a time."""
        self.stream = None
        if not self.source.layout.time:
            self._order = ReadingOrder.of_table(self.source.rows)
            return np.ones(self.source.rows, bool)
        timeline = Timeline(self.source)
        self.notices += timeline.untimed_warnings() + timeline.repeat_notices()
        step = timeline.step(self.how.time_step, self.notices)
        self.stream = Stream(step, 1, holidays=self.how.holidays)
        self._order = ReadingOrder.of_stream(timeline, self.stream)
        if self.how.holidays and not self._order.calendar:
            raise BadData("holidays needs dates, and time_col holds plain numbers")
        return timeline.timed

    def _split(self) -> np.ndarray:
        """Return the facts of every reading. The latest of each series are the single hold-out,
        since each has its own normal and so needs rows on both sides."""
        order = self._order
        count = len(order.rows)
        facts = np.zeros(count, [(name, FACTS[name]) for name in ("position", "held", "faulty")])
        if self.stream:
            sizes = np.bincount(order.series)
            firsts = sizes.cumsum() - sizes
            facts["position"] = (np.arange(count) - firsts[order.series]) / sizes[order.series]
        else:
            ranks = np.random.default_rng(derive(self.seed, "split")).permutation(count)
            facts["position"] = ranks / count
        self._asked = self.held_as_asked()
        facts["held"] = facts["position"] >= 1 - share_of(self.how)
        if self._asked is not None:
            facts["held"] = self._asked[order.rows]
        if self.source.targets:
            facts["faulty"] = read_labels(self.source.targets[0])[order.rows]
        return facts

    def _scaled(self, groups: np.ndarray, name: str) -> ScaledReadings:
        readings = self._fitted.scale_spool(self.source, self._order, groups, name)
        return replace(readings, faulty=self._facts["faulty"])

    def _examples(
        self, readings: ScaledReadings, places: np.ndarray, total: int, window: int
    ) -> DetectorExamples:
        """Copy the readings at some places, which stand for `total` of the source's."""
        facts = self._facts_at(places)
        facts["weight"] = total / max(len(places), 1)
        return DetectorExamples(replace(readings, rows=places).with_only_history(window), facts)

    def _facts_at(self, places: np.ndarray) -> np.ndarray:
        facts = np.zeros(len(places), FACTS)
        for name in ("position", "held"):
            facts[name] = self._facts[name][places]
        return facts

    def _as_new_series(self, places: np.ndarray, window: int) -> DetectorExamples:
        """Scale some readings as those of a series that the fit has not seen will be."""
        readings = self._scaled(np.full(len(self._facts), self._groups - 1, np.int32), "new")
        copies = self._examples(readings, places, 0, window)
        copies.facts["position"] = self._order.series[places] * _GOLDEN % 1
        return copies


class DetectorPreparer(AnomalyPreparer):
    """Its search tells faults from normal rows, though each member learns only the normal ones."""

    @property
    def folded(self) -> bool:
        """Whether the caller has left the hold-out open."""
        return self._asked is None and self.how.validation_split is None

    def select_rows(self, normal: ScaledReadings) -> Selection:
        self.resolved["family"] = DETECTOR
        self._windows = self._choose_windows(normal)
        window = self._windows[-1]
        parts = self.sampled(normal, window)
        if not self.labelled:
            parts.append(self._planted(normal, window))
        self._readings, facts = DetectorExamples.joined(parts, window)
        self.notices.append(self._ranking_notice())
        measures = DetectorMeasures(self._groups, self._channels, window)
        (self.measures,) = self.segments.learn(self._readings.save, [measures.learn])
        derived = DerivedRows(self.source, [Column("group", "number")], FACTS)
        derived.append([facts["group"]], facts)
        target = Target("fault", "class", labels=("false", "true"), center=(0.0,), scale=(1.0,))
        return self.adopt(derived, target, facts["faulty"][:, None].astype(float), facts["held"])

    def choose_splitter(self) -> Splitter:
        if self._asked is not None:
            return super().choose_splitter()
        return StretchFolds(self.facts)

    def describe_split(self, split: Split) -> Description:
        description = super().describe_split(split)
        shape = DetectionShape(self._channels, self._groups, self._windows, not self.labelled)
        return replace(description, encoder=replace(description.encoder, detection=shape))

    def write(self, folder: Path, check: Callable[[], None]) -> Manifest:
        """Write, beside each shard, the readings that its detectors read."""
        manifest = super().write(folder, check)
        shards = []
        for shard in manifest.shards:
            places = np.fromfile(folder / shard.name, record_type(manifest.encoder))["place"]
            path = folder / f"{shard.name}-readings"
            self._readings[places].save(path)
            size = shard.bytes + path.stat().st_size
            shards.append(replace(shard, bytes=size, readings_name=path.name))
        return replace(manifest, shards=tuple(shards))

    def _choose_windows(self, normal: ScaledReadings) -> tuple[int, ...]:
        if not self.stream:
            return (1,)
        if self.how.window_size:
            return tuple(sorted({1, self.how.window_size}))
        return choose_windows(normal, self._order.series[normal.rows])

    def _planted(self, normal: ScaledReadings, window: int) -> DetectorExamples:
        """Plant faults in rows that will be held out."""
        if not self.folded and self._facts["held"][normal.rows].any():
            normal = normal[self._facts["held"][normal.rows]]
        series = self._order.series[normal.rows]
        readings, origins = plant_faults(normal, series, window, derive(self.seed, "faults"))
        return DetectorExamples(readings, self._facts_at(origins))

    def _ranking_notice(self) -> Notice:
        text = "detectors"
        if self.stream:
            text += f" with windows of {', '.join(map(str, self._windows))} steps"
        text += " are ranked on "
        known = counted(len(self._faults), "known fault")
        if self.labelled:
            return Notice(text + known)
        text += "faults planted in held-out rows"
        return Notice(f"{text}, as there are only {known}" if self.source.targets else text)


class PredictorPreparer(AnomalyPreparer):
    """Its search predicts each reading, with the families for tables."""

    def select_rows(self, normal: ScaledReadings) -> Selection:
        window = self.how.window_size or DEFAULT_WINDOW
        measures = ErrorMeasures(self._groups, self._channels, window if self.stream else None)
        parts = self.sampled(normal, measures.window if self.stream else 1)
        self.stream = self.stream and replace(self.stream, window=window)
        readings, facts = DetectorExamples.joined(parts, measures.window)
        lesson = functools.partial(measures.learn, ~facts["held"])
        (measures,) = self.segments.learn(readings.save, [lesson])
        self.measures = measures
        derived = DerivedRows(self.source, [Column("context", "array")], FACTS)
        derived.append([measures.regression.features], facts)
        channels = self._channels
        target = Target(
            "expected",
            "number",
            shape=(channels,),
            center=(0.0,) * channels,
            scale=(1.0,) * channels,
        )
        values = measures.regression.actual.clip(-_FURTHEST_TARGET, _FURTHEST_TARGET)
        selection = self.adopt(derived, target, values, facts["held"])
        measures.keep(selection.rows.index)
        return selection
