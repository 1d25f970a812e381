"""Every call, on a model of each family. `module` is in tests/database/test_module.py."""

import pytest

from tests.support.madlib import dense
from tests.support.routes import quick_fit
from tests.support.sql import call, evaluate, rows

ARRAYS = {
    "number": "a",
    "signal": "ARRAY(SELECT a * sin(t) + a FROM generate_series(1, 30 + id % 5) t)",
    "image": "array_fill(a, ARRAY[8, 8, 1])",
}
CASES = {
    "linear": ("number", {"family": "linear"}),
    "trees": ("number", {"family": "trees"}),
    "mlp": ("number", {"family": "mlp"}),
    "gaussian_process": ("number", {"family": "gaussian_process"}),
    "keras": ("number", {"family": None, "model_arch_table": "pg_temp.library"}),
    "cnn": ("image", {"family": "cnn"}),
    "intervals": ("signal", {"family": "intervals"}),
    **{
        preset: ("signal", {"family": "signal_net", "model_params_grid": {"preset": preset}})
        for preset in ("pooled", "bank")
    },
}


@pytest.mark.parametrize("case", CASES)
def test_a_family_is_understood(known, case):
    form, given = CASES[case]
    for name, scale in (("seen", 1), ("shifted", 3)):
        known.execute(
            f"CREATE TEMP TABLE {name} AS SELECT id, {ARRAYS[form]} AS cause, noise, a + error / 9"
            f" AS y FROM (SELECT id, {scale} * a AS a, noise, error FROM past WHERE id <= 150) p"
        )
    if case == "keras":
        call(known, "load_keras_model", "pg_temp.library", dense(8, 1, inputs=2, last="linear"))
        rate = {"optimizer_params_list": [{"lr": 0.03}]}
        given = given | {"model_id_list": "{1}", "compile_params_grid": rate}
    given = {"model_params_grid": None, "automl_params": "num_configs=1, num_iterations=6"} | given
    quick_fit(known, "seen", "pg_temp.one", **given)

    high = "(SELECT * FROM seen ORDER BY y DESC LIMIT 1) s"
    shares = dict(
        rows(known, f"SELECT feature, contribution FROM {high}, automl_explain('one', s)")
    )
    (interval,) = rows(known, f"SELECT i.* FROM {high}, automl_predict_interval('one', s) i")
    assert sum(shares.values()) == pytest.approx(interval.prediction, abs=1e-6)
    assert shares["cause"] > abs(shares["noise"])
    assert 0 < shares[None] < 1  # as the targets are
    assert interval.lower < interval.prediction < interval.upper
    assert call(known, "automl_feature_importance", "one", "seen")[0].feature == "cause"
    drift = call(known, "automl_drift", "one", "shifted")
    assert [row.feature for row in drift if row.drifted] == ["cause"]
    scores = evaluate(known, "one", "seen")
    assert scores["rmse"] < scores["baseline_rmse"]
