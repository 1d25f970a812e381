import math

import pytest

from pg_automl.training.gradient_run import GradientRun


@pytest.fixture
def poison(monkeypatch):
    """The steps, counted from 1, that leave a run's weights NaN."""
    steps, rate = set(), GradientRun.rate

    def poisoned(run):
        return math.nan if run.steps + 1 in steps else rate(run)

    monkeypatch.setattr(GradientRun, "rate", poisoned)
    return steps
