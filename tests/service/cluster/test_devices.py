"""Which segments start on a host with GPUs, and which work each takes. Nothing here trains."""

from types import SimpleNamespace

import pytest
import torch

from pg_automl.common.errors import InvalidParameter
from pg_automl.service.cluster import teams, workload
from pg_automl.service.cluster.devices import Hardware
from pg_automl.service.cluster.dispatcher import Dispatcher
from pg_automl.service.store import Store
from tests.service.cluster.test_dispatcher import Endless

A, B = "cuda:0", "cuda:1"


@pytest.mark.parametrize(
    ("gpus", "cores", "asked", "expected"),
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
def test_the_segments_of_a_host(monkeypatch, gpus, cores, asked, expected):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    assert Hardware(**asked).devices(cores) == expected


@pytest.mark.parametrize("asked", [{"device": "cuda"}, {"segments_per_gpu": 2}])
def test_asking_for_a_gpu_that_is_not_there(monkeypatch, asked):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    with pytest.raises(InvalidParameter, match="no GPU"):
        Hardware(**asked).devices()


class Segment:
    usable, name = True, ""

    def __init__(self, device):
        self.has_gpu, self.facts = device != "cpu", {"cache": 1, "device": device, "host": "h"}


@pytest.mark.parametrize(
    ("devices", "gpus", "networks", "trees"),
    [
        ([A, "cpu"], True, [A], ["cpu"]),
        ([A], True, [A], [A]),
        ([A, "cpu"], False, *[[A, "cpu"]] * 2),
    ],
)
def test_each_learner_goes_where_it_runs_best(
    tmp_path, monkeypatch, devices, gpus, networks, trees
):
    dispatcher = Dispatcher(SimpleNamespace(status="closed"), tmp_path, 1)
    dispatcher._proxies = dict(enumerate(map(Segment, devices)))
    monkeypatch.setattr(workload.serial, "dump", lambda _: None)
    fit = workload.Workload(Store(tmp_path), SimpleNamespace(bytes=0, shards=[]), None, gpus, [])
    dispatcher.submit(fit, [])
    for uses_gpu, expected in ((True, networks), (False, trees)):
        work = Endless()
        work.uses_gpu, fit.pending = uses_gpu, [work] * len(devices)
        takers = [proxy for proxy in dispatcher.proxies() if dispatcher._take(proxy)]
        assert [proxy.facts["device"] for proxy in takers] == expected


def test_a_team_has_one_segment_of_each_gpu():
    leader, twin, other, cpu = proxies = [*map(Segment, (A, A, B, "cpu"))]
    team = teams.Team(leader, 2, SimpleNamespace(gpus=True, closed=False))
    assert [team.wants(proxy) for proxy in (twin, other, cpu)] == [False, True, False]
    with pytest.raises(InvalidParameter, match="this fit has 2 GPUs"):
        teams.check_size(3, proxies[:3], gpus=True)
