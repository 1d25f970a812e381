"""The SQL that reads text gives what the column kinds give, and refuses what they refuse."""

import itertools
import json
import random

import numpy as np
import psycopg
import pytest

from pg_automl.common.errors import AutomlError
from pg_automl.common.layout import Column, Layout, Zone
from pg_automl.data.encoder import Encoder, Input
from pg_automl.data.features.encoding import RowEncoder
from pg_automl.data.values.documents import read_json
from pg_automl.inference.compiling.body import FunctionBody
from pg_automl.inference.compiling.inputs import read_inputs
from pg_automl.protocol.compiling import FunctionArgument
from tests.support.sql import value

BERLIN = Zone("Europe/Berlin", (1711846800, 1729990800), (3600, 7200, 3600))
ODD = ["", " ", "N/A", "nan", "\\N", "-Inf", " infinity", "0000-00-00", "ask", "²", "٣", None]
NUMBER_PARTS = (
    ["", "", "", "-", "+", "\u2212", "$", "-€ ", "(", " ", "\u00a0"],
    ["", "0", "7", "12", "007", "486", "1234", "9" * 400],
    ["", "", ",234", ".234", " 234", "'234'567", ",234,567", ".234.567", ",234.567", ",23"],
    ["", "", ".", ".5", ",5", ".125", ",1250"],
    ["", "", "", "", "e3", "E-400", "e99999999999", ")", " £", "%", "\n"],
)
DATE_PARTS = (
    [
        *("2024-03-31", "2024/3/4", "2024.02.30", "2024-10/27", "1969-12-31", "0000-01-01"),
        *("03/04/2024", "13.4.2024", "4-13-2024", "05/05/2023", "29/02/2023", "00/01/2024"),
        *(
            "27 Oct 2024",
            "4-SEPT-2021",
            "1 may, 2020",
            "March 4, 2024",
            "Feb. 29 2024",
            "Hm 1 2024",
        ),
    ],
    ["", " 02:30", "T1:05:09", ", 12:00 am", " 7:15PM", "t23:59:59,1234567", " 24:00", " 9:60"],
    ["", "", "", "Z", " UTC", "+05:30", "-08", " +0100", "+24:00", " "],
)
LABELS = {
    "words": ("Basic", "Straße", "café", "new york", "ǰ", "it's $automl$ \\", "σας"),
    "codes": ("A1", "a1", " a1", "007", "7", "1.50", "-0", "1234567890123456"),
    "truths": ("Yes", "no", ""),
    "dates": ("2024-03-04", "2024-03-05T10:00Z", "13/01/2020", "soon"),
}
RESPELT = [
    *("STRASSE", "CAFE\u0301", "New\u00a0 York ", "ba\u200bsic", "J\u030c", "ΣΑΣ", "ſoon", "A1\t"),
    *("07", "7.0", "+7", "1.5", "0", "0.00", "1234567890123456.0", "t", " OFF", "1", "a\ufeff1"),
    *("4 March 2024", "2024-03-05 11:00+01", "2024-03-05 10:00", "2020-01-13", "03/04/2024"),
]
VALUES = [
    *("1.125", "1.1250", "2.0", "1e3", "1e400", "-1e-7", "true", "null", '"1,5"', '""', '" n/a"'),
    *("[]", "[3]", "[null]", "[1, 2.5]", '[1, "2.5", null]', "[[1], [true, 3]]", "[1, 2, 3, 4]"),
    *('"[1, 2, 3]"', '["é😀", "b"]', '["B ", "b", 2.0, {"k": ["v", ""]}]', '{"k": 1}', "[{}]"),
    '"[deleted]"',
]


def assert_reads_alike(db, item, texts, base="text"):
    encoder = Encoder("regression", (item,), ())
    layout = Layout((Column("c", "text" if base == "text" else "document", base, base=base),))
    body = FunctionBody()
    argument = FunctionArgument("c", "$1", base, base == "text")
    read = read_inputs(body, encoder, layout, {"c": argument})
    (found,) = [*read.scalars, *read.vectors, *(f"{code} - 1" for code in read.categories)]
    body.add(f"RETURN {found if item.shape else f'ARRAY[{found}]'};")
    db.execute("DROP FUNCTION IF EXISTS f")
    db.execute(
        f"CREATE FUNCTION f({base}) RETURNS float8[] LANGUAGE plpgsql AS $f${body.text()}$f$"
    )
    rows = RowEncoder(encoder, layout)
    accepted = 0
    for text in texts:
        given = [text if base == "text" else read_json(text)]
        try:
            wanted = rows.encode(1, lambda _, given=given: given)[item.field][0]
        except AutomlError:
            with pytest.raises(psycopg.Error) as refusal:
                pytest.fail(f"{text!r} gave {value(db, f'SELECT f(%s::{base})', text)}")
            assert refusal.value.sqlstate in ("42804", "22000", "22P02"), text
            continue
        ours = np.full(item.size, np.nan)
        numbers = value(db, f"SELECT f(%s::{base})", text) or []
        ours[: len(numbers)] = np.array(numbers, float)
        np.testing.assert_array_equal(ours.astype(wanted.dtype), wanted, repr(text))
        accepted += 1
    assert accepted > len(texts) / 8


def drawn(parts, count):
    generator = random.Random(0)
    return ODD + ["".join(map(generator.choice, parts)) for _ in range(count)]


@pytest.mark.parametrize(("decimal", "flag"), list(itertools.product(".,", (False, True))))
def test_numbers(module_db, decimal, flag):
    state = {"decimal": decimal, "ungrouped": flag, "words": flag}
    assert_reads_alike(module_db, Input("c", "number", state=state), drawn(NUMBER_PARTS, 700))


@pytest.mark.parametrize(("order", "zone"), [(None, None), ("DMY", BERLIN), ("MDY", None)])
def test_dates(module_db, order, zone):
    state = {"order": order, "zoned": zone is not None, "words": order is None}
    item = Input("c", "time", state=state, zone=zone)
    assert_reads_alike(module_db, item, drawn(DATE_PARTS, 700))


@pytest.mark.parametrize("name", LABELS)
def test_categories(module_db, name):
    known = [label for labels in LABELS.values() for label in labels]
    texts = [*ODD, *RESPELT, *known, *(f" {text.upper()}" for text in known)]
    assert_reads_alike(module_db, Input("c", "category", categories=LABELS[name]), texts)


@pytest.mark.parametrize("path", [(), ("a", "it's")])
@pytest.mark.parametrize(
    ("kind", "fields"),
    [
        ("number", {"state": {"decimal": ",", "words": True}}),
        (
            "category",
            {"categories": ("2", "1.125", "true", "[deleted]", '["\\u00e9\\ud83d\\ude00", "b"]')},
        ),
        ("vector", {"shape": (3,), "flagged": True}),
        ("vector", {"shape": (3,)}),
        ("tags", {"shape": (6,), "categories": ("b", "2", "k=v", "é😀", "true")}),
    ],
)
def test_json(module_db, kind, fields, path):
    documents = VALUES
    if path:
        documents = [f'{{"a": {{"it\'s": {each}}}}}' for each in VALUES]
        documents += [json.dumps(documents[0]), '"{broken"', '{"a": ["it\'s"]}', "[1]", "{}"]
    assert_reads_alike(module_db, Input("c", kind, path=path, **fields), documents, "jsonb")
