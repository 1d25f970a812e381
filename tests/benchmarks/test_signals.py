import torch

from pg_automl.common.schema import Head, Schema, SignalShape
from pg_automl.models.batch import Batch, PaddedSignals
from tests.support.families import build
from timing import data, signals


def test_the_peer_trains_the_same_network():
    length = 100_001
    shape = SignalShape(data.CHANNELS, length, length, length)
    ours = build("signal_net", Schema(19, (Head("y", "number"),), signal=shape), **signals.CLASSIC)
    weights = ours.state_dict()
    frames = weights["compressor.weight"].view(data.CHANNELS, -1, data.CHANNELS)
    weights["compressor.weight"] = frames.mT
    weights["combine.weight"] = weights["combine.weight"][..., None]
    peer = signals.StockClassic()
    peer.load_state_dict(weights)
    x = torch.from_numpy(data.signal(0, length))
    nothing = torch.zeros(1, 0)
    batch = Batch(nothing, nothing.long(), PaddedSignals(x[None], torch.tensor([length])))
    torch.testing.assert_close(peer(signals.padded(x)[None]), ours(batch))
