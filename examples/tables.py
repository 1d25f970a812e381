"""Tables: which machines will fail, from mixed columns with NULLs, served through a view.

The data is generated here, from a made-up rule with noise.

    python examples/tables.py "$(pg-automl dsn)"

Each run replaces the schema example_tables.
"""

import argparse
from pathlib import Path

import psycopg

from pg_automl.client import AutoML

TABLES = """
DROP SCHEMA IF EXISTS example_tables CASCADE;
CREATE SCHEMA example_tables;
SET LOCAL search_path = example_tables;
SELECT setseed(0);
CREATE TABLE machines AS
SELECT id, kind, serviced, round(hours) AS hours, CASE WHEN random() > 0.1 THEN heat END AS heat,
       hours / 9000 + (heat > 80)::int
           + (kind = 'press')::int * (date '2025-01-01' - serviced) / 400.0
           + random() / 2 > 1.4 AS failed
FROM (SELECT id, (ARRAY['lathe', 'mill', 'press'])[1 + id % 3] AS kind, random() * 9000 AS hours,
             50 + random() * 40 AS heat, date '2025-01-01' - (random() * 400)::int AS serviced
      FROM generate_series(1, 3000) id) m;
COMMENT ON TABLE machines IS 'Generated data';
CREATE VIEW known AS SELECT * FROM machines WHERE id % 5 > 0;
CREATE VIEW unseen AS SELECT * FROM machines WHERE id % 5 = 0
"""
VIEW = """
CREATE VIEW example_tables.risks AS
SELECT id, kind, (automl_predict_proba('example_tables.live', m) ->> 'true')::float8 AS risk
FROM example_tables.unseen m
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("dsn")
    parser.add_argument("--budget", help="automl_params, such as R=9")
    parser.add_argument("--report", type=Path, help="write an HTML report to this file")
    options = parser.parse_args()

    with psycopg.connect(options.dsn, autocommit=True) as db, AutoML(options.dsn) as automl:
        db.execute(TABLES)
        model = "example_tables.model"
        automl.fit(
            "example_tables.known", model, target="failed", automl_params=options.budget,
            random_state=0,
        )  # fmt: skip
        for trial in automl.leaderboard(model, limit=3):
            print(f"{trial.kind} {trial.mst_key}: held-out loss {trial.score:.3f}")
        for score in automl.evaluate(model, "example_tables.unseen"):
            if score.metric in ("accuracy", "auc"):
                print(f"{score.metric} {score.value:.3f} on machines that the search never saw")

        automl.publish(model, "example_tables.live")
        db.execute(VIEW)
        query = "SELECT * FROM example_tables.risks ORDER BY risk DESC, id LIMIT 3"
        for machine, kind, risk in db.execute(query):
            print(f"{kind} {machine} fails with probability {risk:.3f}")
        if options.report:
            options.report.write_text(automl.report(model), encoding="utf-8")


if __name__ == "__main__":
    main()
