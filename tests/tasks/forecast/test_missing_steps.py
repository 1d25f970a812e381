"""What a step with no row means."""

import numpy as np
import pandas as pd
import pytest

from pg_automl.common.errors import BadData, InvalidParameter
from pg_automl.common.time_steps import DAY, Step


def shop(rate, items=20, frequency="D", steps=200):
    """Every step of every item, with its zeros."""
    times = pd.date_range(end="2025-10-01", periods=steps, freq=frequency)
    table = pd.MultiIndex.from_product([[f"{n:02}" for n in range(items)], times], names=["s", "t"])
    table = table.to_frame(index=False)
    table["y"] = np.random.default_rng(0).poisson(rate, len(table)).astype(float)
    table.loc[len(table) - 1, "y"] = 1  # or the last step might have no row
    return table


def sold(table):
    return table[table.y > 0]


@pytest.mark.parametrize("frequency", ["D", "B", "h", "MS", "7D"])
@pytest.mark.parametrize("rate", [0.1, 2])
def test_a_sales_table_is_asked_about_and_then_read_as_with_its_zeros(frames, rate, frequency):
    whole = shop(rate, frequency=frequency)
    for price in (1, 9.99):
        if price == 1 or rate < 1:
            with pytest.raises(BadData, match="could mean zero"):
                frames.fit(sold(whole).assign(y=lambda rows, price=price: rows.y * price))
    series = frames.fit(sold(whole), missing_steps="zero")
    since_first_sale = whole[whole.groupby("s").y.cumsum() > 0]
    assert series.targets[0].tolist() == since_first_sale.y.tolist()
    assert frames.times_ahead(sold(whole)) == frames.times_ahead(whole)


def test_tables_that_are_not_of_sales_are_not_asked_about(frames):
    whole = shop(2)
    random = np.random.default_rng(1)
    with_zeros = whole[random.random(len(whole)) < 0.7]
    far_from_zero = with_zeros.assign(y=with_zeros.y + 290.5)
    with_outage = whole.assign(y=whole.y + 1)[~whole.t.between("2025-06-01", "2025-07-15")]
    for table in (with_zeros, far_from_zero, with_outage):
        assert frames.fit(table).known.sum() == len(table)
    assert frames.fit(sold(whole), missing_steps="unknown").known.sum() == len(sold(whole))


def test_single_sales_are_added_up_and_an_unfinished_day_is_forecast(frames):
    random = np.random.default_rng(0)
    seconds = random.integers(0, int(60.4 * 86_400), 4000)
    sales = pd.DataFrame({"s": random.choice(list("abc"), 4000, p=[0.9, 0.095, 0.005]), "y": 2.0})
    sales["t"] = pd.Timestamp("2025-01-01") + pd.to_timedelta(seconds, "s")
    with pytest.raises(InvalidParameter, match="needs time_step"):
        frames.fit(sales, missing_steps="zero")
    series = frames.fit(sales, horizon=1, missing_steps="zero", time_step=Step(DAY, "microsecond"))
    assert series.known.all()
    assert series.targets.sum() == sales.y[sales.t < "2025-03-02"].sum()
    assert frames.times_ahead(sales) == [["2025-03-02"]] * 3


def test_a_null_stays_unknown_and_features_do_not_give_the_zeros_away(frames):
    whole = shop(0.7)
    whole["rain"] = whole.t.dt.day / 10
    whole["price"] = whole.s.astype(float) + 2
    whole["offer"] = (whole.y > 1) * 1.0
    whole["shelf"] = "shelf " + whole.s
    whole.loc[whole.groupby("s").head(1).index, "y"] = 1
    whole.loc[50, "y"] = np.nan
    series = frames.fit(whole[whole.y != 0], missing_steps="zero")
    np.testing.assert_array_equal(series.targets[0], whole.y)
    for name in ("rain", "price", "offer"):
        assert series.features[name].values == pytest.approx(whole[name].to_numpy())
    shelf = series.features["shelf"]
    assert shelf.values.tolist() == whole.shelf.map(shelf.codes).tolist()
