"""Readings onto steps."""

import numpy as np

from pg_automl.common.time_steps import Step
from pg_automl.tasks.forecast.grid import Grid
from pg_automl.tasks.streams.timeline import Timeline
from tests.support.series import stream_spool


def grid_of(folder, times):
    spool = stream_spool(folder, np.array(times), ["only"] * len(times))
    return Grid(Timeline(spool), Step(1.0, "number"))


def test_jittered_readings_half_way_between_steps_each_get_a_step(tmp_path):
    times = np.arange(50) + 0.5 + np.random.default_rng(0).uniform(-0.1, 0.1, 50)
    assert np.diff(grid_of(tmp_path, times).positions).tolist() == [1] * 49


def test_a_series_that_is_always_late_is_continued_as_late(tmp_path):
    grid = grid_of(tmp_path, [1.1, 2.25, 3.25])
    assert grid.times(np.array([1, 2]), np.array([[1], [1]])).tolist() == [[3], [4.25]]
