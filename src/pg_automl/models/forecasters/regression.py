"""What the features known ahead have done to each series, by a regression within its window."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from pg_automl.models.windows import by_phase, nan_mean, nan_quantile, repeated, running_mean

_LEAST_REACH = 12
"""Deviations are from the mean of at least so many steps to either side. A shorter mean would
follow a promotion, and hide its effect."""
_FEWEST_CYCLES = 3
"""With fewer, the means by phase would take up most of an effect."""
_PENALTY = 0.02
"""Of each feature's own sum of squares. It shares an effect among features that move together."""
_PRIOR_STEPS = 1.0
"""A category's mean deviation is taken as if so many more of its steps had none."""
_UNUSUAL = 1.5
"""In standard deviations. A flag that is set on under 30% of the steps is this far out."""


@dataclass(frozen=True)
class KnownFeatures:
    """The features of some windows. A text is its code, and NaN is missing."""

    past: np.ndarray
    """(windows, features, window)."""
    ahead: np.ndarray
    """(windows, features, steps)."""
    is_text: tuple[bool, ...]

    def __bool__(self) -> bool:
        return bool(self.is_text)

    def __getitem__(self, windows: np.ndarray) -> KnownFeatures:
        return replace(self, past=self.past[windows], ahead=self.ahead[windows])

    def unusual(self) -> np.ndarray:
        """Return (windows, window): the steps at which some feature is not as it usually is."""
        found = np.zeros((len(self.past), self.past.shape[2]), bool)
        for values, is_text in zip(self.past.swapaxes(0, 1), self.is_text, strict=True):
            if is_text:
                found |= np.abs(values - nan_quantile(values, 0.5)[:, None]) > 0
            else:
                squares = np.square(values - nan_mean(values)[:, None])
                found |= squares > _UNUSUAL**2 * nan_mean(squares)[:, None]
        return found

    def unseen(self) -> np.ndarray:
        """Return (windows, steps): where some feature lies outside all that its window holds."""
        lowest = np.fmin.reduce(self.past, 2, keepdims=True)
        highest = np.fmax.reduce(self.past, 2, keepdims=True)
        return np.asarray(((self.ahead < lowest) | (self.ahead > highest)).any(1))


def feature_effects(
    values: np.ndarray, season: int, features: KnownFeatures
) -> tuple[np.ndarray, np.ndarray]:
    """Return what the features add to the window's values; and what each adds to the steps ahead,
    as (features, windows, steps).

    Level and season are taken out of both sides first. A coefficient shrinks to nothing as it nears
    its standard error.
    """
    deviations = _deviations(values, season)
    past = features.past.copy()
    ahead = features.ahead.copy()
    for index in np.flatnonzero(features.is_text):
        past[:, index], ahead[:, index] = _category_means(
            deviations, past[:, index], ahead[:, index]
        )
    mean = np.nan_to_num(nan_mean(past))[..., None]
    past -= mean
    # An effect is carried no further than twice as far as the window has seen.
    reach = 2 * np.nan_to_num(np.fmax.reduce(np.abs(past), 2, keepdims=True))
    size = np.where(reach > 0, reach, np.inf)
    past /= size
    ahead = np.nan_to_num((ahead - mean) / size).clip(-1, 1)

    known = ~np.isnan(deviations)
    inputs = np.where(known[:, None], past, np.nan).reshape(-1, values.shape[1])
    inputs = np.nan_to_num(_deviations(inputs, season)).reshape(past.shape)
    outputs = np.nan_to_num(deviations)[..., None]
    gram = inputs @ inputs.swapaxes(1, 2)
    inverse = np.linalg.inv(gram + np.eye(gram.shape[1]) * (_PENALTY * gram + 1e-9))
    coefficients = inverse @ (inputs @ outputs)
    squares = np.square(outputs - inputs.swapaxes(1, 2) @ coefficients).sum((1, 2))
    noise = squares / np.maximum(known.sum(1) - gram.shape[1], 1)
    variances = noise[:, None] * np.diagonal(inverse, axis1=1, axis2=2)
    sizes = np.square(coefficients[..., 0]) + np.finfo(float).tiny
    shrunk = (coefficients[..., 0] * (1 - np.minimum(variances, sizes) / sizes))[:, None]
    return (shrunk @ np.nan_to_num(past))[:, 0], (shrunk.swapaxes(1, 2) * ahead).swapaxes(0, 1)


def _deviations(values: np.ndarray, season: int) -> np.ndarray:
    deviations = values - running_mean(values, max(season, _LEAST_REACH))
    if 1 < season <= values.shape[1] // _FEWEST_CYCLES:
        deviations -= repeated(nan_mean(by_phase(deviations, season)), values.shape[1])
    return deviations


def _category_means(
    deviations: np.ndarray, past: np.ndarray, ahead: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Replace each code by the mean deviation of its category in the same window."""
    codes = np.nan_to_num(np.hstack([past, ahead]), nan=-1).astype(np.int64) + 1
    keys = codes + (codes.max() + 1) * np.arange(len(codes))[:, None]
    distinct, places = np.unique(keys, return_inverse=True)
    places = places.reshape(keys.shape)
    known = ~np.isnan(deviations)
    seen = places[:, : past.shape[1]][known]
    totals = np.bincount(seen, deviations[known], len(distinct))
    means = (totals / (np.bincount(seen, minlength=len(distinct)) + _PRIOR_STEPS))[places]
    return means[:, : past.shape[1]], means[:, past.shape[1] :]
