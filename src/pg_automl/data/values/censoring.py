"""Estimates from times of which some are only lower bounds."""

from __future__ import annotations

import numpy as np

HALF_A_ROW = 0.5
"""Added to the rows at risk, so that no time is certain and every score is finite."""


def kaplan_meier(
    times: np.ndarray, events: np.ndarray, weights: np.ndarray | None = None, spare: float = 0.0
) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct times, and the share of rows that last beyond each.

    `spare` rows are added to those at risk.
    """
    distinct, places = np.unique(times, return_inverse=True)
    weights = np.ones(len(times)) if weights is None else weights
    at_risk = np.bincount(places, weights)[::-1].cumsum()[::-1] + spare
    hazards = np.bincount(places, weights * events) / at_risk.clip(np.finfo(float).tiny)
    return distinct, np.cumprod(1 - hazards)


def log_rank_scores(times: np.ndarray, events: np.ndarray) -> np.ndarray:
    """Return one number for a lifetime, censored or not: the events expected less those seen."""
    distinct, surviving = kaplan_meier(times, events, spare=HALF_A_ROW)
    return np.asarray(-np.log(surviving[np.searchsorted(distinct, times)]) - events)
