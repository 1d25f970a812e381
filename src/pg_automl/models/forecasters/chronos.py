"""Chronos-2 (Ansari and others, 2025), a pretrained forecaster that needs no training.

A stored model holds its name and the digest of its weights, and a segment loads it by that name.
"""

from __future__ import annotations

import functools
import hashlib
import json
import math
from typing import Any

import numpy as np

from pg_automl.common.errors import NotSupported
from pg_automl.models.pretrained.hub import model_file

MOST_CONTEXT = 2048
"""Steps. More would cost in proportion, and gain little."""
_PATCH = 16
"""The steps that make one token."""
_BATCH_TOKENS = 1024
"""A larger batch is no quicker on one core."""


def tokens(context: int, horizon: int, features: int) -> int:
    """Return what the network reads for one forecast. Its time goes by this."""
    patches = math.ceil(min(context, MOST_CONTEXT) / _PATCH) + 1 + math.ceil(horizon / _PATCH)
    return patches * (1 + features)


class Chronos:
    def __init__(self, name: str) -> None:
        try:
            from chronos.chronos2 import Chronos2Model, Chronos2Pipeline
        except ImportError:
            raise NotSupported(
                f"{name} needs the package chronos-forecasting; install pg-automl[pretrained]"
            ) from None
        config = json.loads(model_file(name, "config.json").read_bytes())
        if config.get("architectures") != [Chronos2Model.__name__]:
            raise NotSupported(f"a forecast can use amazon/chronos-2, and {name} is not like it")
        weights = model_file(name, "model.safetensors")
        with weights.open("rb") as file:
            self.digest = hashlib.file_digest(file, "sha256").hexdigest()
        model = Chronos2Model.from_pretrained(weights.parent, use_safetensors=True)
        self._pipeline = Chronos2Pipeline(model)

    def predict(
        self, values: np.ndarray, features: np.ndarray, horizon: int, median: bool
    ) -> np.ndarray:
        """Return (windows, horizon) medians or means.

        `values` is (windows, window), and `features` is (windows, features, window + horizon).
        """
        window = values.shape[1]
        start = max(int(np.isnan(values).all(0).argmin()), window - MOST_CONTEXT)
        # The network works in float32, which would round away small changes in a large level.
        level = np.nan_to_num(np.fmin.reduce(values, 1, keepdims=True))
        inputs: list[dict[str, Any]] = [
            {
                "target": own[start:],
                "past_covariates": {str(n): each[start:window] for n, each in enumerate(known)},
                "future_covariates": {str(n): each[window:] for n, each in enumerate(known)},
            }
            for own, known in zip(values - level, features, strict=True)
        ]
        size = max(_BATCH_TOKENS // tokens(window - start, horizon, 0), 1)
        found = self._pipeline.predict(inputs, prediction_length=horizon, batch_size=size)
        quantiles = np.stack([each[0].double().numpy() for each in found])
        shares = np.array(self._pipeline.quantiles)
        if median:
            return level + quantiles[:, np.abs(shares - 0.5).argmin()]
        weights = np.diff([0, *(shares[1:] + shares[:-1]) / 2, 1])
        return level + weights @ quantiles


@functools.lru_cache(1)
def load_chronos(name: str) -> Chronos:
    """Load it once in each segment, since that takes seconds."""
    return Chronos(name)
