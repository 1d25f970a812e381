"""The demo, which names an exercise from a smartwatch's signals; and the guides' tables."""

from __future__ import annotations

import gzip
from pathlib import Path

import psycopg

from pg_automl.admin.demo.shop import SHOP

_DATA = Path(__file__).with_name("watch")

CREDIT = (
    "The signals were collected and labelled by Burns et al., Physiological Measurement 39(7),\n"
    f"2018. Their licence and origin are in {_DATA}.\n"
    "The table penguins, for the guides, is by Gorman, Williams and Fraser, PLoS ONE 9(3), 2014."
)

_TABLES = """
CREATE TABLE watch_samples (id int PRIMARY KEY, split text, subject int, side text, exercise text);
CREATE TABLE watch_readings (sample_id int, t int, ax real, ay real, az real);
CREATE VIEW watch_train AS SELECT * FROM watch_samples WHERE subject <= 7;
CREATE VIEW watch_test AS SELECT * FROM watch_samples WHERE subject > 7
"""

_PENGUINS = """
CREATE TABLE penguins (
    id int PRIMARY KEY, island text, bill_length_mm float8, bill_depth_mm float8,
    flipper_length_mm int, body_mass_g int, sex text, year int, species text)
"""

STEPS = [
    (
        "The data: ten people, seven exercises, and a row per accelerometer reading.",
        """\
SELECT id, subject, side, exercise, count(*) AS readings
FROM watch_samples JOIN watch_readings ON sample_id = id
GROUP BY id ORDER BY id LIMIT 4""",
    ),
    (
        "Search on subjects 1-7. Whole subjects are held out to rank the trials.",
        """\
SELECT * FROM automl_fit('watch_train', 'watch_model',
    target => 'exercise', features => 'side', id_col => 'id', group_col => 'subject',
    signal_table => 'watch_readings', signal_key => 'sample_id', signal_order => 't',
    random_state => 0)""",
    ),
    (
        "The winner is an ensemble. These are its members, with their held-out losses.",
        """\
SELECT mst_key, family, params->>'preset' AS preset, weight, score
FROM watch_model_info WHERE weight > 0 ORDER BY weight DESC""",
    ),
    (
        "Evaluate on subjects 8-10, whom the search never saw.",
        """\
SELECT metric, value FROM automl_evaluate('watch_model', 'watch_test') WHERE class IS NULL""",
    ),
    (
        "Predict into a table.",
        "SELECT automl_predict('watch_model', 'watch_test', 'watch_predictions')",
    ),
    (
        "Compare some predictions with the truth.",
        """\
SELECT id, t.exercise AS truth, p.exercise AS predicted, confidence
FROM watch_test t JOIN watch_predictions p USING (id) ORDER BY id LIMIT 8""",
    ),
]


def load(db: psycopg.Connection) -> None:
    """Load the data if it is not there, and drop what an earlier demo made of it."""
    with db.transaction():
        load_penguins(db)
        load_shop(db)
        if not _exists(db, "watch_samples"):
            db.execute(_TABLES)
            for name in ("samples", "readings"):
                _copy(db, f"watch_{name}", _DATA / f"{name}.csv.gz")
            db.execute("ANALYZE watch_samples, watch_readings")
        if _exists(db, "watch_model"):
            db.execute("SELECT automl_drop('watch_model')")
        if _exists(db, "watch_predictions"):
            db.execute("DROP TABLE watch_predictions")


def load_penguins(db: psycopg.Connection) -> None:
    if not _exists(db, "penguins"):
        db.execute(_PENGUINS)
        _copy(db, "penguins", _DATA.with_name("penguins") / "penguins.csv.gz")


def load_shop(db: psycopg.Connection) -> None:
    if db.execute("SELECT to_regnamespace('shop') IS NULL").fetchone() == (True,):
        db.execute(SHOP)


def _copy(db: psycopg.Connection, table: str, file: Path) -> None:
    with db.cursor().copy(f"COPY {table} FROM STDIN CSV HEADER") as copy:
        copy.write(gzip.decompress(file.read_bytes()))


def _exists(db: psycopg.Connection, table: str) -> bool:
    return db.execute("SELECT to_regclass(%s) IS NOT NULL", [table]).fetchone() == (True,)
