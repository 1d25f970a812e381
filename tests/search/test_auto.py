"""The default search: several families, a portfolio, a weighted ensemble and a budget."""

import numpy as np
import onnxruntime
import psycopg
import pytest

from pg_automl.client import AutoML
from tests.support.searches import meanwhile, outcome, progress, run, state, until
from tests.support.sql import evaluate, fit, notices, refused, rows, value

# A step, which suits trees, and a smooth product, which suits networks. `striped` has more steps,
# so that both families plainly belong in its ensemble.
TABLE = """
SELECT setseed(0.25);
CREATE TABLE drawn AS
SELECT *, z + random() - 0.5 > 0.5 AS y FROM (
    SELECT *, (a > 0.6)::int + 4 * (b - 0.5) * (c - 0.5) + (k = 'p')::int / 2.0 + random() / 5 AS z
    FROM (SELECT id, random() AS a, random() AS b, random() AS c, chr(112 + id % 3) AS k
          FROM generate_series(1, 700) id) features) targets;
CREATE VIEW base AS SELECT id, a, b, c, k, y FROM drawn WHERE id <= 300;
CREATE VIEW fresh AS SELECT id, a, b, c, k, y FROM drawn WHERE id > 300;
CREATE VIEW numbers AS SELECT id, a, b, c, k, z AS y FROM drawn WHERE id <= 300;
CREATE VIEW fresh_numbers AS SELECT id, a, b, c, k, z AS y FROM drawn WHERE id > 300;
CREATE VIEW striped AS SELECT id, a, b, c, k, z + floor(a * 5)::int % 2 / 2.0 AS y FROM drawn;
CREATE VIEW stripes AS SELECT * FROM striped WHERE id <= 300;
CREATE VIEW fresh_stripes AS SELECT * FROM striped WHERE id > 300;
"""


@pytest.fixture
def db(db):
    db.execute(TABLE)
    return db


@pytest.fixture(scope="module")
def fitted(new_database):
    """`m` is the default search for classes, and `n` one for numbers with a validation table."""
    with new_database() as dsn, psycopg.connect(dsn, autocommit=True) as db:
        db.execute(TABLE)
        fit(db, automl_params=None)
        fit(db, "stripes", "n", automl_params=None, validation_table="fresh_stripes")
        yield db, dsn


def test_without_a_budget_the_portfolio_of_every_family_is_the_whole_search(fitted):
    trials = rows(fitted[0], "SELECT * FROM m_info WHERE kind = 'trial' ORDER BY mst_key")
    assert trials[0].family == "linear"
    assert {trial.family for trial in trials} >= {"linear", "trees", "mlp"}
    assert {(trial.status, trial.s) for trial in trials} == {("completed", None)}
    assert value(fitted[0], "SELECT plan #> '{search,folds}' FROM m_summary") == 5


@pytest.mark.parametrize(
    ("arguments", "trees", "processes"),
    [({}, 3, 0), ({"max_seconds": 60}, 5, 1), ({"family": "trees, gaussian_process"}, 5, 1)],
)
def test_spare_configurations_need_a_budget_or_a_named_family(db, arguments, trees, processes):
    fit(db, "striped", automl_params=None, run=False, **arguments)
    portfolio = value(db, "SELECT plan -> 'portfolio' FROM m_summary")
    families = [config["family"] for configs in portfolio for config in configs]
    assert (families.count("trees"), families.count("gaussian_process")) == (trees, processes)


def test_more_sweeps_adds_brackets_after_the_portfolio(db):
    fit(db, automl_params=None, family="linear, trees", validation_table="fresh", run=False)
    run(db)
    query = "SELECT params, s FROM m_info WHERE kind = 'trial' ORDER BY mst_key"
    portfolio = rows(db, query)
    run(db, more_sweeps=1)
    trials = rows(db, query)
    assert trials[: len(portfolio)] == portfolio
    assert {trial.s for trial in trials[len(portfolio) :]} == {0, 1, 2}


def test_trees_stay_bags_while_a_linear_model_is_refitted(db):
    fit(db, "numbers", automl_params=None, family="linear, trees", features="a, k")
    parts = rows(db, "SELECT DISTINCT family, kind FROM m_info WHERE weight > 0 ORDER BY 1")
    assert parts == [("linear", "refit"), ("trees", "trial")]


@pytest.mark.parametrize("model", ["m", "n"])
def test_the_winner_is_a_weighted_ensemble_that_beats_every_trial(fitted, model):
    info = rows(fitted[0], f"SELECT * FROM {model}_info")
    (winner,) = (trial for trial in info if trial.is_best)
    parts = [trial for trial in info if trial.weight]
    assert (winner.kind, sorted(winner.parents)) == ("ensemble", sorted(t.mst_key for t in parts))
    assert sum(trial.weight for trial in parts) == pytest.approx(1)
    assert set(winner.family.split(", ")) == {trial.family for trial in parts}
    assert len({trial.family for trial in parts}) > 1
    assert winner.score < min(t.score for t in info if t.kind == "trial" and t.score is not None)


