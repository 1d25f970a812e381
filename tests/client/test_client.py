import io
import subprocess
import sys
import threading
import time

import pytest
import sqlalchemy as sa
import torch
from psycopg.rows import dict_row
from rich.console import Console

from pg_automl.client import AutoML, AutomlError, Rung
from pg_automl.client import automl as module
from pg_automl.common.errors import Unavailable, UndefinedColumn, WrongType
from tests.support.names import HOSTILE, MODEL


def test_importing_it_does_not_import_torch():
    code = "import sys, pg_automl.client; print({'torch', 'pandas', 'dask'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_it_takes_an_engine_or_a_url(searched_dsn):
    url = searched_dsn.replace("postgresql:", "postgresql+psycopg:")
    engine = sa.create_engine(url)
    for given in (engine, url, sa.make_url(url)):
        with AutoML(given) as automl:
            assert automl.schedule(81)[0] == Rung(4, 0, 81, 1)
    with engine.connect() as connection:
        assert not connection.connection.driver_connection.autocommit
    engine.dispose()


def test_the_leaderboard_follows_the_objective(automl):
    best = automl.leaderboard(MODEL, limit=None)
    assert len(best) == 15 and best[0].is_best
    assert [t.score for t in best] == sorted((t.score for t in best), reverse=True)
    losses = automl.leaderboard("gaps")
    assert losses[0].score <= losses[1].score and losses[-1].status == "diverged"
    assert sum(automl.importance(MODEL).values()) == pytest.approx(1)


def test_predictions_as_rows_as_a_frame_and_in_torch(automl, searched):
    predicted = automl.predict(MODEL, "base")
    assert [row.id for row in predicted] == list(range(1, 201))
    assert list(predicted.to_pandas()) == ["id", "label", "confidence", "probabilities"]
    assert not searched.execute("SELECT FROM pg_class WHERE relpersistence = 't'").rowcount

    rows = (
        searched.cursor(row_factory=dict_row).execute("SELECT * FROM base ORDER BY id").fetchall()
    )
    right = sum(row["label"] == found.label for row, found in zip(rows, predicted, strict=True))
    scores = {(row.metric, row.label): row.value for row in automl.evaluate(MODEL, "base")}
    assert scores["accuracy", None] == pytest.approx(right / 200) and right > 180
    assert ("recall", HOSTILE) in scores

    model = automl.load(MODEL)
    assert isinstance(model, torch.nn.Module)
    confidences = [row["confidence"] for row in model.predict(rows)]
    assert confidences == pytest.approx([row.confidence for row in predicted], abs=1e-5)
    with pytest.raises(UndefinedColumn, match="x2"):
        model.predict([{"X 1": 1}])


def test_errors_keep_the_servers_words(automl, tmp_path):
    with pytest.raises(UndefinedColumn) as caught:
        automl.fit("base", "other", target="labl")
    assert caught.value.hint == 'Did you mean "label"?'
    with pytest.raises(AutomlError, match="no_such_argument"):
        automl.fit("base", "other", target="label", no_such_argument=1)
    with pytest.raises(WrongType, match="not the model table of a search"):
        automl.leaderboard("base")
    with pytest.raises(Unavailable):
        AutoML(f"host={tmp_path}").schedule(9)


def test_a_durable_search_with_a_warning_and_a_progress_bar(automl, monkeypatch):
    screen = io.StringIO()
    monkeypatch.setattr(module, "Console", lambda **_: Console(file=screen, force_terminal=True))
    with pytest.warns(UserWarning, match="gives away"), automl.engine.begin() as connection:
        connection.execute(sa.text("CREATE TABLE leaky AS SELECT *, label AS copy FROM base"))
        connection.commit()
        automl.fit("leaky", "endless", target="label", automl_params="R=3, sweeps=0", run=False)

    def stop_once_shown():
        deadline = time.monotonic() + 120
        while "running, round" not in screen.getvalue() and time.monotonic() < deadline:
            time.sleep(0.1)
        automl.stop("endless")

    stopper = threading.Thread(target=stop_once_shown)
    stopper.start()
    automl.run("endless")
    stopper.join()
    assert "running, round" in screen.getvalue()
    assert [fit.state for fit in automl.progress()] == ["stopped"]
    automl.publish("endless", "kept")
    automl.drop("endless")
    assert automl.predict_into("kept", "leaky", "pg_temp.out") == 200
