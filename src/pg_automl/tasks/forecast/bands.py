"""The distribution of a forecast's error, learnt from backtests.

A regression gives each forecast's spread, from its step and a few clues such as its size beside the
series' level. The errors, divided by their spreads, are then tabled by step and by size, so a band
can lean to one side as a slow mover's does. This is normalised conformal prediction.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from scipy.special import logit

from pg_automl.common import serial
from pg_automl.common.errors import InvalidParameter, counted
from pg_automl.models.forecasters.forecaster import FURTHEST
from pg_automl.models.states import require_stored, stored_array

CLUES = 4
"""How many each forecast has."""
_KNOT_SHARES = (0.02, 0.25, 0.6, 0.9, 0.99)
"""A clue's effect is a broken line with knots at these quantiles, and is level beyond them."""
_PRIOR_ROWS = 20.0
"""The effects are shrunk as if so many more rows at each knot showed none."""
_ITERATIONS = 8
"""Of Fisher scoring, which by then has settled to a percent."""
_LARGEST_STEP = 5.0
"""In spreads. No error pulls harder than this, so one bad origin cannot steer the regression."""
_LARGEST_EFFECT = 20.0
"""In the logarithm of the spread."""
_CELL_ROWS = 500
"""So many errors place the 95th percentile to within a point of coverage."""
_MOST_SIZES = 6
_MOST_STEPS = 3
"""The shape of the errors changes slowly with both, so more cells would only add noise."""
_POOLED_ERRORS = 5
"""An exact error and a forecast would give a true value back, so so many are averaged."""
_LOGITS = np.linspace(-10, 10, 101)
"""The probabilities at which quantiles are kept. They reach one in 20,000."""


class Forecasts(NamedTuple):
    """What bands are made for. Each array has an entry for each forecast."""

    values: np.ndarray
    units: np.ndarray
    """A first guess at the size of the error. Where it is 0, a band has no width."""
    steps: np.ndarray
    sizes: np.ndarray
    """On any scale, along which the shape of the errors changes."""
    clues: np.ndarray
    """(forecasts, `CLUES`)."""

    def at(self, rows: np.ndarray) -> Forecasts:
        return Forecasts(*(array[rows] for array in self))


