"""Finding the customers, patients or machines that a table has several rows about.

A model recognises an entity that it has seen, by its id or by any detail of it. With its rows on
both sides, a hold-out says nothing of new entities.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from scipy.stats import rankdata

from pg_automl.data.columns import Integers, Numbers, Spooled, Texts
from pg_automl.data.encoder import Input
from pg_automl.data.features.keys import column_of
from pg_automl.data.features.leaks import null_mask
from pg_automl.data.kinds import kind_named
from pg_automl.data.rows.copies import column_keys, is_detailed
from pg_automl.data.rows.selection import Selection
from pg_automl.data.splitting import joined_groups, largest_group
from pg_automl.data.spool import Spool

_FEWEST_KEYS = 30
"""A key with fewer values names a kind of thing, such as a region, and new rows share those."""
_FEWEST_VALUES = 100
"""The same for a column that is not known to be a key. Ordinary categories have fewer."""
_REPEATED_SHARE = 0.1
"""Of the rows. Where fewer share their key with another, the score gains little from them."""
_STANDARD_ERRORS = 4.0
"""Every column is tested, so chance must be far less likely than usual."""
_LARGEST_SHARE = 0.2
"""Of the rows: a fold's. A second column is not followed if it ties more than that together."""


def find_entities(
    spool: Spool, selection: Selection, inputs: tuple[Input, ...], originals: np.ndarray | None
) -> tuple[tuple[str, ...], np.ndarray | None]:
    """Return the columns that tell entities apart, and a number for each row's entity."""
    names: list[str] = []
    entities = np.arange(len(selection.rows.index))
    for name, groups in _candidates(spool, selection, inputs, originals):
        joined = joined_groups(entities, groups)
        adds_something = joined.max() < entities.max()
        too_large = largest_group(joined) > _LARGEST_SHARE * len(joined)
        if adds_something and not (names and too_large):
            names.append(name)
            entities = joined
    return tuple(names), entities if names else None


def _candidates(
    spool: Spool, selection: Selection, inputs: tuple[Input, ...], originals: np.ndarray | None
) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each column's name and groups: keys, and then features that act as keys.

    Of several keys, such as a customer and a product, the one with most values comes first,
    since new rows are likeliest to bring new ones of those.
    """
    index = selection.rows.index
    keys = {}
    for slot, column in spool.columns.items():
        if slot.startswith(("feature", "key", "id")) and column.column.is_key:
            groups = _groups(_ids(column, index))
            if _repeats_as_key(groups):
                keys[column.name] = groups
    yield from sorted(keys.items(), key=lambda pair: -len(np.unique(pair[1])))
    if not selection.supervised:
        return
    distinct = np.arange(len(index)) if originals is None else np.unique(originals)
    distinct = distinct[~np.isnan(selection.rows.targets[distinct, 0])]
    outcome = _outcome(selection, distinct)
    for name, values in _features(spool, inputs, index):
        spool.check()
        if _acts_as_key(values[distinct], outcome):
            yield name, _groups(values)


def _repeats_as_key(groups: np.ndarray) -> bool:
    sizes = np.bincount(groups)[groups]
    many = np.median(sizes) <= len(groups) / _FEWEST_KEYS
    return bool(many and (sizes > 1).mean() >= _REPEATED_SHARE)


def _features(
    spool: Spool, inputs: tuple[Input, ...], index: np.ndarray
) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the categories, and the numbers that could be ids or are too detailed to coincide."""
    for item in inputs:
        column = column_of(spool, item)
        is_whole = column.column.kind == "integer"
        if item.kind == "category":
            yield item.label, _ids(column, index)
        elif item.kind == "number" and isinstance(column, Texts):
            values = kind_named(item.kind)(item, column.column).encode(column.at(index))
            yield item.label, np.asarray(values, np.float64)
        elif item.kind == "number" and (is_whole or is_detailed(column, index)):
            yield item.label, column.numbers()[index]


def _acts_as_key(values: np.ndarray, outcome: np.ndarray) -> bool:
    """Say whether many values repeat, each with an outcome of its own.

    An ordinary category has some common values, which rules it out.
    An age or a year repeats too, but its outcome is like that of the next age or year.
    """
    known = ~np.isnan(values)
    rows = int(known.sum())
    sizes = np.unique(values[known], return_counts=True)[1]
    if len(sizes) < _FEWEST_VALUES or sizes.max() > rows / _FEWEST_KEYS:
        return False
    if not 2 <= np.median(sizes.repeat(sizes)) <= min(rows / _FEWEST_VALUES, np.sqrt(rows)):
        return False
    groups = np.unique(values[known], return_inverse=True)[1]
    outcome = outcome[known]
    means = np.bincount(groups, outcome) / sizes
    # Three mean squares, which are equal if the value makes no difference to the outcome.
    within = np.square(outcome - means[groups]).sum() / (rows - len(sizes))
    between = sizes @ np.square(means - outcome.mean()) / (len(sizes) - 1)
    adjacent = np.mean(np.diff(means) ** 2 / (1 / sizes[1:] + 1 / sizes[:-1]))
    chance = within * np.sqrt(3 / len(sizes) + 2 / (rows - len(sizes)))
    return bool(adjacent - within > max(_STANDARD_ERRORS * chance, (between - within) / 2))


def _outcome(selection: Selection, places: np.ndarray) -> np.ndarray:
    """Return the first target's ranks, or a flag for its commonest class."""
    if selection.targets[0].kind != "class":
        return np.asarray(rankdata(selection.rows.targets[places, 0]))
    classes = selection.strata[places]
    return np.asarray(classes == np.bincount(classes).argmax(), np.float64)


def _ids(column: Spooled, index: np.ndarray) -> np.ndarray:
    """Give equal values one number, and NULL the number NaN."""
    if isinstance(column, Numbers):
        return column.numbers()[index]
    # A float64 would round the ids of a bigint.
    keys = column.disk.read()[index] if isinstance(column, Integers) else column_keys(column, index)
    _, firsts, codes = np.unique(keys, return_index=True, return_inverse=True)
    return np.where(null_mask(column, index), np.nan, firsts[codes])


def _groups(values: np.ndarray) -> np.ndarray:
    """Number the distinct values from 0. Each NaN is a value of its own."""
    return np.unique(values, return_inverse=True, equal_nan=False)[1]
