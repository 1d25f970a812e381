"""The ways to hold rows out: at random, the latest, or those that the caller chose."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from pg_automl.common.errors import BadData, InvalidParameter, counted, shown
from pg_automl.common.layout import Notice, Preparation
from pg_automl.data.encoder import Input
from pg_automl.data.rows.copies import find_copies
from pg_automl.data.rows.entities import find_entities
from pg_automl.data.rows.newcomers import Newcomer, latest_newcomer
from pg_automl.data.rows.selection import Selection
from pg_automl.data.splitting import TRAINING, assign_folds, joined_groups, largest_group
from pg_automl.data.spool import Spool

_DEFAULT_SHARE = 0.2
_FLATTERING_SHARE = 0.25
"""Of a validation table. Fewer copies of the source's rows move its score little."""
_FOLDED_SHARE = 0.5
"""Folds in time cover the later half of the rows. The earlier half is enough to scale by."""
_FEWEST_IN_STRETCH = 30
"""A fold in time with fewer rows has a score that is mostly luck."""
_EMBARGO_SHARE = 0.1
"""Of the rows before a hold-out. On monthly examples over a few years, it is a few months."""
_RUNS = 20
"""Neighbours in time are alike, so the rows count as so many unrelated runs."""


@dataclass(frozen=True)
class Split:
    """Which rows are held out. Its arrays have an entry for each selected row."""

    folds: np.ndarray
    """`TRAINING` for a row that is never held out."""
    related: np.ndarray
    """A number that a row shares with those that must stay on its side."""
    notices: tuple[Notice, ...] = ()
    forward: bool = False
    """Each fold is later than the one before, and its run learns only from earlier rows."""
    refitted: bool = False
    """The held-out rows have something that the others lack, so a refit is to learn from them."""

    @property
    def learnt(self) -> np.ndarray:
        """Mask the rows that the stored model may learn from, and so must be able to encode."""
        return (self.folds == TRAINING) | self.refitted | (self.folds.max() > 0)

    @property
    def never_held_out(self) -> np.ndarray:
        """Mask the rows that every run learns from; or all, where random folds leave none."""
        training: np.ndarray = self.folds == TRAINING
        return training if training.any() else ~training


class Splitter(Protocol):
    def split(self, count: int) -> Split:
        """Make so many folds. One fold is a single hold-out."""


def share_of(how: Preparation) -> float:
    """Return the share of the rows that a single hold-out takes."""
    return _DEFAULT_SHARE if how.validation_split is None else how.validation_split


@dataclass(frozen=True)
class Relatives:
    """Rows that nobody declared to be related, and that would flatter a split between them."""

    originals: np.ndarray | None = None
    """For each row, the place of the first that it is a copy of. None if there are no copies."""
    entities: np.ndarray | None = None
    """For each row, a number for the customer, patient or the like that it is about."""
    entity_columns: tuple[str, ...] = ()

    @property
    def found(self) -> bool:
        return self.originals is not None or self.entities is not None


def find_relatives(
    spool: Spool, how: Preparation, selection: Selection, inputs: tuple[Input, ...]
) -> Relatives:
    """Find copies, by the columns that have become `inputs`; and repeated entities."""
    layout = spool.layout
    originals = None
    if inputs or layout.readings:
        originals = find_copies(spool, inputs, selection.rows.index, selection.rows.targets)
    if layout.ungrouped or layout.group or layout.validation or layout.packed or not share_of(how):
        return Relatives(originals)
    columns, entities = find_entities(spool, selection, inputs, originals)
    return Relatives(originals, entities, columns)


def groups_of(spool: Spool, rows: np.ndarray) -> np.ndarray | None:
    """Number the rows by `group_col`, if there is one. A NULL is a group of its own."""
    if "group" not in spool.columns:
        return None
    groups = spool.columns["group"].labels()[0][rows].astype(np.int64)
    groups[groups < 0] = -1 - np.arange((groups < 0).sum())
    return groups


