import datetime
from collections import Counter
from decimal import Decimal

import pytest

from pg_automl.common.layout import Column
from pg_automl.data.values.matching import Vocabulary, merge_spellings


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


@pytest.mark.parametrize(
    ("base", "texts", "labels"),
    [
        ("text", "Yes|yes |YES|Yes|no", "Yes|no"),
        ("text", "Y|y|Y|n|N|N", "Y|N"),
        ("text", "Y|y|Y|n|N|N|?", "Y|N|?"),
        ("text", "Yes|Yes|\ufeffYes|No|No|No\u200b", "Yes|No"),
        ("text", "1|1|1.0|0.0|0.0|0|n/a", "1|0.0|n/a"),
        ("text", "250|250.0|250.1", "250|250.0|250.1"),
        ("text", "1|01", "1|01"),
        ("text", "m|M|M|F", "M|F"),
        ("text", "PayPal|PayPal|paypal|card", "PayPal|card"),
        ("text", "New York|New York|new  york|NY|ny|NY", "New York|NY"),
        ("text", "caf\u00e9|caf\u00e9|cafe\u0301|tea", "caf\u00e9|tea"),
        ("text", "a|A|A |A|b", "a|A|b"),
        ("text", "mW|MW", "mW|MW"),
        ("text", "x7k|X7K", "x7k|X7K"),
        ("text", "AA|Aa|aa", "AA|Aa|aa"),
        ("citext", "a|A|a|x7k|X7K|x7k", "a|x7k"),
        ("an_enum", "Yes|yes", "Yes|yes"),
    ],
)
def test_equal_labels_are_merged_and_codes_are_not(base, texts, labels):
    counts = Counter(texts.split("|"))
    merged = merge_spellings(Column("c", "text", base=base), counts)
    assert set(merged) == set(labels.split("|"))
    vocabulary = Vocabulary("c", list(merged))
    found = Counter(list(merged)[vocabulary.find(text)] for text in counts.elements())
    assert found == merged
    assert vocabulary.respellings(counts).keys() >= counts.keys()
