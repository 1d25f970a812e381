"""Complete the profile of a model of format 2."""

from __future__ import annotations

from typing import Any

import torch

from pg_automl.common.kinds import KINDS


def complete_profile(model: dict[str, Any], version: int) -> None:
    """Its intervals stay as they were, and its explanations start from its background's mean."""
    profile = model.get("profile")
    if profile is None or version > 2:
        return
    encoder = model["card"]["encoder"]
    categories = [item for item in encoder["inputs"] if KINDS[item["kind"]].field == "codes"]
    scalars = [item for item in encoder["inputs"] if KINDS[item["kind"]].field == "scalars"]
    summaries = profile["summaries"]
    of_categories = [one for one in summaries if len(one["counts"]) == len(one["codes"]) + 1]
    for summary, item in zip(of_categories, categories, strict=True):
        _count_unknown(summary, item)
    for summary in summaries:
        _add_fences(summary)
    for summary, item in zip(summaries, scalars, strict=False):  # these come first
        if not item["trend"]:
            summary["fences"] = []

    for field, inputs in (("scalars", len(scalars)), ("codes", len(categories))):
        groups = len(profile["typical"][field])
        shares = torch.full((groups, inputs), 1 / groups, dtype=torch.float64)
        profile["typical"][f"{field}_shares"] = shares
    profile["source_rows"] = max([encoder["rows"], *(sum(one["counts"]) for one in summaries)])
    profile["mean_prediction"] = []
    profile["forest"] = None
    profile["growth"] = None
    profile["predictions"] = []


def _count_unknown(summary: dict[str, Any], item: dict[str, Any]) -> None:
    """NULL, unknown and rare categories were counted together."""
    others = summary["counts"][-1]
    all_named = len(summary["codes"]) == len(item["categories"])
    expected = round((item["missing"] or 0) * sum(summary["counts"]))
    summary["unknown"] = others if all_named else 0
    summary["expected_unknown"] = others if all_named else min(expected, others)


def _add_fences(summary: dict[str, Any]) -> None:
    """The edges ran from the 5% to the 95% quantile, so any row outside them may have been far."""
    edges = summary["edges"]
    if len(edges) > 2:
        reach = 2 * (edges[-1] - edges[0])
        summary["fences"] = [edges[0] - reach, edges[-1] + reach]
        summary["far"] = summary["counts"][0] + summary["counts"][-2]
