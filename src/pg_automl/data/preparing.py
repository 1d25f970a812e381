"""From a spool to shards: for a fit, which learns an encoder, and for a model that has one."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from pg_automl.common.errors import BadData, InvalidParameter, shown, suggest
from pg_automl.common.layout import Notice, Preparation
from pg_automl.common.schema import SignalShape, Task
from pg_automl.common.seeds import derive
from pg_automl.data.columns import Integers
from pg_automl.data.encoder import Encoder, Signal
from pg_automl.data.features.leaks import warn_of_leaks
from pg_automl.data.features.learning import describe_inputs
from pg_automl.data.kinds.vector import tensor_input
from pg_automl.data.shards import Manifest, SelectedRows, ShardWriter, signal_source, window_counts
from pg_automl.data.splitting import TRAINING, assign_folds
from pg_automl.data.spool import Spool
from pg_automl.data.targets import describe_targets, target_matrix, with_scales
from pg_automl.hyperparameters.config import KERAS

_DEFAULT_SHARE = 0.2
_DEFAULT_WINDOW = 64
_LEAK_SAMPLE = 20_000
_SCORED_BYTES = 16 << 20


class Preparer:
    """Prepares a fit's data. `describe` may be called again with other folds before `write`."""

    def __init__(self, spool: Spool, how: Preparation, seed: int) -> None:
        self._spool, self._how, self._seed = spool, how, seed
        self._first_notices: list[Notice] = []
        self.notices: list[Notice] = []
        if spool.rows == spool.validation_rows:
            raise BadData("the source table has no rows")
        if spool.layout.validation and not spool.validation_rows:
            raise BadData("the validation table has no rows")
        self._task, self._targets = describe_targets(spool.targets, how.task, self._first_notices)
        targets = target_matrix(self._targets, spool.targets, spool.rows)
        index = _canonical_order(spool)
        if self._task != "embedding":
            index = _labelled(index, targets, self._first_notices)
        weights = _weights(spool, index)
        if weights is not None:
            weights /= weights.mean()  # their units must not change the learning rate
        self._rows = SelectedRows(index, targets[index], weights, np.empty(0))

    def describe(self, folds: int) -> Encoder:
        """Split the rows, and learn from the training side all but the signal's scaling."""
        spool, rows = self._spool, self._rows
        self.notices = list(self._first_notices)
        rows.folds = self._folds(folds)
        for fold in np.unique(rows.folds) if rows.weights is not None else ():
            if not rows.weights[rows.folds == fold].any():  # type: ignore[index]
                side = "training" if fold == TRAINING else "held-out"
                raise BadData(f"the weights of all {side} rows are zero")
        # With folds every row trains in most of them, and they share one scaling.
        self._training = (rows.folds == TRAINING) | (folds > 1)
        mask = np.zeros(spool.rows, bool)
        mask[rows.index[self._training]] = True
        layout = spool.layout
        if tensors := layout.divisor is not None and self._how.family == KERAS:
            inputs = tuple(
                tensor_input(c.name, c.shape, layout.divisor or 1) for c in layout.features
            )
        else:
            inputs = describe_inputs(spool, self._how, mask, self.notices)
        targets = with_scales(self._targets, rows.targets[self._training])
        encoder = Encoder(self._task, inputs, targets, None, int(self._training.sum()), tensors)
        source = signal_source(spool, inputs, rows.index)
        if source:
            lengths = source.lengths[rows.index]
            signal = _signal(source.channels, lengths, self._training, self._task, self._how)
            units = window_counts(lengths, signal)[self._training].sum()
            encoder = replace(encoder, signal=signal, rows=max(int(units), 1))
        elif self._task == "embedding":
            raise InvalidParameter(
                "task 'embedding' needs a signal", "Give a signal_table, or an array column."
            )
        self._encoder = encoder
        return encoder

    def write(self, folder: Path, check: Callable[[], None]) -> Manifest:
        encoder, rows, training = self._encoder, self._rows, self._training
        writer = ShardWriter(self._spool, encoder, rows, check, self._how.legacy)
        shards = writer.write(folder, derive(self._seed, "shards"))
        if encoder.signal:
            share = writer.lengths[training] / writer.lengths[training].sum()
            center = share @ writer.means[training]
            variance = writer.spreads[training] ** 2 + (writer.means[training] - center) ** 2
            scale = np.where(share @ variance > 0, np.sqrt(share @ variance), 1.0)
            scaling = {"center": tuple(center.tolist()), "scale": tuple(scale.tolist())}
            encoder = replace(encoder, signal=replace(encoder.signal, **scaling))  # type: ignore[arg-type]
        self._tell_features(encoder)
        self.notices += writer.drift.warnings("the validation rows")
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

    def _folds(self, folds: int) -> np.ndarray:
        spool, rows = self._spool, self._rows
        if spool.layout.validation:
            if folds > 1:
                raise InvalidParameter("folds cannot be used with data that has validation rows")
            held = rows.index >= spool.rows - spool.validation_rows
            if held.all() or not held.any():
                side = "source" if held.all() else "validation"
                raise BadData(f"no row of the {side} table has a target")
            return np.where(held, 0, TRAINING)
        strata = np.zeros(len(rows.index), np.int64)
        if self._task == "classification":
            strata = rows.targets[:, 0].astype(np.int64)
        groups = None
        if "group" in spool.columns:
            groups = spool.columns["group"].labels()[0][rows.index].astype(np.int64)
            groups[groups < 0] = -1 - np.arange((groups < 0).sum())  # NULL belongs to no group
        share = self._how.validation_split
        share = _DEFAULT_SHARE if share is None else share
        return assign_folds(strata, groups, share, folds, derive(self._seed, "split"))

    def _tell_features(self, encoder: Encoder) -> None:
        used = [
            item.name if item.kind not in ("image", "signal") else f"{item.name} ({item.kind})"
            for item in encoder.inputs
        ]
        if encoder.signal and self._spool.layout.readings:
            used.append(f"the signal ({', '.join(encoder.signal.channels)})")
        self.notices.append(Notice(f"features: {', '.join(used)}"))
        if len(encoder.targets) == 1 and not encoder.targets[0].shape:
            places = np.flatnonzero(self._training)
            places = places[:: len(places) // _LEAK_SAMPLE + 1]
            self.notices += warn_of_leaks(
                self._spool, encoder.inputs, encoder.targets[0],
                self._rows.targets[places, 0], self._rows.index[places],
            )  # fmt: skip


def prepare_for_model(
    spool: Spool, encoder: Encoder, folder: Path, check: Callable[[], None], notices: list[Notice]
) -> Manifest:
    """Shards in the source's own order. Where it has targets, rows without any are skipped."""
    if not spool.rows:
        return Manifest(encoder, ())
    index = np.arange(spool.rows)
    targets = target_matrix(encoder.targets, spool.targets, spool.rows)
    if spool.targets:
        index = _labelled(index, targets, notices)
        targets = targets[index]
        _check_classes(encoder, spool, targets, notices)
    rows = SelectedRows(index, targets, _weights(spool, index), np.zeros(len(index), np.int8))
    writer = ShardWriter(spool, encoder, rows, check)
    shards = writer.write(folder, None)
    notices += writer.drift.warnings()
    return Manifest(encoder, shards, rows.weights is not None)


def _check_classes(
    encoder: Encoder, spool: Spool, targets: np.ndarray, notices: list[Notice]
) -> None:
    target = encoder.targets[0]
    if target.kind != "class" or not (count := int((targets[:, 0] < 0).sum())):
        return
    example = next((v for v in spool.targets[0].labels()[1] if v not in target.labels), None)
    text = f'a class of "{target.name}" that the model never saw, such as {shown(example)}'
    if count == len(targets):
        raise BadData(f"every row has {text}", suggest(example, target.parts))
    notices.append(Notice(f"{count} of {len(targets)} rows count as errors, having {text}"))


def _canonical_order(spool: Spool) -> np.ndarray:
    """By id where there is one, so that a table's physical order changes nothing."""
    ids = spool.columns.get("id")
    if ids is None:
        return np.arange(spool.rows)
    keys = ids.disk.read() if isinstance(ids, Integers) else ids.labels()[0]
    return np.argsort(keys, kind="stable")


def _labelled(index: np.ndarray, targets: np.ndarray, notices: list[Notice]) -> np.ndarray:
    labelled = index[~np.isnan(targets).all(axis=1)[index]]
    if not len(labelled):
        raise BadData("no row has a target")
    if skipped := len(index) - len(labelled):
        notices.append(Notice(f"skipped {skipped} row{'s' * (skipped > 1)} with no target"))
    return labelled


def _weights(spool: Spool, index: np.ndarray) -> np.ndarray | None:
    column = spool.columns.get("weight")
    if column is None:
        return None
    weights = column.numbers()[index]
    for place in np.flatnonzero(~((weights >= 0) & (weights < 1e30)))[:1]:
        found = "missing" if np.isnan(weights[place]) else weights[place]
        raise BadData(
            f'weight "{column.name}" of {spool.name_of(index[place])} is {found}',
            "A weight is a number, zero or more.",
        )
    if not weights.any():
        raise BadData(f'weight "{column.name}" is zero in every row')
    return weights


def _signal(
    channels: tuple[str, ...],
    lengths: np.ndarray,
    training: np.ndarray,
    task: Task,
    how: Preparation,
) -> Signal:
    if task != "embedding":
        low, middle, high = np.quantile(np.maximum(lengths[training], 1), [0, 0.5, 1]).tolist()
        return Signal(channels, shape=SignalShape(len(channels), int(low), int(middle), int(high)))
    size = how.window_size or max(min(int(lengths.min()), _DEFAULT_WINDOW), 1)
    shape = SignalShape(len(channels), size, size, size)
    return Signal(channels, shape=shape, window_size=size, window_step=how.window_step or size)
