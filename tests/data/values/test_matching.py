import datetime
from decimal import Decimal

import pytest

from pg_automl.data.values.matching import Vocabulary, look_alikes


@pytest.mark.parametrize(
    ("known", "value", "place"),
    [
        (["a", "A"], "A ", 1),
        (["Yes", "yes", "no"], "YES", -1),
        (["caf\u00e9"], "CAFE\u0301", 0),
        (["N", "Y"], True, 1),
        (["N", "Y", ""], "false", 0),
        (["f", "maybe", "t"], False, 0),
        (["F", "M"], "no", -1),
        (["007", "x"], Decimal("7.0"), 0),
        (["007", "x"], "07", -1),
        (["007", "x"], 8, -1),
        (["2024-03-01", "never"], datetime.datetime(2024, 3, 1), 0),
    ],
)
def test_a_value_is_found_only_where_its_meaning_is_plain(known, value, place):
    assert Vocabulary("c", known).find(value) == place


def test_look_alikes():
    found = look_alikes(["Yes", "yes", "yes ", "", "N/A", "no", "none"])
    assert found == [["", "N/A"], ["Yes", "yes", "yes "]]
