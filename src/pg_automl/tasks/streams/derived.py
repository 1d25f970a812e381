"""Rows that a task computes from the readings, for its members to learn from and predict."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from pg_automl.common.errors import BadData, NotSupported
from pg_automl.common.layout import Column, Layout, Notice
from pg_automl.common.seeds import derive
from pg_automl.common.time_steps import Stream
from pg_automl.data.columns import Arrays, DiskArray, Numbers, Texts
from pg_automl.data.encoder import Input, Target
from pg_automl.data.preparing import Preparer, prepare_for_model
from pg_automl.data.rows.holdout import FixedHoldout, RandomHoldout, Split, Splitter, share_of
from pg_automl.data.rows.selection import SelectedRows, Selection
from pg_automl.data.shards import Manifest
from pg_automl.data.spool import Spool
from pg_automl.data.steps import Description
from pg_automl.tasks.workflow import FitInputs, OpenedModel

one_thread = threadpool_limits.wrap(limits=1, user_api="blas")
"""Beside busy segments, the threads of many small products spend their time waiting."""


class DerivedRows:
    """A spool of computed rows. Beside each it keeps the facts that its prediction is read with."""

    def __init__(self, source: Spool, features: list[Column], facts: np.dtype) -> None:
        layout = Layout(tuple(features), zone=source.layout.zone)
        self.spool = Spool(layout, source.folder / "derived", source.check)
        self.facts = DiskArray(self.spool.folder / "facts", facts)
        for slot, column in layout.slots().items():
            kind = {"array": Arrays, "text": Texts}.get(column.kind, Numbers)
            self.spool.columns[slot] = kind(column, self.spool.folder / slot)

    def append(self, features: list[np.ndarray], facts: np.ndarray) -> None:
        """Add some rows. A text is given as its code."""
        if not len(facts):
            return
        for column, values in zip(self.spool.columns.values(), features, strict=True):
            if isinstance(column, Arrays):
                column.append_matrix(values)
            elif isinstance(column, Texts):
                column.append_codes(values)
            else:
                column.disk.append(values)
        self.facts.append(facts)
        self.spool.rows += len(facts)

    def write_shards(self, opened: OpenedModel) -> Manifest:
        # Its notices would be of columns that the caller has never heard of.
        encoder = opened.model.encoder
        return prepare_for_model(self.spool, encoder, opened.folder, self.spool.check, notices=[])

    def predicted(
        self, opened: OpenedModel, together: int = 1
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the rows' facts and their predictions, a multiple of `together` rows at a time."""
        start = 0
        waiting = np.empty((0, opened.model.encoder.schema.outputs))
        for block in opened.predictions(self.spool):
            waiting = np.vstack([waiting, block.predictions])
            count = len(waiting) // together * together
            if count:
                yield self.facts.read(start, start + count), waiting[:count]
                start += count
                waiting = waiting[count:]


class DerivedPreparer(Preparer):
    """Its `select` computes the rows, and hands them to `adopt`."""

    stream: Stream | None
    facts: np.ndarray
    """Of each row that the search is given, by its place."""

    def __init__(self, inputs: FitInputs) -> None:
        if inputs.trained:
            raise NotSupported(f"a model for task '{inputs.how.task}' cannot be trained further")
        self.source = inputs.spool
        self.segments = inputs.segments
        super().__init__(inputs.spool, inputs.how, inputs.seed, inputs.segments)

    def adopt(
        self, derived: DerivedRows, target: Target, values: np.ndarray, held: np.ndarray
    ) -> Selection:
        """Put the computed rows in the source's place. `values` is what members should predict."""
        self.spool = derived.spool
        self.how = replace(self.how, window_size=None, objective=None)
        kept = np.flatnonzero(~np.isnan(values).all(axis=1))
        self.facts = derived.facts.read()[kept]
        self._held = held[kept]
        if self._held.all() or not self._held.any():
            raise BadData(
                "there are too few readings both to learn from some and to hold out later ones",
                "Add readings; or for a forecast, shorten the horizon.",
            )
        never_known = np.isnan(values[kept][~self._held]).all(axis=0)
        rows = SelectedRows(kept, np.where(never_known, 0, values[kept]))
        return Selection((target,), rows)

    def held_as_asked(self) -> np.ndarray | None:
        """Mask the source's rows that a validation table or `group_col` holds out, if any."""
        source = self.source
        if source.layout.validation:
            return np.arange(source.rows) >= source.rows - source.validation_rows
        if not source.layout.group:
            return None
        groups = source.columns["group"].labels()[0]
        seed = derive(self.seed, "split")
        holdout = RandomHoldout(np.zeros_like(groups), groups, share_of(self.how), seed)
        return holdout.split(1).folds == 0

    def choose_splitter(self) -> Splitter:
        return FixedHoldout(self._held)

    def describe_split(self, split: Split) -> Description:
        """The first input is always kept, and unscaled: its numbers are on the target's scale."""
        description = super().describe_split(split)
        first, *others = description.encoder.inputs
        first = replace(first, center=(0.0,), scale=(1.0,), low=(), high=())
        inputs = (first, *self.other_inputs(others))
        encoder = replace(description.encoder, inputs=inputs, stream=self.stream, derived=True)
        # Its notices are of columns that the caller has never heard of.
        return replace(description, encoder=encoder, notices=())

    def other_inputs(self, inputs: list[Input]) -> tuple[Input, ...]:
        """Return what members are to read of the inputs after the first."""
        return tuple(inputs)

    def review(self) -> list[Notice]:
        names = ", ".join(self.source.features)
        return [Notice(f"features: {names}")] if names else []
