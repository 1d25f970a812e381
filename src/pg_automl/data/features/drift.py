"""Noticing that new rows are unlike the training rows, in ways that make predictions worthless."""

from __future__ import annotations

import copy
import math

import numpy as np

from pg_automl.common.layout import Notice
from pg_automl.data.encoder import Encoder, Input, SignalInput
from pg_automl.data.features.encoding import Fields

_FAR_SPREADS = 4
"""Of an array or a signal, as a root mean square: at most one training row in 16 is so far."""
_UNRECORDED_SPREADS = 30
_USUALLY_FAR = 0.01
_LEAST_EXCESS = 0.05
_RAREST = 0.002
_SURPRISE = 14
"""Rows like the training rows draw a warning about once in e to this power."""
_LISTED = 10


class Drift:
    """Counts, for each input, the rows where it is missing or unknown and those where it is far."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        self._scalars, self._categories = encoder.in_field("scalars"), encoder.in_field("codes")
        self._firsts = np.cumsum([0] + [item.size for item in self._scalars])[:-1]
        self._low, self._high = np.reshape(list(map(_near, self._scalars)), (-1, 2)).T
        self._arrays = [
            (item, field, slice(end - item.size, end), *_standard(item))
            for field in ("vectors", "image")
            for items in [encoder.in_field(field)]
            for item, end in zip(items, np.cumsum([i.size for i in items]), strict=True)
        ]
        self._clear()

    def afresh(self) -> Drift:
        """One for the same model that has counted nothing. It is quicker than making one."""
        other = copy.copy(self)
        other._clear()
        return other

    def _clear(self) -> None:
        self.rows = 0
        self._null, self._far = np.zeros((2, len(self._scalars)))
        self._unknown = np.zeros(len(self._categories))
        self._null_arrays, self._far_arrays = np.zeros((2, len(self._arrays)))
        self._channels = self._encoder.signal.channels if self._encoder.signal else ()
        self._far_channels = np.zeros(len(self._channels))

    def add(self, fields: Fields) -> None:
        self.rows += len(fields["scalars"])
        if self._scalars:
            values = fields["scalars"][:, self._firsts]
            self._null += np.isnan(values).sum(axis=0)
            self._far += ((values < self._low) | (values > self._high)).sum(axis=0)
        if self._categories:
            self._unknown += (fields["codes"] == 0).sum(axis=0)
        for index, (item, field, span, center, scale) in enumerate(self._arrays):
            values = fields[field][:, span]
            self._null_arrays[index] += np.isnan(values).sum() / item.size
            if not self._encoder.tensors:  # theirs is no learnt scale
                with np.errstate(over="ignore"):
                    squares = np.nansum(np.square((values - center) / scale), axis=1)
                self._far_arrays[index] += (squares > item.size * _FAR_SPREADS**2).sum()

    def add_signals(self, signal: SignalInput, means: np.ndarray, spreads: np.ndarray) -> None:
        """Of the rows that `add` has counted: (rows, channels), less the signal's origin."""
        distances = np.hypot(means - signal.center, spreads) / signal.scale
        self._far_channels += (~(distances <= _FAR_SPREADS)).sum(axis=0)

    def warnings(self, where: str = "the rows") -> list[Notice]:
        """One that names every column where more rows are odd than training gives reason for."""
        numeric = [*self._scalars, *(array[0] for array in self._arrays)]
        found = [
            *self._missing(self._categories, self._unknown, "NULL or an unknown category"),
            *self._missing(numeric, np.append(self._null, self._null_arrays), "NULL"),
        ]
        names = [*(item.label for item in numeric), *self._channels]
        far = np.concatenate([self._far, self._far_arrays, self._far_channels])
        for name, count in zip(names, far.tolist(), strict=True):
            if self._surprising(count, _USUALLY_FAR):
                share = count / self.rows
                found.append(f'"{name}" is far outside its training range in {share:.0%}')
        if not found:
            return []
        more = f"; and {len(found) - _LISTED} more" * (len(found) > _LISTED)
        text = f"{where} are unlike the training rows: {'; '.join(found[:_LISTED])}{more}"
        return [Notice(text, warning=True)]

    def _missing(self, items: list[Input], counts: np.ndarray, what: str) -> list[str]:
        return [
            f'"{item.label}" is {what} in {count / self.rows:.0%}'
            for item, count in zip(items, counts.tolist(), strict=True)
            if self._surprising(count, _expected_missing(item))
        ]

    def _surprising(self, count: float, expected: float) -> bool:
        """By Chernoff's bound, allowing for the expected share being itself a sample's."""
        if not count or (share := min(count / self.rows, 1)) < expected + _LEAST_EXCESS:
            return False
        trained = max(self._encoder.rows, 0) or 1 / _RAREST
        expected = min(max(expected, 1 / (trained + 1), _RAREST), share)
        divergence = share * math.log(share / expected)
        if share < 1:
            divergence += (1 - share) * math.log((1 - share) / (1 - expected))
        return divergence * self.rows * trained / (self.rows + trained) > _SURPRISE


def _expected_missing(item: Input) -> float:
    """Release 0.1.0 recorded only whether a number was ever missing."""
    if item.missing is not None:
        return item.missing
    return 0.5 if item.field == "codes" else float(item.flagged)


def _near(item: Input) -> tuple[float, float]:
    """The usual range of training, and as much again on each side."""
    if not item.usual:
        reach = _UNRECORDED_SPREADS * item.scale[0]
        return item.center[0] - reach, item.center[0] + reach
    low, high = item.usual
    reach = max(high - low, item.scale[0])
    return low - reach, high + reach


def _standard(item: Input) -> tuple[np.ndarray, np.ndarray]:
    """The center and scale of each element."""
    repeats = item.size // len(item.scale)
    spread = np.repeat if item.field == "image" and item.channels_first else np.tile
    return spread(np.array(item.center), repeats), spread(np.array(item.scale), repeats)
