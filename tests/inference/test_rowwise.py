"""What the row-wise functions take, and that they agree with automl_predict."""

from dataclasses import replace

import psycopg
import pytest

from pg_automl.hyperparameters.config import Architecture
from pg_automl.inference.model import MemberCard, pack_model
from pg_automl.inference.row_model import RowModel
from pg_automl.models.activations import ACTIVATIONS
from pg_automl.models.building import build
from pg_automl.training.predictor import Predictor

CLOSE = 1e-5


def one(db, query, *values):
    return db.execute(query, values or None).fetchone()[0]


def check_classes(db, model, source, target, row="t"):
    rows = db.execute(
        f"SELECT automl_predict_label('{model}', {row}), automl_predict_proba('{model}', {row}),"
        f" b.{target}::text, b.probabilities FROM {source} t JOIN {model}_bulk b USING (id)"
    ).fetchall()
    assert len(rows) >= 40
    for label, probabilities, bulk_label, bulk_probabilities in rows:
        assert probabilities == pytest.approx(bulk_probabilities, abs=CLOSE)
        assert label == bulk_label


@pytest.mark.parametrize(
    "settings",
    [
        "",
        "SET DateStyle = 'German, DMY'; SET TimeZone = 'Asia/Kathmandu';"
        " SET IntervalStyle = sql_standard; SET extra_float_digits = -12",
        "SET DateStyle = 'SQL, MDY'; SET TimeZone = 'Europe/Warsaw'; SET IntervalStyle = iso_8601",
    ],
    ids=["default", "german", "american"],
)
@pytest.mark.parametrize(
    ("source", "row"),
    [("mixed", "t"), ("mixed", "to_json(t)"), ("(SELECT 1 AS one, * FROM mixed OFFSET 0)", "t")],
    ids=["row", "json", "record"],
)
def test_every_scalar_type_agrees_with_bulk(zoo, settings, source, row):
    assert len(one(zoo, "SELECT independent_varname FROM bands_summary")) == 19
    zoo.execute(settings if row == "t" else settings.partition("SET extra")[0])
    check_classes(zoo, "bands", source, "band", row)


def test_a_column_of_another_type_is_read_as_bulk_reads_it(zoo):
    zoo.execute("""
        SET TimeZone = 'Asia/Tokyo';
        ALTER TABLE mixed ALTER instant TYPE timestamp, ALTER day TYPE timestamptz,
            ALTER word TYPE char(9), ALTER "Big Real" TYPE numeric, ALTER mood TYPE text;
        UPDATE mixed SET mood = 'unheard of' WHERE id % 4 = 0;
        UPDATE mixed SET instant = '0044-03-15 BC' WHERE id = 5;
        DROP TABLE bands_bulk;
        SELECT automl_predict('bands', 'mixed', 'bands_bulk')""")
    check_classes(zoo, "bands", "mixed", "band")


@pytest.mark.parametrize(
    ("target", "column"), [("y", "y"), ("Y", "y"), ('"Z"', '"Z"'), ("pair[2]", "pair[2]")]
)
def test_each_target_agrees_with_bulk(zoo, target, column):
    query = (
        f"SELECT max(abs(automl_predict_value('amounts', t, %s) - b.{column}))"
        " FROM mixed t JOIN amounts_bulk b USING (id)"
    )
    assert one(zoo, query, target) < CLOSE


@pytest.mark.parametrize(
    "row",
    ["t", "jsonb_build_object('setting', t.setting, 'signal', signal)"],
    ids=["each", "whole"],
)
def test_signals_with_gaps_agree_with_a_table_of_readings(zoo, row):
    check_classes(zoo, "from_readings", "waves", "pace", row)


@pytest.mark.parametrize("row", ["t", "signal"])
def test_array_signals_agree_with_bulk(zoo, row):
    query = (
        f"SELECT max(abs(automl_predict_value('from_arrays', {row}) - b.setting))"
        " FROM waves t JOIN from_arrays_bulk b USING (id)"
    )
    assert one(zoo, query) < 1e-4


@pytest.mark.parametrize("row", ["t", "pixels"])
def test_images_agree_with_bulk(zoo, row):
    check_classes(zoo, "sides", "pictures", "side", row)


@pytest.mark.parametrize(
    "given",
    [
        "ARRAY[1.0, 2.0]", "ARRAY[1, 2]", "ARRAY[1, 2]::real[]", "ARRAY[1, 2]::float8[]",
        "'[1, 2]'", "'{1, 2}'", """'{"x2": 2, "x1": 1}'""", """'{"x1": "1", "x2": 2}'::varchar""",
        "ROW(0, 1, 2, NULL, NULL)::base",
    ],
)  # fmt: skip
def test_each_way_to_write_an_input(zoo, given):
    expected = one(zoo, "SELECT automl_predict_value('gaps', jsonb_build_object('x1', 1, 'x2', 2))")
    assert one(zoo, f"SELECT automl_predict_value('gaps', {given})") == expected
    assert one(zoo, f"SELECT automl_predict_label('sums', {given})") in ("true", "false")


