"""What the manual shows, and the examples, run as they are written."""

import re
import runpy
import shlex
import sys

import pytest

from tests.support.cli import cli
from tests.support.manual import ROOT, code_blocks


def test_the_pages_on_serving_python_and_reports(db, dsn, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PG_AUTOML_DSN", dsn)
    names = {}
    db.execute("SELECT setseed(0.5)")
    for page in ("serving", "python", "reports"):
        blocks = code_blocks(page)
        assert blocks
        for language, code in blocks:
            if language == "sql":
                db.execute(code)
            elif language == "python":
                exec(code, names)
            else:
                for line in code.splitlines():
                    cli(*shlex.split(line.removeprefix("pg-automl ")))
    watts = db.execute("SELECT expected_watts FROM machines WHERE id = 301").fetchone()[0]
    assert watts == pytest.approx(20 * 88 - 10, rel=0.1)
    assert names["labels"].tolist() == ["true", "false"]
    assert (names["inputs"].scalars.grad > 0).all()
    assert "Predicted against actual" in (tmp_path / "power.html").read_text()


@pytest.mark.parametrize(
    ("script", "options", "printed"),
    [
        ("melt_pool", "--builds 30 --readings 200", r"(\w+ +r2 -?\d+\.\d+ +mae 0\.\d+\n){3}"),
        ("tables", "--report page.html", r"auc 0\.9\d+ .*\n(.* fails with probability .*\n){3}"),
        ("images", "--pictures 80", r"accuracy [01]\.\d+ .*\n(a new \w+ is taken for .*\n){4}"),
        ("clustering", "", r"(cluster \d: \d+ windows, .*\n){2}"),
    ],
    ids=["signals", "tables", "images", "clustering"],
)
def test_an_example(dsn, script, options, printed, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        sys, "argv", [script, dsn, "--budget", "R=3, skip_last=1", *options.split()]
    )
    runpy.run_path(str(ROOT / "examples" / f"{script}.py"), run_name="__main__")
    assert re.search(printed, capsys.readouterr().out)
