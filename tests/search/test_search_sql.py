"""The search methods through SQL, with real training."""

import statistics

import pytest

from tests.support import sql
from tests.support.sql import TINY_MLP, call, create_base, evaluate, refused, rows, tables, value

ADAM = {"optimizer": "Adam", "lr": [1e-5, 1e-1, "log"]}
SGD = {"optimizer": "SGD", "lr": [1e-3, 1, "log"], "momentum": [0.5, 0.99, "log_near_one"]}
# No trial learns this exactly, so their errors differ and an average gains.
NOISY = "CREATE TABLE noisy AS SELECT id, x1, x2, x1 + x2 + random() AS y FROM base"


@pytest.fixture(autouse=True)
def _base(db):
    create_base(db)


def fit(db, params, out="m", optimizers=(ADAM, SGD), **arguments):
    grids = {"compile_params_grid": {"optimizer_params_list": optimizers}}
    arguments = grids | {"model_params_grid": TINY_MLP} | arguments
    return sql.fit(db, out=out, automl_params=params, **arguments)


def info(db, out="m"):
    return rows(db, f"SELECT * FROM {out}_info ORDER BY mst_key")


@pytest.mark.parametrize("algorithm", ["rand", "tpe", "gp"])
def test_hyperopt(db, algorithm):
    params = f"num_configs=6, num_iterations=3, algorithm={algorithm}"
    winner = fit(db, params, automl_method="HyperOpt", metrics_compute_frequency=2)
    trials = info(db)
    assert len({trial.compile_params for trial in trials}) == winner.trials == 6
    for trial in trials:
        assert (trial.status, trial.metrics_iters, trial.s) == ("completed", [2, 3], None)
    assert winner.score == min(trial.score for trial in trials)
    assert "m_schedule" not in tables(db)


@pytest.mark.parametrize(
    ("method", "params"),
    [("hyperband", "R=3, sweeps=2, sampler=tpe"), ("hyperopt", "num_configs=8, num_iterations=2")],
)
def test_a_search_that_keeps_being_stopped_tries_the_same_trials(db, method, params):
    fit(db, params, "straight", automl_method=method)
    fit(db, params, automl_method=method, run=False)
    assert {trial.status for trial in info(db)} == {"pending"}
    for _ in range(3):
        db.execute("CALL automl_run('m', max_seconds => 0.05)")
    db.execute("CALL automl_run('m', max_seconds => 600)")
    resumed, straight = (
        [(t.params, t.status, t.score) for t in info(db, out)] for out in ("m", "straight")
    )
    assert resumed == straight


def test_sweeps_0_runs_until_it_is_stopped(db):
    winner = fit(db, "R=3, sweeps=0, sampler=tpe", max_seconds=1)
    assert value(db, "SELECT state FROM m_summary") == "stopped"
    assert winner.score == min(trial.score for trial in info(db) if trial.score is not None)


def test_replicas_and_folds_are_averaged_and_pruned_together(db):
    fit(db, "R=3, replicas=2, folds=3")
    for trial in info(db):
        states = [run["state"] for run in trial.ledger["runs"]]
        losses = [state["kept"]["validation"]["loss"] for state in states]
        assert len(set(losses)) == 6
        assert trial.score == pytest.approx(statistics.fmean(losses))
        assert {state["position"]["clock"] for state in states} == {trial.metrics_iters[-1]}


def test_an_ensemble_of_refits(db):
    db.execute(NOISY)
    arguments = {"source": "noisy", "optimizers": [ADAM | {"lr": [0.03, 0.1, "log"]}]}
    winner = fit(db, "R=9, folds=2, refit=true, ensemble=2", **arguments)
    searched, ensemble, refits = (trials := info(db))[:15], trials[15], trials[16:]
    leaders = sorted(searched, key=lambda trial: trial.score)[:2]
    assert (winner.trials, winner.mst_key, ensemble.kind) == (15, ensemble.mst_key, "ensemble")
    assert ensemble.parents == [refit.mst_key for refit in refits]
    assert sum(refit.weight for refit in refits) == pytest.approx(1)
    for refit in refits:
        (parent,) = (trial for trial in leaders if refit.parents == [trial.mst_key])
        assert refit.kind == "refit"
        assert (refit.score, refit.iterations) == (parent.score, parent.iterations)
    assert 0 < winner.score <= leaders[0].score
    assert evaluate(db, source="noisy")["r2"] > 0.7


def test_an_ensembles_score_is_that_of_its_stored_model(db):
    db.execute(NOISY.replace("x1 + x2", "3 * x1 + sign(x2)"))
    db.execute("CREATE VIEW early AS SELECT * FROM noisy WHERE id <= 120")
    db.execute("CREATE VIEW late AS SELECT * FROM noisy WHERE id > 120")
    arguments = {"source": "early", "validation_table": "late", "objective": "mae"}
    arguments |= {"family": "mlp, trees", "model_params_grid": {"mlp": TINY_MLP}}
    winner = sql.fit(db, automl_params="R=9, ensemble=3, replicas=2", **arguments)
    assert info(db)[-1].is_best and len(info(db)[-1].parents) > 1
    assert evaluate(db, source="late")["mae"] == pytest.approx(winner.score, rel=1e-4)


def test_importance_in_a_view_that_a_reader_selects_from(db, connect, new_role):
    adam = ADAM | {"lr": [1e-5, 5e-2, "log"], "eps": [1e-9, 1e-8, "log"]}
    fit(db, "R=81, skip_last=4", optimizers=[adam], fit_params_grid={"batch_size": 16})
    db.execute("CREATE VIEW shares AS SELECT * FROM automl_importance('m')")
    role = new_role()
    db.execute(f"GRANT SELECT ON shares TO {role}")
    reader = connect(role)
    reader.execute("SET default_transaction_read_only = on")
    with refused(reader, "42501", "permission denied"):
        rows(reader, "SELECT * FROM shares")
    db.execute(f"GRANT SELECT ON m_info, m_summary TO {role}")
    shares = rows(reader, "SELECT * FROM shares")
    assert [share.parameter for share in shares] == ["lr", "eps"]
    assert shares[0].importance > 0.7
    assert sum(share.importance for share in shares) == pytest.approx(1)
    assert call(db, "automl_importance", "m", {"top": 0.5}) != shares


def test_importance_refuses_bad_input(db):
    fit(db, "R=3", run=False)
    assert call(db, "automl_importance", "m") == []
    for sqlstate, text, *arguments in [
        ("42P01", "'nothing' does not exist", "nothing"),
        ("42804", "is not a search", "base"),
        ("22023", "top must be at most 0.5", "m", {"top": 1}),
        ("22023", "quantile", "m", {"quantile": 0.1}),
        ("22023", "must be a JSON object", "m", "[1]"),
    ]:
        with refused(db, sqlstate, text):
            call(db, "automl_importance", *arguments)
