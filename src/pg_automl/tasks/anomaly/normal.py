"""What normal rows are like: the scaling that every member of a detector reads rows through."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from pg_automl.common import serial
from pg_automl.models.detectors.mahalanobis import stored_covariance
from pg_automl.models.states import require_stored, stored_array

_EXPLAINED = 0.9
"""The share of the variance that a plain row's principal axes hold. The rest is taken for noise."""


@dataclass(frozen=True)
class Normal:
    """Its groups are each of `series`, and last all the rows together."""

    channels: tuple[str, ...]
    series: tuple[str | None, ...]
    """Those that have a normal of their own."""
    levels: np.ndarray
    """(groups, 3, channels): the mean of a reading, its spread, and the spread of its change."""
    summaries: np.ndarray
    """(groups, 2, summaries): the mean and the spread of every channel's summaries."""
    covariance: np.ndarray
    """Of the standardised summaries."""
    axes: np.ndarray
    """(channels, axes): the principal axes, from which a plain row is reconstructed."""

    def standardised(self, summaries: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """Scale rows of summaries for their groups. What is missing becomes its expected value,
        given the rest of its row, so that it raises no alarm."""
        rows = (summaries - self.summaries[groups, 0]) / self.summaries[groups, 1]
        missing = np.isnan(rows)
        rows = np.nan_to_num(rows)
        partial = np.flatnonzero(missing.any(1))
        patterns, which = np.unique(missing[partial], axis=0, return_inverse=True)
        alike = np.split(partial[which.argsort()], np.bincount(which).cumsum()[:-1])
        for unknown, own in zip(patterns, alike, strict=False):
            precision = self._precision[:, unknown]
            expected = -np.linalg.solve(precision[unknown], (rows[own] @ precision).T)
            rows[np.ix_(own, unknown)] = expected.T
        return rows

    def dump(self) -> dict[str, Any]:
        arrays = ("levels", "summaries", "covariance", "axes")
        tensors = {name: torch.from_numpy(getattr(self, name)) for name in arrays}
        return {"channels": self.channels, "series": self.series, **tensors}

    @staticmethod
    def load(state: Mapping[str, Any], summaries: int) -> Normal:
        """`summaries` is how many each channel has."""
        channels = serial.load(tuple[str, ...], state["channels"])
        series = serial.load(tuple[str | None, ...], state["series"])
        require_stored(channels, "number of channels")
        groups = len(series) + 1
        width = len(channels) * summaries
        return Normal(
            channels,
            series,
            stored_array(state, "levels", (groups, 3, len(channels))),
            stored_array(state, "summaries", (groups, 2, width)),
            stored_covariance(state, width),
            stored_array(state, "axes", (len(channels), None)),
        )

    @cached_property
    def _precision(self) -> np.ndarray:
        return np.linalg.inv(self.covariance)


def principal_axes(covariance: np.ndarray) -> np.ndarray:
    """Return at most half of them, the largest first, so that a row cannot simply be copied."""
    variances, axes = np.linalg.eigh(covariance)
    enough = int(np.searchsorted(variances[::-1].cumsum(), _EXPLAINED * variances.sum())) + 1
    count = max(min(enough, len(axes) // 2), 1)
    return axes[:, ::-1][:, :count].copy()
