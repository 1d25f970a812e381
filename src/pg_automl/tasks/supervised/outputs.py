"""The columns that `automl_predict` writes for classes and numbers."""

from __future__ import annotations

import json
from collections.abc import Sequence

import numpy as np
import torch

from pg_automl.data.encoder import Target
from pg_automl.inference.formatting import (
    Output,
    array_output,
    lines_of,
    quoted,
    share_lines,
    suffixed,
    text_output,
)
from pg_automl.inference.model import Model


def prediction_outputs(
    model: Model, predictions: np.ndarray, bounds: Sequence[np.ndarray]
) -> list[Output]:
    """With `bounds`, the ends of each target's interval follow the targets."""
    targets = model.encoder.targets
    outputs = []
    ends = []
    start = 0
    for target in targets:
        span = slice(start, start + target.head.width)
        start = span.stop
        if target.kind == "class":
            chosen = model.card.decision.choose(torch.from_numpy(predictions[:, span])).numpy()
            prefix = f"{target.name}_" if len(targets) > 1 else ""
            outputs += _class_outputs(target, predictions[:, span], chosen, prefix)
            continue
        outputs.append(_number_output(target, target.name, predictions[:, span]))
        for suffix, values in zip(("_lower", "_upper"), bounds, strict=False):
            ends.append(_number_output(target, suffixed(target.name, suffix), values[:, span]))
    return outputs + ends


def _number_output(target: Target, name: str, values: np.ndarray) -> Output:
    if target.shape:
        return array_output(name, "float8[]", "%r", values)
    return Output(name, "float8", lines_of("%r", values))


def _class_outputs(
    target: Target, probabilities: np.ndarray, best: np.ndarray, prefix: str
) -> list[Output]:
    labels = np.array(list(map(quoted, target.labels)), dtype=object)
    keys = [json.dumps(part, ensure_ascii=False) for part in target.parts]
    around = [*(f"{',' if at else '{'}{key}:" for at, key in enumerate(keys)), "}"]
    confidence = np.take_along_axis(probabilities, best[:, None], axis=1)
    return [
        text_output(target.name, target.type, labels[best]),
        Output(f"{prefix}confidence", "float8", share_lines(["", ""], confidence)),
        Output(f"{prefix}probabilities", "jsonb", share_lines(around, probabilities)),
    ]
