"""The architecture page names files that exist, and its three examples work as it says."""

import re
import shutil

import psycopg

from pg_automl.admin.sandbox import Sandbox
from tests.support.cli import cli
from tests.support.manual import ROOT
from tests.support.sandboxes import open_folder
from tests.support.sql import evaluate, fit, refused, rows, value

PAGE = (ROOT / "docs/architecture.md").read_text()
EXAMPLES = re.findall(
    r"Write `(\S+)`, and add `(.+?)` to\s`(\w+)` in\s`(\S+)`.*?```python\n(.*?)```", PAGE, re.DOTALL
)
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
    assert absent == {example[0] for example in EXAMPLES}


def add_examples(package):
    for name, entry, table, registry, code in EXAMPLES:
        (package / name).write_text(code)
        text = (package / registry).read_text()
        line = ""
        if entry.endswith(": Single"):
            line = "from pg_automl.search.policies.single import Single\n"
        opening = re.compile(rf"^{table}\b.* = \{{", re.MULTILINE).search(text)
        text = f"{text[: opening.start()]}{line}{opening[0]}{entry}, {text[opening.end() :]}"
        (package / registry).write_text(text)


def test_a_fit_with_its_family_column_kind_and_search_method(sandbox):
    assert len(EXAMPLES) == 3
    with open_folder() as folder:
        for part in ("src", "sql"):
            shutil.copytree(ROOT / part, folder / part)
        add_examples(folder / "src/pg_automl")
        changed = Sandbox(folder / "home")
        place = {"PYTHONPATH": folder / "src", "PG_AUTOML_HOME": changed.home}
        try:
            cli("up", "--segments", 1, PG_AUTOML_PG_CONFIG=sandbox.installation.pg_config, **place)
            with psycopg.connect(changed.dsn, autocommit=True) as db:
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
        finally:
            changed.down()
