"""How each column becomes channels: a number as it is, a counter as its rate, and a category as
its rarity and a flag for each common value."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from pg_automl.common.errors import BadData
from pg_automl.common.layout import Column, Notice, Preparation
from pg_automl.data.columns import Spooled, Texts, Values
from pg_automl.data.encoder import Input
from pg_automl.data.kinds import kind_named
from pg_automl.data.kinds.base import TrainingRows
from pg_automl.data.kinds.category import Category
from pg_automl.data.kinds.number import Number
from pg_automl.data.spool import Spool
from pg_automl.data.values.outcomes import Outcomes
from pg_automl.data.values.scalars import as_truth, is_null
from pg_automl.models.member import FEWEST_ROWS_IN_A_MEAN
from pg_automl.models.states import require_stored
from pg_automl.tasks.anomaly.order import ReadingOrder

LONGEST_COUNTED_GAP = 4
"""In steps. After a longer one a counter has no rate, so its history is bounded."""
_ONE_WAY = 0.99
"""A counter moves one way in this share of its changes. The others are its restarts."""
_FEWEST_COUNTS = 20
"""Fewer changes may all go one way by chance."""
_MOST_FLAGS = 8
"""A flag relates a category to the other channels. Rarer categories have only their rarity."""
_MOST_NEW = 0.1
"""A text that is new in more of the latest rows names things, such as batches, and is no state."""
_BLOCK_ROWS = 1 << 16


@dataclass(frozen=True)
class ColumnReader:
    """What has been learnt of one column, apart from its usual values."""

    name: str
    text: Input | None = None
    """How a column of text is read: as numbers, or as categories."""
    rarities: tuple[float, ...] = ()
    """Of a category: minus the logarithm of the share of any other text, and then of each."""
    flagged: tuple[int, ...] = ()
    """The codes of the categories that have a flag."""
    direction: int = 0
    """Of a counter: 1 if it counts up, and -1 if down."""
    restarts: bool = False
    """The counter was set back in training, so that is no fault."""

    def __post_init__(self) -> None:
        kind = self.text.kind if self.text else "number"
        categories = len(self.text.categories) + 1 if self.text and kind == "category" else 0
        require_stored(kind in ("number", "category"), "column")
        require_stored(len(self.rarities) == categories, "category")

    @property
    def channels(self) -> int:
        return 1 + len(self.flagged)

    def read(self, column: Spooled) -> np.ndarray:
        """Return a number, or a category's code, for each row. NULL is NaN."""
        if self.text is None:
            return column.numbers()
        starts = range(0, column.disk.size, _BLOCK_ROWS)
        blocks = (column.values(at, min(at + _BLOCK_ROWS, column.disk.size)) for at in starts)
        return np.concatenate([self.encode(column.column, block) for block in blocks])

    def encode(self, column: Column, values: Values) -> np.ndarray:
        """As `read`, for values of any type."""
        item = self.text or Input(self.name, "boolean" if column.kind == "boolean" else "number")
        numbers = np.array(kind_named(item.kind)(item, column).encode(values), np.float64)
        if self.rarities:
            numbers[list(map(is_null, values))] = np.nan
        return numbers

    def channels_of(self, numbers: np.ndarray, order: ReadingOrder) -> list[np.ndarray]:
        """Make the channels of what `read` gave."""
        values = numbers[order.rows]
        if self.direction:
            return [self._rates(values, order)]
        if not self.rarities:
            return [values]
        codes = np.nan_to_num(values).astype(np.int64)
        channels = [np.array(self.rarities)[codes], *(codes == code for code in self.flagged)]
        return [np.where(np.isnan(values), np.nan, channel) for channel in channels]

    def _rates(self, values: np.ndarray, order: ReadingOrder) -> np.ndarray:
        rates = _changes(values, order)
        if self.restarts:
            rates[rates * self.direction < 0] = np.nan
        return np.where(np.isinf(values), values, rates)


