"""Which tables are read, and by which joins and times, in untidy schemas."""

import re

import pytest

from pg_automl.common.errors import AutomlError
from tests.support.related import Tried
from tests.support.sql import rows

SHOP_TABLES = {"customers", "orders", "lines", "products"}
PEOPLE = """
CREATE TABLE people (id int PRIMARY KEY, age int);
INSERT INTO people SELECT i, 20 + i FROM generate_series(1, 30) i;
CREATE TABLE asked AS
SELECT id AS person_id, timestamp '2024-01-11 09:00' AS as_of, id % 2 = 0 AS outcome FROM people;
ALTER TABLE asked ADD FOREIGN KEY (person_id) REFERENCES people;
CREATE VIEW days AS SELECT id, n, timestamp '2024-01-01' + n * interval '1 day' AS at
FROM people, generate_series(1, 20) n;
"""
"""By its example's time, each person has had 10 of their 20 days."""


@pytest.fixture
def people(db):
    db.execute(PEOPLE)
    return db


def first(tried, name):
    return tried.values()[0][name]


def refusal(db, *arguments, **named):
    """Return an error's message, and the first `related` that its hint shows."""
    with pytest.raises(AutomlError) as caught:
        Tried(db, *arguments, **named)
    shown = re.search(r"related => '((?:[^']|'')*)'", caught.value.hint or "")
    return caught.value.message, shown and shown[1].replace("''", "'")


def test_keys_are_followed_up_and_down(db):
    tried = Tried(db)
    assert tried.labels == SHOP_TABLES
    assert "orders: count in the last 30 days" in tried.names
    # "web" and "Web " are one value, so one share says it all.
    assert sum(name.endswith(("= web so far", "= shop so far")) for name in tried.names) == 1


def test_a_list_reads_only_its_tables(db):
    assert Tried(db, related="lines").labels == {"lines"}
    assert Tried(db, related="orders(customer_id) at placed_at, customers").labels == {
        "orders",
        "customers",
    }


def test_exclude_takes_related_columns_and_tables(db):
    tried = Tried(db, exclude="as_of, orders.total, public.lines.*")
    assert tried.labels == {"customers", "orders"}
    assert not any("total" in name for name in tried.names)
    assert '"totl" does not exist' in refusal(db, exclude="orders.totl")[0]


def test_a_view_or_a_copy_of_the_examples_has_their_keys(db):
    db.execute(
        "CREATE VIEW renamed AS SELECT customer_id AS who, as_of AS t, outcome AS y FROM"
        " (SELECT id AS customer_id, as_of, outcome FROM examples) e;"
        "CREATE TABLE copied AS SELECT id AS customer_id, as_of, outcome FROM examples;"
        "CREATE VIEW labelled AS SELECT id, timestamp '2023-06-01' AS as_of,"
        " EXISTS (SELECT FROM orders o WHERE o.customer_id = c.id) AS outcome FROM customers c"
    )
    assert Tried(db, "renamed", target="y", time_col="t").labels == SHOP_TABLES
    assert Tried(db, "copied").labels == SHOP_TABLES
    assert Tried(db, "labelled").labels == SHOP_TABLES


def test_outputs_and_other_examples_are_never_read(db):
    db.execute(
        "CREATE TABLE others AS SELECT id, as_of, outcome::int AS spend FROM examples;"
        "CREATE TABLE scored AS SELECT id, 0.1 * id AS confidence, '{}'::jsonb AS probabilities"
        " FROM customers; CREATE TABLE latest AS SELECT id, id % 2 AS outcome FROM customers;"
        "SELECT automl_examples('customers', 'spend', 'orders', 'sum(total)', '9 days')"
    )
    for table in ("others", "scored", "latest"):
        db.execute(f"ALTER TABLE {table} ADD FOREIGN KEY (id) REFERENCES customers")
    tried = Tried(db)
    assert tried.labels == SHOP_TABLES | {"latest"}
    assert [name for name in tried.names if "latest:" in name] == ["latest: count in all"]
    for reason in ("others (it holds examples)", "spend (written by", "scored (written by"):
        assert reason in tried.said
    assert "written by pg_automl" in refusal(db, related="spend")[0]


