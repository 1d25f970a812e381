"""The guide's commands run on a server without the extension."""

import re
import shlex

from pg_automl.client import automl as module
from pg_automl.client.outside.service import ServiceProcess
from tests.support.cli import cli
from tests.support.manual import code_blocks
from tests.support.sql import value

TABLES = """
CREATE VIEW customers AS SELECT id, x1, x2, x1 + x2 + sin(id * id) / 4 > 0 AS churned FROM base;
CREATE VIEW last_month AS TABLE customers;
CREATE VIEW new_customers AS SELECT id, x1, x2 FROM base
"""


def test_the_guide(bare, bare_dsn, running, monkeypatch):
    bare.execute(TABLES)
    monkeypatch.setenv("PG_AUTOML_DSN", bare_dsn)
    monkeypatch.setattr(module, "ServiceProcess", lambda _: ServiceProcess(running))
    said = ""
    for language, code in code_blocks("managed"):
        code = re.sub(r"(max.seconds.)\d+", r"\g<1>1", code)
        if language == "python":
            exec(code, {})
        for line in re.findall("^pg-automl (.*)", code, re.MULTILINE):
            said += cli(*shlex.split(line), "--socket", running.socket)
    assert "accuracy" in said and "Wrote 200 rows to scores" in said
    assert value(bare, "SELECT count(*) FROM scores JOIN customers USING (id, churned)") > 170
    right = "SELECT count(*) FROM customers c WHERE (churn_risk(c) > 0.5) = churned"
    assert value(bare, right) > 170
    assert value(bare, "SELECT state FROM churn_long_summary") in ("stopped", "finished")
    assert "churn_live" in cli("models")
    assert "churn_long" in cli("watch", "churn_long", "--once")
