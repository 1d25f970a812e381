import math

import pytest

from pg_automl.training.member import Member


@pytest.fixture
def poison(monkeypatch):
    """The steps, counted from 1, after which a member's weights are NaN."""
    steps, step = set(), Member.step

    def poisoned(member, closure):
        step(member, closure)
        if member.steps in steps:
            member.weights.fill_(math.nan)

    monkeypatch.setattr(Member, "step", poisoned)
    return steps
