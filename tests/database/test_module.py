"""The family `module`, on a service that has been told to allow one."""

import psycopg
import pytest

from tests.support.sandboxes import temporary_sandbox
from tests.support.sql import call, create_base, evaluate, fit, refused, rows, value

LINEAR = "torch.nn:Linear"


@pytest.fixture(scope="module")
def allowing():
    with (
        temporary_sandbox(segments=1, allow_module=[LINEAR]) as sandbox,
        psycopg.connect(sandbox.dsn, autocommit=True) as db,
    ):
        create_base(db)
        db.execute("CREATE VIEW lopsided AS SELECT id, x1, x1 > 0.6 AS y FROM base")
        yield db


def test_its_arguments_are_searched_and_the_winner_predicts(allowing):
    db, rate = allowing, {"optimizer_params_list": [{"lr": 0.3, "weight_decay": 0}]}
    grid = {"module": LINEAR, "bias": [False, True]}
    fit(db, "lopsided", family="module", model_params_grid=grid, compile_params_grid=rate,
        automl_params="R=9, skip_last=2", fit_params_grid={"epochs": 10})  # fmt: skip
    # No line through the origin parts these classes.
    assert rows(db, "SELECT params -> 'bias' FROM m_info ORDER BY score") == [(True,), (False,)]
    assert evaluate(db, source="lopsided")["accuracy"] > 0.95
    call(db, "automl_predict", "m", "lopsided", "p")
    agree = "SELECT bool_and(p.y::text = automl_predict_label('m', t))"
    assert value(db, f"{agree} FROM p JOIN lopsided t USING (id)")
    chances = call(db, "automl_predict_proba", "m", {"x1": 0.9})[0][0]
    reasons = call(db, "automl_explain", "m", {"x1": 0.9})
    assert sum(one.contribution for one in reasons) == pytest.approx(chances["true"], abs=1e-6)
    assert call(db, "automl_feature_importance", "m")[0].importance > 0


def test_others_stay_refused(allowing):
    with refused(allowing, "42501", "has not been made available", LINEAR):
        fit(allowing, out="n", family="module", model_params_grid={"module": "torch.nn:Bilinear"})
