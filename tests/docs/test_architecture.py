"""The architecture page names files that exist, and its examples work as it says."""

import re
import shutil

import psycopg
import pytest

from pg_automl.admin.sandbox import Sandbox
from pg_automl.models import blobs
from tests.support.cli import cli
from tests.support.manual import ROOT
from tests.support.sandboxes import open_folder
from tests.support.sql import call, evaluate, fit, refused, rows, value

PAGE = (ROOT / "docs/architecture.md").read_text()
EXAMPLES = re.findall(
    r"Write `(\S+)`, and add `(.+?)` to\s`(\w+)` in\s`(\S+)`.*?```python\n(.*?)```", PAGE, re.DOTALL
)
COMPANIONS = re.findall(r"Write `(\S+)` beside it.*?```python\n(.*?)```", PAGE, re.DOTALL)
"""The further files of an example that is a folder."""
HOSTS = """
CREATE TABLE base AS
SELECT id, id % 2 = 0 AS y, 'k' || id % 3 AS kind,
       CASE id WHEN 1 THEN NULL WHEN 3 THEN '::1'
       ELSE format('10.%s.0.%s/24', 200 * (1 - id % 2), id) END::inet AS host
FROM generate_series(1, 200) id
"""


def test_it_names_files_that_exist():
    named = set(re.findall(r"`(\w+/[\w/]*(?:\.py|\.sql)?)`", PAGE))
    assert "database/handlers/fit.py" in named
    absent = {n for n in named if not any((f / n).exists() for f in (ROOT, ROOT / "src/pg_automl"))}
    assert absent == {example[0] for example in EXAMPLES + COMPANIONS}


def add_examples(package):
    for name, entry, table, registry, code in EXAMPLES:
        (package / name).parent.mkdir(exist_ok=True)
        (package / name).write_text(code)
        text = (package / registry).read_text()
        line = ""
        if entry.endswith(": Single"):
            line = "from pg_automl.search.policies.single import Single\n"
        opening = re.compile(rf"^{table}\b.* = \{{", re.MULTILINE).search(text)
        text = f"{text[: opening.start()]}{line}{opening[0]}{entry}, {text[opening.end() :]}"
        (package / registry).write_text(text)
    for name, code in COMPANIONS:
        (package / name).write_text(code)


@pytest.fixture(scope="module")
def changed(sandbox):
    """A connection to a sandbox whose code has all the examples."""
    assert len(EXAMPLES) == 6
    with open_folder() as folder:
        for part in ("src", "sql"):
            shutil.copytree(ROOT / part, folder / part)
        add_examples(folder / "src/pg_automl")
        other = Sandbox(folder / "home")
        place = {"PYTHONPATH": folder / "src", "PG_AUTOML_HOME": other.home}
        try:
            cli("up", "--segments", 1, PG_AUTOML_PG_CONFIG=sandbox.installation.pg_config, **place)
            with psycopg.connect(other.dsn, autocommit=True) as db:
                db.execute("SELECT setseed(0.5)")
                yield db
        finally:
            other.down()


def stored(db, model):
    return blobs.unpack("model", value(db, f"SELECT model_weights FROM {model} WHERE is_best"))


def test_a_fit_with_its_family_column_kind_and_search_method(changed):
    db = changed
    db.execute(HOSTS)
    toys = {"family": "tiny", "automl_method": "single"}
    toys["automl_params"] = "iterations=40"
    toys["compile_params_grid"] = {"optimizer_params_list": [{"lr": 0.05}]}
    assert fit(db, features="host", **toys).trials == 1
    info = "SELECT family, iterations FROM m_info WHERE kind = 'trial'"
    assert rows(db, info) == [("tiny", 40)]
    assert evaluate(db)["accuracy"] > 0.95
    label = "SELECT automl_predict_label('m', b) FROM base b WHERE id = 8"
    assert value(db, label) == "true"
    with refused(db, "22023", "reads only numbers"):
        fit(db, out="n", **toys)


def test_its_forecaster_is_searched_and_learns(changed):
    db = changed
    db.execute("CREATE TABLE noise AS SELECT t, 50 + random() AS y FROM generate_series(1, 900) t")
    roles = {"task": "forecast", "target": "y", "time_col": "t", "horizon": 3, "random_state": 0}
    call(db, "automl_fit", "noise", "mixed", family="baseline, reverting", **roles)
    best = "SELECT min(score) FROM mixed_info WHERE kind = 'trial' AND family = "
    assert value(db, f"{best} 'reverting'") < 1.05 * value(db, f"{best} 'baseline'")
    call(db, "automl_fit", "noise", "alone", family="reverting", **roles)
    assert stored(db, "alone")["members"][0]["shares"].tolist() == pytest.approx([1] * 3, abs=0.15)
    db.execute("UPDATE noise SET y = 53 WHERE t = 900")
    call(db, "automl_forecast", "alone", "noise", "coming")
    assert [row.y for row in rows(db, "TABLE coming")] == pytest.approx([50.5] * 3, abs=0.5)


def test_its_detector_is_stored_and_scores_rows(changed):
    db = changed
    db.execute("""
        CREATE TABLE waits AS SELECT id, -ln(random()) AS wait, -ln(random()) AS walk
        FROM generate_series(1, 3000) id;
        CREATE TABLE odd AS SELECT * FROM (VALUES (1, 1, 1), (2, 1, -3.8)) v(id, wait, walk)""")
    call(db, "automl_fit", "waits", "mixed_detectors", task="anomaly", random_state=0)
    ranked = "SELECT min(score) FROM mixed_detectors_info WHERE params->>'method' = 'tails'"
    assert value(db, ranked) > 0.3
    alone = {"family": "detector", "model_params_grid": {"method": "tails"}}
    call(db, "automl_fit", "waits", "usual", random_state=0, **alone)
    assert "0.reach" in stored(db, "usual")["members"][0]
    call(db, "automl_detect", "usual", "odd", "alarms")
    found = rows(db, "SELECT is_anomaly, cause FROM alarms ORDER BY id")
    assert not found[0].is_anomaly and found[1] == (True, "walk")


def test_its_task_is_stored_by_name_and_writes_its_own_column(changed):
    db = changed
    db.execute("""CREATE TABLE visits AS
        SELECT id, id % 5 + 0.1 * random() AS x, id % 5 AS y FROM generate_series(1, 200) id""")
    call(db, "automl_fit", "visits", "counts", target="y", task="count", family="linear")
    assert value(db, "SELECT task FROM automl_models WHERE model_table = 'counts'") == "count"
    call(db, "automl_predict", "counts", "visits", "counted")
    assert rows(db, "TABLE counted ORDER BY id") == rows(db, "SELECT id, y FROM visits ORDER BY id")
    assert value(db, "SELECT pg_typeof(y)::text FROM counted LIMIT 1") == "bigint"
    with refused(db, "42804", "a whole number"):
        call(db, "automl_fit", "visits", "wrong", target="x", task="count")
