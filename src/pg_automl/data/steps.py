"""The steps from a fit's selected and split rows to its shards: describe, encode and write.

Each step returns a frozen result, which the next one takes. `rows.selection` and `rows.holdout`
hold the two steps before them.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from pg_automl.common.errors import InvalidParameter
from pg_automl.common.families import KERAS
from pg_automl.common.layout import Notice, Preparation
from pg_automl.common.schema import SignalShape
from pg_automl.data.encoder import Encoder, Input, SignalInput, Target
from pg_automl.data.features.encoding import RowEncoder
from pg_automl.data.features.leaks import warn_of_later_dates, warn_of_leaks
from pg_automl.data.features.learning import complete_inputs, describe_inputs, rescaled_inputs
from pg_automl.data.features.monotone import checked_directions
from pg_automl.data.kinds.base import Completed
from pg_automl.data.kinds.vector import tensor_input
from pg_automl.data.kinds.window import WindowSignals
from pg_automl.data.lessons import Segments
from pg_automl.data.preprocessor import Preprocessor
from pg_automl.data.probe import Probe, seeded_sample
from pg_automl.data.rows.holdout import Split
from pg_automl.data.rows.selection import Selection
from pg_automl.data.scaling import signal_range, signal_scaling
from pg_automl.data.shards import Manifest, ShardWriter, signal_source, window_counts
from pg_automl.data.spool import Spool
from pg_automl.data.targets.reading import split_targets
from pg_automl.data.targets.skew import scaled_target, with_log
from pg_automl.data.values.outcomes import Outcomes

_DEFAULT_WINDOW = 64
"""Readings in an embedding's window, unless a signal is shorter."""
_REVIEWED_ROWS = 20_000
"""A leak shows on so many rows as well as on all."""
_SCORED_BYTES = 16 << 20
"""Training scores are taken on at least this much of the shards."""
_NAMED_KINDS = ("image", "picture", "signal", "text", "tags")
"""A NOTICE says when a column is read as one of these, since its type does not."""


@dataclass(frozen=True)
class Description:
    """What each column becomes. Its encoder has the final shape, and is quick to get."""

    selection: Selection
    split: Split
    encoder: Encoder
    notices: tuple[Notice, ...] = ()
    adopted: bool = False
    """The encoder is that of a trained model, and learns nothing more."""


@dataclass(frozen=True)
class Encoding:
    """A description whose encoder has also learnt what takes time."""

    description: Description
    encoder: Encoder
    completed: tuple[Completed, ...] = ()
    notices: tuple[Notice, ...] = ()


def describe(
    spool: Spool,
    how: Preparation,
    selection: Selection,
    split: Split,
    trained: Encoder | None = None,
) -> Description:
    """Find each feature's kind, categories and scaling; or take those of a `trained` model."""
    notices: list[Notice] = []
    layout = spool.layout
    tensors = trained.tensors if trained else layout.packed and how.family == KERAS
    if trained:
        inputs = trained.inputs
    elif tensors:
        inputs = tuple(tensor_input(c.name, c.shape, layout.divisor or 1) for c in layout.features)
    else:
        inputs = describe_inputs(spool, how, outcomes_of(selection, split, split.learnt), notices)
    targets = _scaled_targets(selection, split)
    encoder = Encoder(how.task or "", inputs, targets, None, int(split.learnt.sum()), tensors)
    if how.monotone:
        encoder = replace(encoder, monotone=checked_directions(how.monotone, encoder, layout))
    source = signal_source(spool, inputs, selection.rows.index)
    if source:
        lengths = source.lengths[selection.rows.index]
        signal = trained.signal if trained else None
        signal = signal or _signal(source.channels, lengths, split.learnt, selection, how)
        units = window_counts(lengths, signal)[split.learnt].sum()
        encoder = replace(encoder, signal=signal, rows=max(int(units), 1))
    elif not selection.supervised:
        raise InvalidParameter(
            "task 'embedding' needs a signal", "Give a signal_table, or an array column."
        )
    return Description(selection, split, encoder, tuple(notices), adopted=trained is not None)


