"""Signals as a row per reading and as arrays, images, and embeddings."""

import pytest

from tests.support.sql import call, evaluate, fit, notices, refused, rows, value

READINGS = {"signal_table": "readings", "signal_key": "sample", "signal_order": "t"}
POOLED = {"model_params_grid": {"preset": "pooled"}}


@pytest.fixture
def waves(db):
    """40 two-channel signals of unequal length, in random order; `y` says which are fast."""
    db.execute(
        """
        SELECT setseed(0);
        CREATE TABLE base AS SELECT id, id % 2 = 0 AS y FROM generate_series(1, 40) id;
        CREATE TABLE readings AS
        SELECT id AS sample, t, sin(id + t * CASE WHEN y THEN 1.5 ELSE 0.2 END)::real AS a,
               random()::real AS b
        FROM base, generate_series(1, 60 + id) t ORDER BY random();
        CREATE VIEW arrays AS
        SELECT id, y, array_agg(ARRAY[a, b] ORDER BY t) AS wave,
               array_agg(a ORDER BY t) AS a, array_agg(b ORDER BY t) AS b
        FROM base JOIN readings ON sample = id GROUP BY id, y
        """
    )
    return db


def scores(db, model):
    return [row.score for row in rows(db, f"SELECT score FROM {model}_info ORDER BY mst_key")]


def test_every_form_of_a_signal_trains_alike(waves):
    waves.execute(
        "CREATE VIEW named AS SELECT 's' || to_char(id, 'FM00') AS id, y FROM base;"
        "CREATE VIEW timed AS SELECT 's' || to_char(sample, 'FM00') AS sample, a, b,"
        " timestamptz '2020-01-01' + t * interval '1 microsecond' AS t FROM readings"
    )
    fit(waves, "base", "m", **READINGS, **POOLED)
    fit(waves, "arrays", "matrix", features="wave", **POOLED)
    fit(waves, "arrays", "columns", features="a, b", **POOLED)
    fit(waves, "named", "texts", **READINGS | {"signal_table": "timed"}, **POOLED)
    for model in ("matrix", "columns", "texts"):
        assert scores(waves, model) == scores(waves, "m")
    assert value(waves, "SELECT DISTINCT model_type FROM m_info") == "signal_net"
    assert evaluate(waves)["accuracy"] > 0.9


def test_prediction_reads_the_training_signal_table_or_another(waves):
    fit(waves, **READINGS, **POOLED)
    with notices(waves) as said:
        call(waves, "automl_predict", "m", "base", "p")
    assert said == ["NOTICE: reading signals from readings, as in training"]
    waves.execute("CREATE TABLE later (k, at, b, a) AS SELECT sample, t, b, a FROM readings")
    waves.execute("CREATE INDEX ON later (k); CREATE TABLE one AS SELECT 7 AS id; ANALYZE")
    waves.execute("CREATE TABLE keyed (serial_no int PRIMARY KEY); INSERT INTO keyed VALUES (1)")
    with refused(waves, "42703", '"id"'):
        call(waves, "automl_predict", "m", "keyed", "q")
    others = {"signal_table": "later", "signal_key": "k", "signal_order": "at"}
    call(waves, "automl_predict", "m", "one", "q", **others)
    among_all = value(waves, "SELECT confidence FROM p WHERE id = 7")
    assert value(waves, "SELECT confidence FROM q") == pytest.approx(among_all, abs=1e-5)


def test_null_and_nan_readings_are_filled(waves):
    waves.execute("UPDATE readings SET a = NULL WHERE t % 9 = 1")
    waves.execute("UPDATE readings SET b = 'NaN' WHERE t % 7 = 0")
    assert fit(waves, **READINGS, **POOLED).failed == 0
    assert evaluate(waves)["accuracy"] > 0.9


