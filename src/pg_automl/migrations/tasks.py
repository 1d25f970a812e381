"""Format 2 stored a forecast or a detector as a regression, with the rest of it in the encoder.

Format 3 names the task, and holds the rest as tensors under the model's key "task".
"""

from __future__ import annotations

from typing import Any


def name_task(card: dict[str, Any], version: int) -> None:
    encoder = card["encoder"]
    if encoder.get("forecaster"):
        encoder["task"] = "forecast"
        encoder["derived"] = True
        encoder["stream"]["horizon"] = encoder["forecaster"]["horizon"]
        if encoder["forecaster"]["steady"]:  # every baseline then gave the last value
            for member in card["members"]:
                if member["architecture"]["family"] == "baseline":
                    member["architecture"]["params"]["method"] = "last"
    elif encoder.get("normal"):
        encoder["task"] = "anomaly"
        encoder["derived"] = True


def task_of_summary(summary: dict[str, Any]) -> str:
    """Name the task of a fit whose plan does not, from the columns of its summary table."""
    if not summary.get("dependent_varname"):
        return "embedding"
    return "classification" if summary.get("num_classes") else "regression"
