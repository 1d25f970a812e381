import numpy as np
import pytest

from pg_automl.common.errors import BadData
from pg_automl.data.splitting import assign_folds


def test_a_hold_out_keeps_each_class_in_proportion():
    strata = np.repeat([0, 1, 2, 3], [800, 190, 2, 1])
    held = assign_folds(strata, None, 0.2, 1, seed=0) == 0
    assert np.bincount(strata[held], minlength=4).tolist() == [160, 38, 1, 0]
    assert (held != (assign_folds(strata, None, 0.2, 1, seed=1) == 0)).any()


@pytest.mark.parametrize("seed", range(20))
def test_groups_stay_whole_and_each_class_is_on_both_sides(seed):
    groups = np.repeat(np.arange(42), 5)
    strata = np.where(groups < 2, 2, groups % 2)  # class 2 has only two groups
    held = assign_folds(strata, groups, 0.2, 1, seed) == 0
    assert not set(groups[held]) & set(groups[~held])
    assert set(strata[held]) == set(strata[~held]) == {0, 1, 2}
    assert 0.15 < held.mean() < 0.3


@pytest.mark.parametrize("grouped", [False, True])
def test_folds_are_of_like_size(grouped):
    rows = np.arange(240)
    folds = assign_folds(rows % 3, rows // 6 if grouped else None, 0.2, 4, seed=0)
    assert np.bincount(folds).tolist() == [60] * 4


@pytest.mark.parametrize("seed", range(20))
def test_a_giant_group_is_not_held_out(seed):
    groups = np.repeat(np.arange(11), [700] + [30] * 10)
    assert 0 < (assign_folds(np.zeros(1000, int), groups, 0.2, 1, seed) == 0).mean() < 0.3


def test_one_group_cannot_be_split():
    with pytest.raises(BadData, match="1 group is too few"):
        assign_folds(np.arange(10) % 2, np.zeros(10, int), 0.2, 1, seed=0)
