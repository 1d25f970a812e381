"""Packed tables and train_test_split."""

import numpy as np
import pytest

from tests.support.madlib import SPECIES

IRIS = ("iris_data", "out", "class_text", "attributes")


def unpacked(madlib, table, column, dtype):
    buffers = madlib.rows(
        f'SELECT "{column}" AS b, "{column}_shape" AS s FROM {table} ORDER BY buffer_id'
    )
    return np.concatenate([np.frombuffer(row["b"], dtype).reshape(row["s"]) for row in buffers])


def test_the_packed_table_and_its_summary(madlib):
    madlib.training_preprocessor_dl(*IRIS, 40, 2.0)
    assert madlib.columns("out") == [
        *("attributes bytea", "class_text bytea", "attributes_shape integer[]"),
        *("class_text_shape integer[]", "buffer_id integer"),
    ]
    assert madlib.column("SELECT attributes_shape FROM out ORDER BY buffer_id") == [
        *[[38, 4]] * 3,
        [36, 4],
    ]
    assert list(madlib.row("out_summary").items()) == [
        ("source_table", "iris_data"),
        ("output_table", "out"),
        ("dependent_varname", ["class_text"]),
        ("independent_varname", ["attributes"]),
        ("dependent_vartype", ["character varying"]),
        ("class_text_class_values", SPECIES),
        ("buffer_size", 38),
        ("normalizing_const", 2.0),
        ("num_classes", [3]),
        ("distribution_rules", "all_segments"),
        ("__internal_gpu_config__", "all_segments"),
    ]


def test_training_rows_are_shuffled_and_validation_rows_are_not(madlib):
    madlib.training_preprocessor_dl(*IRIS, 40, 2.0)
    madlib.run("CREATE VIEW renamed AS SELECT attributes AS x, class_text AS y FROM iris_data")
    madlib.validation_preprocessor_dl("renamed", "val", "y", "x", "out")
    source = madlib.rows("TABLE iris_data")
    expected = np.array(
        [[*row["attributes"], *(2 * (row["class_text"] == s) for s in SPECIES)] for row in source],
        "float32",
    )

    def rows(table, x, y):
        return np.hstack([unpacked(madlib, table, x, "<f4"), unpacked(madlib, table, y, "<i2")])

    np.testing.assert_array_equal(rows("val", "x", "y"), expected / 2)
    shuffled = rows("out", "attributes", "class_text").tolist()
    assert shuffled != (expected / 2).tolist()
    assert sorted(shuffled) == sorted((expected / 2).tolist())


def test_null_is_the_first_class_and_num_classes_pads(madlib):
    madlib.run("CREATE TABLE t AS SELECT ARRAY[1] AS x, unnest('{b,NULL,a,B}'::text[]) AS y")
    madlib.training_preprocessor_dl("t", "out", "y", "x", num_classes=[6])
    madlib.validation_preprocessor_dl("t", "val", "y", "x", "out")
    summary = madlib.row("val_summary")
    assert summary["y_class_values"] == [None, "B", "a", "b", None, None]
    assert summary["num_classes"] == [6]
    np.testing.assert_array_equal(unpacked(madlib, "val", "y", "<i2"), np.eye(6)[[3, 0, 2, 1]])


@pytest.mark.parametrize(
    ("labels", "classes"),
    [("ARRAY[10, -1, 9]", [-1, 9, 10]), ("ARRAY[true, false]", [False, True]),
     ("ARRAY[4.5, 0.1]::float8[]", [0.1, 4.5])],
)  # fmt: skip
def test_classes_keep_their_type_and_order(madlib, labels, classes):
    madlib.run(f"CREATE TABLE t AS SELECT ARRAY[1] AS x, unnest({labels}) AS y")
    madlib.training_preprocessor_dl("t", "out", "y", "x")
    assert madlib.row("out_summary")["y_class_values"] == classes