def test_the_ensemble_s_score_is_that_of_its_stored_model(fitted):
    db = fitted[0]
    found = evaluate(db, "n", "fresh_stripes")
    assert found["loss"] == pytest.approx(value(db, "SELECT score FROM n_info WHERE is_best"), 1e-4)
    assert found["r2"] > 0.9
    assert evaluate(db, "m", "fresh")["accuracy"] > 0.8


def test_a_mixed_ensemble_predicts_alike_on_every_route(fitted):
    db, dsn = fitted
    db.execute("SELECT automl_publish('m', 'live'), automl_predict('m', 'fresh', 'bulk')")
    wanted = [p["true"] for (p,) in rows(db, "SELECT probabilities FROM bulk ORDER BY id LIMIT 40")]
    some = rows(
        db, "SELECT *, automl_predict_proba('live', f) AS p FROM fresh f ORDER BY id LIMIT 40"
    )
    assert [row.p["true"] for row in some] == pytest.approx(wanted, abs=1e-5)

    client = AutoML(dsn)
    predicted = client.load("m").predict(row._asdict() for row in some)
    assert [row["probabilities"]["true"] for row in predicted] == pytest.approx(wanted, abs=1e-5)

    session = onnxruntime.InferenceSession(client.export("m"))
    columns = {name: np.array([getattr(row, name) for row in some]) for name in "abck"}
    assert session.run(["probabilities"], columns)[0][:, 1] == pytest.approx(wanted, abs=1e-4)


def test_the_report_shows_the_ensemble(fitted):
    page = AutoML(fitted[1]).report("m")
    parts = "SELECT family, COALESCE(parents[1], mst_key) AS trial FROM m_info WHERE weight > 0"
    for part in rows(fitted[0], parts):
        assert f"{part.family}, trial {part.trial}" in page


def test_the_selection_table_can_be_fitted_again(fitted):
    db = fitted[0]
    db.execute("SELECT fit_multiple_models('numbers', 'again', 'n_mst', 1, target => 'y')")
    assert value(db, "SELECT model_type FROM again_info") == value(db, "SELECT family FROM n_mst")


def test_a_stop_gives_an_ensemble_and_resuming_forgets_it(fitted, db, connect):
    fit(db, "stripes", automl_params=None, validation_table="fresh_stripes", run=False)
    scored = "SELECT count(DISTINCT family) > 2 FROM m_info WHERE status = 'completed'"
    with meanwhile(connect(), run) as running:
        until(lambda: value(db, scored))
        db.execute("SELECT automl_stop('m')")
        running.result()
    assert (state(db), value(db, "SELECT kind FROM m_info WHERE is_best")) == (
        "stopped",
        "ensemble",
    )
    assert evaluate(db, "m", "fresh_stripes")["r2"] > 0.8
    run(db)
    assert progress(db) is None
    assert outcome(db) == outcome(fitted[0], "n")


def test_a_budget_is_filled_and_ends_in_an_ensemble(db):
    winner = fit(db, automl_params=None, family="linear, trees", max_seconds=4)
    assert value(db, "SELECT plan #> '{search,sweeps}' FROM m_summary") == 0
    assert value(db, "SELECT kind FROM m_info WHERE is_best") == "ensemble"
    assert 3 < winner.seconds < 30  # how closely it is kept is for the benchmark to say


def test_a_grid_is_keyed_by_family(db):
    grid = {"trees": {"num_leaves": 3}, "mlp": {"width": 5}}
    fit(db, family="Trees, mlp", model_params_grid=grid, automl_params="R=9, skip_last=2")
    query = "SELECT DISTINCT family, params -> 'num_leaves', params -> 'width' FROM m_info"
    assert sorted(rows(db, query)) == [("mlp", None, 5), ("trees", 3, None)]
    with refused(db, "22023", "keyed by family"):
        fit(db, out="flat", family="trees, mlp", model_params_grid={"width": 5})
    with refused(db, "22023", "'forest'"):
        fit(db, out="unknown", family="trees, forest")


def test_a_grid_alone_keeps_the_one_family(db):
    fit(db, fit_params_grid={"batch_size": 64})
    assert rows(db, "SELECT DISTINCT family, kind FROM m_info") == [("mlp", "trial")]


def test_a_family_that_cannot_do_it_stands_aside(db):
    with notices(db) as said:
        fit(db, family="trees, mlp, cnn", compile_params_grid={"loss": "hinge"})
    assert sum("stands aside" in notice for notice in said) == 2
    assert rows(db, "SELECT DISTINCT family FROM m_info") == [("mlp",)]
