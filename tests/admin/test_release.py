"""The library and the scripts, as files."""

import ast
import os
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pg_automl.admin.release import Release, Site, python_literal

SITE = Site("/run/x/service.sock", "Start it.")


@given(st.text() | st.text("$@'\"\\x"))
def test_a_path_survives_quoting(text):
    literal = python_literal(text)
    assert ast.literal_eval(literal) == text
    assert not set(literal) & set("$@\n")


@pytest.fixture
def sql(tmp_path):
    folder = tmp_path / "sql"
    (folder / "updates").mkdir(parents=True)
    shutil.copy(Release().sql / "pg_automl.control", folder)
    (folder / "2.sql").write_text("second @library@")
    (folder / "1.sql").write_text("first")
    return folder


def test_an_update_runs_the_changes_since_then_and_the_whole_script(sql, tmp_path):
    for version in ("0.2.0", "0.10.0", "0.9.0"):
        (sql / f"updates/{version}.sql").write_text(f"to {version}")
    library = Release("0.10.0", sql=sql).write(tmp_path / "library", SITE, tmp_path)

    def steps(earlier):
        return (tmp_path / f"pg_automl--{earlier}--0.10.0.sql").read_text().splitlines()[1:]

    script = ["first", f"second '{library}'"]
    assert steps("0.1.0") == ["to 0.2.0", "to 0.9.0", "to 0.10.0", *script]
    assert steps("0.9.0") == ["to 0.10.0", *script]


def test_the_library_is_named_for_all_that_it_depends_on(sql, tmp_path):
    release = Release(sql=sql)
    first = release.library(tmp_path, SITE)
    assert release.library(tmp_path, SITE) == first
    assert release.library(tmp_path, Site("/other.sock", "Start it.")) != first
    (sql / "1.sql").write_text("changed")
    assert release.library(tmp_path, SITE) != first


@pytest.mark.parametrize("umask", [0o000, 0o077])
def test_the_library_is_readable_and_closed_under_any_umask(sql, tmp_path, umask):
    previous = os.umask(umask)
    try:
        library = Release(sql=sql).write(tmp_path / "library", SITE, tmp_path)
    finally:
        os.umask(previous)
    paths = [library.parent, library, *library.rglob("*"), *tmp_path.glob("pg_automl*")]
    assert {path.stat().st_mode & 0o066 for path in paths} == {0o044}
    parts = {path.name for path in (library / "pg_automl").iterdir()}
    assert {"__init__.py", "backend", "database"} < parts
    assert not parts & {"admin", "client", "service", "training", "models", "data"}
    assert Site.of(library) == SITE
