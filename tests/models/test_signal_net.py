import copy
from dataclasses import replace

import pytest
import torch
from torch import nn
from torch.nn import functional

from pg_automl.common.errors import InvalidParameter, LimitExceeded
from pg_automl.common.schema import Head, Schema
from pg_automl.models.signal_net import SignalNet, compressor, pooled
from pg_automl.models.signal_net.classic import ResponseNorm, fft_convolution
from pg_automl.models.signal_net.compressing import SharedPass
from pg_automl.models.signal_net.mixing import Mixed
from pg_automl.models.signal_net.stages import BatchNorm, Stage
from tests.support.signals import ByRange, batch_of, build, schema_of, signals_of

SMALL_CLASSIC = {
    "preset": "classic",
    "compressor_kernel_size": 4,
    "compressor_chunk_size": 8,
    "conv_kernel_size": 16,
    "ff_width": 32,
}
TRAINED = {
    "pooled": {"preset": "pooled"},
    "scaled": {"sample_scaling": True, "conv_norm": False, "compressor_act": "softexp"},
    "pooling": {
        "compressor_pool_size": 3,
        "conv_kernel_size": 5,
        "crop": 0.5,
        "compressor_act": "isru",
    },
    "mixed": {"mix": 0.5, "sample_scaling": True},
    "classic": SMALL_CLASSIC,
    "strided": SMALL_CLASSIC | {"conv_stride": 3, "conv_norm": True, "conv_act": "pbessel"},
}
LENGTHS = [700, 1, 8, 333, 512]
trained = pytest.mark.parametrize("params", TRAINED.values(), ids=TRAINED)


def gradients(network, outputs):
    weights = torch.linspace(-1, 1, outputs.numel(), dtype=outputs.dtype).view_as(outputs)
    return torch.autograd.grad((outputs * weights).sum(), network.parameters(), retain_graph=True)


@pytest.mark.parametrize("standardise", [False, True])
@pytest.mark.parametrize(("length", "lead"), [(1, 0), (3, 21), (64, 0), (203, 0), (203, 19)])
def test_compressor_matches_conv1d(monkeypatch, length, lead, standardise):
    monkeypatch.setattr(compressor, "CHUNK_VALUES", 100)
    signals = signals_of([length], dtype=torch.float64)
    layer, steps = nn.Linear(8 * 3, 5).double(), 32
    frames = compressor.Frames(ByRange(signals), 0, length, 8, -lead, standardise)
    (ours,) = compressor.compress([layer], frames, 0, steps)

    x = signals.padded()[0]
    if standardise:
        x = (x - x.mean(0)) / (x.std(0, correction=0) + 1e-5)
    x = functional.pad(x.T, (lead, 8 * steps - length - lead))
    theirs = functional.conv1d(x, layer.weight.view(5, 8, 3).mT, layer.bias, stride=8).T
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(gradients(layer, ours), gradients(layer, theirs))


@pytest.mark.parametrize(("kernel", "steps"), [(16, 16), (20, 109 + 19), (128, 1000)])
def test_fft_matches_conv1d(kernel, steps):
    conv, x = nn.Conv1d(3, 3, kernel).double(), torch.randn(3, steps, dtype=torch.float64)
    ours, theirs = fft_convolution(conv)(x), conv(x)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(gradients(conv, ours), gradients(conv, theirs))


