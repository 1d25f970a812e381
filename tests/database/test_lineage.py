"""Keys and computed columns are no features, in tables and through views."""

import pytest

from tests.support.routes import load, quick_fit, warned
from tests.support.sql import call, notices, rows, value

SHOP = """
CREATE TABLE customers (customer_no serial PRIMARY KEY, age int);
INSERT INTO customers (age) SELECT 20 + n FROM generate_series(1, 20) n;
CREATE TABLE orders (
    gone int, order_no int PRIMARY KEY, line bigserial, buyer int REFERENCES customers, qty int,
    price float8, total float8 GENERATED ALWAYS AS (price * qty) STORED,
    dear bool GENERATED ALWAYS AS (price > 50) STORED);
ALTER TABLE orders DROP gone;
INSERT INTO orders (order_no, buyer, qty, price)
    SELECT n, 1 + n % 20, 1 + n % 7, 50 + 40 * sin(n) FROM generate_series(1, 80) n
"""
PARTITIONED = """
CREATE TABLE events ({key}, region int, x float8, y float8, PRIMARY KEY (event, region))
    PARTITION BY LIST (region);
CREATE TABLE others PARTITION OF events DEFAULT;
INSERT INTO events OVERRIDING SYSTEM VALUE
    SELECT {event}, n % 2, sin(n), cos(n) FROM generate_series(0, 59) n;
CREATE VIEW seen AS TABLE events
"""


@pytest.fixture
def shop(db):
    db.execute(SHOP)
    return db


def roles(db, source, **arguments):
    """Return the id, the features and the foreign keys that a fit would use."""
    quick_fit(db, source, "planned", run=False, **arguments)
    layout = value(db, "SELECT plan -> 'layout' FROM planned_summary")
    call(db, "automl_drop", "planned")
    features = [column["name"] for column in layout["features"]]
    references = [column["name"] for column in layout["features"] if column["foreign_key"]]
    return layout["id"] and layout["id"]["name"], features, references


def test_views_keep_keys_and_formulas(shop):
    plain = ("order_no", ["buyer", "qty"], ["buyer"])
    joined = ("order_no", ["age", "customer_no", "qty"], ["customer_no"])
    queries = {
        "TABLE orders": plain,
        "SELECT * FROM v0 WHERE qty > 0": plain,
        "WITH a AS (TABLE orders) SELECT * FROM (SELECT * FROM a) b": plain,
        "SELECT order_no, buyer, qty, price, ln(total) AS a, price AS b FROM orders": plain,
        "SELECT order_no, buyer, qty, price, a FROM orders, LATERAL (SELECT -price AS a) l": plain,
        "SELECT order_no, buyer, qty, price FROM orders GROUP BY order_no": plain,
        "SELECT order_no::bigint, buyer::text, qty, price::numeric(9, 2), total FROM orders": plain,
        "SELECT age, customer_no, order_no, qty, price FROM customers"
        " JOIN orders ON buyer = customer_no": joined,
        'SELECT order_no AS ":a {b}", qty, price FROM orders': (":a {b}", ["qty"], []),
        "SELECT order_no, qty, price FROM orders UNION ALL SELECT order_no, qty + 1, price"
        " FROM orders": (None, ["order_no", "qty"], []),
        # The targets of other rows are fair to learn from.
        "SELECT a.order_no, a.price, b.price AS before, lag(a.price, 2) OVER () AS earlier"
        " FROM orders a LEFT JOIN orders b ON b.order_no = a.order_no - 1": (
            "order_no",
            ["before", "earlier"],
            [],
        ),
    }
    assert roles(shop, "orders", target="price") == plain
    for number, (query, expected) in enumerate(queries.items()):
        shop.execute(f"CREATE VIEW v{number} AS {query}")
        assert roles(shop, f"v{number}", target="price") == expected, query
    shop.execute("CREATE MATERIALIZED VIEW kept AS TABLE v1")
    assert roles(shop, "kept", target="price") == plain


def test_the_key_of_a_view_reaches_the_output_and_features_overrules(shop):
    shop.execute("CREATE VIEW v AS TABLE orders")
    with notices(shop) as said:
        quick_fit(shop, "v", "m", target="price")
    assert "left out: line (a key), total (computed from price), dear (" in "".join(said)
    call(shop, "automl_predict", "m", "v", "p")
    assert rows(shop, "TABLE p ORDER BY 1")[0]._asdict()["order_no"] == 1
    quick_fit(shop, "v", "named", target="price", features="line, total")
    assert load(shop, "named").predict([{"line": 1, "total": 2}])
    assert value(shop, "SELECT independent_varname FROM named_summary") == ["line", "total"]


def test_a_target_that_is_generated(shop):
    assert roles(shop, "orders", target="dear")[1] == ["buyer", "qty"]
    with notices(shop) as said:
        assert roles(shop, "orders", target="total")[1] == ["buyer", "qty", "price", "dear"]
    assert 'generated from the features "price", "qty"' in warned(said)[0]


def test_the_other_fields_of_the_targets_document_are_features(db):
    db.execute("""
        CREATE TABLE flats (
            listing jsonb, price float8 GENERATED ALWAYS AS ((listing ->> 'price')::float8) STORED,
            area float8 GENERATED ALWAYS AS ((listing -> 'area')::float8) STORED);
        INSERT INTO flats SELECT jsonb_build_object('price', sin(n), 'area', cos(n))
            FROM generate_series(1, 60) n""")
    assert roles(db, "flats", target="price")[1] == ["area"]


def test_a_serial_that_repeats_names_a_parent(shop):
    shop.execute("""
        ALTER TABLE customers DROP CONSTRAINT customers_pkey CASCADE;
        CREATE VIEW v AS
            SELECT customer_no, age, price FROM customers JOIN orders ON buyer = customer_no""")
    assert roles(shop, "v", target="price") == (None, ["customer_no", "age"], ["customer_no"])


@pytest.mark.parametrize(
    ("key", "event", "features"),
    [
        ("event bigint GENERATED ALWAYS AS IDENTITY", "n", ["region", "x"]),
        ("event serial", "n", ["region", "x"]),
        ("event int", "n", ["region", "x"]),
        ("event int", "n / 2", ["event", "region", "x"]),  # it takes both to name a row
    ],
)
def test_the_key_of_a_partitioned_table(db, key, event, features):
    db.execute(PARTITIONED.format(key=key, event=event))
    for source in ("events", "others", "seen"):
        assert roles(db, source) == ("event, region", features, [])
