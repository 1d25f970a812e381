"""Copies of a row stay on one side of the hold-out; rows that are equal by nature need not."""

import numpy as np
import pytest

from tests.support.preparing import prepare

SETS = np.tile(np.arange(100), 8)
LABELS = np.random.default_rng(1).choice(["a", "b"], 100)[SETS].tolist()


def noise(kind):
    random = np.random.default_rng(0)
    columns = {
        "numbers": {f"x{n}": random.random(100) for n in range(6)},
        "one number": {"x": random.random(100)},
        "ratings": {f"x{n}": random.integers(0, 5, 100) * 1.0 for n in range(8)},
        "vector": {"x": random.random((100, 5))},
        "image": {"x": random.random((100, 4, 4, 3))},
        "signal": {"x": [random.random(5 + n % 3) for n in range(100)]},
    }[kind]
    return {name: [values[n] for n in SETS] for name, values in columns.items()}


def whole(sets, folds):
    return len(set(zip(sets, folds, strict=True))) == len(set(sets))


@pytest.mark.parametrize("folds", [1, 5])
@pytest.mark.parametrize("kind", ["numbers", "one number", "ratings", "vector", "image", "signal"])
def test_copies_stay_together_and_no_column_is_blamed(kind, folds):
    features = noise(kind) | {"note": [f"row {n}" for n in range(800)]}  # which is left out
    found = prepare(features, {"y": LABELS}, folds=folds)
    assert whole(SETS, found.records["fold"])
    assert (found.records["fold"] == 0).mean() == pytest.approx(0.2, abs=0.02)
    assert "700 rows are copies" in found.notices
    assert not found.warnings


def test_copies_of_a_black_and_white_image_stay_together_though_their_labels_differ():
    random = np.random.default_rng(0)
    images = random.integers(0, 2, (100, 16, 16, 1)) * 1.0
    labels = random.choice(["a", "b"], 800).tolist()
    assert whole(SETS, prepare({"x": images[SETS]}, {"y": labels}).records["fold"])


def test_a_few_rows_that_were_measured_twice_stay_together():
    random = np.random.default_rng(0)
    sets = np.arange(800) % 700
    x = random.random(700)[sets]
    found = prepare({"x": x}, {"y": x + random.normal(size=800)})
    assert whole(sets, found.records["fold"])


def test_rows_that_were_left_at_their_defaults_are_on_both_sides():
    random = np.random.default_rng(0)
    x = np.append(np.zeros(300), random.random(500))
    folds = prepare({"x": x}, {"y": random.random(800)}).records["fold"]
    assert (folds[:300] == 0).mean() == pytest.approx(0.2, abs=0.1)


def test_copies_join_their_groups():
    groups = [f"g{n}" for n in np.arange(800) // 400 * 50 + SETS // 2]
    folds = prepare(noise("numbers"), {"y": LABELS}, group=groups).records["fold"]
    assert whole(SETS, folds) and whole(groups, folds)


def test_copies_in_every_group_leave_the_groups_apart_and_are_warned_of():
    groups = [f"g{n // 100}" for n in range(800)]
    found = prepare(noise("numbers"), {"y": LABELS}, group=groups)
    assert whole(groups, found.records["fold"])
    assert "may flatter" in found.warnings


def test_copies_in_a_validation_table_are_warned_of():
    found = prepare(noise("numbers"), {"y": LABELS}, validation=100)
    assert "100 of 100 validation rows are copies" in found.warnings


@pytest.mark.parametrize("kind", ["discrete", "restated", "places", "distinct"])
def test_a_table_without_copies_splits_as_in_the_first_release(kind):
    random = np.random.default_rng(0)
    a, b, c = random.integers(0, 4, (3, 800)) * 1.0
    features, y = {"a": a, "b": b, "c": c}, a + b > c + 1
    if kind == "restated":
        features |= {f"{k} name": [f"n{v}" for v in values] for k, values in features.items()}
    elif kind == "places":  # separate observations of each
        features, y = noise("numbers"), random.random(800) > 0.5
    elif kind == "distinct":
        features["x"] = random.random(800)
    targets = {"y": list(map(str, y))}
    found = prepare(features, targets)
    before = prepare({"distinct": random.random(800)}, targets)
    assert found.records["fold"].tolist() == before.records["fold"].tolist()
    assert "copies" not in found.notices
    assert not found.warnings
