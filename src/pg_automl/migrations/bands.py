"""Give a forecast of format 2 the state that forecasts now have, so that it answers as it did."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

_CLUES = 4
_AT_RANK = 1e-11
"""A level within this of a rank's own had that rank, and one twice as far had the next."""


def complete_forecast(model: dict[str, Any], version: int) -> None:
    """It has no cycles, so its windows are read as they are. Its intervals become bands."""
    encoder = model["card"]["encoder"]
    if version > 2 or encoder["task"] != "forecast":
        return
    state = model["task"]
    state["cycles"] = []
    state["ratios"] = torch.zeros_like(state["scales"])
    state["counts"] = [False] * len(state["scales"])
    state["dates"] = []
    state["digest"] = ""
    intervals = model.get("profile", {}).get("intervals")
    if intervals:
        model["profile"]["intervals"] = None
        state["bands"] = [_as_bands(intervals, encoder["stream"]["horizon"])]
        state["correlation"] = 0.0


def _as_bands(intervals: dict[str, torch.Tensor], horizon: int) -> dict[str, Any]:
    """A margin was a score, found by its rank, times a scale for the step. That is a staircase of
    quantiles, the same on both sides."""
    rows = int(intervals["rows"][0])
    knots, scales, scores = (intervals[name][0].numpy() for name in ("knots", "scales", "scores"))
    ranks = (np.arange(1, len(scores) + 1) * rows + len(scores) - 1) // len(scores)
    ranks, firsts = np.unique(ranks, return_index=True)
    starts = np.append(0, ranks[:-1]) / (rows + 1) + 2 * _AT_RANK
    levels = np.column_stack([starts, ranks / (rows + 1) + _AT_RANK]).ravel()
    logits = np.log((1 + levels) / (1 - levels))
    margins = scores[firsts].repeat(2)
    arrays = {
        "growth": np.interp(np.arange(1, horizon + 1), knots, scales),
        "knots": np.zeros((_CLUES, 1)),
        "effects": np.zeros((_CLUES, 1)),
        "steps": np.ones(1),
        "sizes": np.zeros(1),
        "logits": np.concatenate([-logits[::-1], logits]),
        "errors": np.concatenate([-margins[::-1], margins])[None, None],
    }
    return {"rows": rows} | {name: torch.from_numpy(each).double() for name, each in arrays.items()}