@dataclass(frozen=True)
class RandomHoldout:
    """Holds out rows at random, by class. Groups, entities and copies stay whole."""

    strata: np.ndarray
    groups: np.ndarray | None
    share: float
    seed: int
    relatives: Relatives = Relatives()

    def split(self, count: int) -> Split:
        originals = self.relatives.originals
        groups = self.groups
        notices = []
        if self.relatives.entities is not None:
            groups = self.relatives.entities
            notices.append(_entity_notice(self.relatives.entity_columns))
        if originals is None or (count == 1 and self.share == 0):
            folds = assign_folds(self.strata, groups, self.share, count, self.seed)
        elif groups is None:
            notices.append(_copies_notice(originals, together=True))
            firsts, sets = np.unique(originals, return_inverse=True)
            folds = assign_folds(self.strata[firsts], None, self.share, count, self.seed)[sets]
        else:
            joined = joined_groups(groups, originals)
            together = largest_group(joined) <= max(largest_group(groups), len(groups) / 2)
            notices.append(_copies_notice(originals, together))
            groups = joined if together else groups
            folds = assign_folds(self.strata, groups, self.share, count, self.seed)
        related = originals if groups is None else groups
        if related is None:
            related = np.arange(len(folds))
        # Without a refit, the model would know nothing of the entities that were held out.
        refitted = self.relatives.entities is not None and count == 1
        return Split(folds, related, tuple(notices), refitted=refitted)


def _entity_notice(columns: tuple[str, ...]) -> Notice:
    names = " or ".join(f'"{name}"' for name in columns)
    return Notice(
        f"rows with the same {names} stay on one side of the hold-out, so the score is for new "
        "ones; group_col => '' splits them at random"
    )


def _copies_notice(originals: np.ndarray, together: bool) -> Notice:
    copies = int((originals != np.arange(len(originals))).sum())
    found = f"{copies} rows are copies" if copies > 1 else "1 row is a copy"
    if together:
        return Notice(f"{found} of another; copies stay on one side of the hold-out")
    text = f"{found} of another, across too many groups to keep them on one side"
    return Notice(f"{text}; the held-out score may flatter", warning=True)


@dataclass(frozen=True)
class ValidationTable:
    """Holds out the rows that the caller chose. They stay where they are, copies or not."""

    held: np.ndarray
    relatives: Relatives = Relatives()

    def split(self, count: int) -> Split:
        if count > 1:
            raise InvalidParameter("folds cannot be used with data that has validation rows")
        folds = np.where(self.held, 0, TRAINING)
        originals = self.relatives.originals
        if originals is None:
            return Split(folds, np.arange(len(folds)))
        shared = int(np.isin(originals[self.held], originals[~self.held]).sum())
        text = f"{shared} of {self.held.sum()} validation rows are copies of rows of the source"
        notices = [Notice(text)] if shared else []
        if shared > _FLATTERING_SHARE * self.held.sum():
            notices = [Notice(f"{text}, which flatters the score", warning=True)]
        return Split(folds, originals, tuple(notices))


def untimed_holdout(
    spool: Spool, how: Preparation, selection: Selection, seed: int
) -> RandomHoldout | ValidationTable:
    """Choose the splitter for rows whose order in time does not count."""
    index = selection.rows.index
    if spool.layout.validation:
        return ValidationTable(index >= spool.rows - spool.validation_rows)
    return RandomHoldout(selection.strata, groups_of(spool, index), share_of(how), seed)


@dataclass(frozen=True)
class FixedHoldout:
    """Holds out rows that a task has chosen. The rows are in the order of their series and time."""

    held: np.ndarray

    def split(self, count: int) -> Split:
        if count > 1:
            raise BadData(
                "folds cannot be used for a forecast or a detector",
                "They hold out their latest rows. automl_evaluate backtests a forecast.",
            )
        return Split(np.where(self.held, 0, TRAINING), _runs(len(self.held)))


