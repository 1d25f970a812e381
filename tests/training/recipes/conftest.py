import math

import pytest

from pg_automl.training.gradient_run import GradientRun


@pytest.fixture
def poison(monkeypatch):
    """The steps, counted from 1, after which a run's weights are NaN."""
    steps, step = set(), GradientRun.stepped

    def poisoned(run):
        step(run)
        if run.steps in steps:
            run.weights.fill_(math.nan)

    monkeypatch.setattr(GradientRun, "stepped", poisoned)
    return steps
