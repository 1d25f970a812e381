import math

import pytest

from pg_automl.training.gradient_member import GradientMember


@pytest.fixture
def poison(monkeypatch):
    """The steps, counted from 1, after which a member's weights are NaN."""
    steps, step = set(), GradientMember.stepped

    def poisoned(member):
        step(member)
        if member.steps in steps:
            member.weights.fill_(math.nan)

    monkeypatch.setattr(GradientMember, "stepped", poisoned)
    return steps