@dataclass(frozen=True)
class Bands:
    rows: int
    """How many errors it was learnt from."""
    growth: np.ndarray
    """For each step ahead, the spread in units."""
    knots: np.ndarray
    effects: np.ndarray
    """(clues, knots): what each clue adds to the spread's logarithm, at its `knots`."""
    steps: np.ndarray
    sizes: np.ndarray
    """The middles of the table's cells."""
    logits: np.ndarray
    errors: np.ndarray
    """(steps, sizes, logits): the quantiles of the errors, in spreads."""

    @staticmethod
    def learn(
        forecasts: Forecasts,
        actual: np.ndarray,
        horizon: int,
        centre: Literal["mean", "median"] | None,
    ) -> Bands:
        """`centre` says what the forecasts aim at. Their bias in the backtest then widens a band
        to both sides, since the next bias may be the other way."""
        rows = len(actual)
        varied = forecasts.units > 0
        if varied.any():  # a flat window says nothing of the width, unless there is no other
            forecasts = forecasts.at(varied)
            errors = (actual[varied] - forecasts.values) / forecasts.units
        else:
            errors = np.zeros(rows)
        covariates = np.column_stack([np.log(forecasts.steps), forecasts.clues])
        knots, effects, usual = _regress(covariates, np.abs(errors))
        growth = usual * np.exp(np.interp(np.log(np.arange(1, horizon + 1)), knots[0], effects[0]))
        scaled = errors / (
            growth[forecasts.steps - 1] * _factors(forecasts, knots[1:], effects[1:])
        )

        cells = max(len(errors) // _CELL_ROWS, 1)
        size_of, sizes = _bins(forecasts.sizes, min(cells, _MOST_SIZES))
        step_of, steps = _bins(forecasts.steps, min(cells // len(sizes), _MOST_STEPS))
        table = np.empty((len(steps), len(sizes), len(_LOGITS)))
        for step, size in np.ndindex(table.shape[:2]):
            own = (size_of == size) & (step_of == step)
            if own.sum() < _CELL_ROWS // 2:
                own = size_of == size
            table[step, size] = _quantiles(scaled[own], centre)
        return Bands(rows, growth, knots[1:], effects[1:], steps, sizes, _LOGITS, table)

    def spreads(self, forecasts: Forecasts) -> np.ndarray:
        """Return the mean size of error that is expected of each forecast."""
        growth = self.growth[forecasts.steps - 1]
        return forecasts.units * growth * _factors(forecasts, self.knots, self.effects)

    def scaled_quantile(self, forecasts: Forecasts, probability: float) -> np.ndarray:
        """Return that quantile of each forecast's error, in spreads."""
        place = logit(probability)
        table = np.apply_along_axis(lambda own: np.interp(place, self.logits, own), 2, self.errors)
        by_step = _hats(forecasts.steps, self.steps) @ table
        return (by_step * _hats(forecasts.sizes, self.sizes)).sum(1)

    def require_rows(self, what: str, share: float, hint: str) -> None:
        """Refuse to promise that a share of errors lies below a bound, if too few were seen."""
        if math.ceil((self.rows + 1) * share - 1e-9) > self.rows:
            raise InvalidParameter(
                f"{what} needs {math.ceil(share / (1 - share) - 1e-6):,} held-out rows, and the "
                f"errors of these forecasts were measured on {counted(self.rows, 'row')}",
                hint,
            )

    def dump(self) -> dict[str, Any]:
        arrays = {field.name: getattr(self, field.name) for field in fields(self)[1:]}
        return {"rows": self.rows} | {name: torch.tensor(each) for name, each in arrays.items()}

    @staticmethod
    def load(state: Mapping[str, Any], horizon: int) -> Bands:
        knots = stored_array(state, "knots", (CLUES, None))
        steps, sizes, logits = (
            stored_array(state, n, (None,)) for n in ("steps", "sizes", "logits")
        )
        bands = Bands(
            serial.load(int, state["rows"]),
            stored_array(state, "growth", (horizon,)),
            knots,
            stored_array(state, "effects", knots.shape),
            steps,
            sizes,
            logits,
            stored_array(state, "errors", (len(steps), len(sizes), len(logits))),
        )
        filled = knots.size and bands.errors.size
        require_stored(filled and len(steps) <= _MOST_STEPS and len(sizes) <= _MOST_SIZES, "band")
        return bands


def _factors(forecasts: Forecasts, knots: np.ndarray, effects: np.ndarray) -> np.ndarray:
    total = sum(map(np.interp, forecasts.clues.T, knots, effects))
    return np.exp(np.clip(total, -_LARGEST_EFFECT, _LARGEST_EFFECT))


def _regress(covariates: np.ndarray, errors: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Fit the errors' mean size by a gamma regression with a log link.

    Return each covariate's knots, its effects at them, and the size that they multiply.
    """
    knots = np.quantile(covariates, _KNOT_SHARES, axis=0).T.copy()
    usual = float(errors.clip(max=FURTHEST).mean()) or 1.0
    design = np.hstack([_hats(*pair) for pair in zip(covariates.T, knots, strict=True)])
    inverse = np.linalg.inv(design.T @ design + _PRIOR_ROWS * np.eye(design.shape[1]))
    effects = np.zeros(design.shape[1])
    for _ in range(_ITERATIONS):
        ratios = (errors / (usual * np.exp(design @ effects))).clip(max=_LARGEST_STEP)
        ratios /= ratios.mean() or 1.0
        effects += inverse @ (design.T @ (ratios - 1) * errors.any() - _PRIOR_ROWS * effects)
    usual *= float((errors / (usual * np.exp(design @ effects))).clip(max=FURTHEST).mean()) or 1.0
    return knots, effects.reshape(knots.shape), usual


def _hats(values: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """Return (values, knots): the weights by which each value is interpolated among the knots."""
    return np.column_stack([np.interp(values, knots, own) for own in np.eye(len(knots))])


def _bins(values: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Cut values into bins of about equal counts. Return each one's bin, and the bins' medians."""
    edges = np.quantile(values, np.arange(1, max(most, 1)) / max(most, 1))
    used, bins = np.unique(np.searchsorted(edges, values), return_inverse=True)
    return bins, np.array([np.median(values[bins == index]) for index in range(len(used))])


def _quantiles(errors: np.ndarray, centre: Literal["mean", "median"] | None) -> np.ndarray:
    """Return the quantiles at `_LOGITS`, on a line through the means of groups of sorted errors.

    Past its ends the line carries on, as an exponential tail would.
    """
    count = len(errors)
    if count < 2 * _POOLED_ERRORS:  # too few to show a shape, so it is the logistic one
        return _LOGITS * np.abs(errors).mean() / math.log(4)
    groups = count // _POOLED_ERRORS
    if centre:
        bias = np.median(errors) if centre == "median" else errors.clip(-FURTHEST, FURTHEST).mean()
        errors = np.concatenate([errors, errors - 2 * bias])
    starts = np.arange(groups) * len(errors) // groups
    sizes = np.diff(starts, append=len(errors))
    shares = (np.arange(len(errors)) + 0.5) / len(errors)
    places = np.add.reduceat(logit((shares * count + 0.5) / (count + 1)), starts) / sizes
    means = np.add.reduceat(np.sort(errors), starts) / sizes
    tail = max(groups // 20, 1)
    below = (means[tail] - means[0]) / (places[tail] - places[0])
    above = (means[-1] - means[-1 - tail]) / (places[-1] - places[-1 - tail])
    beyond = below * (_LOGITS - places[0]).clip(max=0) + above * (_LOGITS - places[-1]).clip(0)
    return np.interp(_LOGITS, places, means) + beyond
