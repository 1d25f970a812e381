"""Which segments start on a host with GPUs, and which work each takes. Nothing here trains."""

import functools
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch

from pg_automl.common.errors import InvalidParameter
from pg_automl.service.cluster import gpus, launch, teams, workload
from pg_automl.service.cluster.devices import Hardware, memory_limits
from pg_automl.service.cluster.dispatcher import Dispatcher
from pg_automl.service.cluster.memory import LEAST_BYTES, USUAL_BYTES
from pg_automl.service.store import Store
from tests.service.cluster.test_dispatcher import Endless

A, B = "cuda:0", "cuda:1"


@pytest.mark.parametrize(
    ("count", "cores", "asked", "expected"),
    [
        (0, 2, {}, ["cpu", "cpu"]),
        (1, 4, {}, [A, A, "cpu", "cpu"]),
        (1, 2, {}, [A, "cpu"]),
        (2, 1, {}, [A, B]),
        (2, 8, {"segments": 3}, [A, B, A]),
        (1, 2, {"segments_per_gpu": 3, "device": "cuda"}, [A, A, A]),
        (2, 2, {"device": "cpu"}, ["cpu", "cpu"]),
    ],
)
def test_the_segments_of_a_host(monkeypatch, count, cores, asked, expected):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: count)
    monkeypatch.setattr(gpus, "probe", dict.fromkeys)
    assert Hardware(**asked).devices(cores, memory=10**12) == expected


@pytest.mark.parametrize(("memory", "expected"), [(0.5, 1), (3.9, 3), (100, 64)])
def test_a_host_short_of_memory_starts_fewer_segments_and_not_smaller_ones(memory, expected):
    memory = int(memory * USUAL_BYTES)
    devices = Hardware(device="cpu").devices(64, memory)
    assert len(devices) == expected
    assert min(memory_limits(devices, memory)) >= (USUAL_BYTES if expected > 1 else LEAST_BYTES)


def test_the_least_memory_is_above_what_a_new_segment_takes():
    program = f"import os, psutil, {', '.join(launch._PRELOADED)}\n"
    program += "os.wait() if os.fork() else print(psutil.Process().memory_info().rss)"
    assert int(subprocess.check_output([sys.executable, "-c", program])) < LEAST_BYTES


def test_a_gpu_that_is_listed_but_cannot_run(monkeypatch, caplog):
    """The process that tries it has no such GPU."""
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(gpus, "probe", functools.cache(gpus.probe.__wrapped__))
    assert Hardware().devices(2, memory=10**12) == ["cpu", "cpu"]
    assert "cuda:0 cannot run torch" in caplog.text
    with pytest.raises(InvalidParameter, match="cannot run on cuda:0"):
        Hardware(device="cuda").devices()


@pytest.mark.parametrize("asked", [{"device": "cuda"}, {"segments_per_gpu": 2}])
def test_asking_for_a_gpu_that_is_not_there(monkeypatch, asked):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    with pytest.raises(InvalidParameter, match="no GPU"):
        Hardware(**asked).devices()


class Segment:
    usable, name = True, ""

    def __init__(self, device, host="h", across_hosts=False):
        self.has_gpu = device != "cpu"
        self.facts = {"cache": 1, "device": device, "host": host}
        self.host = host
        self.across_hosts = across_hosts


@pytest.mark.parametrize(
    ("devices", "on_gpus", "networks", "trees"),
    [
        ([A, "cpu"], True, [A], ["cpu"]),
        ([A], True, [A], [A]),
        ([A, "cpu"], False, *[[A, "cpu"]] * 2),
    ],
)
def test_each_learner_goes_where_it_runs_best(
    tmp_path, monkeypatch, devices, on_gpus, networks, trees
):
    dispatcher = Dispatcher(SimpleNamespace(status="closed"), tmp_path, 1)
    dispatcher._proxies = dict(enumerate(map(Segment, devices)))
    monkeypatch.setattr(workload.serial, "dump", lambda _: None)
    fit = workload.Workload(Store(tmp_path), SimpleNamespace(bytes=0, shards=[]), None, on_gpus, [])
    dispatcher.submit(fit, [])
    for uses_gpu, expected in ((True, networks), (False, trees)):
        work = Endless()
        work.uses_gpu, fit.pending = uses_gpu, [work] * len(devices)
        takers = [proxy for proxy in dispatcher.proxies() if dispatcher._take(proxy)]
        assert [proxy.facts["device"] for proxy in takers] == expected


@pytest.mark.parametrize(
    ("devices", "families", "on_gpus", "expected"),
    [
        ([A, A, "cpu", "cpu", "cpu"], ["mlp"], True, 2),
        ([A, A, "cpu", "cpu", "cpu"], ["trees"], True, 3),
        ([A, A, "cpu", "cpu", "cpu"], ["trees", "mlp"], True, 5),
        ([A, A, "cpu", "cpu", "cpu"], ["mlp"], False, 5),
        ([A, A], ["trees"], True, 2),
    ],
)
def test_a_plan_counts_the_segments_that_its_families_run_on(devices, families, on_gpus, expected):
    assert workload.count_suited([*map(Segment, devices)], families, on_gpus) == expected


def test_a_team_has_one_segment_of_each_gpu():
    leader, twin, other, cpu = proxies = [*map(Segment, (A, A, B, "cpu"))]
    team = teams.Team(leader, 2, SimpleNamespace(gpus=True, closed=False))
    assert [team.wants(proxy) for proxy in (twin, other, cpu)] == [False, True, False]
    with pytest.raises(InvalidParameter, match="this fit has 2 GPUs"):
        teams.check_size(3, proxies[:3], gpus=True)


@pytest.mark.parametrize("allowed", [False, True])
def test_a_team_leaves_its_host_only_where_that_is_allowed(allowed):
    alone, first, second = proxies = [Segment("cpu", host, allowed) for host in "abb"]
    team = teams.Team(first, 3, SimpleNamespace(gpus=False, closed=False))
    assert [team.wants(proxy) for proxy in (second, alone)] == [True, allowed]
    assert [teams.can_lead(proxy, 2, proxies, False) for proxy in (first, alone)] == [True, allowed]
    if allowed:
        teams.check_size(3, proxies, gpus=False)
    else:
        with pytest.raises(InvalidParameter, match="no host has more than 2 segments"):
            teams.check_size(3, proxies, gpus=False)