def learn_readers(
    spool: Spool, order: ReadingOrder, learnt: np.ndarray, late: np.ndarray, notices: list[Notice]
) -> tuple[ColumnReader, ...]:
    """Learn from the readings that `learnt` masks. `late` masks the latest of each series."""
    readers = []
    left_out = []
    for name, column in spool.features.items():
        spool.check()
        reader: ColumnReader | None = ColumnReader(name)
        if isinstance(column, Texts):
            reader = _text_reader(spool, column, order.rows[learnt], late[learnt], notices)
        if reader is None and spool.layout.chosen:
            raise BadData(
                f'feature "{name}" keeps taking new values, so none of them is unusual',
                "Leave it out; or if it names what the readings are of, put it in series_col.",
            )
        if reader is None:
            left_out.append(f"{name} (keeps taking new values)")
        elif reader.rarities or not spool.layout.time:
            readers.append(reader)
        else:
            changes = _changes(reader.read(column)[order.rows], order)
            readers.append(_as_counter(reader, changes[learnt]))
    if left_out:
        notices.append(Notice(f"left out: {', '.join(left_out)}", left_out=True))
    if not readers:
        raise BadData("there is no number, boolean or category to find anomalies in")
    return tuple(readers)


def read_labels(column: Spooled) -> np.ndarray:
    """Mask the rows that a column marks as faults. NULL marks none."""
    if isinstance(column, Texts):
        truths = [as_truth(column.name, text) for text in [*column.codes, None]]
        values = np.array(truths)[column.disk.read()]
    else:
        values = column.numbers()
    others = values[~np.isnan(values) & (values != 0) & (values != 1)]
    if len(others):
        raise BadData(
            f'"{column.name}" marks known faults, and cannot be {others[0]:g}',
            "Give a boolean, or 0 and 1.",
        )
    return values == 1


def _text_reader(
    spool: Spool, column: Texts, rows: np.ndarray, late: np.ndarray, notices: list[Notice]
) -> ColumnReader | None:
    mask = np.zeros(spool.rows, bool)
    mask[rows] = True
    none = np.empty(0, np.int64)
    training = TrainingRows(spool, Preparation(), mask, notices, Outcomes((), *[none] * 5))
    if Number.recognises(column, training):
        item = Number.learn(column, replace(training, notices=[])).item
        assert item
        return ColumnReader(column.name, Input(item.name, item.kind, state=item.state))
    item = Category.learn(column, training).item
    assert item
    every = ColumnReader(column.name, item, (0.0,) * (len(item.categories) + 1))
    codes = every.read(column)[rows]
    known = ~np.isnan(codes)
    codes = codes[known].astype(np.int64)
    counts = np.bincount(codes, minlength=len(every.rarities))
    counts[0] = 0
    unseen = (codes == 0) | ~np.isin(codes, codes[~late[known]])
    if unseen[late[known]].sum() > _MOST_NEW * late.sum():
        return None
    common = np.flatnonzero(counts >= FEWEST_ROWS_IN_A_MEAN)
    # Half a row stands for the texts that have yet to be seen.
    sizes = np.append(len(codes) - counts[common].sum() + 0.5, counts[common])
    flagged = 1 + np.argsort(-counts[common], kind="stable")[: min(len(common) - 1, _MOST_FLAGS)]
    return ColumnReader(
        column.name,
        Input(item.name, item.kind, categories=tuple(item.categories[code - 1] for code in common)),
        tuple((-np.log(sizes / sizes.sum())).tolist()),
        tuple(flagged.tolist()),
    )


def _as_counter(reader: ColumnReader, changes: np.ndarray) -> ColumnReader:
    """Return the reader as that of a counter, if its changes are those of one."""
    rises = int((changes > 0).sum())
    falls = int((changes < 0).sum())
    if max(rises, falls) < max(_ONE_WAY * (rises + falls), _FEWEST_COUNTS):
        return reader
    return replace(reader, direction=1 if rises > falls else -1, restarts=min(rises, falls) > 0)


def _changes(values: np.ndarray, order: ReadingOrder) -> np.ndarray:
    """Return each reading's change for a step, since the reading before it."""
    previous, steps = order.previous()
    finite = np.where(np.isinf(values), np.nan, values)
    with np.errstate(over="ignore"):
        return np.where(steps <= LONGEST_COUNTED_GAP, (finite - finite[previous]) / steps, np.nan)
