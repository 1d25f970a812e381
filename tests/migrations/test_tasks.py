"""The upgrade test has a recorded forecast and detector. This has what those two lack."""

from pg_automl.migrations.tasks import name_task, task_of_summary


def test_every_baseline_of_a_forecast_that_rested_gives_the_last_value():
    member = {"architecture": {"family": "baseline", "params": {"method": "theta"}}}
    encoder = {"task": "regression", "stream": {}, "forecaster": {"horizon": 7, "steady": True}}
    name_task({"encoder": encoder, "members": [member]}, 2)
    assert (encoder["task"], encoder["stream"]) == ("forecast", {"horizon": 7})
    assert member["architecture"]["params"] == {"method": "last"}


def test_a_summary_that_names_no_task_is_given_one():
    summaries = [{"dependent_varname": ["y"], "num_classes": [2]}, {"dependent_varname": ["y"]}, {}]
    assert list(map(task_of_summary, summaries)) == ["classification", "regression", "embedding"]
