"""Real segments on a real GPU: their memory, their arithmetic, and faults that spoil a process."""

import os
import time

import pytest
import torch

from pg_automl.models.batch import Batch
from pg_automl.service.cluster import launch, tls
from pg_automl.service.cluster.devices import Hardware
from pg_automl.service.cluster.dispatcher import Dispatcher
from pg_automl.service.cluster.workload import Workload
from pg_automl.service.store import Store
from pg_automl.training.graphs import StepGraph, can_capture
from tests.service.cluster.test_spoilt_gpu import Once
from tests.support.recipes import classes_rig

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU with CUDA"),
]
PATIENCE = 120


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("scratch")


@pytest.fixture(scope="module")
def dispatcher(scratch):
    """With two segments on the first GPU."""
    launch.configure()
    security = tls.security(tls.Authority(scratch).issue())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.cuda, "device_count", lambda: 1)
        nannies = launch.nannies("", Hardware(2, "cuda", 2), None, scratch, security)
    with launch.start(nannies, None, security) as client:
        yield Dispatcher(client, scratch, PATIENCE)
        client.cluster.close()


@pytest.fixture
def on_a_segment(dispatcher, scratch, tmp_path):
    """Runs a function as the one task of a fit, and gives its result or its failure."""
    manifest = classes_rig(tmp_path).manifest

    def run(function, *arguments):
        deadline = time.monotonic() + PATIENCE
        while [proxy.state for proxy in dispatcher.proxies()] != ["idle", "idle"]:
            assert time.monotonic() < deadline, "the segments did not come"
            time.sleep(0.1)
        fit = Workload(Store(scratch), manifest, None, True, [])
        dispatcher.submit(fit, [Once(fit, function, *arguments)])
        [result], _ = dispatcher.collect(fit, PATIENCE)
        dispatcher.withdraw(fit)
        return result

    return run


def allocate(context, share):
    total = torch.cuda.get_device_properties().total_memory
    torch.empty(int(share * total), dtype=torch.uint8, device="cuda")
    return torch.cuda.memory_reserved() / total


def test_a_segment_keeps_to_its_share_of_memory_and_frees_it_after_a_fit(on_a_segment, dispatcher):
    assert "OutOfMemoryError" in on_a_segment(allocate, 0.55)
    assert on_a_segment(allocate, 0.2) >= 0.2
    assert max(proxy.call(torch.cuda.memory_reserved) for proxy in dispatcher.proxies()) < 1 << 28


def error_of_a_convolution(context):
    layer = torch.nn.Conv2d(64, 64, 3)
    images = torch.randn(32, 64, 32, 32)
    expected = layer(images)
    return (layer.cuda()(images.cuda()).cpu() - expected).abs().max().item()


def test_a_convolution_is_as_exact_as_on_the_cpu(on_a_segment):
    assert on_a_segment(error_of_a_convolution) < 5e-5


def step_that_reads_back(context, marker):
    if can_capture(torch.device("cuda")):
        marker.write_text(str(os.getpid()))
        rows = torch.ones(1, 1, device="cuda")
        graph = StepGraph(lambda _: torch.rand_like(rows).item(), torch.cuda.manual_seed, [rows])
        graph(Batch(rows, rows.long()), 0)
    return os.getpid(), torch.rand(1, device="cuda").item()


def read_out_of_bounds_once(context, marker):
    if not marker.exists():
        marker.write_text(str(os.getpid()))
        torch.ones(1, device="cuda")[torch.tensor([9], device="cuda")].item()
    return os.getpid(), torch.rand(1, device="cuda").item()


@pytest.mark.parametrize("task", [step_that_reads_back, read_out_of_bounds_once])
def test_work_goes_on_in_another_process(on_a_segment, dispatcher, tmp_path, task):
    marker = tmp_path / "spoilt"
    finisher, drawn = on_a_segment(task, marker)
    assert 0 <= drawn < 1
    assert on_a_segment(error_of_a_convolution) < 5e-5
    spoilt = int(marker.read_text())
    assert spoilt not in [finisher, *(proxy.facts["pid"] for proxy in dispatcher.proxies())]
