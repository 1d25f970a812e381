"""From a spool to shards: for a fit, which learns an encoder, and for a model that has one."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pg_automl.common.errors import BadData
from pg_automl.common.layout import Notice, Preparation
from pg_automl.common.seeds import derive
from pg_automl.data import steps
from pg_automl.data.columns import Arrays
from pg_automl.data.encoder import Encoder, Input
from pg_automl.data.features.adopting import adopted
from pg_automl.data.lessons import Segments
from pg_automl.data.rows.extraction import Backbones, Extractor
from pg_automl.data.rows.holdout import (
    RandomHoldout,
    Relatives,
    Split,
    Splitter,
    ValidationTable,
    find_relatives,
    untimed_holdout,
)
from pg_automl.data.rows.selection import Selection, select_for_fit, select_for_model
from pg_automl.data.rows.tuning import Tuner
from pg_automl.data.shards import Manifest, SelectedRows, ShardWriter
from pg_automl.data.splitting import TRAINING
from pg_automl.data.spool import Spool
from pg_automl.data.steps import Description
from pg_automl.data.values.outcomes import Outcomes
from pg_automl.models.pretrained.backbone import Backbone


class Preparer:
    """Takes a fit through the steps, and keeps their results while its plan is made.

    `describe` may be called again with other folds before `write`.
    """

    description: Description

    def __init__(
        self,
        spool: Spool,
        how: Preparation,
        seed: int,
        segments: Segments,
        trained: Encoder | None = None,
        backbones: Backbones | None = None,
    ) -> None:
        """With the encoder of a `trained` model, nothing is learnt and the rows are only split."""
        if spool.rows == spool.validation_rows:
            raise BadData("the source table has no rows")
        if spool.layout.validation and not spool.validation_rows:
            raise BadData("the validation table has no rows")
        self.notices: list[Notice] = []
        """What the user is to be told. It is complete after `write`."""
        self.resolved: dict[str, Any] = {}
        """What it has decided of the `Preparation`, for the plan to keep."""
        if trained:
            trained = adopted(trained, spool.layout, how, self.notices)
        self.spool = spool
        self.how = how
        self.seed = seed
        self.segments = segments
        self._trained = trained
        self._tuned = False
        self._relatives: Relatives | None = None
        self.selection = self.select()
        self.notices += self.selection.notices
        for column in self.spool.features.values():
            if isinstance(column, Arrays):  # its shapes decide its kind
                column.keep_shapes_of(self.selection.rows.index)
        if backbones and backbones.by_name:
            self._extract(backbones)
        self.splitter = self.choose_splitter()

    def select(self) -> Selection:
        """Choose the targets and the rows."""
        return select_for_fit(self.spool, self.how, self._trained)

    def choose_splitter(self) -> Splitter:
        """Choose how the selected rows are held out."""
        return untimed_holdout(self.spool, self.how, self.selection, derive(self.seed, "split"))

    def describe(self, folds: int, may_refit: bool = True) -> Encoder:
        """Split the rows, and find what each column becomes."""
        if folds > 1 and self._tuned:
            raise BadData("a fine-tuned backbone has seen the rows that folds would hold out")
        split = self.splitter.split(folds)
        if not may_refit:
            split = replace(split, refitted=False)
        self.description = self.describe_split(split)
        encoder = self.description.encoder
        splitter = self.splitter
        if self._relatives or encoder.tensors:
            return encoder
        # Which rows are related depends on which columns have turned out to be features.
        if isinstance(splitter, RandomHoldout | ValidationTable) and self.seeks_relatives:
            own = self._own_inputs(encoder)
            self._relatives = find_relatives(self.spool, self.how, self.selection, own)
            if self._relatives.found:
                self.splitter = replace(splitter, relatives=self._relatives)
                return self.describe(folds, may_refit)
        return encoder

    @property
    def seeks_relatives(self) -> bool:
        """Whether rows that are alike in their columns are to stay on one side."""
        return True

    def describe_split(self, split: Split) -> Description:
        """Find what each column becomes under that split."""
        return steps.describe(self.spool, self.how, self.selection, split, self._trained)

    def write(self, folder: Path, check: Callable[[], None]) -> Manifest:
        """Finish the encoder, and write the shards."""
        description = self.description
        encoding = steps.encode(self.spool, self.how, description, self.segments)
        seed = derive(self.seed, "shards")
        manifest, warnings = steps.write(self.spool, encoding, folder, seed, check)
        self.notices += [*description.split.notices, *description.notices, *encoding.notices]
        self.notices += [*self.review(), *warnings]
        return manifest

    def review(self) -> list[Notice]:
        """Name the features, and those that may leak."""
        originals = self._relatives.originals if self._relatives else None
        return steps.review(self.spool, self.description, originals)

    def fine_tune(self, device: torch.device) -> dict[str, Backbone]:
        """Return, by name, the backbones that there was time to improve on the training side."""
        self.describe(1)
        split = self.description.split
        outcomes = steps.outcomes_of(self.selection, split, np.ones(len(split.folds), bool))
        tuner = Tuner(self.spool, self._extractor, outcomes, split.folds != TRAINING)
        tuned = tuner.tune(device, derive(self.seed, "fine-tuning"))
        self.notices += tuner.notices
        self._tuned = bool(tuned)
        return tuned

    def outcomes_never_held_out(self, folds: int) -> Outcomes:
        """Return the rows that may choose features, without making the held-out score flatter."""
        split = self.splitter.split(folds)
        if isinstance(self.splitter, RandomHoldout):
            self.describe(folds)  # which finds the rows that must stay together
            split = self.description.split
        return steps.outcomes_of(self.selection, split, split.never_held_out)

    def _own_inputs(self, encoder: Encoder) -> tuple[Input, ...]:
        """Leave out those of related tables. They are chosen after the rows have been split."""
        related = self.spool.layout.related
        computed = related.names if related else set()
        return tuple(item for item in encoder.inputs if item.name not in computed)

    def _extract(self, backbones: Backbones) -> None:
        rows = self.selection.rows
        in_validation = rows.index >= self.spool.rows - self.spool.validation_rows
        strata = 2 * self.selection.strata + in_validation
        self._extractor = Extractor(self.spool, self.how, backbones, rows)
        rows = self._extractor.extract(rows, strata, derive(self.seed, "pretrained"), self.notices)
        self.selection = replace(self.selection, rows=rows)
        self.resolved["pretrained_rows"] = len(rows.index)


def prepare_for_model(
    spool: Spool,
    encoder: Encoder,
    folder: Path,
    check: Callable[[], None],
    notices: list[Notice],
    wanted: np.ndarray | None = None,
) -> Manifest:
    """Write shards of the `wanted` rows, in order. Given targets, rows without any are skipped."""
    if not spool.rows:
        return Manifest(encoder, ())
    rows = select_for_model(spool, encoder.targets, notices, wanted)
    return write_for_model(spool, encoder, folder, check, notices, rows)


def write_for_model(
    spool: Spool,
    encoder: Encoder,
    folder: Path,
    check: Callable[[], None],
    notices: list[Notice],
    rows: SelectedRows,
) -> Manifest:
    """Write shards of some rows. A row's place in them is its place in `rows.index`."""
    writer = ShardWriter(spool, encoder, rows, np.zeros(len(rows.index), np.int8), check)
    shards = writer.write(folder, None, all_new=True)
    notices += writer.warnings()
    return Manifest(encoder, shards, rows.weights is not None)
