"""Numbers and dates that people typed into a text column."""

import contextlib
import time

import numpy as np
import pytest

from pg_automl.common.errors import AutomlError
from pg_automl.common.layout import Preparation
from pg_automl.data import spool as spool_module
from pg_automl.data.features.encoding import RowEncoder
from tests.support.preparing import prepare
from tests.support.training import preparer_of, spool_of

NUMBERS = np.arange(1, 201) * 37.25


def learnt(folder, texts):
    """The column's kind, what it becomes, and what the user is told."""
    spool = spool_of(folder, {"x": texts}, {"y": np.sin(np.arange(len(texts)))})
    preparer = preparer_of(spool, Preparation(validation_split=0))
    encoder = preparer.describe(1)
    column = spool.features["x"]
    fields = RowEncoder(encoder, spool.layout).encode(
        len(texts), lambda _: column.values(0, len(texts))
    )
    said = [
        f"{'WARNING' if n.warning else 'NOTICE'}: {n.text}" for n in preparer.description.notices
    ]
    return encoder.inputs[0].kind, fields["scalars"].ravel(), said


def european(number):
    return f"{number:,.2f}".translate(str.maketrans(",.", ".,"))


@pytest.mark.parametrize(
    "spell",
    [str, " {:.2f} ".format, "{:,.2f}".format, "${:,.2f}".format, "{:.8e}".format, european],
)
def test_numbers_are_read_as_numbers(tmp_path, spell):
    kind, numbers, said = learnt(tmp_path, [*map(spell, NUMBERS.tolist()), "", "N/A", " null"])
    assert (kind, said) == ("number", ['NOTICE: text column "x" is read as numbers'])
    np.testing.assert_allclose(numbers, [*NUMBERS, np.nan, np.nan, np.nan])


def test_iso_dates_are_read_as_dates(tmp_path):
    texts = ["1970-01-02", "1970-01-01 01:00", "1970-01-01T02:00:00+01:00", "n/a"] * 5
    kind, numbers, said = learnt(tmp_path, texts)
    assert (kind, said) == ("time", ['NOTICE: text column "x" is read as dates'])
    np.testing.assert_equal(numbers[:4], [86400, 3600, 3600, np.nan])


def test_more_distinct_values_than_the_spool_has_codes_for(tmp_path, monkeypatch):
    monkeypatch.setattr(spool_module, "DISTINCT_CATEGORIES", 50)
    np.testing.assert_equal(learnt(tmp_path, list(map(str, NUMBERS)))[1], NUMBERS)


@pytest.mark.parametrize(
    "texts",
    [["007", "012", "345"], ["1", "2", "3", "more"], ["4111111111111111", "5500005555555559"]],
)
def test_codes_stay_categories(tmp_path, texts):
    assert learnt(tmp_path, texts * 9)[::2] == ("category", [])


@pytest.mark.parametrize(
    ("texts", "numbers"),
    [
        (["486", "17", "4.960", "12.345"], [486, 17, 4960, 12345]),
        (["486", "4,960"], [486, 4960]),
        (["4.961", "1.234.567"], [4961, 1234567]),
        (["4,961", "0,125"], [4.961, 0.125]),
        (["4.961", "12.125"], [4.961, 12.125]),
        (["$4,961", "$12,125"], [4961, 12125]),
        (["1,5", "2.25"], [1.5, 2.25]),
        (["\u22125,5 \u20ac", "(1'200,50)", "1e400"], [-5.5, -1200.5, np.inf]),
    ],
)
def test_the_other_values_show_how_a_number_is_read(tmp_path, texts, numbers):
    assert learnt(tmp_path, texts * 9)[1].tolist() == numbers * 9


@pytest.mark.parametrize(
    "spelling",
    ["%d/%m/%Y", "%m/%d/%Y %I:%M %p", "%d.%m.%Y %H:%M", "%Y/%m/%d", "%d-%b-%Y", "%B %d, %Y"],
)
def test_the_other_values_show_how_a_date_is_read(tmp_path, spelling):
    days = np.arange(19_000, 19_060)
    texts = [time.strftime(spelling, time.gmtime(86_400 * day)) for day in days.tolist()]
    np.testing.assert_equal(learnt(tmp_path, texts)[1], 86_400 * days)


@pytest.mark.parametrize(
    ("texts", "said"),
    [
        (["1,234", "12,500"], "'1,234' in \"x\" is ambiguous: it could be 1.234 or 1234"),
        (["486", "4.961"], "could be 4.961 or 4961"),
        (["1,5", "2.25", "3.125"], "could be 3.125 or 3125"),
        (["03/04/2021", "05/06/2021"], "'03/04/2021' in \"x\" .* could be 3 April or 4 March"),
        (["13/04/2021", "04/13/2021", "05/06/2021"], "could be 5 June or 6 May"),
        ([*map(str, NUMBERS), ">9000"], "\"x\" must be a number, not '>9000'"),
    ],
)
def test_what_has_two_readings_or_none_stops_the_fit(tmp_path, texts, said):
    with pytest.raises(AutomlError, match=said):
        learnt(tmp_path, texts * 9)


@pytest.mark.parametrize(
    ("texts", "kind", "said"),
    [
        ([*map(str, NUMBERS), "ask"], "number", "1 row, such as 'ask', which counts as NULL"),
        ([*map(str, NUMBERS), *["9 kg"] * 50], "category", "in 50 rows, such as '9 kg'"),
    ],
)
def test_a_doubt_is_named(tmp_path, texts, kind, said):
    found = learnt(tmp_path, texts)
    assert found[0] == kind
    assert said in found[2][-1]


@pytest.mark.parametrize(
    ("texts", "later", "said"),
    [
        (["12,5", "7,25"], "12.5", None),
        (["12,5", "1.200,5"], "1.250", None),
        (["12,5", "7,25"], "1.250", "must be a number, not '1.250'"),
        (["12.5", "7"], "1,250", "must be a number, not '1,250'"),
        (["25/03/2024", "03/04/2024"], "2024-03-25", None),
        (["25/03/2024", "03/04/2024"], "03/25/2024", "have the day first"),
    ],
)
def test_a_later_value_under_another_convention(texts, later, said):
    with pytest.raises(AutomlError, match=said) if said else contextlib.nullcontext():
        prepared = prepare({"x": [*texts * 9, later]}, {"y": np.arange(19.0)}, validation=1)
        assert np.isfinite(prepared.records["scalars"][-1]).all()