def test_array_labels_images_and_several_columns(madlib):
    madlib.run(
        """CREATE TABLE "My t" AS SELECT ARRAY[[[1, 2]], [[3, 4]]] AS "An image", ARRAY[0.5] AS z,
           ARRAY[0, 1, 0] AS hot, 'a'::text AS y FROM generate_series(1, 3)"""
    )
    madlib.training_preprocessor_dl('public."My t"', "out", "hot, y", '"An image", z')
    row, summary = madlib.row("out"), madlib.row("out_summary")
    assert (row["An image_shape"], row["z_shape"]) == ([3, 2, 1, 2], [3, 1])
    assert (summary["hot_class_values"], summary["y_class_values"]) == (None, ["a"])
    assert (
        madlib.value("SELECT madlib.convert_bytea_to_smallint_array(hot) FROM out") == [0, 1, 0] * 3
    )
    assert madlib.value("SELECT madlib.convert_bytea_to_real_array(z) FROM out") == [0.5] * 3


@pytest.mark.parametrize(
    ("message", "arguments"),
    [
        ("NULL/empty input table name", (None, *IRIS[1:])),
        ("NULL/empty output table name", ("iris_data", " ", *IRIS[2:])),
        ("'t' does not exist", ("t", *IRIS[1:])),
        ("already exists", ("iris_data", "packed", *IRIS[2:])),
        ("class_txt", ("iris_data", "out", "class_txt", "attributes")),
        ("class_text.*numeric", ("iris_data", "out", "id", "class_text")),
        ("buffer_size", (*IRIS, 0)),
        ("normalizing_const", (*IRIS, None, 0.0)),
        ("num_classes is 2.*3 classes", (*IRIS, None, 1.0, [2])),
        ("num_classes has 2 values", (*IRIS, None, 1.0, [3, 3])),
        ("'nowhere' does not exist", (*IRIS, None, 1.0, None, "nowhere")),
    ],
)
def test_refusals(madlib, message, arguments):
    madlib.refuses(message, "training_preprocessor_dl", *arguments)


@pytest.mark.parametrize("bad", ["NULL", "ARRAY[1, NULL, 3, 4]", "ARRAY[1, 2]", "'{1,2,3,NaN}'"])
def test_features_must_be_whole_and_of_one_shape(madlib, bad):
    madlib.run(f"UPDATE iris_data SET attributes = {bad} WHERE id = 70")
    madlib.refuses("attributes", "training_preprocessor_dl", *IRIS)


def test_a_validation_class_must_have_been_seen(madlib):
    madlib.run("UPDATE iris_data SET class_text = 'rose' WHERE id = 70")
    madlib.refuses("rose", "validation_preprocessor_dl", *IRIS, "packed")


def test_distribution_rules_are_checked_and_recorded(madlib):
    madlib.run("CREATE TABLE rules AS SELECT 2 AS dbid")
    madlib.training_preprocessor_dl(*IRIS, distribution_rules="rules")
    assert madlib.row("out_summary")["distribution_rules"] == [2]
    again = ("training_preprocessor_dl", "iris_data", "again", *IRIS[2:])
    madlib.run("INSERT INTO rules VALUES (2)")
    madlib.refuses("duplicate dbid", *again, distribution_rules="rules")
    madlib.run("DELETE FROM rules; INSERT INTO rules VALUES (-1)")
    madlib.refuses("unknown dbid", *again, distribution_rules="rules")


def test_a_split_is_exact_and_obeys_setseed(madlib):
    for name in "ab":
        madlib.run("SELECT setseed(0.5)")
        madlib.train_test_split("iris_data", name, 0.8, None, None, None, False, True)
    train, test = (set(madlib.column(f"SELECT id FROM a_{side}")) for side in ("train", "test"))
    assert (len(train), len(test), len(train | test)) == (120, 30, 150)
    assert train == set(madlib.column("SELECT id FROM b_train")) != set(range(1, 121))
    assert madlib.columns("a_test") == madlib.columns("iris_data")
    assert "a" not in madlib.tables()


@pytest.mark.parametrize("replace", [False, True])
def test_a_split_by_group(madlib, replace):
    madlib.train_test_split("iris_data", "out", 0.6, 0.2, "class_text", "id", replace)
    assert madlib.columns("out") == ["class_text text", "id integer", "split integer"]
    counts = "SELECT count(*) FROM out GROUP BY split, class_text ORDER BY split"
    assert madlib.column(counts) == [10] * 3 + [30] * 3
    assert (madlib.value("SELECT count(DISTINCT id) FROM out") < 120) == replace


@pytest.mark.parametrize("shares", [(0.0,), (1.5,), (None,), (0.8, 0.3)])
def test_a_split_refuses_impossible_shares(madlib, shares):
    madlib.refuses("proportion", "train_test_split", "iris_data", "out", *shares)
