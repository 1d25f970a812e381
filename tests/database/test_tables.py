"""Tables as people have them."""

import pytest
from psycopg import sql

from tests.support.sql import call, evaluate, fit, notices, refused, rows, value

LONG_ENOUGH = "R=9"


def agreement(db, source="base", column="y"):
    query = f"SELECT avg((p.{column} = s.{column})::int) FROM p JOIN {source} s USING (id)"
    return float(value(db, query))


@pytest.mark.parametrize(
    ("label", "kind"),
    [
        ("CASE WHEN y THEN 'a \"b\", {c}\\ 100%' ELSE 'NULL' END", "text"),
        ("(CASE WHEN y THEN 'up' ELSE 'down' END)::side", "side"),
        ("y", "boolean"),
        ("CASE WHEN y THEN 10 ELSE -1 END", "integer"),
        ("(CASE WHEN y THEN 'ab' ELSE 'xyz' END)::char(3)", "character"),
    ],
)
def test_predictions_come_back_as_the_original_labels(base, label, kind):
    base.execute("CREATE TYPE side AS ENUM ('up', 'down')")
    base.execute(f"CREATE VIEW v AS SELECT id, x1, x2, {label} AS y FROM base")
    fit(base, "v", automl_params=LONG_ENOUGH)
    assert call(base, "automl_predict", "m", "v", "p") == [(200,)]
    assert value(base, "SELECT pg_typeof(y)::text FROM p") == kind
    assert agreement(base, "v") == pytest.approx(evaluate(base, "m", "v")["accuracy"])
    assert agreement(base, "v") > 0.9
    for row in rows(base, "SELECT y::text, confidence, probabilities FROM p"):
        assert row.probabilities[row.y] == row.confidence >= 0.5
        assert sum(row.probabilities.values()) == pytest.approx(1)


def test_every_usable_type_carries_its_information(base, subtests):
    base.execute("CREATE TYPE side AS ENUM ('up', 'down'); CREATE DOMAIN share AS numeric(6, 3)")
    features = [
        "(x1 + x2)::numeric", "(x1 + x2)::share", "((x1 + x2) * 100)::int2", "y",
        "((x1 + x2) * 100)::numeric::money", "(CASE WHEN y THEN 'up' ELSE 'down' END)::side",
        "y::text::char(3)", "date '2020-01-01' + ((x1 + x2) * 100)::int",
        "timestamptz '2020-01-01' + (x1 + x2) * interval '1 second'",
        "time '12:00' + (x1 + x2) * interval '1 hour'", "(x1 + x2) * interval '1 day'",
        "ARRAY[x1, x2, 1e-60, NULL]", "ARRAY[x1 * 99, x2 * 99]::int[]",
        "CASE WHEN y THEN 1 END", "(ARRAY[x1, x2, NULL])[1:2]",
    ]  # fmt: skip
    for number, feature in enumerate(features):
        with subtests.test(feature):
            base.execute(f"CREATE TABLE t{number} AS SELECT id, {feature} AS x, y FROM base")
            base.execute("SET DateStyle = ISO; SET TimeZone = UTC")
            fit(base, f"t{number}", f"m{number}", fit_params_grid={"epochs": 4, "batch_size": 32})
            base.execute("SET DateStyle = German; SET TimeZone = 'Asia/Tokyo'")
            assert evaluate(base, f"m{number}", f"t{number}")["accuracy"] > 0.9


def test_nulls_are_imputed_and_unlabelled_rows_skipped(base):
    base.execute("ALTER TABLE base ADD nothing float8")
    base.execute("UPDATE base SET x1 = NULL WHERE id % 10 = 0")
    base.execute("UPDATE base SET x2 = 'NaN' WHERE id = 5; UPDATE base SET y = NULL WHERE id <= 3")
    with notices(base) as said:
        fit(base, automl_params=LONG_ENOUGH)
    assert "NOTICE: skipped 3 rows with no target" in said
    assert "NOTICE: left out: nothing (all NULL)" in said
    assert call(base, "automl_predict", "m", "base", "p") == [(200,)]
    assert agreement(base) > 0.85
    # Alone and in another column order, a row is imputed as it was among the rest.
    base.execute("CREATE VIEW one AS SELECT x2, x1, id FROM base WHERE id = 10")
    call(base, "automl_predict", "m", "one", "q")
    among_all = value(base, "SELECT confidence FROM p WHERE id = 10")
    assert value(base, "SELECT confidence FROM q") == pytest.approx(among_all, abs=1e-5)


