"""Data frames as sources, and the client in a real notebook."""

import datetime
import decimal
import sys
import uuid

import nbclient
import nbformat
import numpy as np
import pandas as pd
import polars as pl
import pytest

from pg_automl.client import AutoML, AutomlError, Service, database
from pg_automl.client.outside.service import ServiceProcess
from tests.support.names import HOSTILE
from tests.support.sql import value

QUICK = {"family": "linear", "automl_params": "R=3", "random_state": 0}
NOON = datetime.datetime(2024, 3, 4, 12, 0, 0, 5)
VALUES = {
    "bigint": 2**53 + 1,
    "double precision": 0.1 + 0.2,
    "numeric": decimal.Decimal("12.50"),
    "boolean": False,
    "text": f'{HOSTILE},"\n\\.\né',
    "date": NOON.date(),
    "time without time zone": NOON.time(),
    "timestamp without time zone": NOON,
    "timestamp with time zone": NOON.replace(tzinfo=datetime.UTC),
    "interval": datetime.timedelta(days=400, microseconds=7),
    "bytea": b"\x00\xff",
    "double precision[]": [[1.5, None], [-2.0, 1e300]],
    "text[]": ["a b", 'c"', "NULL"],
    "jsonb": {"a": [1, 2], "b": {"c": "d"}},
}


def stored(dsn, frame):
    """The types of the table that a frame becomes, and its rows."""
    engine = database.engine_for(dsn)
    with (
        database.session(engine, ServiceProcess(None)) as db,
        db.uploaded({"source_table": frame}) as given,
    ):
        table = given["source_table"]
        types = db.query(
            "SELECT attname, format_type(atttypid, NULL) FROM pg_attribute"
            " WHERE attrelid = to_regclass(:table) AND attnum > 0 ORDER BY attnum",
            table=table,
        )
        rows = list(map(tuple, db.query(f"TABLE {table}")))
    engine.dispose()
    return dict(types), rows


def test_each_type_arrives_whole_and_so_does_null(searched_dsn):
    columns = {name: [known, None] for name, known in VALUES.items()}
    pandas = pd.DataFrame(columns | {"bigint": pd.array(columns["bigint"], "Int64")})
    for frame in (pandas, pl.DataFrame(columns)):
        types, rows = stored(searched_dsn, frame)
        assert types == {name: name for name in VALUES}
        assert rows == [tuple(VALUES.values()), (None,) * len(VALUES)]


def test_what_only_pandas_holds(searched_dsn):
    frame = pd.DataFrame(
        {
            7: [1, "a"],
            "band": pd.cut([1, np.nan], [0, 5]),
            "month": pd.period_range("2024-01", periods=2, freq="M"),
            "key": [uuid.UUID(int=1), None],
            "image": [np.eye(2), np.nan],
            "empty": ["", None],
        },
        pd.Index([10, 20], name="Shop"),
    )
    types, (first, second) = stored(searched_dsn, frame)
    assert list(types) == ["Shop", "7", "band", "month", "key", "image", "empty"]
    january = datetime.datetime(2024, 1, 1)
    assert first == (10, "1", "(0, 5]", january, str(uuid.UUID(int=1)), [[1, 0], [0, 1]], "")
    assert second == (20, "a", None, january.replace(month=2), None, None, None)


@pytest.fixture(scope="module")
def customers():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "id": np.arange(300),
            "Monthly fee": random.normal(size=300),
            "Plan": pd.Categorical(random.choice(["a", "b", None], 300)),
            "joined": pd.date_range("2020-01-01", periods=300, tz="Asia/Tokyo"),
            "note": ["x" * int(length) for length in random.choice([1, 900], 300)],
        }
    )
    frame["Churn"] = frame["Monthly fee"] + (frame["Plan"] == "a") > 0.5
    return frame.sample(frac=1, random_state=0)


@pytest.mark.parametrize("outside", [False, True])
def test_a_frame_is_fitted_and_results_keep_its_order(db, dsn, sandbox, customers, outside, capsys):
    with AutoML(dsn, Service(socket=sandbox.socket) if outside else None) as automl:
        automl.fit(customers, "m", target="Churn", exclude="note", **QUICK)
        assert "AUC" in capsys.readouterr().err.splitlines()[-1]
        predicted = automl.predict("m", customers).to_pandas()
        assert predicted["id"].equals(customers["id"])
        assert (predicted["Churn"] == customers["Churn"]).mean() > 0.8

        polars = pl.from_pandas(customers.drop(columns=["id", "Churn"]))
        model = automl.load("m")
        for confidences in (
            automl.predict("m", polars).to_polars()["confidence"],
            [row["confidence"] for row in model.predict(customers)],
            [row["confidence"] for row in model.predict(polars)],
        ):
            assert list(confidences) == pytest.approx(list(predicted["confidence"]), abs=1e-5)
        by_plan = automl.evaluate("m", customers, by="Plan")
        assert {row.label for row in by_plan} == {None, "a", "b", "NULL"}
        assert "All 300 rows of the data frame" in automl.report("m", customers)
        assert "pg_temp" not in automl.report("m")
        assert automl.predict("m", customers[:0]) == []
        for wrong, text in (([1], "not list"), (customers[["id"]], "Monthly fee")):
            with pytest.raises(AutomlError, match=text):
                automl.predict("m", wrong)
    assert value(db, "SELECT count(*) FROM pg_class WHERE relpersistence = 't'") == 0


def test_notices_can_be_turned_off(searched_dsn, capsys):
    for notices in (True, False):
        with AutoML(searched_dsn, notices=notices) as automl:
            automl.feature_importance("gaps")
        assert ("the change in rmse" in capsys.readouterr().err) == notices


def test_a_notebook_shows_notices_a_bar_results_and_a_report(dsn, tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    cells = [
        f"from pg_automl.client import AutoML\nautoml = AutoML({dsn!r})\nimport polars as pl\n"
        f"frame = pl.DataFrame({{'x': range(100), 'y': ['plain'] * 50 + [{HOSTILE!r}] * 50}})",
        "automl.fit(frame, 'm', target='y', automl_params='R=3, sweeps=0', max_seconds=3)",
        "automl.predict('m', frame.reverse())",
        "automl.report('m')",
    ]
    shown = []

    class Recording(nbclient.NotebookClient):
        def process_message(self, msg, cell, cell_index):
            shown.append(msg["content"].get("data", {}).get("text/html", ""))
            return super().process_message(msg, cell, cell_index)

    book = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    client = Recording(book, timeout=120)
    client.km = client.create_kernel_manager()
    client.km.transport = "ipc"
    client.km.ip = str(tmp_path / "kernel")
    client.km.kernel_spec.argv[0] = sys.executable
    client.execute(cleanup_kc=True)
    fit, predictions, report = (cell.outputs for cell in book.cells[1:])
    assert any(html.startswith('<progress value="0.') for html in shown)
    assert "a constant guess" in "".join(output.get("text", "") for output in fit)
    assert "<th>trials</th>" in fit[-1].data["text/html"]
    table = predictions[-1].data["text/html"]
    assert "The first 40 of 100 rows" in table and "&lt;" in table and HOSTILE not in table
    assert report[-1].data["text/html"].startswith("<iframe sandbox")
