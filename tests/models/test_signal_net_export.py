"""Both exportable forms, with scalars, categories and several heads."""

import onnxruntime
import pytest
import torch

from pg_automl.models.batch import Batch, PaddedSignals
from pg_automl.models.signal_net.bank.network import Bank
from tests.support.signals import batch_of, build, schema_of
from tests.support.solving import solve


class Flat(torch.nn.Module):
    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, numbers, categories, values, lengths):
        return self.network(Batch(numbers, categories, PaddedSignals(values, lengths)))


def flat(batch):
    return batch.numbers, batch.categories, batch.signal.padded(), batch.signal.lengths


@pytest.mark.parametrize(
    "params",
    [{"preset": "pooled", "sample_scaling": True, "compressor_pool_size": 2}, {"preset": "bank"}],
    ids=["pooled", "bank"],
)
def test_onnx_takes_any_rows_and_length(params):
    lengths = [700, 90, 333]
    network = build(params, schema_of(lengths)).eval()
    train = batch_of(lengths)
    train.targets = torch.eye(3)
    if isinstance(network, Bank):
        solve(network, train)
    else:
        with torch.no_grad():
            network.initialise(lambda: [train])
    rows, steps = torch.export.Dim.DYNAMIC, torch.export.Dim.DYNAMIC
    program = torch.onnx.export(
        Flat(network).eval(),
        flat(batch_of(lengths)),
        dynamic_shapes=({0: rows}, {0: rows}, {0: rows, 1: steps}, {0: rows}),
        verbose=False,
    )
    runtime = onnxruntime.InferenceSession(program.model_proto.SerializeToString())
    for others in ([1], [5, 2001, 64, 17]):
        batch = batch_of(others)
        feed = {i.name: x.numpy() for i, x in zip(runtime.get_inputs(), flat(batch), strict=True)}
        exported = torch.from_numpy(runtime.run(None, feed)[0])
        torch.testing.assert_close(exported, network(batch), atol=1e-3, rtol=1e-3)
