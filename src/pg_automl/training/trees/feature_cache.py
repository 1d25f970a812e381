"""A signal's features are computed once on a segment, for all folds, trials and scorings."""

from __future__ import annotations

import hashlib
from dataclasses import astuple, dataclass, field

import torch
from torch import Tensor

from pg_automl.models.intervals.features import IntervalFeatures
from pg_automl.training.sampling import Memo

_MOST_BYTES = 100 << 20
"""Under half of a segment's memo, which also holds each fold's rows."""


@dataclass(frozen=True)
class CachedFeatures(IntervalFeatures):
    """A batch does not say which rows it holds, so a signal is known by its readings."""

    known: dict[bytes, Tensor] = field(compare=False, repr=False)

    @staticmethod
    def of(features: IntervalFeatures, memo: Memo, rows: int) -> CachedFeatures:
        cached = memo.get(features)
        if not cached:
            cached = CachedFeatures(*astuple(features), {})  # type: ignore[call-arg]
            memo.put(features, cached, min(4 * features.width * rows, _MOST_BYTES))
        return cached

    def describe(self, padded: Tensor, lengths: Tensor) -> Tensor:
        signals = zip(padded.cpu().contiguous().numpy(), lengths.tolist(), strict=True)
        keys = [hashlib.sha256(readings[:length]).digest() for readings, length in signals]
        new = [row for row, key in enumerate(keys) if key not in self.known]
        found = {}
        if new:
            described = super().describe(padded[new], lengths[new])
            found = dict(zip((keys[row] for row in new), described, strict=True))
        if 4 * self.width * len(self.known) < _MOST_BYTES:
            self.known.update(found)
        return torch.stack([found[key] if key in found else self.known[key] for key in keys])