def test_what_is_used_and_left_out_is_told(base):
    base.execute(
        "CREATE TABLE v AS SELECT *, 1 AS one, md5(id::text) AS note, point(1, 2) AS extra,"
        " CASE WHEN y THEN 'yes' ELSE 'no' END AS verdict, x1 AS unwanted FROM base"
    )
    with notices(base) as said:
        fit(base, "v", exclude="unwanted")
    assert said[:3] == [
        "NOTICE: left out: extra (type point)",
        "NOTICE: left out: one (constant), note (differs in most rows)",
        "NOTICE: features: x1, x2, verdict",
    ]
    (warning,) = [notice for notice in said if notice.startswith("WARNING")]
    assert '"verdict" alone gives away "y"' in warning
    base.execute("CREATE VIEW unseen AS SELECT id, x1, x2, 'maybe' AS verdict FROM base")
    assert call(base, "automl_predict", "m", "unseen", "p") == [(200,)]


def test_scaling_is_learnt_from_training_rows_alone(base):
    base.execute("CREATE VIEW far AS SELECT id, x1 * 1000 + 5 AS x1, x2, y FROM base")
    fit(base, "base", "a", validation_table="base", family="mlp")
    fit(base, "base", "b", validation_table="far", family="mlp")
    query = "SELECT training_loss[1] FROM {}_info ORDER BY mst_key"
    assert rows(base, query.format("a")) == rows(base, query.format("b"))


def test_several_targets_in_their_own_units_with_nulls_masked(base):
    base.execute(
        "CREATE VIEW v AS SELECT id, x1, x2, ARRAY[x1, -x1] AS pair,"
        " CASE WHEN id % 2 = 0 THEN 1e6 + 1e3 * x1 END AS big,"
        " CASE WHEN id % 2 = 1 THEN (x2 / 1e3)::numeric END AS small FROM base"
    )
    fit(base, "v", target="big, small, pair", automl_params="R=27")
    found = evaluate(base, "m", "v")
    assert min(found[f"r2:{name}"] for name in ("big", "small", "pair[1]", "pair[2]")) > 0.95
    call(base, "automl_predict", "m", "v", "p")
    assert rows(base, "TABLE p")[0]._fields == ("id", "big", "small", "pair")
    errors = "SELECT avg(abs(p.big - v.big)), avg(abs(p.pair[2] - v.pair[2])) AS second"
    assert rows(base, f"{errors} FROM p JOIN v USING (id)")[0] == pytest.approx(
        (found["mae:big"], found["mae:pair[2]"]), rel=1e-4
    )


def test_an_integer_target_is_a_class_only_when_its_values_are_few(base):
    base.execute(
        "CREATE VIEW v AS SELECT x1, (x1 * 2)::int AS few, (x1 * 99)::int AS many FROM base"
    )
    with notices(base) as said:
        fit(base, "v", "a", target="few", features="x1")
    assert "taken for a class" in said[0]
    fit(base, "v", "b", target="many", features="x1")
    fit(base, "v", "c", target="few", features="x1", task="regression")
    assert ["accuracy" in evaluate(base, model, "v") for model in "abc"] == [True, False, False]
    call(base, "automl_predict", "b", "v", "p")  # there is no id
    assert [row.row_number for row in rows(base, "TABLE p")] == list(range(1, 201))


def test_groups_are_held_out_whole(db):
    """The label can be memorised from the group, and from nothing else."""
    db.execute(
        "CREATE TABLE base AS SELECT id, id / 10 AS person, 'p' || id / 10 AS badge,"
        " id / 10 % 2 = 0 AS y FROM generate_series(0, 399) id"
    )
    arguments = {"features": "badge", "objective": "accuracy", "automl_params": LONG_ENOUGH}
    assert fit(db, out="leaky", group_col="", **arguments).score == 1
    assert fit(db, out="honest", group_col="person", **arguments).score == 0.5


def test_row_weights_count_in_the_loss(base):
    base.execute(
        "CREATE VIEW v AS SELECT id, x1, x2, y, 5 AS w FROM base"
        " UNION ALL SELECT -id, x1, x2, NOT y, 0 FROM base"
    )
    fit(base, "v", weight_col="w", automl_params=LONG_ENOUGH)
    found = evaluate(base, "m", "v")
    assert found["accuracy"] == 0.5
    assert found["weighted_accuracy"] > 0.9


