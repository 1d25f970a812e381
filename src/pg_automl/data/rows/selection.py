"""The rows that count. All others are dropped before anything is learnt, and so change nothing."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from pg_automl.common.errors import BadData, counted
from pg_automl.common.layout import Notice, Preparation
from pg_automl.data.columns import Integers
from pg_automl.data.encoder import Encoder, Target
from pg_automl.data.features.adopting import check_targets
from pg_automl.data.shards import SelectedRows
from pg_automl.data.spool import Spool
from pg_automl.data.targets import describe_targets, events, placeholders
from pg_automl.data.targets.reading import check_classes, has_target, split_targets, target_matrix
from pg_automl.data.values import outliers

_WEIGHT_GAP = 20
"""A weight stands apart if it is so many times any below it."""
_FEW_ROWS = 20
"""With the next: weights drown the other rows if they leave fewer effective rows than this."""
_DOMINANT_SHARE = 0.8
"""Of the total weight, held by those that stand apart."""


@dataclass(frozen=True)
class Selection:
    """What a fit is to predict, and the rows that it may learn that from."""

    targets: tuple[Target, ...]
    rows: SelectedRows
    notices: tuple[Notice, ...] = ()
    supervised: bool = True
    """Every row has a target. Otherwise the model learns from windows of each row's signal."""

    @property
    def strata(self) -> np.ndarray:
        """Each row's class, or whether its event was seen; or else 0."""
        if self.supervised and self.targets[0].kind == "lifetime":
            return self.rows.targets[:, 1].astype(np.int64)
        if self.supervised and self.targets[0].kind == "class":
            return self.rows.targets[:, 0].astype(np.int64)
        return np.zeros(len(self.rows.index), np.int64)


def select_for_fit(spool: Spool, how: Preparation, trained: Encoder | None = None) -> Selection:
    """Describe the targets, unless a model is `trained` already, and drop rows that lack them."""
    notices: list[Notice] = []
    first_held = spool.rows - spool.validation_rows
    index = _canonical_order(spool)
    supervised = not how.embeds and bool(spool.targets)
    if spool.layout.event:
        events.check_censored_times(spool)
    if supervised:
        index = index[_labelled(has_target(spool.targets, spool.rows)[index], notices)]
    weights = _weights(spool, index)
    if weights is not None:
        _tell_skipped(weights > 0, "of weight 0", notices)
        index = index[weights > 0]
    _check_sides(spool, index)
    teaching = index[index < first_held]
    if trained:
        targets = trained.targets
        check_targets(targets, spool.targets, teaching)
    else:
        targets = describe_targets(spool.targets, teaching, how, notices)
    values = target_matrix(targets, spool.targets, index)
    if supervised:
        kept = _labelled(~np.isnan(values).all(axis=1), notices)
        index = index[kept]
        values = values[kept]
        for target, part in zip(targets, split_targets(targets, values), strict=True):
            if target.kind == "number":
                placeholders.set_aside(target, part, index, spool, notices)
        kept = ~np.isnan(values).all(axis=1)
        index = index[kept]
        values = values[kept]
        if targets[0].kind == "class" and spool.validation_rows:
            held = index[index >= first_held]
            notices += check_classes(targets[0], spool.targets[0], held, warn=True)
    if spool.layout.event:
        targets = (replace(targets[0], kind="lifetime"),)
        values = events.with_events(spool, index, values)
    _check_sides(spool, index)
    weights = _weights(spool, index)
    if weights is not None:
        weights = _capped(spool, index, weights, notices)
        # Their units must not change the learning rate.
        weights /= weights[index < first_held].mean()
    rows = SelectedRows(index, values, weights)
    return Selection(targets, rows, tuple(notices), supervised)


