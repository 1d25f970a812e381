"""What makes the suite's comparison fair: the rows, the scoring and the means."""

import json
import math
import sys

import pandas as pd
import pytest

import suite
from suites import results
from suites.scoring import score
from suites.sets import read_suite

ROWS, TRAINING_ROWS = 60, 40


def make_table(folder, name, **meta):
    rows = pd.DataFrame({"id": range(ROWS)})
    rows["split"] = ["train"] * TRAINING_ROWS + ["test"] * (ROWS - TRAINING_ROWS)
    rows["kind"] = ["None", "NA", None] * (ROWS // 3)
    rows["day"] = pd.date_range("2020-01-01", periods=ROWS)
    rows["sold"] = ["t", "False"] * (ROWS // 2)
    (folder / name).mkdir()
    rows.to_csv(folder / name / "samples.csv.gz", index=False)
    defaults = {
        "kind": "table",
        "target": "sold",
        "task": "classification",
        "metric": "auc",
        "protocol": "Random",
        "text_columns": [],
        "date_columns": [],
        "columns": {"id": "int", "split": "text", "kind": "text", "day": "date", "sold": "boolean"},
    }
    (folder / name / "meta.json").write_text(json.dumps(defaults | meta))


def test_rows_are_read_as_postgresql_reads_them(tmp_path):
    make_table(tmp_path, "shop")
    make_table(tmp_path, "meter", kind="stream")
    (data,) = read_suite(tmp_path)
    rows = data.samples()
    assert list(rows["kind"].fillna("null")[:3]) == ["None", "NA", "null"]
    assert list(rows["sold"][:2]) == ["true", "false"]


@pytest.mark.parametrize("protocol", ["Random", "By time"])
def test_development_divides_only_the_training_rows(tmp_path, protocol):
    make_table(tmp_path, "shop", protocol=protocol, date_columns=["day"])
    (data,) = read_suite(tmp_path)
    split = data.development_split(seed=1)
    assert sorted([*split.train.index, *split.test.index]) == list(range(TRAINING_ROWS))
    assert list(split.test["sold"].value_counts()) == [6, 6]
    assert (split.train["day"].max() < split.test["day"].min()) == (protocol == "By time")


def test_predictions_are_matched_by_id_and_by_class():
    truth = pd.Series({1: "a", 2: "b"})
    predictions = pd.DataFrame({"b": {2: 0.6, 1: 0.2}, "a": {2: 0.4, 1: 0.8}})
    assert score("auc", truth, predictions) == score("accuracy", truth, predictions) == 1
    assert score("loss", truth, predictions) == pytest.approx(-math.log(0.8 * 0.6) / 2)
    with pytest.raises(KeyError):
        score("accuracy", truth, predictions.drop(index=2))


def test_the_table_compares_errors_on_one_split(tmp_path, monkeypatch, capsys):
    file = tmp_path / "results.json"
    for name, ours in {"a": 0.9, "b": 0.6}.items():
        make_table(tmp_path, name)
        for who, value, split in [
            ("pg_automl", ours, "test"),
            ("autogluon", 0.8, "test"),
            ("catboost", 0.7, "development 0"),
        ]:
            results.keep(file, who, name, {"score": value, "split": split, "seconds": 1})
    monkeypatch.setattr(sys, "argv", ["suite.py", str(tmp_path), "table", "--results", str(file)])
    suite.main()
    assert capsys.readouterr().out.splitlines()[-3:] == [
        "| `a` | 1 − AUC | 0.1000 | 0.2000 |  |  | 0.500 |  |  | 1 s |",
        "| `b` | 1 − AUC | 0.4000 | 0.2000 |  |  | 2.000 |  |  | 1 s |",
        "| Geometric mean, all 2 |  |  |  |  |  | **1.000** |  |  |  |",
    ]
