"""What a segment does when a task spoils its GPU. The faults are made up; `test_on_cuda.py` has
real ones."""

from types import SimpleNamespace

import pytest

from pg_automl.service.cluster import segment, workload
from pg_automl.service.cluster.dispatcher import Dispatcher
from pg_automl.service.cluster.proxy import DaskTask, SegmentProxy
from pg_automl.service.store import Store
from pg_automl.training.graphs import CaptureFailed, StepGraph


class Once(workload.Work):
    """One task, whose result or failure becomes the workload's news."""

    shard = None

    def __init__(self, fit, function, *arguments):
        self._fit = fit
        self._task = DaskTask(function, arguments, [])

    def task(self, shards, seconds):
        return self._task

    def finished(self, result):
        self._fit.news.append(result)
        return []

    failed = finished


@pytest.mark.parametrize(
    ("error", "fault", "replaced"),
    [
        (CaptureFailed("not permitted"), None, True),
        (RuntimeError("an illegal memory access"), "an illegal memory access", True),
        (RuntimeError("shapes differ"), None, False),
    ],
)
def test_a_spoilt_segment_is_replaced_and_the_work_goes_on_eagerly(
    tmp_path, monkeypatch, error, fault, replaced
):
    def fails_with_graphs(context):
        if StepGraph.allowed:
            raise error
        return "done"

    functions = segment.CustomFunctions({})
    monkeypatch.setattr(StepGraph, "allowed", True)
    monkeypatch.setattr(segment, "_context", lambda *_: SimpleNamespace(functions=functions))
    monkeypatch.setattr(segment, "get_worker", lambda: SimpleNamespace(name="0"))
    monkeypatch.setattr(segment, "fault_of", lambda _: fault)
    monkeypatch.setattr(workload.serial, "dump", lambda _: None)
    proxy = SegmentProxy(None, "tls://127.0.0.1:1", "0", 1)
    proxy.facts = {"device": "cuda:0", "root": tmp_path}
    proxy.remote = False
    proxy._await = lambda function, *arguments: function(*arguments)
    dispatcher = Dispatcher(SimpleNamespace(status="closed"), tmp_path, 1)
    dispatcher._proxies = {"": proxy}
    fit = workload.Workload(Store(tmp_path), SimpleNamespace(shards=[]), None, True, [])
    dispatcher.submit(fit, [Once(fit, fails_with_graphs)])

    states = []
    while fit.pending:
        proxy.state = "idle"
        dispatcher._run(proxy, *dispatcher._take(proxy))
        states.append(proxy.state)
    assert states == (["lost", "idle"] if replaced else ["idle"])
    assert fit.news == ["done" if replaced else "RuntimeError: shapes differ"]
