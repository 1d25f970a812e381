"""The made-up rows that an explanation sets a row against.

Whoever can read a model can read all that is stored with it, so no training row is. Each input
keeps only its typical values: those that several rows share, and means of groups of the others. A
background row takes a typical value of each input, chosen with no regard to the others. A signal's
channel is noise with a typical level, spread and spectrum: a flat line is so unlike any signal that
a model's answer to it means nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.quasirandom import SobolEngine

from pg_automl.common.errors import Corrupt
from pg_automl.common.kinds import Field
from pg_automl.data.encoder import Encoder, Input
from pg_automl.data.features.records import RawInputs
from pg_automl.inference.understanding.features import (
    FIELDS,
    FeatureMap,
    batch_rows,
    repeated_signal,
    rows_of,
    spans,
)
from pg_automl.inference.understanding.samples import SampledRows

_MOST_GROUPS = 32
"""More would barely change an explanation."""
_GROUP_ROWS = 10
"""A mean of so many rows tells little of any."""
_FEWEST_ROWS = 5
"""The values that no other rows share are left out, if there are fewer in all."""
_SHARING_ROWS = 3
"""A number that so many rows have is no one row's."""
_STORED_VALUES = 1 << 15
"""In each field. Wide ones have fewer groups, and a large image has only its mean."""
_NOISE_VALUES = 1 << 13
"""This bounds the stored noise of a signal with many channels."""
_NOISE_STEPS = 1024
"""Longer noise repeats, which loses only the slowest waves."""
_SPECTRA = 200
"""The mean spectrum of so many signals is smooth."""
_MOST_PROBES = 4
"""An input's own effect is averaged over so many background rows, or over an eighth of fewer."""

_WEIGHTED: tuple[Field, ...] = ("scalars", "codes")
"""The fields whose typical values stand for unequal shares of the rows."""

Typical = dict[str, Tensor]
"""(groups, values) for each field, and for those of `_WEIGHTED` (groups, inputs) of shares, as
"scalars_shares" and "codes_shares". For a signal's channels: their levels as "signal", their
"spread", and (readings, channels) of "noise", which repeats."""


def typical_values(encoder: Encoder, sample: SampledRows) -> Typical:
    records = sample.records
    tables: dict[str, np.ndarray] = {}
    for field in FIELDS:
        groups = _group_count(*records[field].shape)
        if field in _WEIGHTED:
            tables[field], tables[f"{field}_shares"] = _weighted(encoder, field, records, groups)
            continue
        tables[field] = np.zeros((groups, records[field].shape[1]), records[field].dtype)
        for item, span in spans(encoder, field):
            tables[field][:, span] = _group_means(_clipped(item, records[field][:, span]), groups)
    if encoder.signal:
        levels = records["mean"].astype(np.float64) + (encoder.signal.origin or 0)
        pairs = np.stack([levels.T, records["spread"].T], 2)  # grouped together: they often agree
        means = np.stack([_group_means(pair, _group_count(*levels.shape)) for pair in pairs], 1)
        tables["signal"] = means[:, :, 0]
        tables["spread"] = means[:, :, 1]
        tables["noise"] = _noise(sample, levels.shape[1])
    return {name: torch.from_numpy(table) for name, table in tables.items()}


def check_typical(encoder: Encoder, typical: Typical) -> None:
    impossible = Corrupt("this model has impossible typical values")
    wanted = {str(field): shape for field, shape in encoder.fields.items()}
    for field in _WEIGHTED:
        shares = typical[f"{field}_shares"]
        wanted[f"{field}_shares"] = ("float64", len(encoder.in_field(field)))
        whole = (shares >= 0).all() and ((shares.sum(0) - 1).abs() < 1e-6).all()
        if len(shares) != len(typical[field]) or not whole:
            raise impossible
    if encoder.signal:
        channels = len(encoder.signal.channels)
        wanted |= dict.fromkeys(("signal", "spread", "noise"), ("float64", channels))
        if typical["noise"].numel() > max(_NOISE_VALUES, channels):
            raise impossible
    found = {name: (t.numpy().dtype.name, *t.shape[1:]) for name, t in typical.items() if len(t)}
    counts = torch.tensor(encoder.schema.categories)
    if found != wanted or ((typical["codes"] < 0) | (typical["codes"] >= counts)).any():
        raise impossible


class _Miss(NamedTuple):
    """The typical values of one input that a background has too seldom or too often."""

    item: Input
    span: slice
    values: Tensor
    shares: Tensor
    """Each one's share of the training rows, less its share of the background."""