def select_for_model(
    spool: Spool, targets: tuple[Target, ...], notices: list[Notice], wanted: np.ndarray | None
) -> SelectedRows:
    """Select rows in the source's order. Where it has targets, rows without any are skipped."""
    index = np.arange(spool.rows) if wanted is None else np.flatnonzero(wanted)
    values = target_matrix(targets, spool.targets, index)
    if spool.targets:
        kept = _labelled(~np.isnan(values).all(axis=1), notices)
        index = index[kept]
        values = values[kept]
        if targets[0].kind == "class":
            notices += check_classes(targets[0], spool.targets[0], index, warn=False)
        for target, part in zip(targets, split_targets(targets, values), strict=True):
            if target.kind == "number":
                notices += placeholders.check_scored(target, part, index, spool)
        if spool.layout.event:
            events.check_censored_times(spool)
            values = events.with_events(spool, index, values)
    weights = _weights(spool, index)
    if weights is not None and _weight_cap(weights) < weights.max():
        notices.append(Notice(_heaviest(spool, index, weights), warning=True))
    return SelectedRows(index, values, weights)


def _canonical_order(spool: Spool) -> np.ndarray:
    """Order the rows by any id, so that a table's physical order changes nothing."""
    ids = spool.columns.get("id")
    if ids is None:
        return np.arange(spool.rows)
    keys = ids.disk.read() if isinstance(ids, Integers) else ids.labels()[0]
    return np.argsort(keys, kind="stable")


def _labelled(labelled: np.ndarray, notices: list[Notice]) -> np.ndarray:
    if not labelled.any():
        raise BadData("no row has a target")
    _tell_skipped(labelled, "with no target", notices)
    return labelled


def _tell_skipped(kept: np.ndarray, why: str, notices: list[Notice]) -> None:
    skipped = len(kept) - int(kept.sum())
    if skipped:
        notices.append(Notice(f"skipped {counted(skipped, 'row')} {why}", left_out=True))


def _check_sides(spool: Spool, index: np.ndarray) -> None:
    held = index >= spool.rows - spool.validation_rows
    if spool.layout.validation and (held.all() or not held.any()):
        side = "source" if held.all() else "validation"
        weight = " and a weight above zero" if spool.layout.weight else ""
        raise BadData(f"no row of the {side} table has a target{weight}")


def _weights(spool: Spool, index: np.ndarray) -> np.ndarray | None:
    column = spool.columns.get("weight")
    if column is None:
        return None
    weights = column.numbers()[index]
    valid = (weights >= 0) & (weights < 1e30)
    if not valid.all():
        place = valid.argmin()
        found = "missing" if np.isnan(weights[place]) else weights[place]
        raise BadData(
            f'weight "{column.name}" of {spool.name_of(index[place])} is {found}',
            "A weight is a number, zero or more.",
        )
    if not weights.any():
        raise BadData(f'weight "{column.name}" is zero in every row')
    return weights


def _capped(
    spool: Spool, index: np.ndarray, weights: np.ndarray, notices: list[Notice]
) -> np.ndarray:
    cap = _weight_cap(weights)
    if cap < weights.max():
        text = f"{_heaviest(spool, index, weights)}; weights are capped at {cap:.15g}"
        notices.append(Notice(text, warning=True))
    return np.minimum(weights, cap)


def _weight_cap(weights: np.ndarray) -> float:
    """Return the largest weight that leaves the other rows a say, as those of rare classes do."""
    cap = outliers.furthest_inlier(weights, _WEIGHT_GAP, outliers.most_outliers(len(weights)))
    shares = weights / weights.sum()
    effective_rows = 1 / (shares @ shares)
    dominant = shares[weights > cap].sum() > _DOMINANT_SHARE and effective_rows < _FEW_ROWS
    return cap if dominant else float(weights.max())


def _heaviest(spool: Spool, index: np.ndarray, weights: np.ndarray) -> str:
    name = spool.columns["weight"].name
    who = spool.name_of(index[weights.argmax()])
    return f'weight "{name}" of {who} is {weights.max():.15g}, which drowns out the other rows'
