"""What held-out lifetimes say of a model: how far to widen its curves, and its scores."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
import torch
from scipy.optimize import minimize_scalar
from torch import Tensor

from pg_automl.common.findings import CalibrationBin, Findings
from pg_automl.data.encoder import Encoder
from pg_automl.data.targets.time_scale import LifetimeScaler
from pg_automl.data.values.censoring import kaplan_meier
from pg_automl.hyperparameters.metrics import LIFETIME_METRICS
from pg_automl.models.family import Network
from pg_automl.models.lifetimes import ScoreRanges
from pg_automl.scoring.metrics import Scorer
from pg_automl.scoring.postprocessor import Postprocessor
from pg_automl.tasks.workflow import HeldOutRows

_MOST_LOG_WIDENING = math.log(4)
"""A model that is further out than this has more wrong with it than its spread."""
_BINS = 5
_BIN_ROWS = 20
"""A Kaplan-Meier estimate from fewer rows is mostly noise, and would tell too much of each."""


def widened(encoder: Encoder, held_out: HeldOutRows) -> tuple[Encoder, HeldOutRows]:
    """Multiply every row's spread by the factor under which the held-out rows are likeliest.

    A member learns its spread from its errors on its own training rows, which are too small.
    """
    (target,) = encoder.targets
    assert target.time_scale
    medians, spreads = held_out.predictions.unbind(1)
    locations = LifetimeScaler(target.time_scale).score_of(medians)
    ranges = ScoreRanges.of(held_out.targets.double(), target.head.edges)

    def loss(log_factor: float) -> float:
        return float(ranges.losses(locations, spreads * math.exp(log_factor)) @ held_out.weights)

    if not held_out.targets[:, 1].any():
        return encoder, held_out
    bounds = (-_MOST_LOG_WIDENING, _MOST_LOG_WIDENING)
    factor = round(math.exp(minimize_scalar(loss, bounds=bounds, method="bounded").x), 2)
    target = replace(target, time_scale=replace(target.time_scale, widening=factor))
    predictions = torch.column_stack([medians, spreads * factor])
    return replace(encoder, targets=(target,)), held_out._replace(predictions=predictions)


def with_scores(findings: Findings, encoder: Encoder, held_out: HeldOutRows) -> Findings:
    scorer = Scorer(encoder, Postprocessor(encoder, Network(), None), [1.0], LIFETIME_METRICS)

    def scores(predictions: Tensor) -> dict[str, float]:
        found = scorer.measures(scorer.tally(predictions, held_out.targets, held_out.weights))
        return {name: found[name] for name in LIFETIME_METRICS if name in found}

    constant = held_out.predictions.new_tensor(findings.constant).expand_as(held_out.predictions)
    return replace(
        findings,
        rows=len(held_out.targets),
        scores=scores(held_out.predictions),
        baseline=scores(constant),
        calibration=_calibration(encoder, held_out),
    )


def _calibration(encoder: Encoder, held_out: HeldOutRows) -> tuple[CalibrationBin, ...]:
    """Set the predicted risk by the scale's middle time against Kaplan and Meier's estimate."""
    scale = encoder.targets[0].time_scale
    assert scale
    scaler = LifetimeScaler(scale)
    risks = scaler.risks(held_out.predictions, scale.middle_time).numpy()
    horizon = float(scaler.score_of(held_out.predictions.new_tensor(scale.middle_time)))
    scores, events = held_out.targets.numpy().T
    count = min(len(risks) // _BIN_ROWS, _BINS)
    bins = []
    for rows in np.array_split(np.argsort(risks, kind="stable"), count) if count else ():
        distinct, surviving = kaplan_meier(scores[rows], events[rows])
        actual = 1 - surviving[distinct <= horizon].min(initial=1.0)
        bins.append(CalibrationBin(len(rows), float(risks[rows].mean()), float(actual)))
    return tuple(bins)