@dataclass(frozen=True)
class LatestHoldout:
    """Holds out the latest rows; or several stretches of time, each predicted from earlier rows.

    A single stretch can flatter a model that has learnt whatever drifted along with the target.
    """

    selection: Selection
    times: np.ndarray
    time_name: str
    share: float
    gap: float = 0
    """The time that a row's target takes to be known."""
    newcomer: Newcomer | None = None
    """A value that the trials must see before any row is held out."""

    def split(self, count: int) -> Split:
        related = _runs(len(self.times))
        if count == 1 and not self.share:
            return Split(np.full(len(self.times), TRAINING), related)
        if count == 1:
            folds = np.where(self._latest(), 0, TRAINING)
            text = f"the latest {counted(int((folds == 0).sum()), 'row')}"
        else:
            folds = self._stretches(count)
            text = f"{count} stretches of time in turn, each predicted from the rows before it"
        if self.newcomer:
            text += f', so that the trials see a new value of "{self.newcomer.column}"'
        warnings = self._missing_class(folds != TRAINING)
        if warnings and count > 1:
            raise BadData(
                "a class is missing from the earlier half of the rows, or from the later",
                "Leave folds out, or hold out whole groups with group_col.",
            )
        unsettled = self._unsettled(folds, count)
        if unsettled.any():
            folds = np.where(unsettled, count, folds)  # no run scores that fold, or learns from it
            rows = counted(int(unsettled.sum()), "row")
            text += f"; {rows} whose outcomes may reach into them are learnt only by the refit"
        notices = (Notice(f"held out: {text}"), *warnings)
        return Split(folds, related, notices, forward=True, refitted=True)

    def after_newcomers(self, spool: Spool) -> LatestHoldout:
        """Hold out fewer rows, where many of the latest have a value that is new."""
        index = self.selection.rows.index
        newcomer = latest_newcomer(spool, index, self.times, self._latest(), _FEWEST_IN_STRETCH)
        if not newcomer:
            return self
        later = replace(self, newcomer=newcomer)
        return self if later._missing_class(later._latest()) else later

    def with_likely_gap(self, longest: float) -> LatestHoldout:
        """Guess the gap, for examples that do not say how far their outcomes look ahead.

        With none, a model that recognises an entity is rewarded for repeating its last outcome.
        """
        if not self.share:
            return self
        held = self._latest()
        earlier = self.times[~held]
        first = np.quantile(earlier, 1 - _EMBARGO_SHARE, method="lower")
        learnt = earlier[earlier < first]
        if 2 * len(learnt) < len(earlier):
            return self
        return replace(self, gap=min(self.times[held].min() - learnt.max(), longest))

    def _unsettled(self, folds: np.ndarray, count: int) -> np.ndarray:
        """Mask the rows whose targets were not yet known when a later fold began."""
        unsettled = np.zeros(len(folds), bool)
        for fold in range(count):
            start = self.times[folds == fold].min()
            unsettled |= (self.times < start) & (self.times > start - self.gap)
        if len(np.unique(folds[~unsettled])) <= count:
            raise BadData(
                "the examples' times are too few to keep `ahead` between those that are learnt"
                " and those that are held out",
                "Make examples with a shorter time ahead, or pass validation_split => 0.",
            )
        return unsettled

    def _latest(self) -> np.ndarray:
        """Mask about `share` of the rows. Those of one time stay together."""
        held = self.times > np.quantile(self.times, 1 - self.share, method="lower")
        if not held.any():
            held = self.times == self.times.max()
        if self.newcomer:
            held &= self.times > self.newcomer.middle
        if held.all():
            raise BadData(
                f'every row has the same "{self.time_name}", so none is later than the others',
                "Leave time_col out, or give a validation_table.",
            )
        return held

    def _stretches(self, count: int) -> np.ndarray:
        folded = self._latest().mean() if self.newcomer else _FOLDED_SHARE
        shares = np.linspace(1 - folded, 1, count, endpoint=False)
        starts = np.quantile(self.times, shares, method="lower")
        folds = np.searchsorted(starts, self.times) - 1
        if np.bincount(folds + 1, minlength=count + 1).min() < _FEWEST_IN_STRETCH:
            since = f' since "{self.newcomer.column}" got a new value' if self.newcomer else ""
            raise BadData(
                f"there are too few rows or times{since} for {count} folds", "Lower folds."
            )
        return folds

    def _missing_class(self, held: np.ndarray) -> list[Notice]:
        target = self.selection.targets[0]
        if target.kind != "class":
            return []
        for side, rows in (("earlier", ~held), ("held-out", held)):
            counts = np.bincount(self.selection.strata[rows], minlength=len(target.labels))
            if not counts.all():
                label = shown(target.parts[counts.argmin()])
                text = f'no {side} row has the class {label} of "{target.name}"'
                return [Notice(f"{text}; group_col holds out whole groups instead", warning=True)]
        return []


def _runs(rows: int) -> np.ndarray:
    return np.arange(rows) * _RUNS // rows
