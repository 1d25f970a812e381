"""Readings are put in order on disk, a block at a time."""

import io

import numpy as np
import pytest

from pg_automl.common.layout import Column, Layout, Readings
from pg_automl.data import readings as readings_module
from pg_automl.data.encoder import SignalInput
from pg_automl.data.sources import SignalCopier
from pg_automl.data.spool import Spool
from tests.support.training import array_send

NUMBER = Column("v", "number")


def spool_readings(folder, ids, keys, order, values):
    table = Readings("r", Column("k", "integer"), Column("t", "number"), (NUMBER, NUMBER))
    spool = Spool(Layout(id=Column("id", "integer"), readings=table), folder / "spool")
    spool.append("rows", len(ids), ["integers"], [array_send(ids, 20, ">i8")])
    for chunk in np.array_split(np.arange(len(keys)), 3):
        buffers = [array_send(keys[chunk], 20, ">i8"), array_send(order[chunk])]
        spool.append("readings", len(chunk), [], buffers + list(map(array_send, values[chunk].T)))
    return spool


def copier(spool):
    return SignalCopier(spool.readings, SignalInput(spool.readings.channels), spool.name_of)


@pytest.mark.parametrize("arrangement", ["sorted", "interleaved", "shuffled"])
def test_any_arrangement_gives_the_same_signals(tmp_path, monkeypatch, arrangement):
    monkeypatch.setattr(readings_module, "BLOCK_VALUES", 16)
    random = np.random.default_rng(0)
    keys = np.repeat([7, 99, -3, 5], [30, 4, 1, 21])  # no row has the id 99
    order = np.concatenate([np.sort(random.normal(size=n)) for n in (30, 4, 1, 21)])
    values = random.normal(size=(len(keys), 2)).astype(np.float32)
    sent = {
        "sorted": np.arange(len(keys)),
        "interleaved": np.argsort(order),
        "shuffled": random.permutation(len(keys)),
    }[arrangement]
    spool = spool_readings(tmp_path, [5, 7, -3], keys[sent], order[sent], values[sent])
    for row, key in enumerate([5, 7, -3]):
        file = io.BytesIO()
        mean, spread = copier(spool).copy(row, file)
        assert file.getvalue() == values[keys == key].tobytes()
        np.testing.assert_allclose(mean, values[keys == key].mean(0), atol=1e-6)
        np.testing.assert_allclose(spread, values[keys == key].std(0), atol=1e-6)


def test_a_gap_repeats_the_reading_before_it_across_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(readings_module, "BLOCK_VALUES", 4)
    nan = np.nan
    values = np.array([[nan, nan, nan, 1, nan, 2], [3, 4, nan, nan, nan, 5]]).T
    spool, file = spool_readings(tmp_path, [1], np.ones(6, int), np.arange(6), values), io.BytesIO()
    copier(spool).copy(0, file)
    filled = np.frombuffer(file.getvalue(), np.float32).reshape(6, 2).T
    assert filled.tolist() == [[1, 1, 1, 1, 1, 2], [3, 4, 4, 4, 4, 5]]
