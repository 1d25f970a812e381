"""`automl_examples`."""

import datetime

import pytest

from tests.support.sql import call, refused, rows, value


def examples(db, outcome="count(*)", ahead="30 days", **named):
    named = {"entity_table": "customers", "events": "orders"} | named
    call(db, "automl_examples", output_table="made", outcome=outcome, ahead=ahead, **named)
    return rows(db, "TABLE made")


@pytest.mark.parametrize(
    ("outcome", "plain", "ahead", "every"),
    [
        ("count(*) = 0", "count(*) = 0", "30 days", None),
        ("SUM( total )", "coalesce(sum(total), 0)", "1 month", "3 weeks"),
        ("max(total) >= 4.5e1", "max(total) >= 45", "36 hours", "40 days"),
        ("count(distinct channel)", "count(DISTINCT channel)", "60 days", "1 month"),
    ],
)
def test_outcomes_equal_a_plain_query(db, outcome, plain, ahead, every):
    db.execute("UPDATE orders SET placed_at = date_trunc('day', placed_at) WHERE id % 2 = 0")
    db.execute("CREATE INDEX ON orders (customer_id)")
    made = examples(db, outcome, ahead, every=every)
    own = "FROM orders WHERE customer_id = c.id AND placed_at"
    expected = rows(
        db,
        f"SELECT id, as_of, (SELECT {plain} {own} > as_of AND placed_at <= as_of + '{ahead}')"
        f" FROM customers c, (SELECT DISTINCT as_of FROM made) d"
        f" WHERE EXISTS (SELECT {own} <= as_of) ORDER BY 2, 1",
    )
    assert made == expected
    last = value(db, f"SELECT max(as_of) + '{ahead}' FROM made")
    early = value(db, "SELECT max(placed_at) FROM orders") - last
    assert datetime.timedelta(0) <= early < datetime.timedelta(days=2)


def test_the_key_is_a_foreign_key_that_does_not_get_in_the_way(db):
    assert rows(db, "TABLE examples LIMIT 1")[0]._fields == ("id", "as_of", "outcome")
    db.execute("DELETE FROM orders WHERE customer_id = 1; DELETE FROM customers WHERE id = 1")
    assert not rows(db, "SELECT FROM examples WHERE id = 1")


def test_events_of_the_future_end_no_window(db):
    db.execute("INSERT INTO orders (customer_id, placed_at) VALUES (1, '9999-01-01'), (2, NULL)")
    assert examples(db, "count(*) = 0") == rows(db, "TABLE examples")


def test_views_and_dates(db):
    db.execute("CREATE VIEW paying AS SELECT * FROM customers WHERE plan = 'paid'")
    db.execute("CREATE VIEW dated AS SELECT customer_id AS who, placed_at::date FROM orders")
    db.execute("CREATE TABLE days AS TABLE dated")
    made = examples(db, entity_table="paying", events="days(who)")
    assert {row.id % 2 for row in made} == {1}
    assert type(made[0].as_of) is datetime.date


@pytest.mark.parametrize(
    ("arguments", "sqlstate", "said"),
    [
        ({"outcome": "count(*) = 0; DROP TABLE orders"}, "22023", "is not one aggregate"),
        ({"outcome": "pg_sleep(total)"}, "22023", "unknown aggregate"),
        ({"outcome": "sum(channel)"}, "42804", "needs a number"),
        ({"outcome": "sum(totl)"}, "42703", '"total"'),
        ({"ahead": "-1 day"}, "22023", "above zero"),
        ({"ahead": "2 years"}, "22000", "no window has ended"),
        ({"every": "1 second"}, "54000", "Raise every"),
        ({"events": "lines"}, "22023", "events => 'lines("),
        ({"event_time": "total"}, "42804", "must be a date"),
    ],
)
def test_bad_arguments_are_refused(db, arguments, sqlstate, said):
    with refused(db, sqlstate, said), db.transaction():
        examples(db, **arguments)


def test_what_is_ambiguous_is_refused(db):
    db.execute("ALTER TABLE orders ADD paid_at timestamp DEFAULT '2024-01-01'")
    with refused(db, "22023", "event_time => 'placed_at'"), db.transaction():
        examples(db)
    db.execute("ALTER TABLE orders ADD payer int REFERENCES customers")
    with refused(db, "22023", "events => 'orders(customer_id)'"), db.transaction():
        examples(db)
    assert examples(db, events="orders(customer_id)", event_time="placed_at")
