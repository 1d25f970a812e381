"""A forecast's preparation and its forecasters, in this process."""

from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch

from pg_automl.common.errors import Corrupt
from pg_automl.common.families import families_that_need
from pg_automl.common.layout import Preparation
from pg_automl.inference.model import MemberCard, Model, ModelCard, pack_model
from pg_automl.models.forecasters.theta import ThetaFit
from pg_automl.models.registry import family_named
from pg_automl.models.windows import Windows
from pg_automl.tasks.forecast import rows as rows_module
from pg_automl.tasks.workflow import open_workflow
from tests.support.series import StreamRig, seasonal
from tests.support.training import preparer_of

HORIZON = 6
WINDOW = 48
VALUES = {name: seasonal(200, level=level, seed=level) for name, level in (("a", 20), ("b", 900))}
VALUES["a"][50:53] = np.nan


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    """Two series of two targets, in several shards, as where some forecaster reads windows."""
    with mock.patch.object(rows_module, "windows_are_read", return_value=True):
        return two_series(tmp_path_factory)


def two_series(tmp_path_factory):
    targets = {name: np.concatenate([values, 2 * values]) for name, values in VALUES.items()}
    return StreamRig(
        tmp_path_factory.mktemp("rig"),
        targets=targets,
        series=["p"] * 200 + ["q"] * 200,
        times=np.tile(np.arange(200.0), 2),
        task="forecast",
        horizon=HORIZON,
        window_size=WINDOW,
        shard_bytes=200_000,
    )


def held_out(rig, shard=0):
    rows = rig.dataset.shard(shard)
    return next(rows.batches(rows.held_out(0), 10_000)), rows.places[rows.held_out(0)]


def blob_of(rig, run, state):
    card = ModelCard(
        rig.manifest.encoder, rig.plan.layout, (MemberCard(rig.plan.architecture(run.job.config)),)
    )
    return pack_model(card, [rig.weights(run)], task_state=state)


def test_every_row_has_the_window_of_its_own_series_and_target(rig):
    assert len(rig.manifest.shards) > 1 and rig.manifest.encoder.task == "forecast"
    for shard in range(len(rig.manifest.shards)):
        batch, places = held_out(rig, shard)
        windows = batch.history.windows().values
        for window, fact in zip(windows, rig.preparer.facts[places], strict=True):
            series, origin = divmod(fact["origin"], 200)
            values = (1 + series) * VALUES["ab"[fact["target"]]]
            np.testing.assert_array_equal(window, values[origin + 1 - WINDOW : origin + 1])


def test_no_training_row_is_followed_by_a_held_out_value(rig):
    rows = rig.dataset.shard(0)
    history = next(rows.batches(rows.training(0), 10_000)).history
    steps = history.rows["time"][:, None] + np.arange(1, HORIZON + 1)
    assert steps.max() > 159 and steps[~np.isnan(history.examples().following)].max() == 159


def test_a_trial_of_theta_forecasts_as_theta_does(rig):
    run = rig.trial("baseline", method="theta")
    batch, places = held_out(rig)
    facts = rig.preparer.facts[places]
    corrections = Model.load(blob_of(rig, run, rig.workflow.state))(batch)[:, 0].numpy()
    windows = Windows(batch.history.windows().values, 12, 1.0)
    expected = ThetaFit(windows).forecast(facts["step"][:, None])[:, 0]
    np.testing.assert_allclose(facts["base"] + facts["unit"] * corrections, expected, rtol=1e-6)


@pytest.mark.parametrize("family", families_that_need("history"))
def test_every_forecaster_learns_and_its_stored_model_predicts_the_same(rig, family):
    schema = rig.dataset.schema
    for grids in family_named(family).portfolio(schema) or [None]:
        run = rig.trial(family, **(grids.model if grids else {}))
        assert run.state.outcome is None and np.isfinite(run.state.kept.validation["loss"])
        batch, places = held_out(rig)
        scored = rig.held_out(run)
        expected = scored["predictions"][np.isin(scored["places"], places)]
        torch.testing.assert_close(Model.load(blob_of(rig, run, {}))(batch), expected)


@pytest.mark.parametrize("values", [np.arange(9.0) % 3, np.ones(60)], ids=["short", "flat"])
def test_a_series_with_nothing_for_the_map_to_learn_from_is_fitted(tmp_path, values):
    times = np.arange(len(values), dtype=float)
    rig = StreamRig(
        tmp_path, times, ["p"] * len(times), {"y": values}, 1 << 20, task="forecast", horizon=8
    )
    assert np.isfinite(rig.trial("baseline", method="theta").state.kept.validation["loss"])


@pytest.mark.parametrize(
    "damage",
    [
        {"growth": torch.ones(HORIZON - 1).double()},
        {"scales": torch.zeros(2).double()},
        {"seasons": [10**9]},
        {"seasons": "12"},
        {"nonnegative": [True]},
        {"cycles": [0]},
        {"counts": []},
        {"bands": [{"rows": 5}], "correlation": 0.0},
        {"linear_map": {"weights": torch.zeros(WINDOW + 1, HORIZON).double()}},
        {"linear_map": None},
    ],
)
def test_a_damaged_state_is_refused(rig, damage):
    run = rig.trial("baseline", method="last")
    open_workflow(Model.load(blob_of(rig, run, rig.workflow.state)))
    with pytest.raises(Corrupt):
        open_workflow(Model.load(blob_of(rig, run, rig.workflow.state | damage)))


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("window", [1, 2, 5, None])
@pytest.mark.parametrize("horizon", [1, 30])
def test_the_rows_of_awkward_series_are_finite(frames, tmp_path, window, horizon):
    random = np.random.default_rng(0)
    shapes = {
        "seasonal": seasonal(120, 7),
        "zero": np.zeros(120),
        "sparse": random.poisson(0.03, 120),
        "huge": 1e90 * random.normal(size=120),
        "tiny": 1e-90 * random.lognormal(size=120),
        "gaps": np.where(random.random(120) < 0.7, np.nan, 5.0),
        "young": np.append(np.full(117, np.nan), [1, 2, 3]),
    }
    days = pd.date_range("2025-01-01", periods=120)
    frame = pd.concat([pd.DataFrame({"s": s, "t": days, "y": 1.0 * y}) for s, y in shapes.items()])
    frame["price"] = np.where(random.random(len(frame)) < 0.3, np.nan, random.random(len(frame)))
    frame["shelf"] = random.choice(["end", "back", None], len(frame))
    frame["fixed"] = 7.0
    how = Preparation("forecast", horizon=horizon, window_size=window, missing_steps="unknown")
    preparer = preparer_of(frames.spool(frame), how)
    assert np.isfinite(preparer.selection.rows.targets).all()
    for name in ("base", "unit", "level", "season", "volatility", "doubt"):
        assert np.isfinite(preparer.facts[name]).all()