def encode(
    spool: Spool, how: Preparation, description: Description, segments: Segments
) -> Encoding:
    """Learn the terms of texts, the range of signals and any log scale of a target."""
    encoder = description.encoder
    if description.adopted:
        return Encoding(description, encoder)
    selection = description.selection
    split = description.split
    if encoder.signal:
        signal = _with_range(spool, encoder, selection.rows.index[split.learnt])
        encoder = replace(encoder, signal=signal)
    completed: list[Completed] = []
    if not encoder.tensors:
        inputs = encoder.inputs
        # A task has chosen how the rows that it derives are scaled.
        if not encoder.derived and (split.learnt != split.never_held_out).any():
            outcomes = outcomes_of(selection, split, split.never_held_out)
            inputs = rescaled_inputs(spool, how, inputs, outcomes)
        outcomes = outcomes_of(selection, split, split.learnt)
        completed = complete_inputs(spool, inputs, outcomes, spool.check)
        encoder = replace(encoder, inputs=tuple(each.item for each in completed))
    notices: list[Notice] = []
    probe = Probe(spool, segments, functools.partial(_derived_numbers, spool, completed))
    selection = _with_logs(selection, split, probe, how, notices)
    encoder = replace(encoder, targets=_scaled_targets(selection, split))
    return Encoding(description, encoder, tuple(completed), tuple(notices))