def test_null_gives_null_but_a_row_of_nulls_is_imputed(zoo):
    assert one(zoo, "SELECT automl_predict_proba('sums', NULL)") is None
    assert one(zoo, "SELECT automl_predict_value('gaps', NULL::base)") is None
    nulls = "ROW(NULL, NULL, NULL, NULL, NULL)::base"
    assert abs(one(zoo, f"SELECT automl_predict_value('gaps', {nulls})")) < 4


def test_mst_key_chooses_the_model(zoo):
    key = one(zoo, "SELECT max(mst_key) FROM gaps WHERE NOT is_best")
    zoo.execute("SELECT automl_predict('gaps', 'base', 'other', mst_key => %s)", [key])
    query = "SELECT max(abs(automl_predict_value('gaps', t, mst_key => %s) - o.gap))"
    query += " FROM base t JOIN other o USING (id)"
    assert one(zoo, query, key) < CLOSE < one(zoo, query, None)


@pytest.mark.parametrize(
    ("call", "sqlstate", "said"),
    [
        ("label('sums', ARRAY[1, 2, 3])", "22000", "has 3 values, and the model takes 2"),
        ("label('sums', '{\"x1\": 1}')", "42703", 'no "x2"'),
        ('label(\'sums\', \'{"x1": 1, "x2": "two"}\')', "42804", "must be a number, not 'two'"),
        ("label('sums', 5)", "42804", "not a row"),
        ("label('sums', 'x1=1')", "22P02", "json"),
        ("label('bands', ARRAY[1])", "42804", 'category "mood"'),
        ("label('gaps', ARRAY[1, 2])", "42804", "automl_predict_value"),
        ("value('sums', ARRAY[1, 2])", "42804", "automl_predict_label"),
        ("value('coder', ARRAY[1, 2])", "42804", "automl_embed"),
        ("value('amounts', m) FROM mixed m", "22023", "target must name one"),
        ("value('gaps', ARRAY[1, 2], 'gaap')", "42703", '"gap"'),
        ("value('gaps', ARRAY[1, 2], mst_key => 99)", "42704", "mst_key 99"),
        ("value('gaps', ARRAY[1, 2], options => '{\"on_unavailble\": 1}')", "22023", "available"),
        ("value('gaps', ARRAY[1, 2], options => '[]')", "22023", "JSON object"),
        ("value('gapz', ARRAY[1, 2])", "42P01", '"gaps"'),
        ("value(NULL, ARRAY[1, 2])", "22023", "NULL/empty"),
        ("value('gaps; SELECT 1', ARRAY[1, 2])", "22023", "not a valid name"),
        ("value('base', ARRAY[1, 2])", "42804", "not a model table"),
        ("value('from_arrays', '{}'::real[])", "22000", "no readings"),
        ("value('from_arrays', ARRAY[[1, 2, 3]])", "22000", "has 2 channels"),
        ("value('from_arrays', ARRAY[[1, NULL], [2, NULL]])", "22000", 'channel "b"'),
        ("value('from_arrays', '[[1, 2], [3]]')", "22000", "one length"),
        ("value('from_arrays', '{\"a\": [1, 2], \"b\": [1]}')", "22000", "2 and 1 readings"),
        ("value('from_arrays', '{\"a\": [1, 2]}')", "42703", '"signal"'),
        ("label('sides', ARRAY[[1, 2]])", "22000", "[1, 2], and the model takes [6, 8, 3]"),
    ],
)
def test_bad_input_is_explained_and_the_next_call_works(zoo, call, sqlstate, said):
    with pytest.raises(psycopg.Error) as caught, zoo.transaction():
        zoo.execute(f"SELECT automl_predict_{call}")
    assert caught.value.sqlstate == sqlstate
    assert said in str(caught.value) and "Traceback" not in str(caught.value)
    assert one(zoo, "SELECT automl_predict_value('gaps', ARRAY[1, 2])") is not None


def test_a_damaged_model_is_refused(zoo):
    zoo.execute("UPDATE gaps SET model_weights = substr(model_weights, 1, 500)")
    with pytest.raises(psycopg.errors.DataCorrupted):
        zoo.execute("SELECT automl_predict_value('gaps', ARRAY[1, 2])")


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_every_activation_survives_tracing(zoo, name):
    """An mlp is traced on a blank row, which must fix nothing that depends on values."""
    card = Predictor.load(one(zoo, "SELECT model_weights FROM gaps WHERE is_best")).model.card
    architecture = Architecture("mlp", None, {"activation": name, "norm": "batch", "width": 8})
    weights = build(architecture, card.encoder.schema).state()
    blob = pack_model(replace(card, members=(MemberCard(architecture),)), [weights])
    row = {"x1": 40.0, "x2": -3.0}
    untraced = Predictor.load(blob).predict([row])[0]["gap"]
    traced = RowModel(blob)
    assert traced(traced.pipeline.reader.read([row])) == pytest.approx(
        [untraced], rel=CLOSE, abs=CLOSE
    )
