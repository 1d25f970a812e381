"""Small signal batches, and the networks that read them."""

import statistics

import torch

from pg_automl.common.schema import Head, Schema, SignalShape
from pg_automl.models.batch import Batch, PaddedSignals, Signals
from pg_automl.models.signal_net import SignalNet

HEADS = (Head("kind", "class", 4), Head("size", "number", 2))


class ByRange(Signals):
    """Signals as a large shard serves them: never whole, and through one reused buffer."""

    def __init__(self, source):
        self.lengths, self.sizes = source.lengths, source.sizes
        self.mean, self.spread = source.mean, source.spread
        self.source, self.buffer = source, torch.empty_like(source.padded()[0])
        self.readings = 0

    def padded(self):
        raise AssertionError("a long signal was taken whole")

    def read(self, row, start, stop):
        assert 0 <= start < stop <= self.sizes[row]
        self.readings += stop - start
        return self.buffer[: stop - start].copy_(self.source.read(row, start, stop))


def schema_of(lengths, heads=HEADS, rows=None):
    shape = SignalShape(3, min(lengths), int(statistics.median(lengths)), max(lengths))
    return Schema(rows or len(lengths), heads, 2, (3,), shape)


def padded(signals):
    values = torch.nn.utils.rnn.pad_sequence(signals, batch_first=True)
    return PaddedSignals(values, torch.tensor([len(signal) for signal in signals]))


def signals_of(lengths, rows=None, dtype=torch.float32):
    generator = torch.Generator().manual_seed(0)
    signals = [1 + torch.randn(length, 3, generator=generator, dtype=dtype) for length in lengths]
    return padded([signals[row] for row in rows or range(len(lengths))])


def batch_of(lengths, rows=None, dtype=torch.float32):
    """The same random rows each time, or some of them."""
    index = torch.tensor(rows or range(len(lengths)))[:, None]
    numbers = torch.cat([index.sin(), index.cos()], dim=1).to(dtype)
    return Batch(numbers, index % 3, signals_of(lengths, rows, dtype))


def build(params, schema, seed=0):
    torch.manual_seed(seed)
    family = SignalNet()
    return family.build(family.resolve(params), schema)
