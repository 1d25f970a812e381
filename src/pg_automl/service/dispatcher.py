"""Deciding which work meets which segment next, and redoing what a lost segment was doing."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from distributed import Client

from pg_automl.core.errors import AutomlError, InvalidParameter, Unavailable
from pg_automl.service.link import Link, Lost, Task
from pg_automl.service.segment import Failure
from pg_automl.service.store import disk_full
from pg_automl.service.workload import Work, Workload

_WATCH_SECONDS = 0.25
_TURN_SECONDS, _SHARED_TURN_SECONDS = 1.5, 0.3
_HEAD_START_SECONDS = 2.0
_PATIENCE_SECONDS = 120.0
"""How long work waits when it has no segment: one that is being replaced comes back in this."""

log = logging.getLogger(__name__)


class Dispatcher:
    def __init__(self, client: Client, scratch: Path, task_timeout: float) -> None:
        self._client, self._scratch, self._task_timeout = client, scratch, task_timeout
        self.changed = threading.Condition()
        """Guards links, workloads and their work."""
        self._links: dict[str, Link] = {}
        self._workloads: list[Workload] = []
        self._last_lost = -_PATIENCE_SECONDS
        self.disconnected = threading.Event()
        threading.Thread(target=self._watch, name="membership", daemon=True).start()

    def links(self) -> list[Link]:
        with self.changed:
            return sorted(self._links.values(), key=lambda link: (len(link.name), link.name))

    def team(self, use_gpus: bool | None, check: Callable[[], None]) -> tuple[list[Link], bool]:
        """The segments for new work, and whether it runs on their GPUs."""
        while not (links := self._usable()):
            self._require_segments()
            check()
            time.sleep(_WATCH_SECONDS)
        with_gpus = [link for link in links if link.has_gpu]
        if use_gpus and not with_gpus:
            raise InvalidParameter(
                "use_gpus is true, but no segment has a GPU",
                "Leave use_gpus NULL to use GPUs only where there are any. See automl_segments.",
            )
        return (with_gpus, True) if with_gpus and use_gpus is not False else (links, False)

    def submit(self, workload: Workload, work: Iterable[Work]) -> None:
        with self.changed:
            if workload not in self._workloads:
                self._workloads.append(workload)
            # A newcomer goes first for a while, but not until it has had all that others had.
            others = [w.served for w in self._workloads if w.busy and w is not workload]
            workload.served = max(workload.served, min(others, default=0) - _HEAD_START_SECONDS)
            workload.pending += work
            self.changed.notify_all()

    def collect(self, workload: Workload, seconds: float) -> tuple[list[Any], bool]:
        """What is new, waiting up to `seconds` for something; and whether work is outstanding."""
        with self.changed:
            self.changed.wait_for(
                lambda: workload.news or workload.error or not workload.busy, seconds
            )
            if workload.error:
                raise workload.error
            if workload.busy and not any(link.has_gpu >= workload.gpus for link in self._usable()):
                self._require_segments()
            news, workload.news = workload.news, []
            return news, workload.busy

    def withdraw(self, workload: Workload) -> None:
        with self.changed:
            workload.closed, workload.pending = True, []
            if workload in self._workloads:
                self._workloads.remove(workload)
        for link in self._usable():
            link.forget(workload.store)

    def _usable(self) -> list[Link]:
        return [link for link in self.links() if link.usable]

    def _require_segments(self) -> None:
        """Raise unless a segment is on its way."""
        links = self.links()
        starting = any(link.state == "starting" for link in links)
        if not starting and time.monotonic() > self._last_lost + _PATIENCE_SECONDS:
            reasons = "; ".join(f"segment {link.name}: {link.state}" for link in links)
            raise Unavailable(
                f"no segment can do the work{': ' * bool(reasons)}{reasons}",
                "See automl_segments. Join one with `pg-automl worker`, or restart the service.",
            )

    def _watch(self) -> None:
        while self._client.status in ("running", "connecting"):
            try:
                workers = self._client.scheduler_info(n_workers=-1)["workers"]
            except Exception as error:
                log.warning("the scheduler does not answer: %s", error)
                workers = {}
            with self.changed:
                for address in self._links.keys() - workers.keys():
                    self._links.pop(address).alive = False
                    self._last_lost = time.monotonic()
                    self.changed.notify_all()
                for address in workers.keys() - self._links.keys():
                    name = str(workers[address]["name"])
                    link = Link(self._client, address, name, self._task_timeout)
                    self._links[address] = link
                    threading.Thread(
                        target=self._serve, args=[link], name=name, daemon=True
                    ).start()
            time.sleep(_WATCH_SECONDS)
        self.disconnected.set()

    def _serve(self, link: Link) -> None:
        link.greet(self._scratch)
        log.info("segment %s: %s", link.name, link.state)
        while link.usable:
            with self.changed:
                link.state = "idle"
                if not (taken := self._take(link)):
                    self.changed.wait(1)
                    continue
                link.state = "busy"
            self._run(link, *taken)
            if link.state == "lost":
                link.replace()
                if link.alive:  # nobody supervises it, so see whether it has come round
                    link.greet(self._scratch)

    def _take(self, link: Link) -> tuple[Workload, Work, range, Task] | None:
        """The longest work that can run here, of the workload that has had the least."""
        links = self._usable()
        seconds = _TURN_SECONDS if len(self._workloads) < 2 else _SHARED_TURN_SECONDS
        for workload in sorted(self._workloads, key=lambda workload: workload.served):
            shards = workload.shards_of(link, links)
            ready = [work for work in workload.pending if work.shard in shards]
            if ready and not workload.error:
                work = max(ready, key=lambda work: work.remaining)
                workload.pending.remove(work)
                workload.running += 1
                return workload, work, shards, work.task(shards, seconds)
        return None

    def _run(self, link: Link, workload: Workload, work: Work, shards: range, task: Task) -> None:
        device = link.facts["device"] if workload.gpus else "cpu"
        files = [name for index in shards for name in workload.manifest.shards[index].files]
        started = time.monotonic()
        try:
            outcome = link.run(workload.store, device, files, task)
        except Lost as lost:
            log.warning("segment %s was lost: %s", link.name, lost)
            outcome, link.state, self._last_lost = lost, "lost", time.monotonic()
        except Exception as error:
            outcome = Failure(repr(error), disk_full(error, "the service"))
        with self.changed:
            workload.running -= 1
            workload.served += time.monotonic() - started
            try:
                workload.pending += [] if workload.closed else _follow(work, outcome)
            except AutomlError as error:
                workload.error = error
            self.changed.notify_all()
        if workload.closed and link.usable:
            link.forget(workload.store)  # again, as shipping may have made its folder anew


def _follow(work: Work, outcome: Any) -> list[Work]:
    if isinstance(outcome, Lost):
        return work.crashed(str(outcome)) if outcome.during_task else [work]
    if not isinstance(outcome, Failure):
        return work.finished(outcome)
    if outcome.fatal:
        raise outcome.fatal
    return work.failed(outcome.text)
