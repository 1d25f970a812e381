"""Every family does all that `common/families.py` says it does, and refuses the rest."""

import math
from typing import get_args

import numpy as np
import onnxruntime
import pytest
import torch

from pg_automl.common.errors import Corrupt, InvalidParameter
from pg_automl.common.families import FAMILIES, Goal
from pg_automl.data.features.records import RawInputs
from pg_automl.inference.model import Model
from pg_automl.inference.onnx_export import to_onnx
from pg_automl.inference.pipeline import Pipeline
from pg_automl.models.building import build
from pg_automl.models.checks import goal_of, inputs_of
from pg_automl.models.registry import family_named
from pg_automl.training.learners import learner_of
from tests.support.conformance import CLAIMS, OF_ROWS, SCHEMAS, main_claim, trained


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    """Each claim is trained once."""
    done = {}

    def fit(claim):
        if claim not in done:
            done[claim] = trained(tmp_path_factory.mktemp("rig"), *claim)
        return done[claim]

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PG_AUTOML_MODULES", "tests.support.conformance:flat_linear")
        yield fit


def held_out(rig, rows=slice(None)):
    shard = rig.dataset.shard(0)
    return next(shard.batches(shard.held_out(0)[rows], 1000))


@pytest.mark.parametrize("claim", CLAIMS, ids="-".join)
def test_it_learns_and_its_stored_model_predicts_the_same(fitted, claim):
    _, goal, kind = claim
    rig, run, blob = fitted(claim)
    assert goal_of(rig.dataset.schema) == goal and kind in inputs_of(rig.dataset.schema)
    assert run.state.outcome is None and math.isfinite(run.state.kept.validation["loss"])
    model = Model.load(blob)
    predictions = model(held_out(rig))
    assert predictions.isfinite().all() and predictions.std(0).max() > 0
    if goal != "embedding":
        scored = rig.held_out(run)["predictions"]
        torch.testing.assert_close(
            predictions.sort(0).values, scored.sort(0).values, check_dtype=False, atol=1e-4, rtol=0
        )
    torch.testing.assert_close(model(held_out(rig, [1])), predictions[1:2], atol=1e-4, rtol=0)
    if goal != "embedding":
        model.join()
        torch.testing.assert_close(model(held_out(rig)), predictions, atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", OF_ROWS)
def test_its_member_gives_its_state_and_refuses_another(fitted, name):
    rig, run, _ = fitted(main_claim(name))
    state = rig.weights(run)
    member = build(rig.plan.architecture(run.job.config), rig.dataset.schema)
    member.load(state)
    torch.testing.assert_close(dict(member.state()), state, rtol=0, atol=0)
    assert member.cost() > 0
    with pytest.raises(Corrupt):
        member.load({key: state[key] for key in list(state)[1:]})
    with pytest.raises(Corrupt):
        member.load({key: tensor[None] for key, tensor in state.items()})


@pytest.mark.parametrize("name", OF_ROWS)
def test_it_trains_on_the_devices_that_it_claims(fitted, name):
    rig, run, _ = fitted(main_claim(name))
    assert family_named(name).name == name
    assert learner_of(rig.plan, run.job).uses_gpu == FAMILIES[name].gpu


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:`torch.jit.trace`")
@pytest.mark.parametrize("name", [name for name, able in OF_ROWS.items() if able.traceable])
def test_a_trace_of_one_row_serves_for_another(fitted, name):
    pipeline = Pipeline(Model.load(fitted(main_claim(name)).blob))
    rows = [{"a": 0.5, "b": -1, "word": "x"}, {"a": -2, "b": None, "word": "z"}]
    first, second = (pipeline.reader.read([row])[:4] for row in rows)
    trace = torch.jit.trace(lambda *inputs: pipeline(RawInputs(*inputs)), first, check_trace=False)
    torch.testing.assert_close(trace(*second), pipeline(RawInputs(*second)))


@pytest.mark.parametrize("name", [name for name, able in OF_ROWS.items() if able.onnx])
def test_it_is_exported_to_onnx(fitted, name):
    claim = main_claim(name)
    pipeline = Pipeline(Model.load(fitted(claim).blob))
    random = np.random.default_rng(0)
    if claim[2] == "columns":
        row = {"a": 0.5, "b": -1.0, "word": "x"}
    elif claim[2] == "image":
        row = {"image": random.normal(size=(6, 6, 3)).astype("f4")}
    else:
        row = {"signal": random.normal(size=(32, 2)).astype("f4")}
    session = onnxruntime.InferenceSession(to_onnx(pipeline))
    given = {key: np.array([value]) for key, value in (row | {"lengths": 32}).items()}
    exported = session.run(None, {each.name: given[each.name] for each in session.get_inputs()})
    expected = next(iter(pipeline.named(pipeline(pipeline.reader.read([row]))).values()))
    np.testing.assert_allclose(exported[0], expected, atol=2e-3)


@pytest.mark.parametrize("name", FAMILIES)
def test_it_refuses_what_it_does_not_claim(name):
    able = FAMILIES[name]
    family = family_named(name)
    for goal in get_args(Goal):
        for kind in ("columns", "signal", "image", "tensors"):
            schema = SCHEMAS[goal, kind]
            if (name, goal, kind) not in CLAIMS or able.needs not in (None, *inputs_of(schema)):
                with pytest.raises(InvalidParameter, match=f"family {name} "):
                    family.check(schema)