def write(
    spool: Spool, encoding: Encoding, folder: Path, seed: int, check: Callable[[], None]
) -> tuple[Manifest, list[Notice]]:
    """Write the shards. A signal's scaling is learnt on the way, so as to read it only once."""
    description = encoding.description
    selection = description.selection
    split = description.split
    encoder = encoding.encoder
    writer = ShardWriter(spool, encoder, selection.rows, split.folds, check, encoding.completed)
    shards = writer.write(folder, seed, all_new=description.adopted)
    shards = tuple(replace(shard, forward=split.forward) for shard in shards)
    if encoder.signal and not description.adopted:
        kept = split.never_held_out
        scaling = signal_scaling(writer.lengths[kept], writer.means[kept], writer.spreads[kept])
        signal = replace(encoder.signal, center=scaling.center, scale=scaling.scale)
        encoder = replace(encoder, signal=signal)
    counts: list[float] = []
    if selection.supervised and encoder.targets[0].kind == "class":
        classes = selection.strata[split.learnt]
        counts = np.bincount(classes, minlength=encoder.targets[0].head.width).tolist()
    # Scoring all of a large training set would cost a third of an iteration.
    held = sum(shard.held_out(0) for shard in shards)
    size = sum(shard.bytes for shard in shards)
    stride = max(min(encoder.rows // held, size // _SCORED_BYTES), 1) if held else 1
    weighted = selection.rows.weights is not None
    manifest = Manifest(encoder, shards, weighted, stride, tuple(counts), split.forward)
    manifest = replace(manifest, fold_scores=writer.fold_scores)
    return manifest, writer.warnings()


def review(spool: Spool, description: Description, originals: np.ndarray | None) -> list[Notice]:
    """Name the features, and those that may leak. `originals` says which rows are copies."""
    encoder = description.encoder
    used = [_described(item) for item in encoder.inputs]
    if encoder.signal and spool.layout.readings:
        used.append(f"the signal ({', '.join(encoder.signal.channels)})")
    notices = [Notice(f"features: {', '.join(used)}")]
    places = np.flatnonzero(description.split.learnt)
    if originals is not None:  # among copies, any column gives the target away
        places = places[originals[places] == places]
    rows = description.selection.rows.at(seeded_sample(places, _REVIEWED_ROWS))
    notices += warn_of_later_dates(spool, encoder.inputs, rows.index)
    parts = split_targets(encoder.targets, rows.targets)
    for target, values in zip(encoder.targets, parts, strict=True):
        if not target.shape:
            notices += warn_of_leaks(spool, encoder.inputs, target, values[:, 0], rows.index)
    if spool.layout.event:
        event = Target(spool.layout.event.name, "class", labels=("false", "true"))
        notices += warn_of_leaks(spool, encoder.inputs, event, rows.targets[:, 1], rows.index)
    return notices


def outcomes_of(selection: Selection, split: Split, mask: np.ndarray) -> Outcomes:
    """Return what a column kind may know of the masked rows."""
    rows = selection.rows.at(mask)
    return Outcomes(
        selection.targets if selection.supervised else (),
        rows.index,
        rows.targets,
        rows.weights,
        split.folds[mask],
        split.related[mask],
    )


def _scaled_targets(selection: Selection, split: Split) -> tuple[Target, ...]:
    """Scale each target, unless it has a scale already."""
    scaled = []
    parts = split_targets(selection.targets, selection.rows.targets)
    for target, values in zip(selection.targets, parts, strict=True):
        if not target.scale:
            target = scaled_target(target, values[_scaling_rows(values, split)])
        if (values[split.learnt] < 0).any():
            target = replace(target, nonnegative=False)
        scaled.append(target)
    return tuple(scaled)


def _scaling_rows(values: np.ndarray, split: Split) -> np.ndarray:
    """Mask the rows that no run holds out, unless they say nothing of a target's scale."""
    early = values[split.never_held_out]
    varies = np.fmax.reduce(early) > np.fmin.reduce(early)
    return split.never_held_out if varies.all() else split.learnt


def _with_logs(
    selection: Selection, split: Split, probe: Probe, how: Preparation, notices: list[Notice]
) -> Selection:
    """Give a log scale to each target that is better learnt on one."""
    targets = []
    parts = split_targets(selection.targets, selection.rows.targets)
    for target, values in zip(selection.targets, parts, strict=True):
        learnt = values[split.learnt]
        if not target.scale and not (learnt < 0).any():
            kept = _scaling_rows(values, split)
            rows = selection.rows.index[kept]
            target = with_log(target, values[kept], rows, probe, how.objective, notices)
            if target.log:
                log = replace(target.log, greatest=float(np.nanmax(learnt)))
                target = replace(target, log=log)
        targets.append(target)
    return replace(selection, targets=tuple(targets))


def _with_range(spool: Spool, encoder: Encoder, rows: np.ndarray) -> SignalInput:
    signal = encoder.signal
    source = signal_source(spool, encoder.inputs, rows)
    assert signal and source
    if isinstance(source, WindowSignals):  # each channel has a range of its own
        return signal

    def readings() -> Iterator[np.ndarray]:
        for row in rows.tolist():
            spool.check()
            yield from source.blocks(row)

    origin, low, high = signal_range(readings(), len(signal.channels), len(rows))
    return replace(signal, origin=origin, low=low, high=high)


def _described(item: Input) -> str:
    if item.kind == "pretrained":
        return f"{item.name} ({item.state['name']})"
    return f"{item.label} ({item.kind})" if item.kind in _NAMED_KINDS else item.label


def _signal(
    channels: tuple[str, ...],
    lengths: np.ndarray,
    learnt: np.ndarray,
    selection: Selection,
    how: Preparation,
) -> SignalInput:
    """Describe whole signals; or where there is no target, their windows."""
    if selection.supervised:
        low, middle, high = np.quantile(np.maximum(lengths[learnt], 1), [0, 0.5, 1]).tolist()
        shape = SignalShape(len(channels), int(low), int(middle), int(high))
        return SignalInput(channels, shape=shape)
    size = how.window_size or max(min(int(lengths.min()), _DEFAULT_WINDOW), 1)
    shape = SignalShape(len(channels), size, size, size)
    return SignalInput(channels, shape=shape, window_size=size, window_step=how.window_step or size)


def _derived_numbers(spool: Spool, completed: list[Completed], rows: np.ndarray) -> np.ndarray:
    """Encode some rows' dates, text, tags and JSON, for a probe to see what a model will."""
    wanted = [
        each
        for each in completed
        if each.item.kind in ("time", "text", "tags") or each.item.path is not None
    ]
    encoder = Encoder("", tuple(each.item for each in wanted), ())
    columns = spool.features
    fields = RowEncoder(encoder, spool.layout).encode(len(rows), lambda n: columns[n].at(rows))
    for each in wanted:
        if each.encode_rows:
            fields[each.item.field][:, encoder.span(each.item)] = each.encode_rows(rows)[0]
    raw = (torch.from_numpy(fields[name]) for name in ("scalars", "vectors"))
    return np.hstack([Preprocessor(encoder).numbers(*raw).numpy(), fields["codes"]])