def test_what_a_view_computes_the_target_from_is_not_read(db):
    db.execute(
        "CREATE TABLE gone AS SELECT id FROM customers WHERE id % 3 = 0;"
        "ALTER TABLE gone ADD FOREIGN KEY (id) REFERENCES customers;"
        "CREATE VIEW joined AS SELECT c.id, t AS as_of,"
        " o.id IS NULL OR plan = 'free' OR g.id > 0 AS outcome"
        " FROM customers c CROSS JOIN (VALUES (timestamp '2023-06-01')) d(t)"
        " LEFT JOIN gone g USING (id) LEFT JOIN orders o ON customer_id = c.id AND placed_at > t"
    )
    tried = Tried(db, "joined")
    assert tried.labels == SHOP_TABLES
    assert "customers: plan" not in tried.names


def test_a_small_parent_gives_its_names(db):
    db.execute(
        "CREATE TABLE regions (id int PRIMARY KEY, name text);"
        "INSERT INTO regions VALUES (0, 'north'), (1, 'south');"
        "ALTER TABLE customers ADD region int REFERENCES regions, ADD email text;"
        "UPDATE customers SET region = id % 2, email = id || '@example.org'"
    )
    names = Tried(db).names
    assert "regions: name" in names and "customers: email" not in names


def test_work_that_would_grow_with_the_square_is_left_out(db):
    db.execute(
        "CREATE TABLE ticks AS SELECT 1 AS hub_id,"
        " timestamp '2024-01-01' + n * interval '1 minute' AS at FROM generate_series(1, 20000) n;"
        "CREATE TABLE timed AS SELECT hub_id, at AS as_of, random() > 0.5 AS outcome FROM ticks"
    )
    tried = Tried(db, "timed", "ticks(hub_id)")
    assert "older rows of ticks (too many" in tried.said
    assert max(feature.window for feature in tried.related.features) <= 86400


def test_the_sources_own_table_gives_only_its_features(db):
    arguments = {"target": "total", "time_col": "placed_at", "source": "orders"}
    assert Tried(db, **arguments).labels == SHOP_TABLES - {"orders"}
    listed = Tried(db, related="orders(customer_id)", **arguments)
    assert any("channel" in name for name in listed.names)
    assert not any("total" in name for name in listed.names)


def test_several_times_are_settled_by_the_hint(people):
    people.execute(
        "CREATE TABLE tickets AS SELECT id AS person_id, at AS opened, at + '3 days' AS closed,"
        " at + '1 year' AS updated_at FROM days;"
        "ALTER TABLE tickets ADD FOREIGN KEY (person_id) REFERENCES people"
    )
    message, related = refusal(people, "asked")
    assert "tickets (opened, closed)" in message
    assert related == "auto, tickets AT opened"
    tried = Tried(people, "asked", related)
    assert first(tried, "tickets: count so far") == 10
    assert first(tried, "tickets: share with no closed so far") == pytest.approx(0.3)
    assert not any("updated_at" in name for name in tried.names)
    people.execute("ALTER TABLE tickets DROP closed")
    assert first(Tried(people, "asked"), "tickets: count so far") == 10


def test_a_child_with_times_needs_time_col(db):
    assert "needs time_col" in refusal(db, time_col=None)[0]


def test_two_keys_to_one_table_and_quoted_names(people):
    people.execute(
        'CREATE SCHEMA "O\'dd %s"; CREATE TABLE "O\'dd %s"."Pay, ""ments""" ("From" int REFERENCES'
        ' people, "to" int REFERENCES people, "When" timestamp, "Kind\\" text);'
        'INSERT INTO "O\'dd %s"."Pay, ""ments""" SELECT id, nullif(n % 2, 0), at,'
        " CASE WHEN n < 4 THEN 'it''s \\' ELSE 'b' || n % 2 END FROM days"
    )
    row = Tried(people, "asked").values()[0]
    assert row['Pay, "ments" (From): count so far'] == 10
    assert row['Pay, "ments" (to): count so far'] == 150
    assert row['Pay, "ments" (From): share with Kind\\ = it\'s \\ so far'] == pytest.approx(0.3)
    listed = Tried(people, "asked", '"O\'dd %s"."Pay, ""ments"""("to") AT "When"')
    assert first(listed, 'Pay, "ments": count so far') == 150


