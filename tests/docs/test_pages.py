"""The SQL in the manual runs. Some pages have tests of their own."""

import re

import pytest

from pg_automl.admin import demo
from tests.support.manual import ROOT, sql_blocks

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
TESTED_ELSEWHERE = {"madlib", "serving", "python", "reports", "install", "retraining", "anomalies"}
WITH_SQL = [p for p in PAGES if p.stem not in TESTED_ELSEWHERE and sql_blocks(p)]

# Small stand-ins for the tables that the pages suppose the reader to have.
TABLES = """
CREATE VIEW drawn AS SELECT id, sin(id) AS a, cos(id * 3) AS b FROM generate_series(1, 80) id;
CREATE VIEW payments AS SELECT *, a + b > 0.7 AS is_fraud FROM drawn;
CREATE VIEW builds AS SELECT *, (a > b)::text AS grade, a * b AS nickel FROM drawn;
CREATE VIEW pyrometer AS SELECT id AS part_id, t, sin(t * a) AS heat
    FROM drawn, generate_series(1, 40) t;
CREATE VIEW pumps AS SELECT id, chr(97 + id % 3) AS maker, a AS load, date '2020-01-01' + id AS
    installed_on, CASE WHEN b > 0 THEN date '2022-01-01' - (300 * a)::int END AS failed_on
    FROM drawn;
CREATE VIEW engines AS SELECT unit, cycle, cycle / (24.0 + unit % 15) + sin(cycle * unit) / 9 AS s2
    FROM generate_series(1, 100, 3) unit, generate_series(1, 24 + unit % 15) cycle;
"""
PARTS = "CREATE VIEW parts AS SELECT id, abs(a) AS porosity FROM drawn"


def shortened(statement):
    """Searches are cut short; nothing else changes."""
    statement = re.sub(r"max_seconds => \d+", "max_seconds => 0.3", statement)
    if "automl_fit(" in statement and not re.search("R=3'|max_seconds", statement):
        return re.sub(r"\)$", ", max_seconds => 0.3)", statement)
    return statement


@pytest.mark.parametrize("page", WITH_SQL, ids=lambda page: str(page.relative_to(ROOT)))
def test_the_sql_of_a_page(db, new_role, page):
    text = "".join(sql_blocks(page))
    db.execute(TABLES)
    demo.load_penguins(db)
    if "CREATE TABLE parts" not in text:
        db.execute(PARTS)
    if "shop." in text:
        demo.load_shop(db)
    if "watch_" in text:
        demo.load(db)
        db.execute("DELETE FROM watch_readings WHERE t >= 300")
    statements = re.split(r";(?:\s*--.*)?\n", text.replace("alice", new_role()))
    for statement in filter(str.strip, statements):
        if "torchvision" not in statement:  # not a dependency of ours
            cursor = db.execute(shortened(statement))
            assert cursor.description is None or cursor.rowcount > 0, statement


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
