import collections
import itertools
from types import SimpleNamespace

import pytest

from pg_automl.service.cluster import dispatcher, workload
from pg_automl.service.cluster.dispatcher import Dispatcher
from pg_automl.service.store import Store


class Endless(workload.Work):
    shard = None

    def task(self, shards, seconds):
        return SimpleNamespace(shards=())

    def finished(self, result):
        return [self]

    failed = finished


def test_a_failed_poll_of_the_scheduler_drops_no_segment(tmp_path, monkeypatch):
    served, polls = [], itertools.count()

    def scheduler_info(n_workers):
        if (poll := next(polls)) == 1:
            raise TimeoutError
        if poll == 3:
            client.status = "closed"
        return {"workers": {"address": {"name": 0}}}

    monkeypatch.setattr(dispatcher, "_WATCH_SECONDS", 0.01)
    monkeypatch.setattr(Dispatcher, "_serve", lambda _, proxy: served.append(proxy))
    client = SimpleNamespace(status="running", scheduler_info=scheduler_info)
    watched = Dispatcher(client, tmp_path, 1)
    assert watched.disconnected.wait(30)
    assert served == watched.proxies() and served[0].alive


def test_an_owner_with_many_fits_gets_no_more_than_one_with_one(tmp_path, monkeypatch):
    """On one segment, where every turn takes a second."""
    clock, turns = itertools.count(), collections.Counter()
    shared = Dispatcher(SimpleNamespace(status="closed"), tmp_path, 1)
    assert shared.disconnected.wait(30)
    monkeypatch.setattr(dispatcher, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    proxy = SimpleNamespace(has_gpu=False, facts={"cache": 1}, run=lambda *_: None)
    manifest = SimpleNamespace(bytes=0, shards=[])
    monkeypatch.setattr(workload.serial, "dump", lambda _: None)
    for number, owner in enumerate("aaab"):
        fit = workload.Workload(Store(tmp_path), manifest, None, False, [proxy])
        fit.owner, fit.number = owner, number
        shared.submit(fit, [Endless()])
    monkeypatch.setattr(shared, "_usable", lambda: [proxy])
    for _ in range(600):
        taken = shared._take(proxy)
        turns[taken[0].number] += 1
        shared._run(proxy, *taken)
    assert turns == pytest.approx({0: 100, 1: 100, 2: 100, 3: 300}, abs=3)
