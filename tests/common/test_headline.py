import pytest

from pg_automl.common.findings import Findings
from pg_automl.common.headline import headline


@pytest.mark.parametrize(
    ("rmse", "rows", "sentence"),
    [
        (285, 100, "RMSE 285 so far; a constant guess has 801"),
        (285, 2, "RMSE 285 so far, which may be no better than a constant guess (801)"),
        (795, 100, "RMSE 795 so far, which may be no better than a constant guess (801)"),
        (810, 100, "RMSE 810 so far, which is no better than a constant guess (801)"),
    ],
)
def test_a_lead_that_could_be_luck_is_told_from_no_lead(rmse, rows, sentence):
    findings = Findings("loss", rows=rows, scores={"rmse": rmse}, baseline={"rmse": 801})
    assert headline(findings, "loss", "rmse", 1).sentence("so far", "a constant guess") == sentence
