"""Whoever may predict can read a model's blob. No default model gives a training row back."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from pg_automl.hyperparameters.config import Architecture
from pg_automl.hyperparameters.grids import Grids
from pg_automl.inference.model import Model
from pg_automl.models import blobs
from pg_automl.models.gaussian_process import network as process
from pg_automl.models.gaussian_process import regression
from pg_automl.models.gaussian_process.anchors import synthetic_anchors
from pg_automl.models.registry import family_named
from tests.support.conformance import OF_ROWS, least_parameters, stored
from tests.support.sql import call
from tests.support.training import Rig, config, tones

ROWS = 150
RANDOM = np.random.default_rng(0)
AGE, TENURE = RANDOM.uniform(20, 65, ROWS), RANDOM.uniform(0, 20, ROWS)
SALARY = 30_000 + 500 * AGE + 1000 * TENURE + RANDOM.normal(0, 6000, ROWS)
TITLE = np.array([f"title {row % 4}" if row > 19 else f"only {row}" for row in range(ROWS)])
STAFF = {"age": AGE, "tenure": TENURE, "title": TITLE}
BESIDE = {"signal": tones(ROWS, 32)[0], "image": {"photo": RANDOM.normal(size=(ROWS, 6, 6, 3))}}


def default_fit(folder, name, features=STAFF):
    """The first model of the family's portfolio, on all rows. Returns its blob and those rows."""
    able = OF_ROWS[name]
    embeds = able.learns == ("embedding",)
    features = BESIDE["signal"] if embeds else features | BESIDE.get(able.needs, {})
    task = "embedding" if embeds else None
    rig = Rig(folder, features, {"salary": SALARY}, family=name, task=task, validation_split=0)
    first, *_ = family_named(name).portfolio(rig.dataset.schema) or [Grids()]
    params = {key: v[0] if isinstance(v, list) else v for key, v in first.model.items()}
    params = params or least_parameters(name, "numbers")
    rig.plan = replace(rig.plan, architectures=(Architecture(name, None, params),))
    (run,) = rig.train([config(lr=1e-3, fit={"batch_size": 32})], 1)
    shard = rig.dataset.shard(0)
    return stored(rig, run), next(shard.batches(shard.training(None), ROWS))