def test_names_that_need_quoting(base):
    names = ['a "b".c', "select", "温度, %s {0}", "y'; DROP TABLE base; --" + "x" * 40]
    id_, x1, x2, y = (sql.Identifier(name).as_string(base) for name in names)
    source, out = '"My Schema"."a.b"', '"My Schema"."out; ""put"""'
    base.execute('CREATE SCHEMA "My Schema"')
    base.execute(
        f"CREATE TABLE {source} ({id_}, {x1}, {x2}, {y}) AS SELECT id::text, x1, x2, y FROM base"
    )
    base.execute(f"CREATE VIEW seen AS TABLE {source}")
    fit(base, source, out, target=y, features=f"{x1}, {x2}", id_col=id_)
    assert call(base, "automl_predict", out, "SEEN", '"' + "p" * 63 + '"') == [(200,)]
    columns = [column.name for column in base.execute("TABLE " + "p" * 63).description]
    assert columns == [names[0], names[3], "confidence", "probabilities"]
    call(base, "automl_drop", out)
    assert value(base, "SELECT count(*) FROM pg_tables WHERE schemaname = 'My Schema'") == 1


def test_unquoted_names_in_other_scripts(base):
    base.execute("CREATE VIEW मूल्य (id, temp_°c, น้ำหนัก, y) AS TABLE base")
    assert fit(base, "मूल्य", features="TEMP_°c, น้ำหนัก").failed == 0


def test_a_partitioned_table_and_many_chunks(db):
    db.execute("CREATE TABLE base (id int, x float8, y float8) PARTITION BY RANGE (id)")
    db.execute("CREATE TABLE part PARTITION OF base DEFAULT")
    db.execute("INSERT INTO base SELECT n, sin(n), 3 * sin(n) FROM generate_series(1, 200000) n")
    db.execute("CREATE VIEW few AS SELECT * FROM base WHERE id <= 300")
    fit(db, "few", automl_params=LONG_ENOUGH)
    for source in ("base", "part"):  # packed by size, and by page
        assert call(db, "automl_predict", "m", source, f"{source}_p") == [(200000,)]
        error = f"SELECT max(abs(p.y - b.y)) FROM {source}_p p JOIN base b USING (id)"
        assert value(db, error) < 1


def test_too_little_data(base):
    base.execute(
        "CREATE VIEW five AS (SELECT * FROM base WHERE y LIMIT 3)"
        " UNION ALL (SELECT * FROM base WHERE NOT y LIMIT 2)"
    )
    base.execute("CREATE VIEW alike AS SELECT * FROM base WHERE y")
    base.execute("CREATE TABLE nothing (LIKE base)")
    base.execute("CREATE VIEW lone AS SELECT * FROM sums LIMIT 1")
    assert fit(base, "five", automl_params=None).failed == 0
    assert call(base, "automl_predict", "m", "nothing", "p") == [(0,)]
    for source, said in [
        ("alike", "only one class"),
        ("nothing", "no rows"),
        ("lone", "1 row is too few"),
    ]:
        with refused(base, "22000", said):
            fit(base, source, "n")


def test_ids_and_labels_may_hold_line_breaks_and_ids_may_be_null(base):
    base.execute(
        "CREATE VIEW odd AS SELECT nullif(id, 7) AS id, id || E'\\n\"' AS name, x1, x2,"
        " CASE WHEN y THEN E'two\\nlines' ELSE '' END AS y FROM base"
    )
    fit(base, "odd", features="x1, x2")
    for id_col in ("id", "name"):
        call(base, "automl_predict", "m", "odd", f"by_{id_col}", id_col=id_col)
        ids = f"SELECT array_agg({id_col} ORDER BY {id_col}) FROM "
        assert value(base, f"{ids} by_{id_col}") == value(base, f"{ids} odd")
    labels = {"", "two\nlines"}
    for row in rows(base, "SELECT y, probabilities FROM by_name"):
        assert row.y in labels and row.probabilities.keys() == labels
    assert rows(base, "SELECT * FROM _automl_feed()") == []


def test_a_type_that_casts_to_an_array_as_pgvector_s_does(base):
    base.execute(
        "CREATE TYPE vector AS (a real, b real);"
        "CREATE FUNCTION as_array(vector) RETURNS real[] RETURN ARRAY[$1.a, $1.b];"
        "CREATE CAST (vector AS real[]) WITH FUNCTION as_array;"
        "CREATE TABLE points AS SELECT id, ROW(x1, x2)::vector AS point, y FROM base"
    )
    fit(base, "points", automl_params="R=9")
    assert evaluate(base, source="points")["accuracy"] > 0.9
