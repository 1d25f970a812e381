"""What a fit makes of its targets and weights."""

import numpy as np
import pytest
import torch

from pg_automl.common.errors import BadData, WrongType
from pg_automl.data.targets.scaler import TargetScaler
from tests.support.preparing import prepare
from tests.support.sql import call, notices
from tests.support.training import Rig, config

ROWS = 600
X, Z = np.random.default_rng(0).random((2, ROWS))
Y = 200 * X + Z
SKEWED = np.exp(8 * X + Z / 2)


def with_values(column, *values):
    return np.concatenate([column[: ROWS - len(values)], values])


@pytest.mark.parametrize(
    "absurd",
    [[999999], [-999999], [1e300], [2147483647, 999999], [9999] * 5, [-999]],
    ids=["one", "negative", "1e300", "several", "a handful", "a near code"],
)
def test_placeholders_change_nothing_and_are_named(absurd):
    rows = ROWS - len(absurd)
    found = prepare({"z": Z}, {"y": with_values(Y, *absurd)})
    clean = prepare({"z": Z[:rows]}, {"y": Y[:rows]})
    assert found.encoder == clean.encoder
    assert found.records.tobytes() == clean.records.tobytes()
    assert f"is {max(absurd, key=abs):.15g}, far from" in found.warnings
    assert not clean.warnings


def test_an_absurd_target_in_a_validation_table_is_not_scored():
    found = prepare({"z": Z}, {"y": with_values(Y, 999999)}, validation=40)
    assert "999999" in found.warnings
    assert (found.records["fold"] == 0).sum() == 39


@pytest.mark.parametrize("form", ["array", "columns"])
def test_of_several_targets_only_the_absurd_one_is_masked(form):
    both = np.column_stack([X, with_values(Y, 1e300)])
    found = prepare({"z": Z}, {"y": both} if form == "array" else {"a": X, "b": both[:, 1]})
    assert found.records["targets"][-1] == pytest.approx([X[-1], np.nan], nan_ok=True)
    assert found.encoder.targets[-1].scale[-1] == pytest.approx(Y.std(), rel=0.05)
    assert f'"{"y[2]" if form == "array" else "b"}" of row 600 is 1e+300' in found.warnings


@pytest.mark.parametrize(
    ("large", "named"),
    [([100_000] * 12, False), ([2.5e7], True), ([-40_000, 80_000], True), ([9999] * 90, True)],
    ids=["total losses", "one", "both signs", "common nines"],
)
def test_large_targets_are_learnt_and_scored(large, named):
    y = with_values(Y, *large)
    found = prepare({"z": Z}, {"y": y})
    assert found.records["targets"][:, 0].tolist() == y.tolist()
    assert ("learnt and scored as it is" in found.warnings) == named


def test_targets_too_large_to_square_are_refused_by_value():
    with pytest.raises(BadData, match=r'"y" of row \d+ is 1e\+300'):
        prepare({"z": Z}, {"y": X / X.max() * 1e300})


def test_an_absurd_weight_is_capped_and_weights_that_balance_classes_are_not():
    found = prepare({"z": Z}, {"y": Y}, weight=with_values(1 + X, 1e12))
    assert found.records["weight"].max() < 1.5
    assert "1000000000000" in found.warnings
    balanced = prepare({"z": Z}, {"y": Y}, weight=np.where(X > 0.99, 100.0, 1.0))
    assert not balanced.warnings
    assert balanced.records["weight"].max() > 30


@pytest.mark.parametrize("kind", ["class", "number"])
def test_rows_of_weight_zero_change_nothing(kind):
    y = np.where(X > 0.5, "a", "b").tolist() if kind == "class" else [f"{v:.2f}" for v in Y]
    clean = prepare({"z": Z}, {"y": y}, weight=1 + X)
    weight = np.append(np.zeros(300), 1 + X)
    found = prepare({"z": np.append(np.full(300, 1e6), Z)}, {"y": ["c"] * 300 + y}, weight=weight)
    assert found.encoder == clean.encoder
    assert found.encoder.targets[0].kind == kind
    assert found.records.tobytes() == clean.records.tobytes()


