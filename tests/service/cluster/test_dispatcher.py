import itertools
from types import SimpleNamespace

from pg_automl.service.cluster import dispatcher
from pg_automl.service.cluster.dispatcher import Dispatcher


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
