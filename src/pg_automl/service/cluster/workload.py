"""One caller's work for the segments, and where its shards live."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from pg_automl.common import serial
from pg_automl.common.errors import AutomlError
from pg_automl.common.families import FAMILIES
from pg_automl.data.shards import Manifest
from pg_automl.search.plan import Plan
from pg_automl.service.cluster.proxy import DaskTask, SegmentProxy
from pg_automl.service.cluster.segment import DESCRIPTION, EAGER
from pg_automl.service.store import Store

CRASHES_BEFORE_BLAME = 3
"""A segment can be lost by chance, so work fails only after losing so many in a row."""


class Work(ABC):
    """Something to be done next on a segment. Its methods run under the dispatcher's lock."""

    shard: int | None
    """The shard that the segment must hold; None if any segment will do."""
    parked: bool = False
    """Its last task stopped half way, in the memory of `segment`, where it goes first."""
    segment: SegmentProxy | None = None
    """Where it last ran."""
    remaining: float = 0.0
    """The longest goes first, so that a round ends on all segments together."""
    uses_gpu: bool = True
    """Otherwise a fit on GPUs leaves it to the CPU segments, where there are any."""
    team: int = 1
    """How many segments should run each of its tasks together."""
    crashes: int = 0
    """Segments lost in a row while running it."""

    def can_run(self, proxy: SegmentProxy, shards: range | None) -> bool:
        """Return whether it can run there. `shards` is None for a segment that does not suit it."""
        if self.parked and self.segment and self.segment.usable:
            return proxy is self.segment
        return shards is not None and (self.shard is None or self.shard in shards)

    @abstractmethod
    def task(self, shards: Collection[int], seconds: float) -> DaskTask: ...

    @abstractmethod
    def finished(self, result: Any) -> list[Work]:
        """Take the task's result, and return what follows from it."""

    @abstractmethod
    def failed(self, reason: str) -> list[Work]:
        """Return what follows when the task has raised, or has kept killing its segment."""

    def crashed(self, reason: str) -> list[Work]:
        self.crashes += 1
        if self.crashes < CRASHES_BEFORE_BLAME:
            return [self]
        return self.failed(f"{self.crashes} segments in a row were lost on it; the last: {reason}")


class Workload:
    def __init__(
        self,
        store: Store,
        manifest: Manifest,
        plan: Plan | None,
        gpus: bool,
        proxies: Sequence[SegmentProxy],
    ) -> None:
        self.store = store
        self.manifest = manifest
        self.gpus = gpus
        fits = all(manifest.bytes <= proxy.facts["cache"] for proxy in proxies)
        self.placement = "replicated" if fits else "hopping"
        self.pending: list[Work] = []
        self.running = 0
        self.served = 0.0
        """Seconds of segment time that it has had, for sharing the segments fairly."""
        self.owner: object = self
        """The workloads of one owner divide one share between them."""
        self.error: AutomlError | None = None
        self.closed = False
        self.news: list[Any] = []
        """What its work has produced, until the caller collects it."""
        self._markers: list[str] = []
        description = {"manifest": serial.dump(manifest), "plan": serial.dump(plan)}
        description["functions"] = store.functions
        (store.folder / DESCRIPTION).write_text(json.dumps(description))

    @property
    def busy(self) -> bool:
        return bool(self.pending or self.running)

    def give_up_graphs(self) -> None:
        (self.store.folder / EAGER).touch()
        self._markers = [EAGER]

    def files_of(self, shards: Iterable[int]) -> list[str]:
        """Return the files that a segment needs for a task on these shards."""
        files = [name for index in sorted(shards) for name in self.manifest.shards[index].files]
        return files + self._markers

    def device_of(self, proxy: SegmentProxy) -> str:
        return proxy.facts["device"] if self.gpus else "cpu"

    def shards_of(
        self, proxy: SegmentProxy, proxies: Sequence[SegmentProxy], uses_gpu: bool
    ) -> range | None:
        """Return the shards that a segment holds, or None where such work is for other segments.

        It holds every shard where the data fits. Otherwise each segment has one stretch of the
        cycle, so that a cohort hops once per segment and epoch.
        """
        suited = [other for other in proxies if other.has_gpu == uses_gpu or not self.gpus]
        suited = suited or ([] if uses_gpu else list(proxies))
        count = len(self.manifest.shards)
        if proxy not in suited:
            return None
        if self.placement == "replicated":
            return range(count)
        place = suited.index(proxy)
        return range(count * place // len(suited), count * (place + 1) // len(suited))


def count_suited(proxies: Sequence[SegmentProxy], families: Iterable[str], gpus: bool) -> int:
    """Count the segments that take the work of some of these families."""
    wanted = {FAMILIES[family].gpu for family in families}
    suited = [proxy for proxy in proxies if proxy.has_gpu in wanted or not gpus]
    return len(suited or proxies)