def test_a_faulty_signal_is_named(waves, subtests):
    faults = {
        "DELETE FROM readings WHERE sample = 7": "id = 7 has no readings",
        "INSERT INTO readings VALUES (7, 3, 0, 0)": 'id = 7 has two readings with the same "t"',
        "INSERT INTO readings VALUES (7, NULL, 0, 0)": 'id = 7 has no "t"',
        "UPDATE readings SET b = NULL WHERE sample = 7": 'channel "b" of the row with id = 7',
        "INSERT INTO base VALUES (7, true)": "id = 7 occurs twice",
    }
    for change, said in faults.items():
        with subtests.test(change), waves.transaction(force_rollback=True):
            waves.execute(change)
            with refused(waves, "22000", said), waves.transaction():
                fit(waves, **READINGS)
    with refused(waves, "22000", "both the source and the validation table"):
        fit(waves, validation_table="base", **READINGS)


@pytest.mark.parametrize(
    ("wave", "said"),
    [("'{}'", "no readings"), ("NULL", "no readings"), ("'{{1,2,3}}'", "has 2 channels")],
)
def test_a_faulty_array_is_named(waves, wave, said):
    waves.execute(f"CREATE TABLE t AS TABLE arrays; UPDATE t SET wave = {wave} WHERE id = 1")
    with refused(waves, "22000", "id = 1 ", said):
        fit(waves, "t", features="wave")


@pytest.mark.parametrize("grid", [{"preset": "classic", "ff_width": 32}, {"preset": "pooled"}, {}])
def test_signals_of_eight_readings(waves, grid):
    waves.execute("DELETE FROM readings WHERE t > 8")
    assert fit(waves, model_params_grid=grid, **READINGS).failed == 0


def test_an_arrays_shape_chooses_the_family(db):
    db.execute(
        "CREATE TABLE base AS SELECT id, id % 2 = 0 AS y, array_fill(id % 2, '{16,16}') AS square,"
        " array_fill(id % 2, '{6,6,3}') AS colour, array_fill(id % 2, '{20}') AS flat"
        " FROM generate_series(1, 20) id"
    )
    of_tables = {"linear", "trees", "mlp", "gaussian_process"}
    cases = [("square", None, {"cnn"}), ("colour", None, {"cnn"}), ("flat", None, of_tables)]
    cases += [("square", "signal_net", {"signal_net"}), ("flat", "signal_net", {"signal_net"})]
    for number, (column, family, expected) in enumerate(cases):
        assert fit(db, out=f"m{number}", features=column, family=family).failed == 0
        query = (
            f"SELECT jsonb_path_query_array(plan, '$.architectures.family') FROM m{number}_summary"
        )
        assert set(value(db, query)) == expected
    db.execute("CREATE VIEW short AS SELECT 5 AS id, ARRAY[1, 2] AS flat")
    with refused(db, "22000", "id = 5 has shape [2]", "takes [20]"):
        call(db, "automl_predict", "m2", "short", "p")


def test_an_embedding_has_a_row_for_each_window(waves):
    grid = {"encoding": 3, "n_components": 2}
    windows = {"window_size": 32, "window_step": 20, "model_params_grid": grid}
    winner = fit(waves, target=None, features="", task="embedding", **READINGS, **windows)
    assert winner.failed == 0
    expected = sum((60 + sample - 32) // 20 + 1 for sample in range(1, 41))
    assert call(waves, "automl_embed", "m", "base", "e") == [(expected,)]
    last = rows(waves, "SELECT * FROM e WHERE id = 40 ORDER BY window_start")
    assert [(w.window_start, w.window_end) for w in last] == [(s, s + 32) for s in (0, 20, 40, 60)]
    assert len(last[0].embedding) == 3
    assert last[0].cluster_probabilities[last[0].cluster] >= 0.5
    mean_error = value(waves, "SELECT avg(reconstruction_error) FROM e")
    assert evaluate(waves)["reconstruction_error"] == pytest.approx(mean_error, rel=1e-5)


def test_a_callers_ensemble_is_not_thinned_by_default(waves):
    fit(waves, automl_params="ensemble=2", run=False, **READINGS)
    search = value(waves, "SELECT plan -> 'search' FROM m_summary")
    assert (search["ensemble"], search["ensemble_within"]) == (2, None)
