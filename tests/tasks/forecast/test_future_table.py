"""Features known ahead, and the series that a future table adds or drops."""

import numpy as np
import pandas as pd
import pytest

from pg_automl.common.errors import BadData

LEVELS = {"a": 10, "b": 11, "c": 12, "x": 1000, "y": 1100, "z": 1200}


def planned(names, first=0, stop=43):
    table = pd.MultiIndex.from_product([list(names), range(first, stop)], names=["s", "t"])
    table = table.to_frame(index=False)
    sort = np.where(table.s < "n", "screws", "drills")
    return table.assign(y=table.s.map(LEVELS) + table.t % 2, offer=0.0, sort=sort)


@pytest.fixture
def past(frames):
    table = planned(LEVELS, stop=40)
    frames.fit(table)
    return table


def test_the_future_table_decides_the_steps_ahead_and_not_the_past(frames, past):
    source = planned(LEVELS).assign(y=lambda rows: rows.y.where(rows.t < 40))
    ahead = frames.continued(source, planned(LEVELS).assign(offer=1.0, sort="sale"))
    cells = ahead.series.grid.cells(ahead.origins, np.arange(-1, 4))
    assert ahead.series.features["offer"].values[cells].tolist() == [[0, 0, 1, 1, 1]] * 6
    sort = ahead.series.features["sort"]
    assert (sort.values[cells] == sort.codes["sale"]).tolist() == [[0, 0, 1, 1, 1]] * 6


@pytest.mark.parametrize("name", ["offer", "sort"])
def test_a_null_ahead_is_refused_unless_the_past_had_many(frames, past, name):
    future = planned(LEVELS, 40)
    future.loc[future.s == "c", name] = None
    with pytest.raises(BadData, match=f"\"{name}\" is NULL in future_table for the series 'c'"):
        frames.continued(past, future)
    past.loc[past.t % 3 == 0, name] = None
    assert frames.continued(past, future).wanted.all()


def test_a_series_may_be_withdrawn_but_a_hole_or_a_short_table_is_refused(frames, past):
    future = planned("abc", 40)
    found = frames.times_ahead(past, future[(future.s != "b") | (future.t < 42)])
    assert found == [[40, 41, 42], [40, 41], [40, 41, 42]]
    assert frames.said("left out: the series 'x' and 2 others")
    with pytest.raises(BadData, match="no row for step 2 of the series 'b'"):
        frames.continued(past, future[(future.s != "b") | (future.t != 41)])
    with pytest.raises(BadData, match="no row for step 3 of the series 'a'"):
        frames.continued(past, future[future.t < 42])


def test_a_new_series_borrows_the_history_of_its_like(frames, past):
    future = pd.concat([planned("ad", 40), planned("w", 41)])
    assert frames.times_ahead(past, future) == [[40, 41, 42], [40, 41, 42], [41, 42]]
    ahead = frames.continued(past, future)
    windows = ahead.series.targets[0, ahead.series.grid.cells(ahead.origins, np.arange(-1, 1))]
    assert windows.tolist() == [[10, 11], [11, 12], [1100, 1101]]
    assert ahead.spread[0] == pytest.approx(np.array([0, 1, 100]) * np.sqrt(4 / 3))


def test_a_series_that_reports_early_is_not_the_only_lender(frames, past):
    source = pd.concat([past, planned("x", 40, 41)])
    ahead = frames.continued(source, planned("adx", 40, 44))
    assert ahead.series.targets[0, ahead.origins].tolist() == [11, 12, 1000]
