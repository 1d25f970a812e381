"""Every family, recipe and loss on a GPU: it trains, predicts as the CPU does, and seldom waits."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from pg_automl.common.families import FAMILIES, KERAS
from pg_automl.data.dataset import Dataset, ShardCache
from pg_automl.hyperparameters.config import Architecture
from pg_automl.hyperparameters.metrics import LIFETIME_LOSS, LOSSES
from pg_automl.inference.model import MemberCard, Model, ModelCard, pack_model
from pg_automl.models.batch import Batch
from pg_automl.models.forecasters.baseline import Baseline
from pg_automl.models.pretrained.hub import Hub
from pg_automl.models.pretrained.tuning import Examples, fine_tuned
from pg_automl.training.graphs import CaptureFailed, StepGraph, can_capture
from pg_automl.training.learners import learner_of
from pg_automl.training.learners.gradient import Cohort, reseed
from pg_automl.training.sampling import Memo
from tests.support.backbones import tiny_dino
from tests.support.devices import GPU, host_reads
from tests.support.recipes import RECIPES, SMALL, classes_rig, configured
from tests.support.training import Rig, config, tones

pytestmark = pytest.mark.gpu

RANDOM = np.random.default_rng(0)
X, IMAGES = RANDOM.normal(size=(80, 3)), RANDOM.normal(size=(80, 6, 6, 3))
TABLE = {"a": X[:, 0], "b": X[:, 1], "word": np.array(["x", "y", "z"])[np.arange(80) % 3]}
CLASSES, NUMBERS = {"y": np.where(X[:, 0] > 0, "p", "q")}, {"y": np.exp(X[:, 0] / 2)}
SIGNALS = tones(80, 32)
LONG = {"signal": [RANDOM.normal(size=(9000 + 500 * n, 4)) for n in range(20)]}, {"y": X[:20, 0]}


def keras(shape, *layers):
    given = [{"class_name": kind, "config": options} for kind, options in layers]
    given.append({"class_name": "Dense", "config": {"units": 2, "activation": "softmax"}})
    given[0]["config"] |= {"batch_input_shape": [None, *shape]}
    return {"class_name": "Sequential", "keras_version": "2.1.6", "config": given}


RICH_MLP = {"bins": 8, "periodic": 2, "scale_rate": 2, "dropout": 0.2, "sliding_dropout": True}
CASES = {
    "baseline": ("baseline", {"x": X}, NUMBERS, {}),
    "linear": ("linear", TABLE, CLASSES, {"bins": 4}),
    "linear on numbers": ("linear", TABLE, NUMBERS, {}),
    "trees": ("trees", TABLE, CLASSES, {}),
    "gaussian_process": ("gaussian_process", TABLE, NUMBERS, {}),
    "intervals": ("intervals", *SIGNALS, {}),
    "mlp": ("mlp", TABLE, CLASSES, RICH_MLP),
    "mlp with autograd": ("mlp", TABLE, NUMBERS, {"norm": "layer", "activation": "pbessel"}),
    "mlp alone": ("mlp", TABLE, CLASSES, {"norm": "batch", "extra_layers": 1}),
    "cnn": ("cnn", {"x": IMAGES, "a": X[:, 0]}, CLASSES, {"shift": 0.1, "flip": True, "width": 4}),
    "pooled": ("signal_net", *SIGNALS, {"preset": "pooled", "crop": 0.3, "mix": 0.1}),
    "pooled, streamed": ("signal_net", *LONG, {"preset": "pooled", "sample_scaling": True}),
    "classic": ("signal_net", *SIGNALS, {"preset": "classic"}),
    "classic, streamed": ("signal_net", *LONG, {"preset": "classic"}),
    "bank": ("signal_net", *SIGNALS, {"preset": "bank"}),
    "seq_autoencoder": ("seq_autoencoder", SIGNALS[0], {}, {}),
    "gmvae": ("gmvae", SIGNALS[0], {}, {"loss": "elbo+mmd", "next_weight": 1, "overlap_weight": 1}),
    "module": ("module", TABLE, CLASSES, {"module": "torch.nn:Linear"}),
    "keras": (KERAS, {"x": IMAGES}, CLASSES, keras(
        (6, 6, 3), ("Conv2D", {"filters": 2, "kernel_size": 3}), ("BatchNormalization", {}),
        ("MaxPooling2D", {}), ("Dropout", {"rate": 0.1}), ("Flatten", {}),
    )),
    "recurrent keras": (KERAS, *SIGNALS, keras(
        (32, 2), ("Conv1D", {"filters": 2, "kernel_size": 8, "strides": 8}),
        ("LSTM", {"units": 2, "return_sequences": True}), ("GRU", {"units": 2, "dropout": 0.1}),
    )),
}  # fmt: skip


def reads_in_steps(rig, configs, size=4):
    """The host's waits over four steps, cutting their batches included, once three have run."""
    cohort = Cohort(rig.plan, [run.job for run in rig.start(configs, 1)], rig.dataset, Memo())
    for run in cohort.runs:
        list(cohort.start(run))
    shard = rig.dataset.shard(0)
    for batch in shard.batches(shard.training(0)[: 3 * size], size, training=True):
        cohort.step(batch, 0)
    with host_reads() as reads:
        for batch in shard.batches(shard.training(0)[: 4 * size], size, training=True):
            cohort.step(batch, 1)
    assert cohort.runs[0].steps == 7
    assert all(graph.trusted for graph in cohort.graphs.values())
    return reads


