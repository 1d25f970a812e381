"""From a spool to shards: for a fit, which learns an encoder, and for a model that has one."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pg_automl.common.errors import BadData, InvalidParameter
from pg_automl.common.layout import Notice, Preparation
from pg_automl.common.schema import SignalShape, Task
from pg_automl.common.seeds import derive
from pg_automl.data.columns import Arrays
from pg_automl.data.encoder import Encoder, Input, SignalInput, Target
from pg_automl.data.features.adopting import adopted
from pg_automl.data.features.derived import derived_numbers
from pg_automl.data.features.leaks import warn_of_leaks
from pg_automl.data.features.learning import complete_inputs, describe_inputs
from pg_automl.data.kinds.vector import tensor_input
from pg_automl.data.kinds.window import WindowSignals
from pg_automl.data.probe import Probe
from pg_automl.data.rows.copies import find_copies
from pg_automl.data.rows.extraction import Backbones, Extractor
from pg_automl.data.rows.holdout import Holdout, Splitter
from pg_automl.data.rows.selection import select_for_fit, select_for_model
from pg_automl.data.rows.tuning import Tuner
from pg_automl.data.scaling import signal_range, signal_scaling
from pg_automl.data.shards import Manifest, SelectedRows, ShardWriter, signal_source, window_counts
from pg_automl.data.splitting import TRAINING
from pg_automl.data.spool import Spool
from pg_automl.data.targets.reading import split_targets
from pg_automl.data.targets.skew import scaled_target, with_log
from pg_automl.data.values.outcomes import Outcomes
from pg_automl.hyperparameters.config import KERAS
from pg_automl.models.pretrained.backbone import Backbone

_DEFAULT_WINDOW = 64
_LEAK_SAMPLE = 20_000
_SCORED_BYTES = 16 << 20


class Preparer:
    """Prepares a fit's data. `describe` may be called again with other folds before `write`."""

    _task: Task
    _targets: tuple[Target, ...]
    _rows: SelectedRows
    _holdout: Splitter
    _tuned = False

    def __init__(
        self,
        spool: Spool,
        how: Preparation,
        seed: int,
        trained: Encoder | None = None,
        backbones: Backbones | None = None,
    ) -> None:
        """With the encoder of a `trained` model, nothing is learnt and the rows are only split."""
        self._spool, self._how, self._seed = spool, how, seed
        self._first_notices: list[Notice] = []
        self.notices: list[Notice] = []
        self.resolved: dict[str, Any] = {}
        """What it has decided of the `Preparation`, for the plan to keep."""
        if spool.rows == spool.validation_rows:
            raise BadData("the source table has no rows")
        if spool.layout.validation and not spool.validation_rows:
            raise BadData("the validation table has no rows")
        self._tensors = spool.layout.packed and how.family == KERAS
        if trained:
            trained = adopted(trained, spool.layout, how, self._first_notices)
            self._how, self._tensors = replace(how, task=trained.task), trained.tensors
        self._trained = trained
        self._select()
        for column in spool.features.values():
            if isinstance(column, Arrays):  # its shapes decide its kind
                column.keep_shapes_of(self._rows.index)
        if backbones and backbones.by_name:
            self._extract(backbones)
        self._plan_holdout()

    @property
    def forward(self) -> bool:
        """`describe` made several folds, and the run of each learns only from earlier ones."""
        return False

    def fine_tune(self, device: torch.device) -> dict[str, Backbone]:
        """By name, the backbones that there was time to improve, on the training side alone."""
        self.describe(1)
        tuner = Tuner(
            self._spool, self._extractor, self._outcomes(None, all_rows=True), ~self._training
        )
        tuned = tuner.tune(device, derive(self._seed, "fine-tuning"))
        self._first_notices += tuner.notices
        self._tuned = bool(tuned)
        return tuned

    def describe(self, folds: int) -> Encoder:
        """Split the rows, and learn from the training side all but the signal's scaling."""
        if folds > 1 and self._tuned:
            raise BadData("a fine-tuned backbone has seen the rows that folds would hold out")
        spool, rows = self._spool, self._rows
        inputs = self._split(folds, None)
        # What counts as a copy depends on which columns turn out to be features.
        self._originals = self._copies(inputs)
        if self._originals is not None:
            inputs = self._split(folds, self._originals)
        training = self._training
        targets = self._scaled_targets(None)
        encoder = Encoder(self._task, inputs, targets, None, int(training.sum()), self._tensors)
        source = signal_source(spool, inputs, rows.index)
        if source:
            lengths = source.lengths[rows.index]
            signal = self._trained.signal if self._trained else None
            signal = signal or _signal(source.channels, lengths, training, self._task, self._how)
            units = window_counts(lengths, signal)[training].sum()
            encoder = replace(encoder, signal=signal, rows=max(int(units), 1))
        elif self._task == "embedding":
            raise InvalidParameter(
                "task 'embedding' needs a signal", "Give a signal_table, or an array column."
            )
        self._encoder = self._completed(encoder)
        return self._encoder

    def write(self, folder: Path, check: Callable[[], None]) -> Manifest:
        encoder, rows, training = self._encoder, self._rows, self._training
        learning = self._trained is None
        if encoder.signal and learning:
            encoder = replace(encoder, signal=self._with_range(encoder.signal, check))
        completed = []
        if learning and not self._tensors:
            outcomes = self._outcomes(self._originals)
            completed = complete_inputs(self._spool, encoder.inputs, outcomes, check)
            encoder = replace(encoder, inputs=tuple(each.item for each in completed))
        if learning:
            probe = Probe(self._spool, functools.partial(derived_numbers, self._spool, completed))
            encoder = replace(encoder, targets=self._scaled_targets(probe))
        writer = ShardWriter(self._spool, encoder, rows, check, completed)
        shards = writer.write(folder, derive(self._seed, "shards"), all_new=not learning)
        if self.forward:
            shards = tuple(replace(shard, forward=True) for shard in shards)
        if encoder.signal and learning:
            scaling = signal_scaling(
                writer.lengths[training], writer.means[training], writer.spreads[training]
            )
            signal = replace(encoder.signal, center=scaling.center, scale=scaling.scale)
            encoder = replace(encoder, signal=signal)
        self._tell_features(encoder)
        new_rows = "the validation rows" if learning else "the rows"
        self.notices += writer.warnings(new_rows, encoder.signal)
        counts: list[float] = []
        if encoder.task == "classification":
            classes = rows.targets[training, 0].astype(int)
            counts = np.bincount(classes, minlength=encoder.targets[0].head.width).tolist()
        manifest = Manifest(encoder, shards, rows.weights is not None, 1, tuple(counts))
        held = sum(shard.held_out(0) for shard in shards)
        if not held:
            return manifest
        # Scoring all of a large training set would cost a third of an iteration.
        stride = min(encoder.rows // held, manifest.bytes // _SCORED_BYTES)
        return replace(manifest, score_stride=max(stride, 1))

    def _select(self) -> None:
        self._task, self._targets, self._rows = select_for_fit(
            self._spool, self._how, self._first_notices, self._trained
        )

    def _plan_holdout(self) -> None:
        seed = derive(self._seed, "split")
        self._holdout = Holdout(self._spool, self._rows, self._task, self._how, seed)

    def _copies(self, inputs: tuple[Input, ...]) -> np.ndarray | None:
        if self._tensors:
            return None
        return find_copies(self._spool, inputs, self._rows.index, self._rows.targets)

    def _completed(self, encoder: Encoder) -> Encoder:
        """With whatever a subclass has learnt."""
        return encoder

    def _extract(self, backbones: Backbones) -> None:
        spool, rows, seed = self._spool, self._rows, derive(self._seed, "pretrained")
        held = rows.index >= spool.rows - spool.validation_rows
        strata = held + 2 * (rows.targets[:, 0] if self._task == "classification" else 0)
        self._extractor = Extractor(spool, self._how, backbones, rows)
        self._rows = self._extractor.extract(rows, strata, seed, self._first_notices)
        self.resolved["pretrained_rows"] = len(self._rows.index)

    def _split(self, folds: int, originals: np.ndarray | None) -> tuple[Input, ...]:
        """Assign the folds, and learn the inputs from the training side."""
        spool, rows, layout = self._spool, self._rows, self._spool.layout
        self.notices = list(self._first_notices)
        rows.folds = self._holdout.folds(folds, originals, self.notices)
        self._training = self._encoded_from(folds)
        if self._trained:
            return self._trained.inputs
        if self._tensors:
            divisor = layout.divisor or 1
            return tuple(tensor_input(c.name, c.shape, divisor) for c in layout.features)
        return describe_inputs(spool, self._how, self._outcomes(originals), self.notices)

    def _encoded_from(self, folds: int) -> np.ndarray:
        """The rows that the encoder learns from. Folds share one, which also serves their refit."""
        return (self._rows.folds == TRAINING) | (folds > 1)

    def _outcomes(self, originals: np.ndarray | None, all_rows: bool = False) -> Outcomes:
        rows, training = self._rows, self._training | all_rows
        return Outcomes(
            () if self._task == "embedding" else self._targets,
            rows.index[training],
            rows.targets[training],
            None if rows.weights is None else rows.weights[training],
            rows.folds[training],
            lambda: self._holdout.related(originals)[training],
            self.forward,
        )

    def _scaled_targets(self, probe: Probe | None) -> tuple[Target, ...]:
        """Only with a `probe` may they get a log scale."""
        how, rows, scaled = self._how, self._rows.index[self._training], []
        parts = split_targets(self._targets, self._rows.targets[self._training])
        for target, values in zip(self._targets, parts, strict=True):
            if self._trained:
                negative = (values < 0).any()
                scaled.append(replace(target, nonnegative=False) if negative else target)
                continue
            if probe:
                target = with_log(target, values, rows, probe, how.objective, self.notices)
            scaled.append(scaled_target(target, values))
        return tuple(scaled)

    def _with_range(self, signal: SignalInput, check: Callable[[], None]) -> SignalInput:
        rows = self._rows.index[self._training]
        source = signal_source(self._spool, self._encoder.inputs, rows)
        assert source
        if isinstance(source, WindowSignals):  # each channel has a range of its own
            return signal

        def readings() -> Iterator[np.ndarray]:
            for row in rows.tolist():
                check()
                yield from source.blocks(row)

        origin, low, high = signal_range(readings(), len(signal.channels), len(rows))
        return replace(signal, origin=origin, low=low, high=high)

    def _tell_features(self, encoder: Encoder) -> None:
        used = list(map(_described, encoder.inputs))
        if encoder.signal and self._spool.layout.readings:
            used.append(f"the signal ({', '.join(encoder.signal.channels)})")
        self.notices.append(Notice(f"features: {', '.join(used)}"))
        if len(encoder.targets) == 1 and not encoder.targets[0].shape:
            places = np.flatnonzero(self._training)
            if self._originals is not None:  # among copies, any column gives the target away
                places = places[self._originals[places] == places]
            places = places[:: len(places) // _LEAK_SAMPLE + 1]
            self.notices += warn_of_leaks(
                self._spool, encoder.inputs, encoder.targets[0],
                self._rows.targets[places, 0], self._rows.index[places],
            )  # fmt: skip


def prepare_for_model(
    spool: Spool,
    encoder: Encoder,
    folder: Path,
    check: Callable[[], None],
    notices: list[Notice],
    wanted: np.ndarray | None = None,
) -> Manifest:
    """Shards of the `wanted` rows, in their order. Given targets, rows without any are skipped."""
    if not spool.rows:
        return Manifest(encoder, ())
    rows = select_for_model(spool, encoder.targets, notices, wanted)
    writer = ShardWriter(spool, encoder, rows, check)
    shards = writer.write(folder, None, all_new=True)
    notices += writer.warnings("the rows", encoder.signal)
    return Manifest(encoder, shards, rows.weights is not None)


def _described(item: Input) -> str:
    if item.kind == "pretrained":
        return f"{item.name} ({item.state['name']})"
    return item.label + f" ({item.kind})" * (
        item.kind in ("image", "picture", "signal", "text", "tags")
    )


def _signal(
    channels: tuple[str, ...],
    lengths: np.ndarray,
    training: np.ndarray,
    task: Task,
    how: Preparation,
) -> SignalInput:
    if task != "embedding":
        low, middle, high = np.quantile(np.maximum(lengths[training], 1), [0, 0.5, 1]).tolist()
        return SignalInput(
            channels, shape=SignalShape(len(channels), int(low), int(middle), int(high))
        )
    size = how.window_size or max(min(int(lengths.min()), _DEFAULT_WINDOW), 1)
    shape = SignalShape(len(channels), size, size, size)
    return SignalInput(channels, shape=shape, window_size=size, window_step=how.window_step or size)