def test_compound_keys_and_partitions(people):
    people.execute(
        "CREATE TABLE cards (person_id int REFERENCES people, n int, PRIMARY KEY (person_id, n));"
        "INSERT INTO cards SELECT id, n FROM people, generate_series(0, 1) n;"
        "CREATE TABLE uses (owner int, card int, booked timestamp, at timestamp,"
        " FOREIGN KEY (owner, card) REFERENCES cards) PARTITION BY RANGE (at);"
        "CREATE TABLE uses_1 PARTITION OF uses FOR VALUES FROM (MINVALUE) TO ('2024-01-05');"
        "CREATE TABLE uses_2 PARTITION OF uses DEFAULT;"
        "INSERT INTO uses SELECT id, n % 2, '2020-01-01', at FROM days"
    )
    tried = Tried(people, "asked")
    assert tried.labels == {"people", "cards", "uses"}
    assert first(tried, "uses: count so far") == 10


def test_self_references_and_cycles(people):
    people.execute(
        "CREATE TABLE logins AS SELECT id * 100 + n AS id, id AS person_id, at, n FROM days;"
        "ALTER TABLE logins ADD PRIMARY KEY (id), ADD FOREIGN KEY (person_id) REFERENCES people;"
        "ALTER TABLE people ADD boss int REFERENCES people, ADD newest int REFERENCES logins;"
        "UPDATE people SET boss = 1 + id % 3, newest = id * 100 + id % 20 + 1"
    )
    tried = Tried(people, "asked")
    joins = tried.related.joins
    assert not any("newest" in (*join.columns, *join.start_columns) for join in joins)
    assert not any("newest" in name for name in tried.names)
    row = tried.values()[0]
    assert row["people: age"] == 21
    assert row["people (its boss) of people (its person_id): age"] == 22
    assert row["people (by boss) of people (its person_id): count in all"] == 10
    assert row["logins: count so far"] == 10


def test_a_row_takes_its_time_from_its_other_parent(people):
    people.execute(
        "CREATE TABLE races AS SELECT n AS id, at FROM days WHERE id = 1;"
        "ALTER TABLE races ADD PRIMARY KEY (id);"
        "CREATE TABLE results (person_id int REFERENCES people, race_id int REFERENCES races,"
        " place int); INSERT INTO results SELECT id, n, n FROM days"
    )
    assert first(Tried(people, "asked"), "results: greatest place so far") == 10


def test_a_date_counts_once_its_day_has_ended_in_the_fits_zone(people):
    people.execute(
        "SET LOCAL TimeZone = 'Asia/Tokyo';"
        "CREATE TABLE dated AS SELECT id AS person_id, at::date FROM days;"
        "CREATE TABLE zoned AS SELECT id AS person_id, (at + '8 hours')::timestamptz at FROM days"
    )
    tried = Tried(people, "asked", "dated, zoned")
    for zone in ("Asia/Tokyo", "Pacific/Auckland"):
        people.execute(f"SET LOCAL TimeZone = '{zone}'")
        assert first(tried, "dated: count so far") == 9
        assert first(tried, "zoned: count so far") == 10


def test_a_time_in_text_is_not_taken_for_no_time(people):
    people.execute("CREATE TABLE notes AS SELECT id AS person_id, at::text AS written FROM days")
    message, related = refusal(people, "asked", "notes")
    assert '"written" of notes looks like a time' in message
    assert first(Tried(people, "asked", related), "notes: count in all") == 20


PLANS = """
CREATE TABLE plans (id int PRIMARY KEY, created_at timestamp);
INSERT INTO plans VALUES (1, '2020-01-01');
CREATE TABLE changes AS SELECT id AS person_id, 1 AS plan_id, n {time} FROM days;
ALTER TABLE changes ADD FOREIGN KEY (person_id) REFERENCES people,
                    ADD FOREIGN KEY (plan_id) REFERENCES plans;
DELETE FROM changes WHERE person_id > 1 AND n % person_id = 0;
"""


def test_a_history_keeps_its_own_time_beside_an_older_parent(people):
    people.execute(PLANS.format(time=", at AS changed_at"))
    assert first(Tried(people, "asked"), "changes: count so far") == 10


