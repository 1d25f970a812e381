"""Time features of related tables: in bulk beside queries tuned by hand, and for one row.

    python benchmarks/related_speed.py [--events 1000000,10000000]

It starts a sandbox of its own. The targets are at most twice the time of the best query by hand,
growth that is linear in the events, and under 20 ms for one row.
"""

from __future__ import annotations

import argparse
import statistics
import time

import psutil
import psycopg

from pg_automl.common.related import Join, JoinPath, Operand, Related, RelatedFeature
from pg_automl.database.sources.related.query import DAY, ExampleRows, features_query
from sandboxes import temporary_sandbox

CUSTOMERS = 50_000
"""Each is an example at two times."""
TABLES = """
DROP TABLE IF EXISTS customers, orders, examples;
SELECT setseed(0);
CREATE TABLE customers AS SELECT id, id % 5 AS plan FROM generate_series(1, {customers}) id;
CREATE TABLE orders AS
SELECT 1 + (random() ^ 1.5 * ({customers} - 1))::int AS customer_id,
       timestamp '2023-01-01' + n::float8 / {events} * interval '730 days' AS placed_at,
       round(random() * 10000) / 100 AS total,
       (ARRAY['web', 'shop', 'phone'])[1 + n % 3] AS channel, (random() * 200)::int AS store_id
FROM generate_series(1, {events}) n;
CREATE TABLE examples AS
SELECT id AS customer_id, as_of, random() * {customers} < id AS outcome
FROM customers, unnest('{{2024-06-01, 2024-12-01}}'::timestamp[]) as_of;
ALTER TABLE customers ADD PRIMARY KEY (id);
ALTER TABLE orders ADD FOREIGN KEY (customer_id) REFERENCES customers NOT VALID;
ALTER TABLE examples ADD FOREIGN KEY (customer_id) REFERENCES customers
"""
"""The orders lie in the order of time, as they do where they are added as they come."""
AGGREGATES = """
count(o.placed_at), count(*) FILTER (WHERE placed_at > as_of - interval '30 days'),
count(*) FILTER (WHERE placed_at > as_of - interval '90 days'), coalesce(sum(total), 0),
coalesce(sum(total) FILTER (WHERE placed_at > as_of - interval '90 days'), 0), avg(total),
max(total) FILTER (WHERE placed_at > as_of - interval '365 days'),
date_part('epoch', as_of - max(placed_at)) / 86400,
date_part('epoch', as_of - min(placed_at)) / 86400,
count(*) FILTER (WHERE channel = 'web') / nullif(count(o.placed_at), 0)::float8,
count(DISTINCT store_id) FILTER (WHERE placed_at > as_of - interval '90 days')
"""
SEEN = "o.customer_id = e.customer_id AND placed_at <= as_of"
BY_GROUP = f"""
SELECT {AGGREGATES}, (array_agg(total ORDER BY placed_at DESC))[1]
FROM examples e LEFT JOIN orders o ON {SEEN} GROUP BY e.customer_id, as_of
"""
BY_LOOKUP = f"""
SELECT a.*, (SELECT total FROM orders o WHERE {SEEN} ORDER BY placed_at DESC LIMIT 1)
FROM examples e, LATERAL (SELECT {AGGREGATES} FROM orders o WHERE {SEEN}) a
"""
FIT = """
SELECT seconds FROM automl_fit('examples', 'model', target => 'outcome', time_col => 'as_of',
                               related => 'auto', random_state => 0, max_seconds => 30)
"""
ONE_ROW = """
SELECT automl_predict_proba('model', c, options => '{"as_of": "2024-12-15"}')
FROM customers c WHERE id = %s
"""


def generated_query() -> str:
    """Return our query for the features of `AGGREGATES`."""
    key = ("customer_id",)
    join = Join("public", "orders", "child", 0, key, key, (Operand("placed_at", "timestamp"),))
    total = (Operand("total", "real"),)
    specs = [
        ("count",),
        ("count", (), 30 * DAY),
        ("count", (), 90 * DAY),
        ("sum", total),
        ("sum", total, 90 * DAY),
        ("mean", total),
        ("max", total, 365 * DAY),
        ("since_latest",),
        ("since_first",),
        ("share", (Operand("channel", "category"),), None, None, "web"),
        ("distinct", (Operand("store_id", "key"),), 90 * DAY),
        ("value", total, None, 1),
    ]
    features = tuple(RelatedFeature("", JoinPath("orders", (join,)), *spec) for spec in specs)
    related = Related(features, Operand("as_of", "timestamp"))
    examples = ExampleRows("examples", {"customer_id": "s.customer_id"}, "s.as_of")
    return features_query(related, examples, [f"f{n}" for n in range(len(specs))], {})


def timed(db: psycopg.Connection, query: str, work_mem: str) -> tuple[float, list[float]]:
    """Return the CPU seconds on one core, and each feature's total, to check the queries by."""
    names = [f"f{number}" for number in range(12)]
    totals = ", ".join(f"sum({name})::float8" for name in names)
    backend = psutil.Process(db.info.backend_pid)
    with db.transaction():
        db.execute("SET LOCAL jit = off; SET LOCAL max_parallel_workers_per_gather = 0")
        db.execute("SELECT set_config('work_mem', %s, true)", [work_mem])
        started = sum(backend.cpu_times()[:2])
        (found,) = db.execute(f"SELECT {totals} FROM ({query}) q({', '.join(names)})")
        return sum(backend.cpu_times()[:2]) - started, list(found)


def compare(db: psycopg.Connection, label: str, by_hand: str) -> None:
    """The query by hand gets much memory, and ours has PostgreSQL's default."""
    theirs, expected = timed(db, by_hand, "256MB")
    ours, found = timed(db, generated_query(), "4MB")
    if any(abs(a - b) > 1e-3 * abs(b) for a, b in zip(found, expected, strict=True)):
        raise SystemExit(f"the queries disagree: {found} and {expected}")
    print(f"{label}: {ours:.1f} s, by hand {theirs:.1f} s, ratio {ours / theirs:.2f}", flush=True)


def one_row_ms(db: psycopg.Connection) -> float:
    times = []
    for customer in range(1, CUSTOMERS, CUSTOMERS // 200):
        started = time.perf_counter()
        db.execute(ONE_ROW, [customer])
        times.append(1000 * (time.perf_counter() - started))
    return statistics.median(times)


def measure(db: psycopg.Connection, events: int) -> None:
    db.execute(TABLES.format(customers=CUSTOMERS, events=events))
    db.execute("VACUUM ANALYZE")
    compare(db, f"{events:,} events, no index", BY_GROUP)
    db.execute("CREATE INDEX ON orders (customer_id, placed_at)")
    compare(db, f"{events:,} events, index", BY_LOOKUP)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", default="1000000,10000000", help="the sizes, with commas")
    sizes = list(map(int, parser.parse_args().events.split(",")))
    with temporary_sandbox() as sandbox, psycopg.connect(sandbox.dsn, autocommit=True) as db:
        for events in sizes:
            measure(db, events)
            if events == sizes[0]:
                ((seconds,),) = db.execute(FIT)
                print(f"a fit with max_seconds => 30: {seconds:.0f} s", flush=True)
            print(f"one row: {one_row_ms(db):.1f} ms", flush=True)


if __name__ == "__main__":
    main()
