"""A warm start on other rows encodes them as the earlier fit did."""

import pytest

from pg_automl.inference.starting import model_card
from tests.support.madlib import COMPILE, FIT, dense

STILL = "optimizer='SGD(lr=0)'"
ROWS = """CREATE TABLE t AS SELECT i AS id, sin(i) AS a, 100 + 10 * cos(3 * i) AS b,
    (ARRAY['red', 'green', 'blue'])[i % 3 + 1] AS colour, i % 4 = 0 AS flag,
    (ARRAY['low', 'mid', 'high'])[width_bucket(z, -3, 3, 3)] AS y, 50 + 9 * z AS amount
    FROM generate_series(1, 120) i, LATERAL (SELECT sin(i) + cos(3 * i) + sin(i * i) AS z) s"""


@pytest.fixture
def warnings(madlib):
    found = []
    madlib.connection.add_notice_handler(
        lambda notice: notice.severity == "WARNING" and found.append(notice.message_primary)
    )
    return found


def first_fit(madlib, target="y"):
    madlib.run(ROWS)
    madlib.fit_model(
        "t", "m", None, None, "optimizer='Adam(lr=0.01)'", FIT, 2,
        target=target, features="a, b, colour, flag", family="mlp",
    )  # fmt: skip
    return predictions(madlib)


def carry_on(madlib, rows, target="y"):
    """Without changing a weight, so that only the encoding can change a prediction."""
    madlib.run(f"CREATE VIEW other AS {rows}")
    arguments = ("other", "m", None, None, STILL, FIT, 1)
    madlib.fit_model(*arguments, target=target, family="mlp", warm_start=True)


def predictions(madlib):
    madlib.run("DROP TABLE IF EXISTS predicted")
    madlib.automl_predict("m", "t", "predicted")
    return madlib.rows("TABLE predicted ORDER BY id")


@pytest.mark.parametrize(
    ("target", "rows"),
    [
        ("y", "SELECT y, flag, colour, b, a, id, id % 7 AS further FROM t"),
        ("y", "SELECT id, a, b, colour, flag, y FROM t WHERE colour <> 'red' AND y <> 'low'"),
        ("y", "SELECT id, a::real, b, upper(colour) AS colour, flag::int, y FROM t"),
        ("amount", "SELECT id, b, a, colour, flag, 3 * amount AS amount FROM t WHERE a > 0"),
    ],
    ids=["order", "fewer categories and classes", "types", "range"],
)
def test_other_rows_leave_the_encoding_as_it_was(madlib, warnings, target, rows):
    before = first_fit(madlib, target)
    carry_on(madlib, rows, target)
    assert predictions(madlib) == before
    assert madlib.row("m_summary")["independent_varname"] == ["a", "b", "colour", "flag"]
    assert warnings == []


def test_rows_far_from_the_earlier_ones_draw_a_warning(madlib, warnings):
    before = first_fit(madlib)
    carry_on(madlib, "SELECT id, a, 1000 + b AS b, colour, flag, y FROM t")
    assert ['"b" is far outside' in warning for warning in warnings] == [True]
    assert predictions(madlib) == before


def test_what_the_earlier_fit_cannot_take_is_refused(madlib):
    first_fit(madlib)
    madlib.run(
        "CREATE VIEW fewer AS SELECT id, a, colour, flag, y FROM t;"
        "CREATE VIEW wild AS SELECT id, a, b, colour, flag, replace(y, 'mid', 'wild') AS y FROM t"
    )

    def refuses(message, source, **named):
        arguments = (source, "m", None, None, STILL, FIT, 1)
        madlib.refuses(message, "fit_model", *arguments, warm_start=True, **{"target": "y"} | named)

    refuses(r"features of the earlier fit \(a, b, colour, flag\), not a, colour, flag", "fewer")
    refuses("features of the earlier fit", "t", features="a, b, colour, flag, amount")
    refuses("targets of the earlier fit", "t", target="amount")
    refuses("classes.*wild", "wild")


def test_a_signal_keeps_its_channels_and_their_scaling(madlib):
    madlib.run(
        """CREATE TABLE t AS SELECT i AS id, i % 2 = 0 AS y FROM generate_series(1, 24) i;
        CREATE TABLE readings AS SELECT id, step, sin(step * (1 + id % 2) + id) AS u,
            50 + cos(step + id) AS v FROM t, generate_series(1, 16) step;
        CREATE VIEW swapped AS SELECT id, step, 3 * v AS v, 2 + u AS u FROM readings"""
    )
    named = {"target": "y", "signal_key": "id", "signal_order": "step"}
    madlib.fit_model("t", "m", None, None, None, FIT, 1, signal_table="readings", **named)
    before = model_card(madlib.row("m")["model_weights"]).encoder
    arguments = ("t", "m", None, None, STILL, FIT, 1)
    madlib.fit_model(*arguments, signal_table="swapped", warm_start=True, **named)
    assert model_card(madlib.row("m")["model_weights"]).encoder.signal == before.signal


def test_packed_columns_are_matched_by_name(madlib):
    madlib.run(
        "CREATE VIEW t AS SELECT class_text, attributes[1:2] AS sepal, attributes[3:4] AS petal"
        " FROM iris_data"
    )
    madlib.training_preprocessor_dl("t", "p", "class_text", "sepal, petal")
    madlib.training_preprocessor_dl("t", "swapped", "class_text", "petal, sepal")
    madlib.load_model("library", '{"family": "mlp"}')
    madlib.madlib_keras_fit("p", "m", "library", 3, COMPILE, FIT, 2, False, "swapped")
    first = madlib.row("m_summary")
    still = f"{STILL}, loss=categorical_crossentropy"
    madlib.madlib_keras_fit("swapped", "m", "library", 3, still, FIT, 1, warm_start=True)
    losses = [first["validation_loss_final"], madlib.row("m_summary")["training_loss_final"]]
    assert losses == pytest.approx([first["training_loss_final"]] * 2, rel=1e-4)


def test_loaded_weights_warn_when_their_columns_were_others(madlib, warnings):
    madlib.run(ROWS)
    madlib.load_model("library", dense(3, inputs=2))
    madlib.fit_model("t", "m", "library", 3, COMPILE, FIT, 1, target="y", features="a, b")
    madlib.load_model("library", dense(3, inputs=2), madlib.row("m")["model_weights"])
    madlib.fit_model("t", "same", "library", 4, COMPILE, FIT, 1, target="y", features="a, b")
    assert warnings == []
    madlib.fit_model("t", "swapped", "library", 4, COMPILE, FIT, 1, target="y", features="b, a")
    assert ["other columns and scaling" in warning for warning in warnings] == [True]
