"""Forests predict what their libraries do, and refuse tensors that are not trees."""

import lightgbm
import numpy as np
import pytest
import torch
from sklearn.tree import ExtraTreeRegressor

from pg_automl.common.errors import Corrupt
from pg_automl.common.schema import Head, Schema
from pg_automl.models.batch import Batch
from pg_automl.models.registry import family_named
from pg_automl.models.trees.categories import CategoryTables
from pg_automl.models.trees.tensors import Trees
from pg_automl.models.trees.walking import Walker
from pg_automl.training.trees.booster import trees_of
from pg_automl.training.trees.randomised import tree_of

FAMILY = family_named("trees")
SCHEMA = Schema(600, (Head("y", "class", 3),), numbers=4, categories=(5,))
RANDOM = np.random.default_rng(0)
NUMBERS = RANDOM.normal(size=(600, 4)).round(1).astype(np.float32)
CODES = RANDOM.integers(5, size=(600, 1))
CLASSES = (NUMBERS[:, 0] > NUMBERS[:, 1] ** 2) + (CODES[:, 0] % 2) * (NUMBERS[:, 2] > 0)
BATCH = Batch(torch.from_numpy(NUMBERS), torch.from_numpy(CODES))


def empty():
    return FAMILY.build(FAMILY.resolve({}), SCHEMA)


def boosted(leaves, table):
    """A forest, and LightGBM's own scores."""
    table = torch.tensor(table, dtype=torch.float32)
    features = np.hstack([NUMBERS, table.numpy()[CODES]])
    params = {"objective": "multiclass", "num_class": 3, "num_leaves": leaves, "verbosity": -1}
    params |= {"min_data_in_leaf": 2, "num_threads": 1}
    booster = lightgbm.train(params, lightgbm.Dataset(features, CLASSES), 60)
    categories = CategoryTables(torch.zeros(1, dtype=torch.int32), table)
    forest = empty().having(trees_of(booster), categories, torch.zeros(3))
    return forest, booster.predict(features, raw_score=True, num_threads=1)


@pytest.fixture(scope="module")
def pair():
    return boosted(30, [0, 1, 0, 1, 0]), boosted(3, [5, -1, 4, -2, 3])


def test_a_forest_gives_lightgbms_scores(pair):
    for forest, expected in pair:
        np.testing.assert_allclose(forest.predict(BATCH), expected, atol=2e-5, rtol=0)


def test_a_tree_gives_scikit_learns_means():
    tree = ExtraTreeRegressor(random_state=0).fit(NUMBERS[:300], NUMBERS[:300, :2] ** 2)
    walker = Walker(tree_of(tree, np.arange(2), 2), 1)
    np.testing.assert_allclose(walker(BATCH.numbers), tree.predict(NUMBERS), rtol=1e-6)


def test_a_threshold_between_neighbouring_floats_keeps_them_apart():
    low = np.float32(1)
    high = np.nextafter(low, np.float32(2))
    threshold = np.array([float(low) + 0.9 * float(high - low)])
    tree = Trees.one(np.array([[~0, ~1]]), np.zeros(1), threshold, np.array([[3.0], [7.0]]))
    assert Walker(tree, 1)(torch.tensor([[low], [high]])).tolist() == [[3], [7]]


def test_forests_together_give_what_each_does_alone_in_any_batch(pair):
    forests = [pair[0][0], empty(), pair[1][0]]
    joint = FAMILY.joint(forests)
    together = joint(BATCH)
    assert torch.equal(together, torch.stack([forest.predict(BATCH) for forest in forests]))
    assert torch.equal(joint(Batch(BATCH.numbers[7:8], BATCH.categories[7:8])), together[:, 7:8])


def setting(name, index, value):
    def damage(weights):
        weights[name][index] = value

    return damage


def replacing(name, change):
    return lambda weights: weights.update({name: change(weights[name])})


def chain(weights, depth=65):
    pairs = np.column_stack([~np.arange(depth), np.append(np.arange(1, depth), ~depth)])
    tree = Trees.one(pairs, np.zeros(depth), np.zeros(depth), np.zeros((depth + 1, 1)))
    weights.update(tree._asdict())


DAMAGE = {
    "a child past the end": setting("lefts", 0, 10**6),
    "a child at the largest integer": setting("lefts", 0, 2**31 - 1),
    "a negative child": setting("lefts", 0, -1),
    "a shared child": setting("lefts", 0, 3),
    "a cycle": lambda weights: weights["lefts"][1:3].fill_(0),
    "a root inside a tree": setting("roots", 1, 2),
    "a missing feature": setting("features", 0, 5),
    "a negative feature": setting("features", 0, -1),
    "a missing output": setting("groups", 0, 3),
    "a missing categorical column": setting("sources", 0, 1),
    "a NaN threshold": setting("thresholds", 0, torch.nan),
    "an infinite leaf": setting("leaves", 0, torch.inf),
    "an infinite category": setting("tables", 0, torch.inf),
    "a NaN base": setting("base", 0, torch.nan),
    "too few leaves": replacing("leaves", lambda leaves: leaves[1:]),
    "wider leaves": replacing("leaves", lambda leaves: leaves.repeat(1, 2)),
    "a short table": replacing("tables", lambda tables: tables[1:]),
    "children as floats": replacing("lefts", torch.Tensor.float),
    "children as a matrix": replacing("lefts", lambda children: children[None]),
    "too many values": replacing("groups", lambda groups: groups.new_zeros(4_000_001)),
    "too deep a tree": chain,
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_damaged_tensors_are_refused(pair, damage):
    weights = {name: tensor.clone() for name, tensor in pair[0][0].state().items()}
    empty().load(weights)
    damage(weights)
    with pytest.raises(Corrupt, match="this forest is damaged"):
        empty().load(weights)
