"""Dealing rows to folds: stratified by class, with whole groups together.

scikit-learn's stratified splitters refuse a class that has fewer rows than there are folds, and
cannot hold out a share of groups by class.
"""

from __future__ import annotations

import numpy as np
from scipy import sparse

from pg_automl.common.errors import BadData

TRAINING = -1
"""The fold of a row that is never held out."""
_SMALL_GROUP_SHARE = 0.001
"""Where no group has more of the rows, groups dealt at random make folds of like size."""


def assign_folds(
    strata: np.ndarray, groups: np.ndarray | None, share: float, folds: int, seed: int
) -> np.ndarray:
    """Return each row's fold. With one fold, about `share` of the rows are in it."""
    if folds == 1 and share == 0:
        return np.full(len(strata), TRAINING, np.int8)
    random = np.random.default_rng(seed)
    if groups is None:
        assigned = _by_row(strata, share, folds, random)
    elif largest_group(groups) <= _SMALL_GROUP_SHARE * len(groups):
        assigned = _by_small_group(strata, groups, share, folds, random)
    elif folds == 1:
        assigned = _by_group(strata, groups, np.array([1 - share, share]), random) - 1
    else:
        assigned = _by_group(strata, groups, np.full(folds, 1 / folds), random)
    if len(np.unique(assigned)) < max(folds, 2):
        count = len(strata) if groups is None else len(np.unique(groups))
        what = "row" if groups is None else "group"
        purpose = "hold some out" if folds == 1 else f"make {folds} folds"
        raise BadData(
            f"{count} {what}{' is' if count == 1 else 's are'} too few to {purpose}",
            "Add data, give a validation_table, or pass validation_split => 0.",
        )
    return assigned.astype(np.int8)


def joined_groups(groups: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Merge the groups that have rows in the same one of `others`, a second grouping."""
    names, groups = np.unique(groups, return_inverse=True)
    _, firsts, others = np.unique(others, return_index=True, return_inverse=True)
    edges = (groups, groups[firsts[others]])
    links = sparse.coo_array((np.ones(len(groups)), edges), (len(names), len(names)))
    joined: np.ndarray = sparse.csgraph.connected_components(links, directed=False)[1]
    return joined[groups]


def largest_group(groups: np.ndarray) -> int:
    """Return the number of rows in the largest group."""
    return int(np.unique(groups, return_counts=True)[1].max())


def _by_small_group(
    strata: np.ndarray, groups: np.ndarray, share: float, folds: int, random: np.random.Generator
) -> np.ndarray:
    """Deal each group as one row of its rarest class, which is quick for any number of them."""
    rarest_first = np.argsort(np.bincount(strata)[strata], kind="stable")
    names, firsts = np.unique(groups[rarest_first], return_index=True)
    assigned = _by_row(strata[rarest_first[firsts]], share, folds, random)
    return assigned[np.searchsorted(names, groups)]


def _by_row(
    strata: np.ndarray, share: float, folds: int, random: np.random.Generator
) -> np.ndarray:
    shuffled = random.permutation(len(strata))
    order = shuffled[np.argsort(strata[shuffled], kind="stable")]
    assigned = np.empty(len(strata), np.int64)
    if folds > 1:
        assigned[order] = np.arange(len(strata)) % folds
        return assigned
    counts = np.bincount(strata)
    ends = np.cumsum(counts)
    # Rounding the running total keeps the whole near its share, however small the classes.
    held = np.diff(np.round(ends * share), prepend=0)
    held = np.minimum(np.maximum(held, 1), counts - 1)
    place = np.arange(len(strata)) - (ends - counts)[strata[order]]
    assigned[order] = np.where(place < held[strata[order]], 0, TRAINING)
    return assigned


def _by_group(
    strata: np.ndarray, groups: np.ndarray, shares: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """Deal the groups in random order, each to the side that it would least overfill."""
    groups = np.unique(groups, return_inverse=True)[1]
    totals = np.bincount(strata)
    pairs, counts = np.unique(groups * len(totals) + strata, return_counts=True)
    bounds = np.searchsorted(pairs // len(totals), np.arange(groups.max() + 2))
    filled = np.zeros((len(shares), len(totals)))
    groups_left = np.bincount(pairs % len(totals))
    sides = np.empty(len(bounds) - 1, np.int64)
    for dealt, group in enumerate(random.permutation(len(sides))):
        span = slice(bounds[group], bounds[group + 1])
        classes = pairs[span] % len(totals)
        portions = counts[span] / totals[classes]
        side = ((filled[:, classes] + portions / 2) @ portions / shares).argmin()
        groups_left[classes] -= 1
        lacks = filled[:, classes] == 0
        last_chance = (lacks & ~lacks.all(axis=0) & (groups_left[classes] == 0)).sum(axis=1)
        if last_chance[side] < last_chance.max():  # each class on both sides, where it can be
            side = last_chance.argmax()
        empty = np.flatnonzero(~filled.any(axis=1))
        if len(empty) == len(sides) - dealt:  # no side may end up with nothing
            side = empty[0]
        sides[group] = side
        filled[side, classes] += portions
    return sides[groups]
