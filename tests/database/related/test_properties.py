"""Features never depend on the future, and each is what its description says."""

import datetime
import random
import statistics

import pytest

from tests.support.related import Tried
from tests.support.sql import rows

DAY = datetime.timedelta(days=1)
UNTIDY = """
ALTER TABLE orders ADD shipped_at timestamp;
UPDATE orders SET shipped_at = placed_at + (id % 20) * interval '1 day', total = nullif(total, 0),
                  channel = CASE WHEN id % 11 > 0 THEN channel END;
UPDATE orders SET total = NULL WHERE id % 13 = 0;
UPDATE orders SET customer_id = NULL WHERE id % 97 = 0;
UPDATE orders SET placed_at = NULL WHERE id % 89 = 0;
UPDATE orders SET placed_at = date_trunc('day', placed_at) WHERE id % 2 = 0;
CREATE TABLE visits (customer_id int REFERENCES customers, day date, pages int);
INSERT INTO visits SELECT 1 + i % 150, date '2023-01-01' + i * 7 % 360, i % 5
FROM generate_series(1, 3000) i;
CREATE TABLE moments AS
SELECT id AS customer_id, timestamp '2023-01-01' + id * 37 % 360 * interval '1 day'
                          + id % 3 * interval '7 hours' AS as_of, id % 2 = 0 AS outcome
FROM customers;
ALTER TABLE moments ADD FOREIGN KEY (customer_id) REFERENCES customers;
"""


@pytest.fixture(scope="module")
def tried(shop):
    shop.execute(UNTIDY)
    return Tried(shop, "moments", "auto, orders AT placed_at")


def events_seen(db):
    """For each label, all of each customer's rows, with `when` each became known."""
    queries = {
        "orders": "SELECT o.*, placed_at AS when FROM orders o",
        "lines": "SELECT l.*, customer_id, placed_at AS when FROM lines l, orders o"
        " WHERE o.id = order_id",
        "products": "SELECT p.*, customer_id, placed_at AS when FROM products p, lines l, orders o"
        " WHERE o.id = order_id AND p.id = product_id",
        "visits": "SELECT v.*, (day + 1)::timestamp AS when FROM visits v",
        "customers": "SELECT c.*, id AS customer_id, NULL AS when FROM customers c",
    }
    found = {}
    for label, query in queries.items():
        for row in rows(db, query):
            found.setdefault((label, row.customer_id), []).append(row._asdict())
    return found


def plain_value(feature, row, now):
    product = 1
    for operand in feature.operands:
        value = row[operand.column]
        if value is None:
            return None
        if operand.reading in ("category", "key"):
            is_id = feature.is_label and operand.reading == "key"
            return f"#{value}" if is_id else str(value).strip().lower()
        if operand.reading == "date":
            return (now.date() - value).days - 1 if value < now.date() else None
        if operand.reading == "timestamp":
            return (now - value) / DAY if value <= now else None
        product *= float(value)
    return product


def plain_feature(feature, events, now):
    if feature.path.label == "customers":
        return plain_value(feature, events[0], now)
    counted_from = now.replace(hour=0) if feature.path.label == "visits" else now
    aged = [((counted_from - e["when"]) / DAY, e) for e in events if e["when"] and e["when"] <= now]
    if feature.window:
        aged = [(age, e) for age, e in aged if age < feature.window / 86400]
    if feature.latest:
        latest = sorted({age for age, _ in aged})[: feature.latest]
        aged = [(age, e) for age, e in aged if age in latest]
    ages = [age for age, _ in aged]
    values = [v for _, e in aged if (v := plain_value(feature, e, now)) is not None]
    match feature.aggregate:
        case "count":
            return len(ages)
        case "sum":
            return sum(values)
        case "distinct":
            return len(set(values))
        case _ if not ages:
            return None
        case "since_first":
            return max(ages)
        case "since_latest":
            return min(ages)
        case "gap":
            return (max(ages) - min(ages)) / (len(ages) - 1) if len(ages) > 1 else None
        case "missing":
            return 1 - len(values) / len(ages)
        case "share":
            is_text = feature.operands[0].reading in ("category", "key")
            return values.count(feature.category if is_text else float(feature.category)) / len(
                ages
            )
    functions = {"min": min, "max": max, "spread": statistics.pstdev}
    function = min if feature.is_label else functions.get(feature.aggregate, statistics.fmean)
    return function(values) if values else None


def test_each_aggregate_equals_a_plain_computation(db, tried):
    features = tried.related.features
    assert len({feature.aggregate for feature in features}) == 13
    assert tried.labels == {"customers", "orders", "lines", "products", "visits"}
    events = events_seen(db)
    for example, computed in list(zip(rows(db, "TABLE moments"), tried.values(), strict=True))[::3]:
        for feature in features:
            own = events.get((feature.path.label, example.customer_id), [])
            expected = plain_feature(feature, own, example.as_of)
            assert computed[feature.name] == pytest.approx(expected, abs=1e-6), feature.name


LATER_ORDER = "placed_at > m.as_of AND orders.customer_id = m.customer_id"
LATER_VISIT = "day >= m.as_of::date AND visits.customer_id = m.customer_id"
CHANGES = [
    "INSERT INTO orders (customer_id, placed_at, total, channel)"
    " SELECT customer_id, as_of + {soon}, 1e400, 'post' FROM moments",
    "INSERT INTO orders (customer_id, placed_at) SELECT customer_id, 'infinity' FROM moments",
    "INSERT INTO visits SELECT customer_id, as_of + {soon}, 1000 FROM moments",
    f"INSERT INTO lines SELECT id, 1, 999 FROM orders, moments m WHERE {LATER_ORDER}",
    "UPDATE orders SET total = 'NaN', channel = NULL, placed_at = m.as_of + {soon}"
    f" FROM moments m WHERE {LATER_ORDER} AND random() < 0.5",
    "UPDATE orders SET shipped_at = CASE WHEN random() < 0.5 THEN m.as_of + {soon} END"
    " FROM moments m WHERE shipped_at > m.as_of AND orders.customer_id = m.customer_id",
    "UPDATE lines SET quantity = -1, product_id = 2 FROM orders, moments m"
    f" WHERE orders.id = order_id AND {LATER_ORDER}",
    f"UPDATE visits SET pages = NULL FROM moments m WHERE {LATER_VISIT}",
    "UPDATE customers SET joined = m.as_of + {soon} FROM moments m"
    " WHERE id = customer_id AND joined >= m.as_of::date",
    f"DELETE FROM orders USING moments m WHERE {LATER_ORDER} AND random() < 0.5",
    f"DELETE FROM visits USING moments m WHERE {LATER_VISIT} AND random() < 0.5",
]


@pytest.mark.parametrize("seed", range(3))
def test_no_later_event_changes_a_feature(db, tried, seed):
    before = tried.values()
    draw = random.Random(seed)
    db.execute("SELECT setseed(%s)", [draw.random()])
    for change in draw.sample(CHANGES, len(CHANGES)):
        soon = f"interval '{draw.choice(['1 microsecond', '3 hours', '40 days'])}'"
        assert db.execute(change.format(soon=soon)).rowcount
    for row, earlier in zip(tried.values(), before, strict=True):
        changed = {name: value for name, value in row.items() if value != earlier[name]}
        # A sum may be taken in another order.
        assert changed == pytest.approx({name: earlier[name] for name in changed}, abs=1e-9)
    db.execute("INSERT INTO orders (customer_id, placed_at) SELECT customer_id, as_of FROM moments")
    counts = [row["orders: count so far"] - 1 for row in tried.values()]
    assert counts == [row["orders: count so far"] for row in before]
