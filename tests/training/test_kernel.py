"""The compiled kernel, against autograd and torch's optimizers."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numba
import numpy as np
import pytest
import scipy.stats
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from pg_automl.hyperparameters.config import Architecture
from pg_automl.models.building import outline
from pg_automl.models.registry import family_named
from pg_automl.training import compiled
from pg_automl.training.kernel import compiling, elementary
from pg_automl.training.kernel.coverage import ACTIVATIONS, NORMS, covers
from pg_automl.training.learners.gradient import Cohort
from pg_automl.training.sampling import Memo
from tests.support.training import Rig, config, tones

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(100, 4))
FEATURES = {"x": X, "kind": RANDOM.choice(list("pqr"), 100), "side": RANDOM.choice(list("st"), 100)}
CLASSES = {"y": np.array(list("abc"))[X[:, :3].argmax(axis=1)]}
GAPPED = np.where(RANDOM.random(100) < 0.3, np.nan, X[:, 2])
DATA = {
    "classes": (FEATURES, CLASSES, None),
    "weighted classes": ({"x": X}, CLASSES, RANDOM.random(100)),
    "categories alone": ({"kind": FEATURES["kind"]}, CLASSES, None),
    "a number": (FEATURES, {"y": X[:, 0] * X[:, 1]}, None),
    "weighted numbers with gaps": (FEATURES, {"y": X[:, 0], "z": GAPPED}, RANDOM.random(100)),
    "a vector": (FEATURES, {"y": X[:, :2] ** 3}, None),
    "lifetimes": (FEATURES, {"y": np.exp(X[:, 0]).round(1), "event": X[:, 1] < 1}, None),
}
RICH = {"periodic": 2, "scale_rate": 2, "bins": 4, "sliding_dropout": True, "activation": "silu"}
MODELS = st.fixed_dictionaries(
    {
        "depth": st.integers(0, 3),
        "width": st.integers(3, 40),
        "activation": st.sampled_from(ACTIVATIONS),
        "norm": st.sampled_from(NORMS),
        "dropout": st.sampled_from([0, 0.3]),
        "sliding_dropout": st.booleans(),
        "bins": st.sampled_from([0, 7]),
        "periodic": st.integers(0, 2),
        "frequency": st.sampled_from([0.1, 2.0]),
        "scale_rate": st.sampled_from([0, 3]),
        "category_size": st.integers(1, 3),
    }
)


@pytest.fixture(scope="module")
def rigs(tmp_path_factory):
    return {
        name: Rig(tmp_path_factory.mktemp("rig"), features, targets, weights=weights)
        for name, (features, targets, weights) in DATA.items()
    }


def by_autograd():
    return mock.patch.object(Cohort, "uses_kernel", False)


def counted():
    return mock.patch.object(compiled.mlp, "take_steps", wraps=compiled.mlp.take_steps)


def first_step(rig, configuration):
    """The gradient of a run's first step, and the network's buffers after it."""
    (job,) = (run.job for run in rig.start([configuration], 1))
    cohort = Cohort(rig.plan, [job], rig.dataset, Memo())
    (run,) = cohort.runs
    list(cohort.start(run))
    run.weights += 0.1 * torch.randn(len(run.weights), generator=torch.Generator().manual_seed(0))
    list(cohort.train(cohort.iteration(rig.manifest, job, run.settings, 1, None)[0], 1, 0))
    return run.gradient, dict(run.network.named_buffers())


@settings(max_examples=200, deadline=None, derandomize=True, database=None)
@given(st.sampled_from(list(DATA)), MODELS, st.sampled_from([1, 5, 32, 75]), st.data())
def test_its_gradient_is_that_of_autograd(rigs, name, model, rows, data):
    rig = rigs[name]
    keys = {"loss_weights": [0.5, 2.0][: len(rig.manifest.encoder.targets)]}
    fit = {"batch_size": rows, "steps_per_epoch": 1}
    if rig.manifest.encoder.classifies:
        keys["label_smoothing"] = data.draw(st.sampled_from([0, 0.2]))
        fit["class_weight"] = data.draw(st.sampled_from([None, {"a": 3.0}]))
    elif name != "lifetimes":
        keys["loss"] = data.draw(st.sampled_from(["mse", "mae", "huber"]))
    configuration = config(model=model, compile=keys, fit=fit)
    with counted() as kernel:
        gradient, buffers = first_step(rig, configuration)
        with by_autograd():
            expected, expected_buffers = first_step(rig, configuration)
    assert kernel.call_count == 1
    assert (gradient - expected).norm() <= 2e-5 * expected.norm()
    torch.testing.assert_close(buffers, expected_buffers)


COHORT = [
    config("Adam", model=RICH, lr=0.01, weight_decay=0.1),
    config("AdamW", model=RICH | {"dropout": 0.3}, lr=0.01, weight_decay=0.5, beta_2=0.9, eps=1e-3),
    config("AdamW", model=RICH, compile={"lr_schedule": "cosine", "ema_decay": 0.8}, lr=0.01),
    config("Adam", model=RICH, compile={"l2": 0.1, "clip_norm": 0.1, "ema_decay": 0.8}),
    config("Adam", model=RICH, lr=0.01, amsgrad=True, beta_2=0.5),
    config("SGD", model=RICH | {"dropout": 0.1}, lr=0.1, momentum=0.9),
]


def trained(rig, configs, **options):
    return [rig.weights(run) for run in rig.train(configs, 3, **options)]


def test_it_trains_as_autograd_and_torchs_optimizers_do(rigs):
    with counted() as kernel:
        ours = trained(rigs["classes"], COHORT)
        calls = kernel.call_count
        with by_autograd():
            expected = trained(rigs["classes"], COHORT)
    # An epoch is two whole batches and a short one. Three runs take the whole ones in one call.
    assert kernel.call_count == calls == 3 * (3 * 2 + 3 * 3)
    torch.testing.assert_close(ours, expected, rtol=1e-4, atol=1e-5)


def test_a_run_gets_exactly_what_it_would_alone(rigs):
    together = trained(rigs["classes"], COHORT)
    alone = [trained(rigs["classes"], [c], first_key=k)[0] for k, c in enumerate(COHORT, start=1)]
    torch.testing.assert_close(together, alone, rtol=0, atol=0)


@pytest.mark.parametrize("norm", NORMS)
def test_resuming_after_every_step_changes_nothing(rigs, monkeypatch, norm):
    model = RICH | {"norm": norm, "dropout": 0.2}
    configs = [config("AdamW", model=model, compile={"ema_decay": 0.8}, fit={"batch_size": 16})]
    straight = trained(rigs["a number"], configs)
    monkeypatch.setattr(compiled.mlp, "_STRETCH_MULTIPLY_ADDS", 0)
    with counted() as kernel:
        broken = trained(rigs["a number"], configs, seconds=0)
    assert kernel.call_count == 3 * 5
    torch.testing.assert_close(broken, straight, rtol=0, atol=0)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_a_run_that_diverges_is_found_and_harms_no_other(rigs, activation):
    model = {"activation": activation}
    wild, calm = rigs["a number"].train([config(model=model, lr=1e30), config(model=model)], 2)
    assert (wild.state.outcome, calm.state.outcome) == ("diverged", None)


@pytest.mark.parametrize("name", DATA)
def test_it_covers_all_that_a_default_search_tries(rigs, name):
    encoder = rigs[name].manifest.encoder
    family = family_named("mlp")
    schema = encoder.schema
    for grids in (
        *family.portfolio(schema),
        *family.exploration(schema),
        *family.space(schema, {}),
    ):
        for last in (0, -1):
            model = {k: v[last] if isinstance(v, list) else v for k, v in grids.model.items()}
            model.pop("frequency", None)
            network = outline(Architecture("mlp", None, model), schema)
            assert covers(network, config().settings(), encoder)


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.integers(1, 9), st.integers(16, 300), st.integers(0, 700))
def test_its_convolution_is_that_of_torch(channels, kernel, more):
    torch.manual_seed(0)
    conv = torch.nn.Conv1d(channels, channels, kernel)
    x = torch.randn(channels, kernel + more, requires_grad=True)
    slopes = torch.randn(channels, 1 + more)
    ours, expected = (
        [y, *torch.autograd.grad(y, [x, *conv.parameters()], slopes)]
        for y in (compiled.compiled_convolution(conv)(x), conv(x))
    )
    for own, theirs in zip(ours, expected, strict=True):
        assert own.shape == theirs.shape
        assert (own - theirs).norm() <= 1e-5 * theirs.norm()


def test_the_classic_signal_network_trains_with_it_as_without(tmp_path):
    rig = Rig(tmp_path, *tones(20, 400), family="signal_net")
    sizes = {"compressor_kernel_size": 4, "compressor_chunk_size": 4, "conv_kernel_size": 20}
    configs = [config("SGD", lr=0.1, model={"preset": "classic", "ff_width": 32, **sizes})]
    module = compiled.convolution
    with mock.patch.object(module, "convolve_backwards", wraps=module.convolve_backwards) as kernel:
        ours = trained(rig, configs)
        calls = kernel.call_count
        with by_autograd():
            expected = trained(rig, configs)
    assert kernel.call_count == calls > 0
    torch.testing.assert_close(ours, expected, rtol=1e-4, atol=1e-6)


def test_the_elementary_functions_are_right_to_rounding():
    @numba.njit
    def each(x):
        return elementary.exp(x), *elementary.sine_and_cosine(x), *elementary.normal_distribution(x)

    x = np.linspace(-79, 79, 20_001, dtype=np.float32)
    exp, *others = np.array([each(value) for value in x]).T
    x = x.astype(float)
    normal = scipy.stats.norm
    np.testing.assert_allclose(exp, np.exp(x), rtol=3e-7)
    expected = [np.sin(2 * np.pi * x), np.cos(2 * np.pi * x), normal.cdf(x), normal.pdf(x)]
    np.testing.assert_allclose(others, expected, rtol=0, atol=1e-6)
    assert np.isnan(each(np.float32("nan"))).all()


ENTRY = """
import numpy
from numba import types
from callee import factor
from compiling import entry_point, source_digest

def load(digest):
    def scale(x):
        _ = digest
        x[0] *= factor()
    return entry_point(scale, types.float64[::1])

scale, x = load(source_digest()), numpy.ones(1)
scale(x)
print(int(x[0]), "cached" if scale.stats.cache_hits else "compiled")
"""


def test_the_cache_is_shared_follows_every_file_and_is_not_needed(tmp_path):
    def start(factor, **variables):
        source = f"from compiling import compiled\nfactor = compiled(lambda: {factor})\n"
        (tmp_path / "callee.py").write_text(source)
        command = [sys.executable, "-B", tmp_path / "entry.py"]
        environment = os.environ | {"NUMBA_CACHE_DIR": ""} | variables
        return subprocess.check_output(command, env=environment, text=True).split()

    shutil.copy(Path(compiling.__file__), tmp_path)
    (tmp_path / "entry.py").write_text(ENTRY)
    assert [start(2), start(2), start(3)] == [["2", "compiled"], ["2", "cached"], ["3", "compiled"]]
    shutil.rmtree(tmp_path / "__pycache__")
    (tmp_path / "__pycache__").touch()  # no folder can be made here, even by root
    assert start(3, XDG_CACHE_HOME=str(tmp_path / "__pycache__")) == ["3", "compiled"]
