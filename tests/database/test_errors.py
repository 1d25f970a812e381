"""Bad arguments get an error that names the cause, before any training, and leave no table."""

from dataclasses import replace

import pytest

from pg_automl.inference.model import Model, pack_model
from tests.support.sql import call, create_base, fit, notices, refused, value

BAD_FITS = [
    ({"source": "bsae"}, "42P01", ["'bsae' does not exist", '"base"']),
    ({"source": None}, "22023", ["NULL/empty input table name"]),
    ({"source": "base; DROP TABLE base"}, "22023", ["not a valid name"]),
    ({"source": " (Select * FROM base)"}, "22023", ["is a query", "CREATE VIEW"]),
    ({"out": ""}, "22023", ["NULL/empty output table name"]),
    ({"out": "base"}, "42P07", ["'base' already exists"]),
    ({"out": "nowhere.m"}, "3F000", ["nowhere"]),
    ({"out": "m" * 63}, "42622", ["63 bytes", "by 12"]),
    ({"model_selection_table": "m_info"}, "42P07", ["both be named"]),
    ({"validation_table": "bse"}, "42P01", ['"base"']),
    ({"target": None}, "22023", ["target is required"]),
    ({"target": "yy"}, "42703", ['"yy"', 'Did you mean "y"']),
    ({"target": "y, x1"}, "22023", ["one target"]),
    ({"features": "x1, x22"}, "42703", ['"x22"', 'Did you mean "x2"']),
    ({"features": "x1, y"}, "22023", ["both a feature and a target"]),
    ({"features": ""}, "22000", ["no feature"]),
    ({"exclude": "x11"}, "42703", ['Did you mean "x1"']),
    ({"task": "clasification"}, "22023", ['Did you mean "classification"']),
    ({"task": "regression"}, "42804", ['"y" must be numeric']),
    ({"family": "mpl"}, "22023", ["'mpl'", "mlp"]),
    ({"family": "signal_net"}, "22023", ["signal"]),
    ({"model_params_grid": {"widht": 4}}, "22023", ["'widht'", 'Did you mean "width"']),
    ({"model_params_grid": {"activation": ["relu", "softplsu"]}}, "22023", ['"softplus"']),
    ({"model_params_grid": {"width": 20000, "depth": 2}}, "54000", ["MB", "100,000,000"]),
    ({"compile_params_grid": "{'los': 'mse'}"}, "22023", ['Did you mean "loss"']),
    ({"fit_params_grid": "{'epochs': [1,"}, "22023", ["fit_params_grid is malformed"]),
    ({"automl_method": "hyperbnad"}, "22023", ['Did you mean "hyperband"']),
    ({"automl_params": "R=9, etta=3"}, "22023", ['Did you mean "eta"']),
    ({"automl_params": "R=2"}, "22023", ["R must be at least eta"]),
    ({"objective": "acuracy"}, "22023", ['Did you mean "accuracy"']),
    ({"objective": "f1:ture"}, "22023", ['Did you mean "true"']),
    ({"source": "sums", "objective": "auc"}, "22023", ["does not apply to regression"]),
    ({"validation_split": 1.5}, "22023", ["validation_split"]),
    ({"weight_col": "x1"}, "22000", ['weight "x1" of the row with id']),
    ({"keep_models": 0}, "22023", ["keep_models must be at least 1"]),
    ({"signal_key": "id"}, "22023", ["signal_table is not"]),
    ({"window_size": 8}, "22023", ["embedding"]),
]


def test_bad_fits(db, subtests):
    create_base(db)
    for arguments, sqlstate, texts in BAD_FITS:
        with subtests.test(str(arguments)), notices(db) as said:
            with refused(db, sqlstate, *texts):
                fit(db, **arguments)
            assert not any("NOTICE: round" in notice for notice in said)


def test_gpus_that_are_not_there(base):
    if base.execute("SELECT FROM automl_segments WHERE device <> 'cpu'").rowcount:
        pytest.skip("there is a GPU")
    with refused(base, "22023", "no segment has a GPU"):
        fit(base, use_gpus=True)


def test_bad_predictions(base):
    fit(base)
    base.execute("CREATE VIEW renamed AS SELECT id, x1, x2 AS x_2 FROM base")
    base.execute("CREATE VIEW retyped AS SELECT id, x1, x2 || ' kg' AS x2 FROM base")
    base.execute("CREATE VIEW dated AS SELECT id, x1, now() AS x2 FROM base")
    with refused(base, "42703", '"x2"', '"x_2"'):
        call(base, "automl_predict", "m", "renamed", "p")
    with refused(base, "42804", '"x2" must be a number, not', " kg'"):
        call(base, "automl_predict", "m", "retyped", "p")
    with refused(base, "42804", '"x2" must be a number, not timestamp'):
        call(base, "automl_predict", "m", "dated", "p")
    with refused(base, "42704", "no weights for mst_key 99"):
        call(base, "automl_predict", "m", "base", "p", mst_key=99)
    with refused(base, "42804", "not a model table"):
        call(base, "automl_evaluate", "base", "m")
    with refused(base, "42804", "automl_predict"):
        call(base, "automl_embed", "m", "base", "p")
    with refused(base, "42804", "not the model table"):
        call(base, "automl_drop", "base")


def test_a_prediction_that_fails_late_leaves_no_table(base):
    base.execute("CREATE VIEW vectors AS SELECT id, ARRAY[x1, x2] AS x, x1 + x2 AS y FROM base")
    base.execute(
        "CREATE VIEW far AS SELECT id, array_fill(CASE WHEN id = 30000 THEN 1e30 ELSE 0 END,"
        " '{2}') AS x FROM generate_series(1, 30000) id"
    )
    fit(base, "vectors", model_params_grid={"activation": "leaky_prequ"})  # which squares
    # Without its edges, a far value overflows.
    model = Model.load(value(base, "SELECT model_weights FROM m WHERE is_best"))
    inputs = tuple(replace(item, low=(), high=()) for item in model.encoder.inputs)
    card = replace(model.card, encoder=replace(model.encoder, inputs=inputs))
    blob = pack_model(card, [member.state() for member in model.networks])
    base.execute("UPDATE m SET model_weights = %s", [blob])
    with refused(base, "22000", "id = 30000 is not finite"):
        call(base, "automl_predict", "m", "far", "p")
    assert call(base, "automl_predict", "m", "vectors", "p") == [(200,)]
