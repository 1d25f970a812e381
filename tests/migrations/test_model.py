import pytest

from pg_automl.common.errors import Corrupt
from pg_automl.common.formats import FORMAT_VERSION
from pg_automl.migrations import card, model


@pytest.fixture
def steps(monkeypatch):
    monkeypatch.setattr(card, "STEPS", (lambda stored, version: stored["seen"].append(version),))
    monkeypatch.setattr(model, "STEPS", (lambda stored, _: stored["card"]["seen"].append("all"),))


@pytest.mark.parametrize("version", [1, 2])
def test_an_older_model_goes_through_each_step_once(steps, version):
    stored = {"format_version": version, "card": {"seen": []}}
    migrated = model.migrate_model(model.migrate_model(stored))
    assert migrated == {"format_version": FORMAT_VERSION, "card": {"seen": [version, "all"]}}


def test_a_model_that_a_step_cannot_read_is_damaged(steps):
    with pytest.raises(Corrupt, match="damaged"):
        model.migrate_model({"format_version": 2, "card": []})
