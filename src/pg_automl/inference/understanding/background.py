"""The made-up rows that an explanation sets a row against.

Whoever can read a model can read all that is stored with it, so no training row is. Each input
keeps only its typical values: the means of equal groups of its sorted values. A background row
takes a typical value of each input, chosen with no regard to the others. A signal's channel
is noise with a typical level, spread and spectrum: a flat line is so unlike any signal that a
model's answer to it means nothing.
"""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor
from torch.quasirandom import SobolEngine

from pg_automl.common.errors import Corrupt
from pg_automl.data.encoder import Encoder
from pg_automl.data.features.records import RawInputs
from pg_automl.inference.understanding.features import FIELDS, sane, spans
from pg_automl.inference.understanding.samples import Sample

_MOST_GROUPS, _GROUP_ROWS = 32, 10
_STORED_VALUES = 1 << 15
"""In each field. Wide ones have fewer groups, and a large image has only its mean."""
_NOISE_VALUES, _NOISE_STEPS, _SPECTRA = 1 << 13, 1024, 200

Typical = dict[str, Tensor]
"""(groups, values) for each field. For a signal's channels: their levels as "signal", their
"spread", and (readings, channels) of "noise", which repeats."""


def typical_values(encoder: Encoder, sample: Sample) -> Typical:
    typical, records = {}, sample.records
    for field in FIELDS:
        values = records[field]
        groups = _groups(*values.shape)
        table = np.zeros((groups, values.shape[1]), values.dtype)
        for item, span in spans(encoder, field):
            if field == "codes":
                middles = (2 * np.arange(groups) + 1) * len(values) // (2 * groups)
                table[:, span] = np.sort(values[:, span], axis=0)[middles]
            else:
                table[:, span] = _group_means(sane(item, values[:, span]), groups)
        typical[str(field)] = torch.from_numpy(table)
    if encoder.signal:
        levels = records["mean"].astype(np.float64) + (encoder.signal.origin or 0)
        pairs = np.stack([levels.T, records["spread"].T], 2)  # grouped together: they often agree
        means = np.stack([_group_means(pair, _groups(*levels.shape)) for pair in pairs], 1)
        typical["signal"], typical["spread"] = torch.from_numpy(means).unbind(2)
        typical["noise"] = torch.from_numpy(_noise(sample, levels.shape[1]))
    return typical


def check_typical(encoder: Encoder, typical: Typical) -> None:
    wanted = {str(field): shape for field, shape in encoder.fields.items()}
    if encoder.signal:
        channels = len(encoder.signal.channels)
        wanted |= dict.fromkeys(("signal", "spread", "noise"), ("float64", channels))
        if typical["noise"].numel() > max(_NOISE_VALUES, channels):
            raise Corrupt("this model has impossible typical values")
    found = {name: (t.numpy().dtype.name, *t.shape[1:]) for name, t in typical.items() if len(t)}
    counts = torch.tensor(encoder.schema.categories)
    if found != wanted or ((typical["codes"] < 0) | (typical["codes"] >= counts)).any():
        raise Corrupt("this model has impossible typical values")


def background_rows(encoder: Encoder, typical: Typical, count: int) -> RawInputs:
    """`count` is a power of two. Each input's values are then spread evenly over its range."""
    sizes = {str(field): [item.size for item in encoder.in_field(field)] for field in FIELDS}
    if encoder.signal:
        sizes["signal"] = [1] * len(encoder.signal.channels)
    inputs = sum(map(len, sizes.values()))
    engine = SobolEngine(min(inputs, SobolEngine.MAXDIM), scramble=True, seed=0)
    points = engine.draw(count, dtype=torch.float64)[:, torch.arange(inputs) % engine.dimension]
    middles = ((points * count).floor().clamp(max=count - 1) + 0.5) / count
    parts = {}
    for name, shares in zip(sizes, middles.split([*map(len, sizes.values())], 1), strict=True):
        groups = (shares * len(typical[name])).long()
        repeats = torch.tensor(sizes[name], dtype=torch.int64)
        parts[name] = typical[name].gather(0, groups.repeat_interleave(repeats, dim=1))
    signal = None
    if encoder.signal:
        shares, noise = middles[:, -len(encoder.signal.channels) :], typical["noise"]
        spreads = typical["spread"].gather(0, (shares * len(typical["spread"])).long())
        starts = torch.arange(count)[:, None] * len(noise) // count
        turned = noise[(starts + torch.arange(len(noise))) % len(noise)]
        signal = parts["signal"][:, None] + spreads[:, None] * turned
    scalars, codes, vectors, image = (parts[field] for field in FIELDS)
    return RawInputs(scalars, codes.long(), vectors, image, signal)


def _noise(sample: Sample, channels: int) -> np.ndarray:
    """The signals' mean spectrum with random phases, which hold nothing of any signal's course."""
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


def _groups(rows: int, values: int) -> int:
    most = min(rows // _GROUP_ROWS, _STORED_VALUES // max(values, 1), _MOST_GROUPS)
    return 1 << max(most.bit_length() - 1, 0)


def _group_means(values: np.ndarray, groups: int) -> np.ndarray:
    """A value is missing in a group if it is in most of the group's rows."""
    keys = np.where(np.isnan(values).all(1), np.nan, np.nansum(values, 1))
    ordered, starts = (
        values[np.argsort(keys, kind="stable")],
        np.arange(groups) * len(values) // groups,
    )
    known = np.add.reduceat(~np.isnan(ordered), starts, dtype=np.int64)
    sums = np.add.reduceat(np.nan_to_num(ordered), starts)
    sizes = np.diff(starts, append=len(values))[:, None]
    return np.where(2 * known >= sizes, sums / np.maximum(known, 1), np.nan)
