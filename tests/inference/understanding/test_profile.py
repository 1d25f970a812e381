"""Whoever may predict can read a model's profile, so it must not hold a training row."""

import numpy as np
import pytest
import torch

from tests.support.routes import load
from tests.support.sql import fit, rows


def numbers_in(tree):
    if isinstance(tree, torch.Tensor):
        return tree.flatten().tolist()
    if isinstance(tree, dict):
        tree = list(tree.values())
    if isinstance(tree, list | tuple):
        return [number for part in tree for number in numbers_in(part)]
    return [tree] if isinstance(tree, float) else []


@pytest.mark.parametrize("count", [20, 150])
def test_no_value_or_error_of_a_row_is_stored(known, count):
    known.execute(
        f"""CREATE TEMP TABLE staff AS SELECT id, 30000 + 60000 * a AS pay, ARRAY[b, noise] AS v,
            CASE WHEN id = 7 THEN 5000 + 1000 * noise ELSE 0 END AS bonus,
            to_timestamp(1e9 * b) AS born, 40000 + 9000 * amount AS y
        FROM past WHERE id <= {count}"""
    )
    fit(known, "staff", "pg_temp.paid", family="linear", automl_params="R=3, folds=5")
    profile = load(known, "paid").model.profile
    stored = np.array(numbers_in(profile.dump()))
    query = "SELECT pay, v[1], v[2], date_part('epoch', born), y FROM staff"
    values = np.array(rows(known, query))
    # An edge of a histogram lies a millionth of the range past its number.
    for column in values.T:
        near = np.abs(column[:, None] - stored).min(1) < 2e-6 * np.ptp(column)
        assert near.sum() <= 2  # by chance
    ((bonus,),) = rows(known, "SELECT max(bonus) FROM staff")
    assert not np.isclose(stored[:, None] * np.arange(1, 21), bonus, rtol=1e-5).any()

    # The sorted errors are a line with few bends, from which no single one can be read.
    scores = profile.intervals.scores[0].numpy()
    slopes = np.diff(scores) * np.arange(len(scores) - 1, 0, -1)
    assert np.count_nonzero(~np.isclose(slopes[1:], slopes[:-1])) <= 2 * count // 5
