import pytest

from pg_automl.common.errors import InvalidParameter
from pg_automl.search.schedule import diagonals, hyperband_schedule


def by_integers(r, eta):
    """The definition again, with neither fractions nor floats."""
    s_max = max(s for s in range(11) if eta**s <= r)
    for s in range(s_max, -1, -1):
        n = (s_max + 1) // (s + 1) * eta**s
        for i in range(s + 1):
            whole, rest = divmod(r * eta**i, eta**s)
            up = 2 * rest > eta**s or (2 * rest == eta**s and whole % 2)
            yield s, i, n // eta**i, whole + up


def test_every_schedule_equals_exact_arithmetic():
    for eta in range(2, 11):
        for r in range(eta, 1001):
            assert hyperband_schedule(r, eta) == list(by_integers(r, eta)), (r, eta)


def test_known_schedules():
    assert [rung.n_i for rung in hyperband_schedule(81) if rung.i == 0] == [81, 27, 9, 6, 5]
    assert hyperband_schedule(243)[0].s == 5  # log(243, 3) floors to 4
    assert hyperband_schedule(10, 4)[0].r_i == 2  # 2.5 rounds to even


def test_skip_last_drops_rounds_and_empty_brackets():
    assert hyperband_schedule(9, 3, 1) == [(2, 0, 9, 1), (2, 1, 3, 3), (1, 0, 3, 3)]


def test_a_diagonal_holds_the_rounds_of_one_length():
    found = diagonals(hyperband_schedule(9))
    assert [[(rung.s, rung.i) for rung in diagonal] for diagonal in found] == [
        [(2, 0)],
        [(2, 1), (1, 0)],
        [(2, 2), (1, 1), (0, 0)],
    ]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [((9, 1), "eta"), ((2, 3), "R must"), ((9, 3, 3), "skip_last"), ((9, 3, -1), "skip_last")],
)
def test_bad_arguments(arguments, said):
    with pytest.raises(InvalidParameter, match=said):
        hyperband_schedule(*arguments)