@pytest.mark.parametrize(("kernel", "stride"), [(4, 2), (5, 2), (3, 1), (1, 3)])
@pytest.mark.parametrize("steps", [1, 10, 11])
def test_a_stage_matches_conv1d(kernel, stride, steps):
    keys = {"conv_kernel_size": kernel, "conv_stride": stride}
    stage, x = Stage(3, 5, SignalNet().resolve(keys)), torch.randn(2, steps, 3)
    padded = functional.pad(x.mT, ((kernel - 1) // 2, kernel // 2))
    weight = stage.conv.weight.view(5, kernel, 3).mT
    theirs = functional.conv1d(padded, weight, stage.conv.bias, stride).mT
    torch.testing.assert_close(stage.convolve(x), theirs)


def test_batch_norm_ignores_padding():
    x, mask = torch.randn(6, 9, 5), torch.rand(6, 9, 1) < 0.7
    inside = mask[..., 0]
    torch.testing.assert_close(BatchNorm(5)(x, mask)[inside], nn.BatchNorm1d(5)(x[inside]))


def test_response_norm_matches_torch():
    x = 100 * torch.randn(3, 50)
    torch.testing.assert_close(ResponseNorm()(x), nn.LocalResponseNorm(5)(x[None])[0])


@trained
def test_a_row_does_not_depend_on_its_batch(params):
    network = build(params, schema_of(LENGTHS)).eval()
    together = network(batch_of(LENGTHS))
    assert together.shape == (5, 6)
    for row in range(len(LENGTHS)):
        torch.testing.assert_close(network(batch_of(LENGTHS, [row]))[0], together[row])


@trained
@pytest.mark.parametrize("length", [1, 8])
def test_the_shortest_signals_train(params, length):
    network = build(params, schema_of([length] * 2))
    network(batch_of([length] * 2)).sum().backward()
    assert all(p.grad.isfinite().all() for p in network.parameters() if p.grad is not None)


@pytest.mark.parametrize("name", ["pooled", "scaled", "pooling", "mixed"])
def test_reading_by_range_changes_nothing(monkeypatch, name):
    network = build(TRAINED[name], schema_of(LENGTHS)).double()
    batch = batch_of(LENGTHS, dtype=torch.float64)
    torch.manual_seed(1)
    whole = network(batch)

    for constant in ("_PADDED_VALUES", "LONG", "_KEPT_FRAMES"):
        monkeypatch.setattr(pooled, constant, 0)
    monkeypatch.setattr(pooled, "_SPAN_FRAMES", 20)
    monkeypatch.setattr(compressor, "CHUNK_VALUES", 100)
    batch.signal = ByRange(batch.signal)
    torch.manual_seed(1)
    ranged = network(batch)
    torch.testing.assert_close(ranged, whole)
    torch.testing.assert_close(gradients(network, ranged), gradients(network, whole))


def test_mixing_blends_each_row_in_its_own_way():
    torch.manual_seed(0)
    signals = signals_of([3000] * 50, dtype=torch.float64)
    mixed = Mixed(signals, 0.4)
    blends = torch.linalg.lstsq(signals.padded(), mixed.padded()).solution - torch.eye(3)
    assert blends.square().sum(1).mean().sqrt() == pytest.approx(0.4, rel=0.1)
    assert blends.std(0).min() > 0.1
    torch.testing.assert_close(mixed.mean, mixed.padded().mean(1))
    torch.testing.assert_close(mixed.spread, mixed.padded().std(1), rtol=0.06, atol=0)


def test_what_training_keeps_does_not_grow_with_the_signal():
    def kept(length):
        network = build({"compressor_kernel_size": 8}, schema_of([length]))
        batch, sizes = batch_of([length]), []
        batch.signal = ByRange(batch.signal)
        with torch.autograd.graph.saved_tensors_hooks(lambda x: sizes.append(x.numel()), id):
            network(batch)
        return sum(sizes)

    assert kept(4_400_000) < 1.1 * kept(1_100_000) < 1_100_000


@trained
def test_a_cohort_reads_once_and_its_members_stay_apart(monkeypatch, params):
    for constant in ("_PADDED_VALUES", "LONG", "_KEPT_FRAMES"):
        monkeypatch.setattr(pooled, constant, 0)
    schema, batch = schema_of(LENGTHS), batch_of(LENGTHS)
    members = [build(params | {"dropout": seed / 10}, schema, seed) for seed in range(3)]
    lone = copy.deepcopy(members[2])
    nn.init.constant_(members[1].compressor.weight, torch.nan)
    batch.signal = ByRange(batch.signal)
    torch.manual_seed(1)
    stacked = SharedPass(members, {})(batch)
    assert 0 < batch.signal.readings <= sum(LENGTHS)
    torch.manual_seed(1)
    alone = lone(batch)

    torch.testing.assert_close(stacked[2], alone)
    stacked.square().sum().backward()
    alone.square().sum().backward()
    assert stacked[1].isnan().all()
    for ours, theirs in zip(members[2].parameters(), lone.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, theirs.grad)


@pytest.mark.parametrize("seed", range(3))
def test_a_long_signal_still_shows_after_the_classic_forms_many_passes(seed):
    network = build(SMALL_CLASSIC, schema_of([4000]), seed)
    twice = batch_of([4000], rows=[0, 0])
    twice.signal.padded()[1] *= -1
    first, second = network(twice)
    assert (first - second).abs().max() > 5e-3


def test_classic_refuses_what_would_not_finish():
    long = schema_of([4_194_305])
    build({"preset": "classic"}, schema_of([4_194_304]))
    build({"preset": "classic", "conv_stride": 2}, long)
    with pytest.raises(LimitExceeded, match=r"4194305 readings.*take 4194304"):
        build({"preset": "classic"}, long)
    with pytest.raises(InvalidParameter, match="never shortens"):
        build({"preset": "classic", "conv_kernel_size": 1}, long)


def test_out_act_leaves_classes_and_units_alone():
    schema = schema_of(LENGTHS)
    fractions = build({"out_act": "sigmoid"}, schema)
    assert fractions.links == ("softmax", "sigmoid")
    assert not fractions.scaled_targets
    plain, positive = (build({"out_act": name}, schema).eval() for name in ("identity", "relu"))
    before, after = plain(batch_of(LENGTHS)), positive(batch_of(LENGTHS))
    torch.testing.assert_close(after, torch.cat([before[:, :4], before[:, 4:].relu()], dim=1))


def test_data_without_a_signal_is_refused():
    with pytest.raises(InvalidParameter, match="needs a signal"):
        SignalNet().check(Schema(10, (Head("y", "number"),), numbers=3))


def forms_offered(schema, given):
    family = SignalNet()
    return [arm.model.get("preset", "pooled") for arm in family.space(schema, given)]


def test_the_space_follows_the_data_and_the_callers_keys():
    schema = schema_of(LENGTHS)
    assert forms_offered(schema, {}) == ["pooled", "bank"]
    assert forms_offered(schema_of([1_000_000]), {}) == ["pooled"]
    assert forms_offered(schema, {"ff_width": [64]}) == ["pooled"]
    assert forms_offered(schema, {"bank_filters": []}) == ["bank"]
    assert forms_offered(schema, {"channel_combine_act": ["tanh"]}) == ["classic"]
    with pytest.raises(InvalidParameter, match="crop has no meaning for preset classic"):
        forms_offered(schema, {"preset": ["classic"], "crop": []})
    with pytest.raises(InvalidParameter, match="no one form"):
        forms_offered(schema, {"bank_filters": [], "crop": []})


def test_the_portfolio_has_banks_and_then_networks():
    def forms(schema):
        return [entry.model.get("preset", "pooled") for entry in SignalNet().portfolio(schema)]

    assert forms(schema_of(LENGTHS)) == ["bank"] * 3 + ["pooled"] * 2
    assert forms(schema_of([1_000_000])) == ["pooled"] * 2
    assert forms(Schema(10, (Head("y", "number"),), numbers=3)) == []


@pytest.mark.parametrize("preset", ["pooled", "bank", "classic"])
def test_every_form_builds_without_memory_and_has_a_cost(preset):
    family, schema = SignalNet(), schema_of(LENGTHS)
    with torch.device("meta"):
        network = build({"preset": preset}, schema)
    assert all(value.is_meta for value in network.state_dict().values())
    params = family.resolve({"preset": preset})
    assert 0 < family.cost(params, schema_of([100])) < family.cost(params, schema_of([100_000]))


def test_mixing_is_searched_where_it_is_affordable():
    def mixes(channels, rows, given):
        schema = schema_of(LENGTHS, rows=rows)
        schema = replace(schema, signal=replace(schema.signal, channels=channels))
        return SignalNet().space(schema, given)[0].model.get("mix", [0])

    assert mixes(3, 100, {}) == mixes(3, 500, {}) == mixes(3, 100, {"preset": ["pooled"]})
    assert min(mixes(3, 500, {})) == 0 < max(mixes(3, 500, {}))
    assert mixes(1, 100, {}) == mixes(200, 100, {}) == [0]
