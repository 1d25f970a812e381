"""Deciding which work meets which segment next, and redoing what a lost segment was doing."""

from __future__ import annotations

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from distributed import Client

from pg_automl.common.errors import AutomlError, InvalidParameter, Unavailable
from pg_automl.service.cluster.proxy import DaskTask, Lost, SegmentProxy, Spoilt
from pg_automl.service.cluster.segment import Failure
from pg_automl.service.cluster.teams import Team, can_lead
from pg_automl.service.cluster.workload import Work, Workload
from pg_automl.service.store import disk_full

_WATCH_SECONDS = 0.25
"""The scheduler is asked this often which segments there are."""
_SLICE_SECONDS = 1.0
"""A task runs about this long, so that its round trip of about 10 ms costs little."""
_SHARED_SLICE_SECONDS = 0.25
"""Tasks are shorter while several workloads compete, since none can pre-empt another."""
_HEAD_START_SECONDS = 2.0
"""A new workload starts at most so much segment time behind the least served of the others."""
_PATIENCE_SECONDS = 120.0
"""How long work waits when it has no segment: one that is being replaced comes back in this."""
_SILENCE_SECONDS = 30.0
"""How long the segments are believed to be there while the scheduler does not answer."""

log = logging.getLogger(__name__)


class Dispatcher:
    def __init__(
        self, client: Client, scratch: Path, task_timeout: float, across_hosts: bool = False
    ) -> None:
        """With `across_hosts`, a `data_parallel` team may have segments of several hosts."""
        self._client = client
        self._scratch = scratch
        self._task_timeout = task_timeout
        self._across_hosts = across_hosts
        self.changed = threading.Condition()
        """Guards proxies, workloads and their work."""
        self._proxies: dict[str, SegmentProxy] = {}
        self._workloads: list[Workload] = []
        self._gathering: Team | None = None
        """One at a time, which every free segment joins, so that no two wait for each other."""
        self._last_lost = -_PATIENCE_SECONDS
        self.disconnected = threading.Event()
        threading.Thread(target=self._watch, name="membership", daemon=True).start()

    def proxies(self) -> list[SegmentProxy]:
        with self.changed:
            return sorted(self._proxies.values(), key=lambda proxy: (len(proxy.name), proxy.name))

    def segments_for(
        self, use_gpus: bool | None, check: Callable[[], None]
    ) -> tuple[list[SegmentProxy], bool]:
        """Return the segments for new work, and whether it runs on their GPUs."""
        proxies = self._usable()
        while not proxies:
            self._require_segments()
            check()
            time.sleep(_WATCH_SECONDS)
            proxies = self._usable()
        with_gpus = [proxy for proxy in proxies if proxy.has_gpu]
        if use_gpus and not with_gpus:
            raise InvalidParameter(
                "use_gpus is true, but no segment has a GPU",
                "Leave use_gpus NULL to use GPUs only where there are any. See automl_segments.",
            )
        return (with_gpus, True) if with_gpus and use_gpus is not False else (proxies, False)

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
        """Wait up to `seconds` for news. Return it, and whether work is outstanding."""
        with self.changed:
            self.changed.wait_for(
                lambda: workload.news or workload.error or not workload.busy, seconds
            )
            if workload.error:
                raise workload.error
            if workload.busy and not any(
                proxy.has_gpu or not workload.gpus for proxy in self._usable()
            ):
                self._require_segments()
            news = workload.news
            workload.news = []
            return news, workload.busy

    def withdraw(self, workload: Workload) -> None:
        with self.changed:
            workload.closed = True
            workload.pending = []
            if workload in self._workloads:
                self._workloads.remove(workload)
        for proxy in self._usable():
            proxy.forget(workload.store)

    def _usable(self) -> list[SegmentProxy]:
        return [proxy for proxy in self.proxies() if proxy.usable]

    def _require_segments(self) -> None:
        """Raise unless a segment is on its way."""
        proxies = self.proxies()
        starting = any(proxy.state == "starting" for proxy in proxies)
        if not starting and time.monotonic() > self._last_lost + _PATIENCE_SECONDS:
            reasons = "; ".join(f"segment {proxy.name}: {proxy.state}" for proxy in proxies)
            because = f": {reasons}" if reasons else ""
            raise Unavailable(
                f"no segment can do the work{because}",
                "See automl_segments. Join one with `pg-automl worker`, or restart the service.",
            )

    def _watch(self) -> None:
        workers: dict[str, Any] = {}
        answered = time.monotonic()
        while self._client.status in ("running", "connecting"):
            try:
                workers = self._client.scheduler_info(n_workers=-1)["workers"]
                answered = time.monotonic()
            except Exception as error:
                log.warning("the scheduler does not answer: %s", error)
                if time.monotonic() > answered + _SILENCE_SECONDS:
                    workers = {}
            with self.changed:
                for address in self._proxies.keys() - workers.keys():
                    self._proxies.pop(address).alive = False
                    self._last_lost = time.monotonic()
                    self.changed.notify_all()
                for address in workers.keys() - self._proxies.keys():
                    name = str(workers[address]["name"])
                    proxy = SegmentProxy(
                        self._client, address, name, self._task_timeout, self._across_hosts
                    )
                    self._proxies[address] = proxy
                    threading.Thread(
                        target=self._serve, args=[proxy], name=name, daemon=True
                    ).start()
            time.sleep(_WATCH_SECONDS)
        self.disconnected.set()

    def _serve(self, proxy: SegmentProxy) -> None:
        proxy.greet(self._scratch)
        log.info("segment %s: %s", proxy.name, proxy.state)
        while proxy.usable:
            with self.changed:
                proxy.state = "idle"
                taken = None
                team = self._gathering
                if team and team.wants(proxy):
                    self._help(proxy, team)
                else:
                    taken = self._take(proxy)
                    if taken:
                        proxy.state = "busy"
                    else:
                        self.changed.wait(1)
            if taken:
                self._run(proxy, *taken)
            if proxy.state == "lost":
                proxy.replace()
                if proxy.alive:  # nobody supervises it, so see whether it has come round
                    proxy.greet(self._scratch)

    def _help(self, proxy: SegmentProxy, team: Team) -> None:
        """Join the team until it disbands. The leader's thread runs every member's task."""
        proxy.state = "busy"
        team.members.append(proxy)
        self.changed.notify_all()
        self.changed.wait_for(lambda: team.disbanded)

    def _take(self, proxy: SegmentProxy) -> tuple[Workload, Work, range, DaskTask] | None:
        """Take the longest work that can run here, from the workload that has had least time."""
        proxies = self._usable()
        seconds = _SLICE_SECONDS if len(self._workloads) < 2 else _SHARED_SLICE_SECONDS
        for workload in sorted(self._workloads, key=lambda workload: workload.served):
            if workload.error:
                continue
            held = {gpu: workload.shards_of(proxy, proxies, gpu) for gpu in (False, True)}
            ready = [work for work in workload.pending if work.can_run(proxy, held[work.uses_gpu])]
            ready = [work for work in ready if self._can_start(work, proxy, workload)]
            if ready:
                work = max(ready, key=lambda work: (work.parked, work.remaining))
                work.segment = proxy
                shards = held[work.uses_gpu] or range(0)
                workload.pending.remove(work)
                workload.running += 1
                if work.team > 1:
                    self._gathering = Team(proxy, work.team, workload)
                    self.changed.notify_all()
                return workload, work, shards, work.task(shards, seconds)
        return None

    def _can_start(self, work: Work, proxy: SegmentProxy, workload: Workload) -> bool:
        if work.team == 1:
            return True
        return not self._gathering and can_lead(proxy, work.team, self._usable(), workload.gpus)

    def _gather(self) -> Team:
        """Wait for the rest of the team. It goes ahead short where segments have been lost."""
        with self.changed:
            team = self._gathering
            assert team
            while any(map(team.wants, self._usable())):
                self.changed.wait(_WATCH_SECONDS)
            self._gathering = None
            self.changed.notify_all()
            return team

    def _run(
        self, proxy: SegmentProxy, workload: Workload, work: Work, shards: range, task: DaskTask
    ) -> None:
        team = self._gather() if work.team > 1 else None
        members = team.members if team else [proxy]
        files = workload.files_of({*shards, *task.shards})
        started = time.monotonic()
        try:
            if team:
                outcome = team.run(files, task, self._task_timeout)
            else:
                outcome = proxy.run(workload.store, workload.device_of(proxy), files, task)
        except Lost as lost:
            proxy.state = proxy.state if team else "lost"
            names = ", ".join(member.name for member in members if member.state == "lost")
            log.warning("segment %s was lost: %s", names, lost)
            outcome = lost
            self._last_lost = time.monotonic()
            if isinstance(lost, Spoilt):
                with contextlib.suppress(OSError):  # the fit may have ended meanwhile
                    workload.give_up_graphs()
        except Exception as error:
            outcome = Failure(repr(error), disk_full(error, "the service"))
        with self.changed:
            sharing = sum(w.busy and w.owner == workload.owner for w in self._workloads)
            workload.served += (time.monotonic() - started) * sharing * len(members)
            workload.running -= 1
            try:
                workload.pending += [] if workload.closed else _follow(work, outcome)
            except AutomlError as error:
                workload.error = error
            if team:
                team.disbanded = True
            self.changed.notify_all()
        for member in members:
            if workload.closed and member.usable:
                member.forget(workload.store)  # again, as shipping may have made its folder anew


def _follow(work: Work, outcome: Any) -> list[Work]:
    """Return the work that follows from a task's result, its failure, or its segment's loss."""
    work.parked = False
    if isinstance(outcome, Lost):
        return work.crashed(str(outcome)) if outcome.during_task else [work]
    if not isinstance(outcome, Failure):
        return work.finished(outcome)
    if outcome.fatal:
        raise outcome.fatal
    return work.failed(outcome.text)
