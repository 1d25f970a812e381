"""A kind is one class and one registration, even one that reads a new type as several numbers."""

import json
import math
import sys
from types import SimpleNamespace

import numpy as np

from pg_automl.common.kinds import KINDS, Registration
from pg_automl.common.layout import Column, Layout, Preparation
from pg_automl.data.encoder import Input
from pg_automl.data.features.records import RecordReader
from pg_automl.data.kinds.base import Kind
from pg_automl.data.preprocessor import Preprocessor
from pg_automl.data.shards import record_type
from pg_automl.data.spool import Spool
from tests.support.training import array_send, preparer_of


class Address(Kind):
    @classmethod
    def recognises(cls, column, rows):
        return column.column.base == "inet"

    @classmethod
    def learn(cls, column, rows):
        return cls.learn_scalars(Input(column.name, "address", shape=(4,)), column, rows)

    def encode(self, values):
        return [[*map(int, str(v).split("."))] if v else [math.nan] * 4 for v in values]


def test_a_toy_kind_reaches_shards_and_single_rows(tmp_path, monkeypatch):
    monkeypatch.setitem(KINDS, "address", Registration("scalars", types=("inet",)))
    module = SimpleNamespace(Address=Address)
    monkeypatch.setitem(sys.modules, "pg_automl.data.kinds.address", module)
    hosts = [None, *(f"10.0.{n % 3}.{n}" for n in range(29))]
    layout = Layout((Column("host", "document", "inet", base="inet"),), (Column("y", "number"),))
    spool = Spool(layout, tmp_path / "spool")
    for chunk in (slice(0, 20), slice(20, 30)):
        buffers = [json.dumps(hosts[chunk]).encode(), array_send(np.arange(30.0)[chunk])]
        spool.append("rows", len(hosts[chunk]), ["documents", "numbers"], buffers)
    preparer = preparer_of(spool, Preparation(validation_split=0))
    encoder = preparer.describe(1)
    (shard,) = preparer.write(tmp_path, lambda: None).shards
    stored = np.fromfile(tmp_path / shard.name, record_type(encoder))["scalars"]
    inputs = RecordReader(encoder, layout).read([{"host": host} for host in hosts])
    np.testing.assert_equal(inputs.scalars.numpy(), stored)
    assert stored[25].tolist() == [10, 0, 0, 24]
    numbers = Preprocessor(encoder).numbers(inputs.scalars, inputs.vectors)
    assert numbers.shape == (30, encoder.schema.numbers) == (30, 5)
    assert numbers[:2, 4].tolist() == [1, 0]  # the flag