@pytest.fixture(scope="module")
def fits(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PG_AUTOML_MODULES", "tests.support.conformance:flat_linear")
        yield {name: default_fit(tmp_path_factory.mktemp(name), name) for name in OF_ROWS}


def vectors_in(tree):
    """Each list of numbers, each small tensor whole, and each column and row of a matrix."""
    if isinstance(tree, torch.Tensor):
        if tree.dim() == 2:
            yield from tree.double().numpy().T
            yield from tree.double().numpy()
        yield tree.double().flatten().numpy()
    elif isinstance(tree, list) and tree and all(isinstance(item, float) for item in tree):
        yield np.array(tree)
    elif isinstance(tree, list | dict):
        for item in tree.values() if isinstance(tree, dict) else tree:
            yield from vectors_in(item)


def holds(vector, column):
    """Whether its distinct values are the column's, in any order and on any scale."""
    values = np.unique(vector[vector != 0])
    wanted = np.unique(column)
    if len(values) == len(wanted) - 1:  # one of them may be a zero
        values = np.unique(np.append(values, 0))
    if len(values) != len(wanted):
        return False
    return np.corrcoef(np.diff(values), np.diff(wanted))[0, 1] > 0.99


@pytest.mark.parametrize("name", OF_ROWS)
def test_no_blob_holds_a_column_of_the_training_rows(fits, name):
    blob, rows = fits[name]
    columns = [SALARY, AGE, TENURE, *rows.numbers.numpy().T[:2]]
    for vector in vectors_in(blobs.unpack("model", blob)):
        assert len(vector) < ROWS or not any(holds(vector, column) for column in columns)


def test_nor_does_any_model_of_a_default_fit_with_its_profile(db):
    db.execute(
        "CREATE TABLE staff AS"
        " SELECT * FROM unnest(%s::float8[], %s::float8[], %s::float8[]) t(age, tenure, salary)",
        [AGE.tolist(), TENURE.tolist(), SALARY.tolist()],
    )
    call(db, "automl_fit", "staff", "m", target="salary", random_state=0)
    families = set()
    for (blob,) in db.execute("SELECT model_weights FROM m"):
        tree = blobs.unpack("model", blob)
        families |= {member["architecture"]["family"] for member in tree["card"]["members"]}
        for vector in vectors_in(tree):
            assert not any(holds(vector, column) for column in (SALARY, AGE, TENURE))
            assert np.isin(vector.astype("f4"), SALARY.astype("f4")).sum() <= 2  # the extremes
    assert "gaussian_process" in families


def test_that_search_would_find_one():
    assert holds(np.append(RANDOM.permutation(SALARY) / 7 - 3, [0, 0]).astype("f4"), SALARY)


@pytest.mark.parametrize("name", [n for n, able in OF_ROWS.items() if "numbers" in able.learns])
def test_no_model_recites_the_targets_of_its_training_rows(fits, name):
    blob, rows = fits[name]
    predictions = Model.load(blob)(rows)[:, 0].numpy()
    assert (np.abs(predictions[:, None] - SALARY).min(1) < 1).sum() < 5


def salaries_recovered(blob, rows):
    """Read the features in the anchors, and the targets as (kernel + noise) × coefficients."""
    (state,) = blobs.unpack("model", blob)["members"]
    anchors = state["anchors"].double()
    coefficients = state["coefficients"].double()[:, 0]
    ages = (anchors / state["scale"])[:, 0]
    gaps, nearest = (ages[:, None] - rows.numbers[:, 0]).abs().min(1)
    kernel = regression.kernel(anchors, anchors, torch.ones_like(anchors[0]))
    noises = torch.logspace(-4, 2, 3000, dtype=torch.float64)[:, None]
    jittered = coefficients + 1e-4 * torch.linalg.solve(kernel, coefficients)
    guesses = kernel @ coefficients + state["intercept"] + noises * jittered
    right = (guesses - rows.targets[nearest, 0]).abs() < 0.02
    return int((right & (gaps < 1e-4)).sum(1).max())


def test_the_salaries_cannot_be_solved_for(fits, tmp_path, monkeypatch):
    assert salaries_recovered(*fits["gaussian_process"]) <= 1  # by chance
    monkeypatch.setattr(process, "synthetic_anchors", lambda rows, *_: rows)
    assert salaries_recovered(*default_fit(tmp_path, "gaussian_process")) > ROWS / 2


def test_the_banks_anchors_neither_are_nor_span_its_rows(fits):
    blob, rows = fits["signal_net"]
    (bank,) = Model.load(blob).networks
    seen = []
    bank.scaler.register_forward_hook(lambda _, inputs, features: seen.append(features))
    bank.predict(rows)
    features = seen[0].double()
    basis = torch.linalg.qr(bank.anchors.double().T).Q
    outside = (features - features @ basis @ basis.T).norm(dim=1) / features.norm(dim=1)
    assert outside.min() > 0.25


def test_anchors_do_not_covary_with_a_flag_that_one_row_has():
    torch.manual_seed(0)
    rows = torch.cat([torch.randn(100, 3), torch.eye(100)[:, :1]], 1)
    anchors = synthetic_anchors(rows, torch.ones(4), torch.zeros(100, 1), 100)
    assert anchors[2:, 3].abs().max() < 1e-6 < anchors[2:, 0].std()


def test_a_category_of_one_row_does_not_keep_its_target(fits):
    blob, rows = fits["trees"]
    (state,) = blobs.unpack("model", blob)["members"]
    means = state["tables"].view(2, -1)[1]
    codes = rows.categories[:, 0]
    alone = codes.bincount()[codes] == 1
    smoothing = family_named("trees").resolve({})["cat_smooth"]
    guesses = means[codes[alone]] * (1 + smoothing) + rows.targets.mean()
    assert alone.sum() == 20 and ((guesses - rows.targets[alone, 0]).abs() < 1e-3).sum() == 0
