"""Permutation importance: how much worse a model scores with one feature shuffled."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from pg_automl.common.findings import FeatureImportance
from pg_automl.data.features.records import RawInputs
from pg_automl.inference.understanding.features import FeatureMap, batch_rows, rows_of


def losses_when_shuffled(
    predict: Callable[[RawInputs], Tensor],
    badness: Callable[[Tensor], float],
    features: FeatureMap,
    rows: RawInputs,
    wanted: Sequence[int],
    repeats: int,
) -> np.ndarray:
    """Return (wanted, repeats): by how much `badness`, of the predictions for `rows`, rises."""
    count = len(rows.scalars)
    random = np.random.default_rng(0)
    donors = torch.empty(repeats, count, dtype=torch.int64)
    for repeat in range(repeats):  # one cycle, so that no row keeps its own value
        order = torch.from_numpy(random.permutation(count))
        donors[repeat, order] = order.roll(1)

    def predictions(feature: int, donors: Tensor) -> Tensor:
        kept = torch.arange(len(features.names)) != feature
        parts = []
        for index in torch.arange(len(donors)).split(batch_rows(rows)):
            own = rows_of(rows, index % count)
            other = _repeated(rows_of(rows, donors[index]))
            parts.append(predict(features.mixed(kept.expand(len(index), -1), own, other)))
        return torch.cat(parts)

    before = badness(predictions(-1, donors[0]))
    after = [list(map(badness, predictions(f, donors.flatten()).split(count))) for f in wanted]
    return np.array(after) - before


def ranked(names: Sequence[str], losses: np.ndarray) -> tuple[FeatureImportance, ...]:
    """Summarise (features, repeats) of losses, the largest first."""
    means = losses.mean(1)
    spreads = losses.std(1, ddof=1)
    return tuple(
        FeatureImportance(names[at], float(means[at]), float(spreads[at]))
        if np.isfinite(means[at])
        else FeatureImportance(names[at], None, None)
        for at in np.argsort(-means, kind="stable")
    )


def _repeated(rows: RawInputs) -> RawInputs:
    """A short signal starts again where it ends, so that it can stand in for a longer one."""
    if rows.signal is None or rows.lengths is None:
        return rows
    steps = torch.arange(rows.signal.shape[1]) % rows.lengths[:, None]
    return rows._replace(signal=rows.signal.gather(1, steps[..., None].expand_as(rows.signal)))
