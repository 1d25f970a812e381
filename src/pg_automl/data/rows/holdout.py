"""A fit's hold-out or folds, as its arguments and its rows call for."""

from __future__ import annotations

from typing import Protocol

import numpy as np

from pg_automl.common.errors import InvalidParameter
from pg_automl.common.layout import Notice, Preparation
from pg_automl.common.schema import Task
from pg_automl.data.shards import SelectedRows
from pg_automl.data.splitting import TRAINING, assign_folds, joined_groups
from pg_automl.data.spool import Spool

_DEFAULT_SHARE = 0.2
_FLATTERING_SHARE = 0.25


def share_of(how: Preparation) -> float:
    return _DEFAULT_SHARE if how.validation_split is None else how.validation_split


class Splitter(Protocol):
    """What a fit asks of a `Holdout`."""

    def folds(
        self, count: int, originals: np.ndarray | None, notices: list[Notice]
    ) -> np.ndarray: ...

    def related(self, originals: np.ndarray | None) -> np.ndarray: ...


class Holdout:
    def __init__(
        self, spool: Spool, rows: SelectedRows, task: Task, how: Preparation, seed: int
    ) -> None:
        self._spool, self._rows, self._seed = spool, rows, seed
        self._share = share_of(how)
        self._strata = np.zeros(len(rows.index), np.int64)
        if task == "classification":
            self._strata = rows.targets[:, 0].astype(np.int64)

    def folds(self, count: int, originals: np.ndarray | None, notices: list[Notice]) -> np.ndarray:
        """Each row's fold. `originals` gives, for each row, the first that it is a copy of."""
        if self._spool.layout.validation:
            if count > 1:
                raise InvalidParameter("folds cannot be used with data that has validation rows")
            held = self._rows.index >= self._spool.rows - self._spool.validation_rows
            notices += [] if originals is None else _shared_rows(held, originals)
            return np.where(held, 0, TRAINING)
        groups = self._groups()
        if originals is None or (count == 1 and self._share == 0):
            return assign_folds(self._strata, groups, self._share, count, self._seed)
        firsts, sets = np.unique(originals, return_inverse=True)
        copies = len(originals) - len(firsts)
        found = f"{copies} rows are copies" if copies > 1 else "1 row is a copy"
        notice = Notice(f"{found} of another; copies stay on one side of the hold-out")
        if groups is None:
            notices.append(notice)
            return assign_folds(self._strata[firsts], None, self._share, count, self._seed)[sets]
        joined = joined_groups(groups, originals)
        if _too_joined(joined, groups):
            text = f"{found} of another, across too many groups to keep them on one side"
            joined, notice = groups, Notice(f"{text}; the held-out score may flatter", True)
        notices.append(notice)
        return assign_folds(self._strata, joined, self._share, count, self._seed)

    def related(self, originals: np.ndarray | None) -> np.ndarray:
        """A number for each row, which it shares with its group and its copies."""
        groups = self._groups()
        if groups is None:
            return np.arange(len(self._strata)) if originals is None else originals
        joined = groups if originals is None else joined_groups(groups, originals)
        return groups if _too_joined(joined, groups) else joined

    def _groups(self) -> np.ndarray | None:
        if "group" not in self._spool.columns:
            return None
        groups = self._spool.columns["group"].labels()[0][self._rows.index].astype(np.int64)
        groups[groups < 0] = -1 - np.arange((groups < 0).sum())  # NULL belongs to no group
        return groups


def _too_joined(joined: np.ndarray, groups: np.ndarray) -> bool:
    return _largest(joined) > max(_largest(groups), len(groups) / 2)


def _largest(groups: np.ndarray) -> int:
    return int(np.unique(groups, return_counts=True)[1].max())


def _shared_rows(held: np.ndarray, originals: np.ndarray) -> list[Notice]:
    """The caller chose these rows, so they stay where they are."""
    shared = int(np.isin(originals[held], originals[~held]).sum())
    text = f"{shared} of {held.sum()} validation rows are copies of rows of the source"
    if shared > _FLATTERING_SHARE * held.sum():
        return [Notice(f"{text}, which flatters the score", warning=True)]
    return [Notice(text)] if shared else []
