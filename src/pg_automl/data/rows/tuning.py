"""Whether to fine-tune a fit's backbones, and whether to keep the outcome."""

from __future__ import annotations

import time
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from pg_automl.common import serial
from pg_automl.common.layout import Notice
from pg_automl.data.columns import Arrays, Spooled
from pg_automl.data.kinds.pretrained import Pretrained, on_threads
from pg_automl.data.rows.extraction import Extractor, values_of
from pg_automl.data.spool import Spool
from pg_automl.data.values.outcomes import Outcomes
from pg_automl.models.pretrained.backbone import Backbone
from pg_automl.models.pretrained.tuning import Examples, fine_tuned

_PASSES = {"cpu": 6.0, "cuda": 2.0}
"""The time that must be left, in passes of the frozen backbones over all the rows."""
_SPARE = 1.2
"""Of a pass: for computing the features again."""
_FEWEST_HELD_OUT = 20
"""Fewer rows cannot show whether fine-tuning helped."""
_MOST_ROWS = 20_000
"""To train on. No budget has time for several epochs of more."""
_PROBED_ROWS = 2000
"""On each side, for the ridge regressions that judge it in about a second."""
_SURE = 2.0
"""A gain counts if it is so many standard errors."""
_PENALTIES = 10.0 ** np.arange(0, 5.1, 0.5)


class Tuner:
    def __init__(
        self, spool: Spool, extractor: Extractor, outcomes: Outcomes, held: np.ndarray
    ) -> None:
        """`outcomes` are of both sides, and `held` says which of them are held out."""
        self._spool = spool
        self._extractor = extractor
        self._outcomes = outcomes
        self._held = held
        self._random = np.random.default_rng(0)
        self.notices: list[Notice] = []

    def tune(self, device: torch.device, seed: int) -> dict[str, Backbone]:
        """Return, by name, the backbones that have improved. Their features are in the spool."""
        extractor = self._extractor
        by_name = dict[str, dict[str, Pretrained]]()
        if self._held.sum() < _FEWEST_HELD_OUT or not self._outcomes.width:
            return {}
        left = extractor.deadline - time.monotonic()
        needed = _PASSES[device.type]
        if left < needed * extractor.seconds:
            return {}
        for slot, kind in extractor.kinds.items():
            by_name.setdefault(kind.extraction.name, {})[slot] = kind
        seconds = (left - _SPARE * extractor.seconds) / len(by_name)
        tried = {name: self._try(kinds, seconds, device, seed) for name, kinds in by_name.items()}
        return {name: backbone for name, backbone in tried.items() if backbone}

    def _try(
        self, kinds: dict[str, Pretrained], seconds: float, device: torch.device, seed: int
    ) -> Backbone | None:
        spool = self._spool
        outcomes = self._outcomes
        sources = self._extractor.sources
        first = next(iter(kinds.values())).extraction
        frozen = [spool.columns[s] for s in kinds]
        if not all(isinstance(column, Arrays) and max(column.shapes) for column in frozen):
            return None  # a column is all NULL
        backbone = Backbone.in_use(first.digest)
        places = self._drawn(~self._held, _MOST_ROWS)
        rows = outcomes.rows[places]

        def inputs(at: int) -> list[Tensor | None]:
            read = (k.read(*values_of(sources[s], rows[at : at + 1])) for s, k in kinds.items())
            return [None if value is None else backbone.input_of(value) for value in read]

        examples = Examples(
            inputs, _features(frozen, rows), outcomes.values(places), outcomes.weights[places]
        )
        tuned = fine_tuned(backbone, examples, seconds, device, seed, spool.check, on_threads)
        kinds = {slot: _with_backbone(kind, tuned) for slot, kind in kinds.items()}
        columns, _ = self._extractor.columns(kinds, outcomes.rows)
        before, after = self._probe_errors(frozen, list(columns.values()))
        gains = before - after
        if not gains.mean() > _SURE * gains.std() / np.sqrt(len(gains)):
            self.notices.append(Notice(f"fine-tuning did not help {first.name}, so it is frozen"))
            return None
        spool.columns |= columns
        gain = f"{gains.sum() / before.sum():.0%} off a linear head's held-out error"
        self.notices.append(Notice(f"fine-tuned {first.name}, which took {gain}"))
        return tuned

    def _probe_errors(self, *rivals: list[Spooled]) -> list[np.ndarray]:
        """Return each held-out row's squared error under a ridge on each set of columns."""
        from sklearn.linear_model import RidgeCV  # takes a second to import

        sides = [self._drawn(side, _PROBED_ROWS) for side in (~self._held, self._held)]
        places = np.concatenate(sides)
        count = len(sides[0])
        errors = []
        targets = self._outcomes.values(places)
        weights = self._outcomes.weights[places]
        for columns in rivals:
            x = _features(columns, self._outcomes.rows[places]).reshape(len(places), -1)
            x = np.ma.masked_invalid(x)
            x = ((x - x[:count].mean(0)) / x[:count].std(0)).filled(0)
            ridge = RidgeCV(_PENALTIES).fit(x[:count], targets[:count], weights[:count])
            wrong = ridge.predict(x[count:]).reshape(targets[count:].shape) - targets[count:]
            errors.append(np.square(wrong).mean(1) * weights[count:])
        return errors

    def _drawn(self, wanted: np.ndarray, most: int) -> np.ndarray:
        return np.sort(self._random.permutation(np.flatnonzero(wanted))[:most])


def _features(columns: list[Spooled], rows: np.ndarray) -> np.ndarray:
    """Return an array of rows by columns by features, with NaN for NULL."""
    parts = [np.vstack(list(values_of(column, rows))) for column in columns]
    return np.stack(parts, 1, dtype=np.float32)


def _with_backbone(kind: Pretrained, backbone: Backbone) -> Pretrained:
    state = serial.dump(replace(kind.extraction, digest=backbone.digest))
    return Pretrained(replace(kind.item, state=state), kind.column)