def predictions(blob, rig, device):
    dataset = Dataset(rig.manifest, rig.dataset.folder, torch.device(device), ShardCache(1 << 30))
    shard = dataset.shard(0)
    return Model.load(blob).to(device)(next(shard.batches(shard.held_out(0), 100)))


def test_no_family_is_left_out():
    left_out = set(FAMILIES) - {family for family, *_ in CASES.values()}
    assert left_out == {"detector", "rate_trees"}  # they read rows that only their tasks make
    assert not any(FAMILIES[family].gpu for family in left_out)


@pytest.mark.parametrize("case", CASES)
def test_a_family(tmp_path, monkeypatch, case):
    family, features, targets, model = CASES[case]
    monkeypatch.setenv("PG_AUTOML_MODULES", "torch.nn:Linear")
    monkeypatch.setattr(Baseline, "check", lambda *_: None)  # it wants a forecast's rows
    options = {"task": None if targets else "embedding", "cache": ("streamed" not in case) << 30}
    rig = Rig(tmp_path, features, targets, family=family, device=GPU, **options)
    rig.plan = replace(rig.plan, architectures=(Architecture(family, None, model),))
    configs = [config(lr=1e-3, fit={"batch_size": 16})]
    (run,) = rig.advance(rig.train(configs, 1, max_iterations=2), 1)
    assert run.state.outcome is None and math.isfinite(run.state.kept.validation["loss"])
    member = MemberCard(rig.plan.architecture(configs[0]))
    blob = pack_model(
        ModelCard(rig.manifest.encoder, rig.plan.layout, (member,)), [rig.weights(run)]
    )
    there, here = (predictions(blob, rig, device) for device in (GPU, "cpu"))
    torch.testing.assert_close(there, here, rtol=1e-2, atol=1e-2)
    if learner_of(rig.plan, run.job) is Cohort:
        assert reads_in_steps(rig, configs) == []


@pytest.fixture(scope="module")
def rigs(tmp_path_factory):
    return [classes_rig(tmp_path_factory.mktemp("rig"), 100, device=d) for d in (GPU, "cpu")]


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_ends_as_on_the_cpu(rigs, name):
    configs = [replace(configured(RECIPES[name]), model=SMALL)] * (1 if name == "LBFGS" else 2)
    there, here = (rig.advance(rig.train(configs, 1, max_iterations=2), 1)[-1] for rig in rigs)
    assert there.state.outcome == here.state.outcome
    loose = name in ("float16", "Muon", "LBFGS")
    expected = pytest.approx(here.state.kept.validation["loss"], rel=0.05 if loose else 2e-3)
    assert there.state.kept.validation["loss"] == expected
    if name not in ("LBFGS", "Adafactor", "ASGD", "Rprop"):  # torch's own steps read numbers back
        assert reads_in_steps(rigs[0], configs) == []


