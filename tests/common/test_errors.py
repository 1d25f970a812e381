"""Hints for a name that does not exist."""

import pytest

from pg_automl.common.errors import InvalidParameter, choose, suggest

MANY = [f"sensor_{number}" for number in range(30)] + ["income", "customers", "max_seconds"]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("Incom", "income"),
        ("custmers", "customers"),
        ("incoem", "income"),
        ("maxsecond", "max_seconds"),
    ],
)
def test_a_slip_is_corrected(typed, meant):
    assert suggest(typed, MANY) == f'Did you mean "{meant}"?'


@pytest.mark.parametrize("typed", ["outcome", "churned", "costs", "max_rows", ""])
def test_another_word_is_not_taken_for_a_slip(typed):
    assert suggest(typed, MANY) is None
    assert suggest(typed, MANY[-3:]) == "Choose from: income, customers, max_seconds."


def test_our_own_words_are_listed_however_many():
    with pytest.raises(InvalidParameter) as caught:
        choose("key", "outcome", MANY)
    assert caught.value.hint == f"Choose from: {', '.join(MANY)}."
