"""What held-out predictions say of a forecast or a detector: its bands, or its threshold."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from pg_automl.common.findings import Findings
from pg_automl.common.layout import Layout
from pg_automl.data.encoder import Encoder
from pg_automl.inference import forecasting
from pg_automl.inference.understanding.alarms import Alarms
from pg_automl.inference.understanding.profile import Profile


@dataclass
class Facts:
    """Of each row that a `DerivedPreparer` computed, by its place."""

    rows: np.ndarray


def measured(
    profile: Profile, encoder: Encoder, facts: np.ndarray, predictions: np.ndarray
) -> Profile:
    findings, forecaster = replace(profile.findings, rows=len(facts)), encoder.forecaster
    if forecaster is None:
        return replace(profile, findings=findings, alarms=Alarms.learn(facts, predictions))
    sums = forecasting.Backtest(len(forecaster.scales))
    sums.add(facts, forecasting.forecasts(forecaster, facts, predictions[:, 0]), np.nan)
    findings = replace(findings, scores=sums.overall(), baseline=sums.overall(baseline=True))
    bands = forecasting.learn_bands(forecaster, facts, predictions[:, 0])
    return replace(profile, findings=findings, intervals=bands)


def of_own_columns(findings: Findings, layout: Layout) -> Findings:
    """A series' past reaches the forecast by the linear map too, which shuffling leaves alone."""
    names = {column.name for column in layout.features}
    return replace(findings, importance=tuple(f for f in findings.importance if f.feature in names))