class Background:
    def __init__(self, encoder: Encoder, typical: Typical, count: int) -> None:
        """`count` is a power of two. Each input's values are then spread evenly over its range."""
        self._encoder = encoder
        self._typical = typical
        self._count = count
        sizes = {str(field): [item.size for item in encoder.in_field(field)] for field in FIELDS}
        if encoder.signal:
            sizes["signal"] = [1] * len(encoder.signal.channels)
        inputs = [len(own) for own in sizes.values()]
        levels = _latin_hypercube(count, sum(inputs)).split(inputs, 1)
        self._groups = {
            name: self._groups_at(name, own) for name, own in zip(sizes, levels, strict=True)
        }
        """(count, inputs) for each field: the typical value that each row has."""
        parts = []
        for field in FIELDS:
            repeats = torch.tensor(sizes[field], dtype=torch.int64)
            parts.append(
                typical[field].gather(0, self._groups[field].repeat_interleave(repeats, 1))
            )
        scalars, codes, vectors, image = parts
        signal = self._signals() if encoder.signal else None
        self.rows = RawInputs(scalars, codes.long(), vectors, image, signal)

    def corrections(self, predict: Callable[[RawInputs], Tensor]) -> Tensor:
        """Return (features, outputs): what each feature would add to the background's mean
        prediction, if each of its typical values had its true share.

        A few rows cannot hold a value that one row in a hundred has. So each input's values are
        tried in turn, which is exact where the inputs' effects add up.
        """
        features = FeatureMap(self._encoder)
        probes = rows_of(self.rows, torch.arange(min(max(self._count // 8, 1), _MOST_PROBES)))
        if probes.signal is not None and self._encoder.signal and self._encoder.signal.shape:
            length = self._encoder.signal.shape.median
            lengths = torch.full((len(probes.signal),), length)
            probes = probes._replace(signal=repeated_signal(probes.signal, length), lengths=lengths)
        shape = (len(features.names), self._encoder.schema.outputs)
        corrections = torch.zeros(shape, dtype=torch.float64)
        count = len(probes.scalars)
        for miss in self._misses():
            for index in torch.arange(len(miss.values) * count).split(batch_rows(probes)):
                rows = rows_of(probes, index % count)
                changed = rows.categories if miss.item.field == "codes" else rows.scalars
                changed[:, miss.span] = miss.values[index // count].to(changed.dtype)
                effect = miss.shares[index // count] @ predict(rows) / count
                corrections[features.places[miss.item.name]] += effect
        return corrections

    def _misses(self) -> Iterator[_Miss]:
        for field in _WEIGHTED:
            for at, (item, span) in enumerate(spans(self._encoder, field)):
                shares = self._typical[f"{field}_shares"][:, at]
                drawn = torch.bincount(self._groups[field][:, at], minlength=len(shares))
                missed = shares - drawn / self._count
                wrong = missed.abs() > 1e-9
                if wrong.any():
                    yield _Miss(item, span, self._typical[field][wrong, span], missed[wrong])

    def _groups_at(self, name: str, levels: Tensor) -> Tensor:
        """Return the typical values that lie at (count, inputs) quantile levels."""
        if name not in _WEIGHTED:
            return (levels * len(self._typical[name])).long()
        ends = self._typical[f"{name}_shares"].cumsum(0)
        return torch.searchsorted(ends.T.contiguous(), levels.T.contiguous(), right=True).T

    def _signals(self) -> Tensor:
        levels = self._typical["signal"].gather(0, self._groups["signal"])
        spreads = self._typical["spread"].gather(0, self._groups["signal"])
        noise = self._typical["noise"]
        starts = torch.arange(self._count)[:, None] * len(noise) // self._count
        turned = noise[(starts + torch.arange(len(noise))) % len(noise)]
        return levels[:, None] + spreads[:, None] * turned


def _latin_hypercube(count: int, dimensions: int) -> Tensor:
    """Return Sobol points, each moved to the middle of its one of `count` equal intervals."""
    engine = SobolEngine(min(dimensions, SobolEngine.MAXDIM), scramble=True, seed=0)
    points = engine.draw(count, dtype=torch.float64)[:, torch.arange(dimensions) % engine.dimension]
    return ((points * count).floor().clamp(max=count - 1) + 0.5) / count


def _weighted(
    encoder: Encoder, field: Field, records: np.ndarray, groups: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return a field's typical values, and their shares. Unused places have a share of zero."""
    found = []
    for item, span in spans(encoder, field):
        values = records[field][:, span]
        if item.size == 1:
            typical, rows = _shared_and_grouped(item, _clipped(item, values)[:, 0], groups)
            found.append((span, typical[:, None], rows))
        else:
            found.append((span, _group_means(_clipped(item, values), groups), np.ones(groups)))
    height = max((len(rows) for _, _, rows in found), default=1)
    table = np.zeros((height, records[field].shape[1]), records[field].dtype)
    shares = np.zeros((height, len(found)))
    for at, (span, typical, rows) in enumerate(found):
        table[: len(rows), span] = typical
        shares[: len(rows), at] = rows / rows.sum()
    return table, shares


def _shared_and_grouped(
    item: Input, values: np.ndarray, groups: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the ascending typical values of one column, and the rows that each stands for."""
    distinct, counts = np.unique(values, return_counts=True)
    is_code = item.field == "codes"
    # The model holds its categories anyway, and NULL or a boolean is nobody's own value.
    fewest = 1 if is_code or item.kind == "boolean" else _SHARING_ROWS
    eligible = np.flatnonzero((counts >= fewest) | np.isnan(distinct))
    shared = eligible[np.argsort(-counts[eligible], kind="stable")[: max(groups, _GROUP_ROWS)]]
    shared = np.union1d(shared, np.flatnonzero(np.isnan(distinct)))
    typical = distinct[shared]
    rows = counts[shared]
    rest = np.repeat(np.delete(distinct, shared), np.delete(counts, shared))
    if len(rest) >= _FEWEST_ROWS or not len(shared):
        parts = np.split(rest, _cuts(len(rest), groups))
        middles = [part[len(part) // 2] if is_code else part.mean() for part in parts]
        typical = np.append(typical, middles)
        rows = np.append(rows, [len(part) for part in parts])
    order = np.argsort(typical, kind="stable")
    return typical[order], rows[order]


def _cuts(rows: int, groups: int) -> list[int]:
    """Divide sorted rows into equal groups, and halve the outermost again and again.

    The rare values at the ends may have most of the effect.
    """
    groups = min(groups, max(rows // _GROUP_ROWS, 1))
    cuts = [rows * at // groups for at in range(1, groups)]
    tail = rows // max(groups, 2) // 2
    while tail >= _GROUP_ROWS:
        cuts = [tail, *cuts, rows - tail]
        tail //= 2
    return cuts


def _clipped(item: Input, values: np.ndarray) -> np.ndarray:
    """Return (rows, size) as float64 within the model's limits, so that none spoils a mean."""
    if item.field == "codes":
        return values.astype(np.float64)
    low, high = item.edges
    if len(low) not in (1, item.size):  # an image has them by channel
        return values.astype(np.float64).clip(low.min(), high.max())
    return values.astype(np.float64).clip(low, high)


def _noise(sample: SampledRows, channels: int) -> np.ndarray:
    """Return the signals' mean spectrum with random phases, which hold no signal's course."""
    usual = int(np.median(sample.records["length"]))
    steps = max(min(usual, _NOISE_STEPS, _NOISE_VALUES // channels), 1)
    power = np.zeros((steps // 2 + 1, channels))
    for readings in sample.openings(channels, steps, _SPECTRA):
        power += np.abs(np.fft.rfft(_standardised(readings.astype(np.float64)), steps, axis=0)) ** 2
    phases = np.exp(2j * np.pi * np.random.default_rng(0).random(power.shape))
    return _standardised(np.fft.irfft(np.sqrt(power) * phases, steps, axis=0))


def _standardised(readings: np.ndarray) -> np.ndarray:
    spread = readings.std(0)
    return np.asarray((readings - readings.mean(0)) / np.where(spread > 0, spread, 1))


def _group_count(rows: int, values: int) -> int:
    """Return a power of two, so that a background can have each equal group equally often."""
    most = min(rows // _GROUP_ROWS, _STORED_VALUES // max(values, 1), _MOST_GROUPS)
    return 1 << max(most.bit_length() - 1, 0)


def _group_means(values: np.ndarray, groups: int) -> np.ndarray:
    """Average equal groups of rows, in the order of their sums.

    A value is missing in a group if it is in most of the group's rows.
    """
    keys = np.where(np.isnan(values).all(1), np.nan, np.nansum(values, 1))
    ordered = values[np.argsort(keys, kind="stable")]
    starts = np.arange(groups) * len(values) // groups
    known = np.add.reduceat(~np.isnan(ordered), starts, dtype=np.int64)
    sums = np.add.reduceat(np.nan_to_num(ordered), starts)
    sizes = np.diff(starts, append=len(values))[:, None]
    return np.where(2 * known >= sizes, sums / np.maximum(known, 1), np.nan)
