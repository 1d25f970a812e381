"""Learning each target's scale, and whether a skewed one is better learnt as a logarithm."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import replace

import numpy as np
from scipy.stats import skew

from pg_automl.common.errors import BadData
from pg_automl.common.layout import Notice
from pg_automl.data.encoder import LogScale, Target
from pg_automl.data.probe import PROBE_ROWS, Probe, seeded_sample
from pg_automl.data.scaling import moments
from pg_automl.data.targets.time_scale import learn_time_scale

_LEAST_ROWS = 50
"""On fewer, the probe's comparison is noise."""
_ERRORS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "mse": lambda y, p: (p - y) ** 2,
    "mae": lambda y, p: np.abs(p - y),
    "mape": lambda y, p: np.abs(p - y) / np.maximum(y, 1e-7),
    "msle": lambda y, p: (np.log1p(p) - np.log1p(y)) ** 2,
}
_JUDGED_AS = {"rmse": "mse", "r2": "mse", "huber": "mae", "log_cosh": "mae", "likelihood": "mse"}
_ALLOWANCE = 1.02
"""The probe's trees mind skew less than networks do, so a near tie goes to the logarithm."""
_ALLOWANCE_UNASKED = 1.25
"""The squared error that a likelier logarithm may cost, where the caller named no objective."""
_MOST_CORRECTION = 1.25
"""A logarithm learns medians. Where means lie further above them, no one factor turns them into
means, for the factor differs between models and between rows."""


def log_objective(objective: str, losses: Collection[str]) -> str | None:
    """`Preparation.objective`, from a fit's objective and the losses that its caller named."""
    if not {*losses} <= {*_ERRORS, *_JUDGED_AS}:
        return None
    if objective != "loss":
        return objective.partition(":")[0]
    if not losses:
        return "likelihood"
    return next(iter(losses)) if len({*losses}) == 1 else "mse"


def wants_means(objective: str | None) -> bool:
    """Tell whether the mean is the best prediction under a `Preparation.objective`."""
    return _JUDGED_AS.get(objective or "", objective) == "mse"


def scaled_target(target: Target, values: np.ndarray) -> Target:
    """`values` are those of the training rows, as (rows, the target's columns)."""
    if np.isnan(values).all(axis=0).any():
        raise BadData(f'target "{target.name}" is NULL in every training row')
    if target.kind == "lifetime":
        time_scale = learn_time_scale(target.name, values[:, 0], values[:, 1])
        return replace(target, center=(0.0,), scale=(1.0,), nonnegative=True, time_scale=time_scale)
    if target.kind != "number":
        return target
    center, spread = moments(np.arcsinh(values / target.log.unit) if target.log else values)
    return replace(
        target,
        center=tuple(center.tolist()),
        scale=tuple(np.where(spread > 0, spread, 1.0).tolist()),
        nonnegative=not (values < 0).any(),
    )


def with_log(
    target: Target,
    values: np.ndarray,
    rows: np.ndarray,
    probe: Probe,
    objective: str | None,
    notices: list[Notice],
) -> Target:
    """`values` are those of the spool's `rows`. An array is judged by the mean of its elements."""
    judged = _JUDGED_AS.get(objective or "", objective)
    if target.kind != "number" or judged not in _ERRORS or (values < 0).any():
        return target
    known = ~np.isnan(values).any(axis=1)
    means = values[known].mean(axis=1)
    if len(means) < _LEAST_ROWS or not _is_skewed(means):
        return target
    unit = float(np.quantile(values[values > 0], 0.02)) / 2
    sample = seeded_sample(np.arange(len(means)), PROBE_ROWS)
    actual = means[sample]
    logs = np.arcsinh(actual / unit)
    plain, logged = probe.held_out_predictions(rows[known][sample], actual / actual.max(), logs)
    plain = np.maximum(plain * actual.max(), 0)
    medians = np.maximum(unit * np.sinh(logged), 0)
    correction = 1.0
    if wants_means(objective):
        if actual.sum() > _MOST_CORRECTION * medians.sum():
            return target
        # Both Duan's smearing and the ratio of the totals tend to overshoot.
        smearing = np.exp(logs - logged).mean()
        correction = float(max(min(smearing, actual.sum() / medians.sum()), 1.0))
    allowance = _ALLOWANCE
    if objective == "likelihood":
        # Normal errors are compared on either scale. The second factor is the Jacobian.
        spread = np.std(logs - logged) * np.exp(np.log(np.hypot(actual, unit)).mean())
        if spread >= np.std(actual - plain):
            return target
        allowance = _ALLOWANCE_UNASKED
    error = _ERRORS[judged]
    if not error(actual, correction * medians).mean() < allowance * error(actual, plain).mean():
        return target
    notices.append(
        Notice(
            f'target "{target.name}" is skewed, and is learnt on a log scale; predictions and '
            "metrics are in its own units, and the loss on that scale"
        )
    )
    return replace(target, log=LogScale(unit, float(np.nanmax(values)), correction))


def _is_skewed(values: np.ndarray) -> bool:
    """Tell whether they have a long right tail, and span enough for a logarithm to reshape."""
    low, high = np.quantile(values, [0.05, 0.99])
    varied = len(np.unique(values)) > 2
    return bool(varied and high > 10 * low and skew(values / values.max()) > 1)
