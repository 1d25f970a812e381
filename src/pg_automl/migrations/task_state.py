"""Move what format 2 kept as base 64 in the encoder, and a detector's threshold, to "task"."""

from __future__ import annotations

import base64
from typing import Any

import numpy as np
import torch


def move_task_state(model: dict[str, Any], version: int) -> None:
    encoder = model["card"]["encoder"]
    forecaster = encoder.pop("forecaster", None)
    normal = encoder.pop("normal", None)
    alarms = model.get("profile", {}).pop("alarms", None)
    if forecaster:
        model["task"] = {
            "linear_map": {"weights": _tensor(forecaster["weights"])},
            "growth": torch.tensor(forecaster["growth"], dtype=torch.float64),
            "seasons": forecaster["seasons"],
            "scales": torch.tensor(forecaster["scales"], dtype=torch.float64),
            "nonnegative": forecaster["nonnegative"],
        }
        for member, state in zip(model["card"]["members"], model["members"], strict=True):
            if member["architecture"]["family"] == "baseline":
                state.clear()  # it picked its forecast out of the features
    elif normal:
        arrays = {
            name: _tensor(normal[name]) for name in ("levels", "summaries", "covariance", "axes")
        }
        distance = {name: _tensor(normal[name]) for name in ("covariance", "centres")}
        model["task"] = {
            "normal": {"channels": normal["channels"], "series": normal["series"], **arrays},
            "detectors": {"mahalanobis": distance},
            "alarms": alarms,
        }


def _tensor(matrix: dict[str, Any]) -> torch.Tensor:
    values = np.frombuffer(base64.b64decode(matrix["text"]), "<f8").reshape(matrix["shape"])
    return torch.from_numpy(values.astype(np.float64))
