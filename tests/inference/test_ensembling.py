"""Choosing weights and a temperature, on predictions whose best blend is known."""

import pytest
import torch

from pg_automl.common.limits import MAX_MODEL_VALUES
from pg_automl.data.encoder import Encoder, Target
from pg_automl.hyperparameters.metrics import direction
from pg_automl.inference.ensembling import Blender, Finalist, FoldPredictions
from pg_automl.models.family import Network
from pg_automl.scoring.metrics import Scorer
from pg_automl.scoring.postprocessor import Postprocessor

NUMBER = Target("y", "number", center=(0.0,), scale=(1.0,))
CLASS = Target("y", "class", labels=("a", "b"), center=(0.0,), scale=(1.0,))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def blend(target, actual, predictions, objective="loss", sizes=None, families=None, **how):
    task = "classification" if target.labels else "regression"
    encoder = Encoder(task, (), (target,))

    def scorer(wanted):
        return Scorer(encoder, Postprocessor(encoder, Network(), None), [1.0], wanted)

    rows = FoldPredictions(
        torch.stack(predictions).double(), actual, torch.ones(len(actual)).double()
    )
    sizes = sizes or [1] * len(predictions)
    finalists = list(map(Finalist, families or ["mlp"] * len(sizes), sizes))
    selection = Blender([rows], finalists, scorer, [objective, "loss"], validates=True, **how)
    alone = scorer([objective])
    first = alone.measures(alone.tally(rows.predictions[0], actual, None))[objective]
    return selection.blend(bool(target.labels), seed=0), first


def chances(logits):
    return torch.cat([-logits, logits], 1).sigmoid()


def test_independent_errors_are_weighed_by_their_precision():
    y = torch.randn(8000, 1)
    found, _ = blend(NUMBER, y, [y + noise * torch.randn_like(y) for noise in (1, 2, 30)])
    assert found.weights == pytest.approx((0.8, 0.2, 0), abs=0.06)
    assert found.evaluation.validation["loss"] == pytest.approx(0.8, rel=0.05)


def test_a_copy_of_the_best_adds_no_member():
    y = torch.randn(8000, 1)
    best = y + torch.randn_like(y)
    assert blend(NUMBER, y, [best, best.clone()])[0].weights == (1, 0)


def test_the_members_fit_in_one_stored_model():
    y = torch.randn(500, 1)
    predictions = [y + torch.randn_like(y) for _ in range(4)]
    found, _ = blend(NUMBER, y, predictions, sizes=[MAX_MODEL_VALUES // 2] * 4)
    assert 1 <= sum(weight > 0 for weight in found.weights) <= 2


def test_overconfidence_is_calibrated_away():
    logits = torch.randn(8000, 1)
    actual = torch.bernoulli(logits.sigmoid())
    found, before = blend(CLASS, actual, [chances(2.5 * logits)] * 2)
    assert found.temperature == pytest.approx(2.5, rel=0.1)
    assert found.evaluation.validation["loss"] < before - 0.05


def test_what_a_refit_will_learn_is_not_calibrated_away():
    actual = torch.bernoulli(torch.full((8000, 1), 0.3))
    earlier = [chances(torch.full((8000, 1), 0.1).logit())] * 2
    assert blend(CLASS, actual, earlier)[0].temperature > 2
    assert blend(CLASS, actual, earlier, outdated=True)[0].temperature == 1


@pytest.mark.parametrize("objective", ["accuracy", "auc", "f1:b", "log_loss"])
@pytest.mark.parametrize("seed", range(3))
def test_it_is_never_worse_than_the_best_trial(objective, seed):
    torch.manual_seed(seed)
    actual = torch.bernoulli(torch.full((30, 1), 0.5))
    lucky = chances(0.01 * (2 * actual - 1))  # always right, and useless by log loss
    others = [chances(2 * actual - 1 + 2 * torch.randn(30, 1)) for _ in range(3)]
    found, best = blend(CLASS, actual, [lucky, *others], objective)
    sign = direction(objective)
    assert sign * found.evaluation.validation[objective] <= sign * best
    assert sum(found.weights) == pytest.approx(1)


@pytest.mark.parametrize(("rows", "kept"), [(40, True), (8000, False)])
def test_another_family_stays_unless_the_rows_show_it_to_be_worse(rows, kept):
    y = torch.randn(rows, 1)
    error = torch.randn_like(y)
    luck = torch.tensor([0.7, 0.7, 1.3, 1.3]).repeat(rows // 4)[:, None]
    other = y + luck * error  # a tenth worse on average
    found, _ = blend(NUMBER, y, [y + error, other, y + 5 * error], families="abc")
    assert (found.weights[1] >= 0.25, found.tied) == (kept, kept)
    assert found.weights[2] == 0


def test_rows_that_every_family_gets_right_choose_none():
    actual = torch.bernoulli(torch.full((50, 1), 0.5))
    sure, less_sure = (chances(margin * (2 * actual - 1)) for margin in (9, 3))
    found, _ = blend(CLASS, actual, [sure, less_sure], families="ab")
    assert found.weights[1] >= 0.25


def test_a_tie_does_not_override_a_clear_difference_in_the_objective():
    actual = torch.bernoulli(torch.full((600, 1), 0.5))
    lucky = chances(0.01 * (2 * actual - 1))
    other = chances(2 * actual - 1 + torch.randn(600, 1))
    found, best = blend(CLASS, actual, [lucky, other], "accuracy", families="ab")
    assert found.evaluation.validation["accuracy"] == best
