"""Finding copies of a row, which would flatter a hold-out that had one on each side.

Equal rows are no copies where equal rows are to be expected, as in a table of a few discrete
columns: new rows will then equal known ones too, and the score should say so.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator

import numpy as np

from pg_automl.data.bytea import Blobs
from pg_automl.data.columns import Arrays, Integers, Numbers, Spooled, Texts
from pg_automl.data.encoder import Input
from pg_automl.data.features.keys import column_of
from pg_automl.data.probe import seeded_sample
from pg_automl.data.spool import Spool

_BLOCK_VALUES = 1 << 20
"""Of arrays, hashed at once."""
_SAMPLE_ROWS = 20_000
"""They show how varied each feature is, and their codes fit in 16 bits."""
_FEWEST_VALUES = 10
"""With fewer, even texts, arrays or images only name the kinds that new rows will have too."""
_MANY_VALUES = 30
"""A detailed feature with more makes equal rows rare by itself."""
_BEYOND_CHANCE = 5
"""Equal rows are copies if they are so many times commoner than independent features make them."""
_COARSE_FEATURES = 20
"""That are remembered, to see whether another only restates them."""
_CROWD_SHARE = 0.05
_CROWD_FACTOR = 10
"""A set of equal rows is part of the data if it has this share of the rows, and is so many times
the usual set. Rows that were left at their defaults are such a crowd."""
_Keys = Callable[[np.ndarray], np.ndarray]
"""For some of the spool's rows, 64 bits that are equal where a feature's values are."""


def find_copies(
    spool: Spool, inputs: tuple[Input, ...], rows: np.ndarray, targets: np.ndarray
) -> np.ndarray | None:
    """Return, for each row, the place of the first with its features; or None if no copies."""
    columns = [column_of(spool, item) for item in inputs]
    prose = [column for column, item in zip(columns, inputs, strict=True) if item.kind == "text"]
    columns.sort(key=lambda column: isinstance(column, Arrays))  # the costly ones last
    features: list[_Keys] = [functools.partial(column_keys, column) for column in columns]
    if spool.layout.readings:
        features.append(functools.partial(_readings_keys, spool))
    originals = _originals(features, rows)
    sizes = np.bincount(originals)[originals]
    if sizes.max() == 1:
        return None
    sample = seeded_sample(rows, _SAMPLE_ROWS)
    values = [_codes(feature(sample)) for feature in features]
    counts = np.array([int(codes.max()) + 1 for codes in values])
    # The readings, which come last, are both.
    detailed = np.ones(len(features), bool)
    long = np.ones(len(features), bool)
    for at, column in enumerate(columns):
        detailed[at] = column in prose or is_detailed(column, sample)
        long[at] = column in prose or isinstance(column, Arrays | Blobs)
    if (detailed & long & (counts >= _FEWEST_VALUES)).any():
        return originals
    if not (detailed & (counts > _MANY_VALUES)).any():
        equal_pairs = (sizes - 1).sum() / (len(rows) * (len(rows) - 1))
        if _expected(values, equal_pairs):
            return None
    exceptional = (sizes > 1).mean() < 0.5
    return originals if exceptional or _targets_agree(targets, originals) else None


def _originals(features: list[_Keys], rows: np.ndarray) -> np.ndarray:
    """Return, for each row, the place of the first that equals it, unless they are a crowd."""
    originals = np.arange(len(rows))
    tied = np.arange(len(rows))
    keys = np.zeros(len(rows), np.uint64)
    for done, feature in enumerate(features, start=1):
        keys = _mixed(keys + feature(rows[tied]))
        if done.bit_count() == 1 or done >= len(features) - 1:  # sorting costs more than hashing
            _, sets, sizes = np.unique(keys, return_inverse=True, return_counts=True)
            tied = tied[sizes[sets] > 1]
            keys = keys[sizes[sets] > 1]
            if not len(tied):
                return originals
    _, firsts, sets, sizes = np.unique(
        keys, return_index=True, return_inverse=True, return_counts=True
    )
    usual_size = np.median(sizes) if 2 * len(tied) > len(rows) else 1
    copied = sizes[sets] <= max(_CROWD_SHARE * len(rows), _CROWD_FACTOR * usual_size)
    originals[tied[copied]] = tied[firsts[sets[copied]]]
    return originals


def _expected(features: list[np.ndarray], pairs: float) -> bool:
    """Say whether independent features could make this share of pairs of rows equal."""
    rows = len(features[0])
    chance = 1.0
    cells = np.zeros(rows, np.int16)
    coarse: list[np.ndarray] = []
    for codes in sorted(features, key=np.max, reverse=True):
        # One that merely restates others, as a name does its code, makes equal rows no rarer.
        if any(_crossed(other, codes).max() == other.max() for other in coarse):
            continue
        sizes = np.bincount(codes)
        cells = _crossed(cells, codes)
        chance *= int(sizes @ (sizes - 1)) / (rows * (rows - 1))
        if pairs >= _BEYOND_CHANCE * chance:
            return False
        coarse += [known for known in (codes, cells) if known.max() < 2 * _MANY_VALUES]
        del coarse[_COARSE_FEATURES:]
    return True


def _crossed(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return _codes(first.astype(np.int64) * len(first) + second)


def _codes(keys: np.ndarray) -> np.ndarray:
    return np.unique(keys, return_inverse=True)[1].astype(np.int16)


def is_detailed(column: Spooled, rows: np.ndarray) -> bool:
    """Say whether its values are so detailed that none repeats by chance."""
    if isinstance(column, Arrays):
        values = column.disk.read(0, min(column.disk.size, _BLOCK_VALUES))
        binary_image = np.diff(column.offsets).mean() >= 256
        return bool(binary_image or len(np.unique(values)) > _MANY_VALUES)
    if not isinstance(column, Numbers):
        return isinstance(column, Blobs)
    numbers = np.unique(column.numbers()[rows])[:100].tolist()
    short = [x % 1 == 0 or math.isclose(x, float(f"{x:.5g}"), rel_tol=2e-7) for x in numbers]
    return 2 * sum(short) < len(short)


def _targets_agree(targets: np.ndarray, originals: np.ndarray) -> bool:
    """Say whether equal rows share their target too, as separate observations seldom do."""
    keys = functools.reduce(
        lambda keys, column: _mixed(keys + _bits(column)),
        targets.T,
        np.zeros(len(targets), np.uint64),
    )
    repeats = originals != np.arange(len(originals))
    shares = np.unique(keys, return_counts=True)[1] / len(keys)
    return bool((keys == keys[originals])[repeats].mean() >= (1 + shares @ shares) / 2)


def column_keys(column: Spooled, rows: np.ndarray) -> np.ndarray:
    """Return 64 bits for each row, which are equal where the values are."""
    if isinstance(column, Arrays):
        return np.concatenate(list(_array_keys(column)))[rows]
    if isinstance(column, Numbers | Integers):
        return _mixed(_bits(column.numbers()[rows]))
    if isinstance(column, Texts) and column.fully_coded:
        return _mixed(column.disk.read()[rows].astype(np.uint64))
    keys = np.empty(rows.max() + 1, np.int64)
    for start in range(0, len(keys), _SAMPLE_ROWS):
        stop = min(start + _SAMPLE_ROWS, len(keys))
        keys[start:stop] = [hash(repr(value)) for value in column.values(start, stop)]
    return keys[rows].view(np.uint64)


def _array_keys(column: Arrays) -> Iterator[np.ndarray]:
    start = 0
    offsets = column.offsets
    while start < len(offsets) - 1:
        stop = max(int(np.searchsorted(offsets, offsets[start] + _BLOCK_VALUES)) - 1, start + 1)
        bounds = offsets[start : stop + 1] - offsets[start]
        values = _bits(column.disk.read(offsets[start], offsets[stop]))
        places = np.arange(1, len(values) + 1) - np.repeat(bounds[:-1], np.diff(bounds))
        totals = np.cumsum(_mixed(values + places.astype(np.uint64) * 0x9E3779B97F4A7C15))
        yield np.diff(np.append(np.uint64(0), totals)[bounds])
        start = stop


def _readings_keys(spool: Spool, rows: np.ndarray) -> np.ndarray:
    signals = (spool.readings.blocks(row) for row in rows.tolist())
    keys = [hash(tuple(hash(block.tobytes()) for block in blocks)) for blocks in signals]
    return np.array(keys, np.int64).view(np.uint64)


def _bits(values: np.ndarray) -> np.ndarray:
    """Return the bits of floats. Adding zero makes -0.0 and 0.0 one value."""
    return (values.astype(np.float64) + 0.0).view(np.uint64)


def _mixed(keys: np.ndarray) -> np.ndarray:
    """Apply SplitMix64's finaliser: each bit of a key affects every bit of the result."""
    keys = (keys ^ (keys >> 30)) * 0xBF58476D1CE4E5B9
    keys = (keys ^ (keys >> 27)) * 0x94D049BB133111EB
    return keys ^ (keys >> 31)
