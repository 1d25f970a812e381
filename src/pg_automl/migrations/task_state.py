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
        model["task"] = _detector(normal, alarms)


def _detector(normal: dict[str, Any], alarms: dict[str, Any] | None) -> dict[str, Any]:
    """Its members predict readings, and all its series share their units."""
    means, spreads, changes = _tensor(normal["levels"]).unbind(1)
    scaling = {
        "readers": [{"name": name} for name in normal["channels"]],
        "series": normal["series"],
        "means": means,
        "spreads": spreads,
        "cycles": [],
    }
    if not alarms:
        return {"normal": scaling, "measures": None, "alarms": None}
    measures = {
        "changes": changes / spreads,
        "scaling": _tensor(normal["summaries"]),
        "axes": _tensor(normal["axes"]),
        "errors": alarms["errors"],
        "distance": {name: _tensor(normal[name]) for name in ("covariance", "centres")},
        "enough_history": 0.0,
    }
    thresholds = {"units": alarms["units"].repeat(len(means), 1), "scores": alarms["scores"]}
    return {"normal": scaling, "measures": measures, "alarms": thresholds}


def _tensor(matrix: dict[str, Any]) -> torch.Tensor:
    values = np.frombuffer(base64.b64decode(matrix["text"]), "<f8").reshape(matrix["shape"])
    return torch.from_numpy(values.astype(np.float64))