@pytest.mark.parametrize("loss", sorted({LOSSES[name]: name for name in LOSSES}.values()))
def test_a_loss_ends_as_on_the_cpu(tmp_path, loss):
    targets = CLASSES if any(word in loss for word in ("entropy", "hinge", "diverg")) else NUMBERS
    task = None
    if loss == LIFETIME_LOSS:
        targets, task = NUMBERS | {"event": X[:, 1] < 1}, "survival"
    options = {"weights": 1 + X[:, 2] ** 2, "task": task}
    configs, found = [config(model=SMALL, compile={"loss": loss})] * 2, []
    for device in ("cpu", GPU):
        rig = Rig(tmp_path / device[:3], TABLE, targets, device=device, **options)
        found.append(rig.train(configs, 2)[0].state.kept.training["loss"])
    assert found[1] == pytest.approx(found[0], rel=2e-3)
    assert reads_in_steps(rig, configs) == []


def test_members_keep_their_own_rates_decays_and_ages_in_one_optimizer_call(rigs):
    configs = [
        config(name, model=SMALL, compile={"lr_schedule": "cosine"}, lr=lr, weight_decay=decay)
        for name, lr, decay in [("Adam", 0.01, 0.1), ("AdamW", 0.03, 0.5), ("Adam", 0.001, 0)]
    ]
    found = []
    for rig in rigs:
        (older,) = rig.train(configs[:1], 1, max_iterations=3)
        younger = rig.start(configs[1:], 2, first_key=2)
        for run in younger:
            state = replace(run.state, position=older.state.position)
            run.job = replace(run.job, created=1, stop=1, state=state)
        found.append([rig.weights(run) for run in rig.advance([older, *younger], 2)])
    torch.testing.assert_close(*found, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("fault", [None, "a number from Python"])
def test_only_a_graph_that_agrees_with_the_eager_step_is_used(fault):
    device = torch.device(GPU)
    if not can_capture(device):
        pytest.skip("it has no graphs")
    total, calls, expected = torch.zeros(1, device=device), [], 0

    def step(batch):
        calls.append(None)
        total.add_(batch.numbers.sum() * (factor if fault == "a number from Python" else 1))

    graph = StepGraph(step, lambda seed: reseed(device, seed), [total])
    for factor in range(1, 7):
        rows = torch.full((1, 1), float(factor), device=device)
        graph(Batch(rows, rows.long()), 0)
        expected += factor**2 if fault == "a number from Python" else factor
    assert (total.item(), graph.trusted) == (expected, fault is None)
    assert (len(calls) == 3) == (fault is None)


@pytest.mark.skipif(GPU != "pretend:0", reason="it spoils a real GPU, as test_on_cuda.py shows")
def test_a_step_that_reads_from_the_device_cannot_be_captured():
    rows = torch.ones(1, 1, device=GPU)
    graph = StepGraph(lambda batch: batch.numbers.item(), lambda seed: None, [rows])
    with pytest.raises(CaptureFailed, match="not permitted"):
        graph(Batch(rows, rows.long()), 0)


def test_fine_tuning_ends_as_on_the_cpu(tmp_path):
    name, pictures = tiny_dino(tmp_path), 255 * RANDOM.random((8, 28, 28, 3))
    backbone = Hub([name]).fetch(name, lambda: None)
    frozen = np.stack([[backbone.features(picture)] for picture in pictures])
    examples = Examples(lambda row: [backbone.input_of(pictures[row])], frozen, X[:8], np.ones(8))
    tuned = (fine_tuned(backbone, examples, 1e9, torch.device(d), 0, bool) for d in (GPU, "cpu"))
    there, here = (each.features(pictures[0]) - frozen[0, 0] for each in tuned)
    assert np.linalg.norm(there - here) < 0.3 * np.linalg.norm(here)


def test_mixed_devices_are_refused_and_host_reads_are_counted():
    """Or the other tests here could not fail."""
    there = torch.ones(3, device=GPU)
    with pytest.raises(RuntimeError, match="device"):
        there + torch.ones(3)
    with host_reads() as reads:
        there.sum().item(), there[there > 0], torch.ones(3).to(GPU), there.cpu()
        torch.ones(3).to(GPU, non_blocking=True), there * torch.tensor(2.0)
    assert len(reads) == 4