def test_an_older_parent_excuses_no_time_in_text(people):
    people.execute(PLANS.format(time=", at::text AS sold_on"))
    assert '"sold_on" of changes looks like a time' in refusal(people, "asked")[0]


def test_a_time_may_be_a_number(people):
    people.execute(
        "CREATE VIEW yearly AS SELECT person_id, 2010 AS season, outcome FROM asked;"
        "CREATE TABLE games AS SELECT id AS person_id, 2000 + n AS season FROM days"
    )
    tried = Tried(people, "yearly", "games", time_col="season")
    assert first(tried, "games: count so far") == 10
    assert first(tried, "games: count in the last 3") == 3


def test_without_declared_keys_the_hint_lists_the_joins(db):
    db.execute("CREATE SCHEMA bare; SET LOCAL search_path = bare")
    db.execute("CREATE TABLE users AS SELECT id, as_of, outcome FROM public.examples")
    db.execute(
        "CREATE TABLE sales AS SELECT id, customer_id AS user_id, placed_at FROM public.orders"
    )
    db.execute("CREATE VIEW items AS SELECT order_id + 0 AS sale_id, quantity FROM public.lines")
    message, related = refusal(db, "users")
    assert "no foreign key" in message
    assert related == "sales(user_id = id)"
    bare = Tried(db, "users", "sales, items(sale_id)").values()
    declared = Tried(db, "public.examples").values()
    assert [row["items: sum of quantity so far"] for row in bare] == [
        row["lines: sum of quantity so far"] for row in declared
    ]


def test_null_keys_empty_children_and_wild_numbers(people):
    people.execute(
        "CREATE TABLE empty (person_id int REFERENCES people, a date, b date);"
        "CREATE TABLE gifts AS SELECT id AS person_id, at, n::text AS digits, n::money AS cost,"
        " (ARRAY['NaN', 1e400, 1e-400, 2])[1 + n % 4] AS wild FROM days WHERE id < 30;"
        "ALTER TABLE gifts ADD FOREIGN KEY (person_id) REFERENCES people;"
        "INSERT INTO asked VALUES (NULL, '2024-02-01', true), (1, NULL, true)"
    )
    tried = Tried(people, "asked")
    assert "empty (no rows)" in tried.said
    assert Tried(people, "asked", "empty, gifts").labels == {"gifts"}
    values = tried.values()
    assert [row["gifts: count so far"] for row in values[-4:]] == [10, 0, 0, None]
    assert values[0]["gifts: sum of digits so far"] == values[0]["gifts: sum of cost so far"] == 55
    assert values[0]["gifts: greatest wild so far"] == 1e30
    assert values[-2]["people: age"] is None


def test_rights_and_row_security_hold(db):
    reader = f"{db.info.dbname}_reader"
    db.execute(
        f"CREATE ROLE {reader}; GRANT SELECT ON examples, customers, orders TO {reader};"
        "ALTER TABLE orders ENABLE ROW LEVEL SECURITY;"
        "CREATE POLICY small ON orders USING (total < 10);"
        f"SET LOCAL ROLE {reader}"
    )
    tried = Tried(db)
    assert tried.labels == {"customers", "orders"}
    assert "lines (no privilege)" in tried.said
    assert 9 < max(row["orders: greatest total so far"] or 0 for row in tried.values()) < 10
    assert "permission denied" in refusal(db, related="lines")[0]
    db.execute(f"RESET ROLE; REVOKE SELECT ON orders FROM {reader}")
    db.execute(
        f"GRANT SELECT (id, customer_id, total) ON orders TO {reader}; SET LOCAL ROLE {reader}"
    )
    assert "orders (no privilege on its time)" in Tried(db).said


@pytest.mark.parametrize(
    ("related", "said"),
    [
        ("", "cannot be read"),
        ("orders; DROP TABLE orders", "cannot be read"),
        ("order", "does not exist"),
        ("orders AT placed", 'column "placed" does not exist'),
        ("orders AT channel", "must be a date"),
        ("orders AT total", "cannot be compared"),
        ("orders(channel = id)", "cannot equal"),
    ],
)
def test_a_bad_list_is_refused(db, related, said):
    assert said in refusal(db, related=related)[0]
    assert rows(db, "SELECT FROM orders LIMIT 1")
