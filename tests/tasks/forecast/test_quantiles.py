"""Quantiles, totals and explanations of a shop's sales, whose true distribution is known."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from tests.support.sql import call, rows
from tests.support.streams import applied, fit, refused

# Each day has a factor that all items share, so their errors move together.
SALES = """
CREATE TABLE planned AS
SELECT shop, item, day, offer, rate,
       (SELECT count(*) FROM generate_series(1, 200) WHERE random() < rate * mood / 200) AS sold
FROM (SELECT date '2025-01-06' + n AS day, n, 0.7 + 0.6 * random() AS mood
      FROM generate_series(0, 258) n) days,
     unnest('{north, south}'::text[]) shop, generate_series(1, 12) item,
     LATERAL (SELECT abs(hashtext(shop || item || '/' || n)) % 8 = 0 AS offer) offers,
     LATERAL (SELECT item ^ 2 / 20 * (1 + offer::int) * (1 + (n % 7 = 5)::int) AS rate) rates;
CREATE TABLE sales AS SELECT * FROM planned WHERE day < date '2025-01-06' + 252;
CREATE TABLE coming AS SELECT shop, item, day, offer FROM planned EXCEPT
SELECT shop, item, day, offer FROM sales
"""
ROLES = {
    "task": "forecast",
    "target": "sold",
    "series_col": "shop, item",
    "time_col": "day",
    "features": "offer",
    "horizon": 7,
}
TREES = {
    "family": "rate_trees",
    "model_params_grid": {
        "num_boost_round": 60,
        "learning_rate": 0.08,
        "num_leaves": 8,
        "min_data_in_leaf": 50,
        "feature_fraction": 0.5,
        "extra_trees": False,
        "variance_power": 1.0,
    },
    "automl_method": "hyperopt",
    "automl_params": "num_configs=1, num_iterations=2",
}


@pytest.fixture(scope="module")
def each(shared):
    shared.execute(SALES)
    fit(shared, "sales", "demand", **ROLES | TREES)
    return forecast(shared, quantiles=[0.05, 0.5, 0.975])


def forecast(db, model="demand", **arguments):
    found = applied(db, "automl_forecast", model, "TABLE sales", future_table="coming", **arguments)
    table = pd.DataFrame(found)
    return table.sort_values(list(table.columns[: list(table).index("step")]), ignore_index=True)


def true_rates(db):
    query = "SELECT rate::float8 FROM planned JOIN coming USING (shop, item, day)"
    return np.array(rows(db, query + " ORDER BY shop, item, day"))[:, 0]


def test_the_forecast_is_the_mean_and_its_quantiles_are_whole(db, each):
    rates = true_rates(db)
    assert list(each)[-6:] == [
        "sold", "sold_lower", "sold_upper", "sold_q5", "sold_q50", "sold_q97_5"
    ]  # fmt: skip
    assert each.sold.sum() == pytest.approx(rates.sum(), rel=0.08)
    assert np.abs(each.sold - rates).mean() < 0.15 * rates.mean()
    quantiles = each[["sold_q5", "sold_q50", "sold_q97_5"]].to_numpy()
    assert (quantiles % 1 == 0).all() and (np.diff(quantiles) >= 0).all()
    assert stats.poisson.cdf(each.sold_q97_5, rates).mean() > 0.965
    assert np.abs(each.sold_q97_5 - stats.poisson.ppf(0.975, rates)).mean() < 1.2


def test_under_mae_the_forecast_is_the_median(db, each):
    fit(db, "sales", "middle", **ROLES | TREES, objective="mae")
    found = forecast(db, "middle")
    medians = stats.poisson.median(true_rates(db))
    assert (found.sold % 1 == 0).all() and np.abs(found.sold - medians).mean() < 0.55
    assert (found.sold[medians == 0] == 0).mean() > 0.9
    total = forecast(db, "middle", cumulative=True)
    slow = total[(total.item == 2) & (total.step == 7)]  # no day's median is above 0
    assert (slow.sold >= 1).all()


def test_a_lead_times_quantile_is_that_of_the_total_and_not_the_sum_of_quantiles(db, each):
    found = forecast(db, cumulative=True, quantiles=[0.975])
    by_series = each.groupby(["shop", "item"])
    np.testing.assert_allclose(found.sold, by_series.sold.cumsum())
    last = found.step == 7
    rates = true_rates(db).reshape(-1, 7).sum(1)
    assert stats.poisson.cdf(found.sold_q97_5[last], rates).mean() > 0.95
    assert found.sold_q97_5[last].sum() < 0.8 * by_series.sold_q97_5.sum().sum()


def test_a_total_over_series_adds_up_and_allows_for_what_they_share(db, each):
    shops = forecast(db, total_by="shop")
    assert list(shops)[:3] == ["shop", "day", "step"]
    np.testing.assert_allclose(shops.sold, each.groupby(["shop", "day"]).sold.sum())
    everything = forecast(db, total_by="")
    assert list(everything)[:2] == ["day", "step"]
    rates = true_rates(db).reshape(-1, 7).sum(0)
    deviations = np.sqrt(rates + (0.6 * rates) ** 2 / 12)
    widths = (everything.sold_upper - everything.sold_lower) / (2 * 1.645 * deviations)
    assert 0.8 < widths.mean() < 1.3
    both = forecast(db, total_by="", cumulative=True, horizon=3)
    np.testing.assert_allclose(both.sold, everything.sold.cumsum()[:3])


def test_an_explanation_adds_up_and_credits_the_offer_and_the_weekday(db, each):
    saturday = each[(each.shop == "north") & (each.item == 12) & (each.step == 6)].iloc[0]
    explained = """SELECT feature, value, contribution FROM (SELECT * FROM {} f WHERE {} LIMIT 1) f,
        automl_explain('demand', f::{}, '{}')"""
    call(db, "automl_forecast", "demand", "sales", "next_week", future_table="coming")
    where = "(shop, item, step) = ('north', 12, 6)"
    query = explained.format("next_week", where, "next_week", '{"future_table": "coming"}')
    parts = {row.feature: row.contribution for row in rows(db, query)}
    assert list(parts) == ["level", "season", "calendar", "offer"]
    assert sum(parts.values()) == pytest.approx(saturday.sold, rel=1e-4)
    assert parts["season"] == pytest.approx(6, abs=2.5) and abs(parts["calendar"]) < 1.5

    *others, offer = rows(db, explained.format("coming", "offer AND item > 9", "coming", "{}"))
    assert offer.value == "true"
    assert offer.contribution == pytest.approx(sum(row.contribution for row in others), rel=0.35)


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ("quantiles => '{95}'", "between 0 and 1, not 95"),
        ("quantiles => '{0.5, NULL}'", "not NULL"),
        ("quantiles => '{NaN}'", "between 0 and 1"),
        ("quantiles => '{0.9999999}'", "held-out rows"),
        ("total_by => 'offer'", "series columns"),
    ],
)
def test_an_argument_is_refused(db, each, arguments, text):
    with refused(db, "22023", text):
        db.execute(
            f"SELECT automl_forecast('demand', 'sales', 'o', future_table => 'coming', {arguments})"
        )


@pytest.mark.parametrize(
    ("row", "sqlstate", "text"),
    [
        ('{"shop": "north", "item": 1}', "42703", '"day"'),
        ('{"shop": "west", "item": 1, "day": "2025-09-16"}', "22000", "no forecast"),
        ('{"shop": "north", "item": 1, "day": "2025-01-16"}', "22000", "steps ahead"),
    ],
)
def test_a_row_that_is_no_step_ahead_is_not_explained(db, each, row, sqlstate, text):
    with refused(db, sqlstate, text):
        db.execute(
            "SELECT automl_explain('demand', %s::jsonb, '{\"future_table\": \"coming\"}')", [row]
        )


def test_series_that_end_at_different_times_are_not_added_up(db, each):
    fit(db, "sales", "plain", **ROLES | {"features": None, "family": "baseline"})
    ragged = "SELECT * FROM sales WHERE item <> 3 OR day < '2025-09-01'"
    with refused(db, "22000", "ends before others"):
        applied(db, "automl_forecast", "plain", ragged, total_by="shop")
    assert len(applied(db, "automl_forecast", "plain", ragged, total_by="item")) == 12 * 7


def test_a_shop_that_is_shut_on_the_last_day_is_forecast_for_the_same_days(db, each):
    open_days = "WHERE shop = 'north' OR extract(isodow FROM day) < 7"
    db.execute(f"CREATE VIEW open_coming AS SELECT * FROM coming {open_days}")

    def sold(**arguments):
        source = f"SELECT * FROM sales {open_days}"
        arguments["future_table"] = "open_coming"
        return pd.DataFrame(applied(db, "automl_forecast", "demand", source, **arguments))

    parts = sold()
    assert parts.groupby("shop").step.agg(set).tolist() == [set(range(1, 8)), set(range(1, 7))]
    usual = each[(each.shop == "south") & (each.step < 7)]
    assert parts[parts.shop == "south"].sold.sum() == pytest.approx(usual.sold.sum(), rel=0.1)
    total = sold(total_by="").set_index("day").sold.sort_index()
    np.testing.assert_allclose(total, parts.groupby("day").sold.sum())


def test_an_item_that_is_launched_after_the_horizon_is_in_no_total(db, each):
    before = forecast(db, total_by="shop")
    db.execute("""INSERT INTO coming
        SELECT shop, 13, day + 30, offer FROM coming WHERE item = 12""")
    pd.testing.assert_frame_equal(forecast(db, total_by="shop"), before)


def test_a_feature_is_important_even_where_only_exponential_smoothing_reads_it(db, each):
    db.execute("CREATE TABLE noisy AS SELECT *, random() AS luck FROM sales WHERE item > 9")
    smoothing = {"family": "baseline", "model_params_grid": {"method": "smoothing"}}
    fit(db, "noisy", "local", **ROLES | smoothing | {"features": "luck, offer"})
    offer, luck = call(db, "automl_feature_importance", "local")
    assert offer.feature == "offer" and offer.importance > max(0.1, 10 * luck.importance)