@pytest.mark.parametrize(
    ("texts", "kind"),
    [
        ([f"{value:.1f}" for value in Y], "number"),
        ([f"{value:.1f}".replace(".", ",") for value in Y[1:]] + ["N/A"], "number"),
        ([str(int(value)) for value in Y], "number"),
        ([f"{int(value) // 5:03d}" for value in Y], "class"),
        ([str(int(value) // 50) for value in Y], "class"),
    ],
    ids=["decimals", "commas", "many whole values", "codes", "few whole values"],
)
def test_numbers_in_a_text_target(texts, kind):
    found = prepare({"z": Z}, {"y": texts})
    assert found.encoder.targets[0].kind == kind
    assert ("is read as numbers" in found.notices) == (kind == "number")
    if kind == "number":
        assert found.encoder.targets[0].center[0] == pytest.approx(Y.mean(), rel=0.05)


def test_equal_labels_are_one_class_under_their_commonest_spelling():
    found = prepare({"z": Z}, {"y": ["Yes", "yes", "yes ", "Yes", "no", " NO", "no", "no"] * 75})
    assert found.encoder.targets[0].labels == ("Yes", "no")
    assert found.records["targets"][:, 0].tolist() == [0, 0, 0, 0, 1, 1, 1, 1] * 75
    assert not found.warnings


def test_codes_keep_their_case_and_are_named():
    found = prepare({"z": Z}, {"y": ["a", "A", "b", "A "] * 150})
    assert found.encoder.targets[0].labels == ("A", "a", "b")
    assert found.records["targets"][:, 0].tolist() == [1, 0, 2, 0] * 150
    assert "differ only in case, and count as different: 'A', 'a'" in found.warnings


@pytest.mark.parametrize("mark", ".,")
def test_a_target_s_thousands_are_read_as_its_other_values_show(mark):
    amounts = (50 * Y).round()
    texts = [f"{amount:,.0f}".replace(",", mark) for amount in amounts]
    assert prepare({"z": Z}, {"y": texts}).records["targets"][:, 0].tolist() == amounts.tolist()
    with pytest.raises(BadData, match=r'in "y" is ambiguous: it could be 1\.\d+ or 1\d{3}'):
        prepare({"z": Z}, {"y": [text if mark in text else f"8{mark}533" for text in texts]})


def test_a_target_that_cannot_be_read_is_refused_and_not_dropped():
    with pytest.raises(WrongType, match="\"y\" must be a number, not '>500'"):
        prepare({"z": Z}, {"y": [*map(str, Y[1:]), ">500"]})


def test_classes_come_from_the_source_alone():
    source = ["true", "false"] * 250
    found = prepare({"z": Z}, {"y": source + ["1", "0"] * 50}, validation=100)
    assert found.encoder.targets[0].labels == ("false", "true")
    assert found.records["targets"][:, 0].tolist() == [1, 0] * 300
    with pytest.raises(BadData, match="never saw, such as '2'"):
        prepare({"z": Z}, {"y": source + ["1", "2"] * 50}, validation=100)
    found = prepare({"z": Z}, {"y": source + ["true", "maybe"] * 50}, validation=100)
    assert "50 of 100 rows count as errors" in found.warnings


@pytest.mark.parametrize("objective", ["likelihood", "mae", "mape"])
def test_a_skewed_target_is_learnt_on_a_log_scale(objective):
    found = prepare({"x": X}, {"y": SKEWED}, objective=objective)
    (target,) = found.encoder.targets
    assert "log scale" in found.notices
    scaler, values = TargetScaler(target), torch.tensor([[0.0], [-3.0], [7.5], [900.0]]).double()
    torch.testing.assert_close(scaler.undo(scaler(values)), values)
    torch.testing.assert_close(scaler.output(scaler.prediction(scaler(values))), scaler(values))
    assert scaler.prediction(torch.tensor([[50.0]])) < 1000 * SKEWED.max()


def test_a_log_scale_is_for_skew_and_only_where_the_objective_gains():
    assert not prepare({"x": X}, {"y": Y}, objective="likelihood").encoder.targets[0].log
    # The mean is in the rare large values, which a logarithm all but ignores.
    claims = np.where((X > 0.5) & (Z > 0.8), 1000 * (1 + Z), 2 - X)
    assert not prepare({"x": X}, {"y": claims}, objective="rmse").encoder.targets[0].log


def test_a_log_scale_is_chosen_however_the_feature_is_stored():
    random = np.random.default_rng(0)
    x = random.normal(size=600)
    y = np.exp(1.2 * x + random.normal(0, 0.2, 600))

    def log_scale(feature):
        return prepare({"x": feature}, {"y": y}, objective="likelihood").encoder.targets[0].log

    assert log_scale(x) and log_scale(np.column_stack([x, -x]))
    assert log_scale(list(map(str, x))) == log_scale(x)


def test_a_log_scale_is_chosen_where_only_a_readings_table_tells_of_the_target(db):
    db.execute("""SELECT setseed(0.1);
        CREATE TABLE parts AS
            SELECT id, random() * 4 + random() * 4 AS level FROM generate_series(1, 600) id;
        CREATE TABLE base AS SELECT id, exp(level + random() / 2) AS y FROM parts;
        CREATE TABLE readings AS
            SELECT id, t, level + random() / 9 AS volts FROM parts, generate_series(1, 16) t""")
    roles = {"id_col": "id", "signal_table": "readings", "signal_key": "id", "signal_order": "t"}
    with notices(db) as said:
        call(db, "automl_fit", "base", "m", target="y", run=False, **roles)
    assert any("log scale" in text for text in said)


def test_a_log_scale_is_corrected_to_predict_means():
    noisy = np.exp(5 * X + np.random.default_rng(1).normal(0, 0.45, ROWS))
    mean, median = (
        prepare({"x": X}, {"y": noisy}, objective=objective).encoder.targets[0].log.correction
        for objective in ("likelihood", "mae")
    )
    assert (mean, median) == (pytest.approx(np.exp(0.45**2 / 2), rel=0.07), 1)


@pytest.mark.parametrize("loss", ["poisson", "msle"])
def test_losses_of_logarithms_learn_counts(tmp_path, loss):
    rates = 6 * X**3
    counts = np.random.default_rng(0).poisson(rates).astype(float)
    rig = Rig(tmp_path, {"x": X}, {"y": counts}, task="regression")
    (run,) = rig.train([config(lr=0.01, compile={"loss": loss, "metrics": ["rmse"]})], 30)
    assert all(np.isfinite(evaluation.training["loss"]) for evaluation in run.history)
    assert run.state.kept.validation["rmse"] < 1.25 * np.sqrt(rates.mean())


def test_kld_learns_shares(tmp_path):
    rig = Rig(tmp_path, {"x": X}, {"y": np.column_stack([X, 1 - X])})
    (run,) = rig.train([config(lr=0.01, compile={"loss": "kld", "metrics": ["rmse"]})], 30)
    assert 0 <= run.state.kept.validation["loss"] < 0.02
    assert run.state.kept.validation["rmse"] < 0.06
