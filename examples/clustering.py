"""Clustering: finding a pump's modes of running in its sensor signals, with no labels.

The signals are generated here. Their true modes are kept only to show what the clusters hold.

    python examples/clustering.py "$(pg-automl dsn)"

Each run replaces the schema example_clustering.
"""

import argparse

import psycopg

from pg_automl.client import AutoML

# Each pump changes its mode every 128 readings, which is every fourth window.
TABLES = """
DROP SCHEMA IF EXISTS example_clustering CASCADE;
CREATE SCHEMA example_clustering;
SET LOCAL search_path = example_clustering;
SELECT setseed(0);
CREATE TABLE pumps AS SELECT generate_series(1, 40) AS id;
CREATE TABLE truth AS
SELECT id, stretch, (ARRAY['idle', 'pumping', 'dry'])[1 + floor(random() * 3)] AS mode
FROM pumps, generate_series(0, 7) stretch;
CREATE TABLE readings AS
SELECT id AS pump, t,
       CASE mode WHEN 'pumping' THEN 3 + sin(t / 3.0) / 2 ELSE 0.5 END + random() / 2 AS pressure,
       CASE mode WHEN 'idle' THEN 0.2 WHEN 'dry' THEN 2 + sin(t) / 2 ELSE 2.5 END
           + random() / 2 AS current
FROM truth, generate_series(stretch * 128, stretch * 128 + 127) t;
COMMENT ON TABLE readings IS 'Generated data'
"""
CONTENTS = """
SELECT cluster, count(*), mode() WITHIN GROUP (ORDER BY mode), count(DISTINCT mode)
FROM example_clustering.windows w
JOIN example_clustering.truth t ON t.id = w.id AND t.stretch = w.window_start / 128
GROUP BY cluster ORDER BY cluster
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("dsn")
    parser.add_argument("--budget", help="automl_params, such as R=9")
    options = parser.parse_args()

    with psycopg.connect(options.dsn, autocommit=True) as db, AutoML(options.dsn) as automl:
        db.execute(TABLES)
        automl.fit(
            "example_clustering.pumps",
            "example_clustering.model",
            task="embedding",
            signal_table="example_clustering.readings",
            signal_key="pump",
            signal_order="t",
            window_size=32,
            model_params_grid={"n_components": 3, "encoding": 2},
            automl_params=options.budget,
            random_state=0,
        )
        db.execute(
            "SELECT automl_embed("
            "'example_clustering.model', 'example_clustering.pumps', 'example_clustering.windows')"
        )
        for cluster, windows, commonest, modes in db.execute(CONTENTS):
            share = "all" if modes == 1 else "mostly"
            print(f"cluster {cluster}: {windows} windows, {share} {commonest}")


if __name__ == "__main__":
    main()
