"""The service's proxy to one segment: shipping blobs, and running one task at a time."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from distributed import Client
from distributed.comm import get_address_host

from pg_automl import __version__
from pg_automl.service.cluster import segment
from pg_automl.service.cluster.segment import Failure
from pg_automl.service.store import Store

_PIECE_BYTES = 8 << 20
"""A file travels in pieces of this size, so that neither side holds all of it in memory."""
_BLOB_NAME_LENGTH = 32
"""A blob is named by a UUID in hexadecimal."""
_POLL_SECONDS = 0.25
"""A wait for a task checks this often that the segment is still there."""

log = logging.getLogger(__name__)


class Lost(Exception):
    """The segment died, hung or left, in the middle of a task or before it."""

    def __init__(self, reason: str, during_task: bool) -> None:
        super().__init__(reason)
        self.during_task = during_task


class Spoilt(Lost):
    """The segment is alive, but its task left it unable to use its GPU."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason, during_task=True)


@dataclass(frozen=True)
class DaskTask:
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    inputs: list[str]
    """The blobs that it reads, beside its shards."""
    outputs: Callable[[Any], Iterable[str]] = lambda _: ()
    """The blobs that its result names."""
    shards: range = range(0)
    """Those that it reads wherever it runs, beside the segment's own."""


class SegmentProxy:
    def __init__(
        self, client: Client, address: str, name: str, timeout: float, across_hosts: bool = False
    ) -> None:
        self._client = client
        self._timeout = timeout
        self.address = address
        self.name = name
        self.across_hosts = across_hosts
        """The administrator lets it share batches with segments on other hosts."""
        self.state = "starting"
        self.alive = True
        self.facts: dict[str, Any] = {}
        self.remote = True
        self.received = 0
        """Bytes of shards sent to it."""
        self._held: dict[str, set[str]] = {}

    @property
    def usable(self) -> bool:
        return self.alive and self.state in ("idle", "busy")

    @property
    def host(self) -> str:
        return get_address_host(self.address)

    @property
    def has_gpu(self) -> bool:
        return bool(self.facts.get("device", "cpu") != "cpu")

    def greet(self, scratch: Path) -> None:
        try:
            self.facts = self._await(segment.greet, str(scratch), timeout=max(self._timeout, 300))
        except Lost as error:
            self.state = f"unusable: {error}"
            return
        self.remote = self.facts["root"] != str(scratch)
        theirs = self.facts["version"]
        mismatch = f"version mismatch: it has pg_automl {theirs}, and the service {__version__}"
        self.state = "idle" if theirs == __version__ else mismatch

    def ship(self, store: Store, shard_files: list[str], task: DaskTask) -> Failure | None:
        """Send what the task reads, where the segment does not share the service's folder."""
        if not self.remote:
            return None
        held = self._held.setdefault(store.name, set())
        stale = [
            name for name in held if len(name) == _BLOB_NAME_LENGTH and name not in task.inputs
        ]
        if stale:
            self.call(segment.release, self._folder(store), stale)
            held.difference_update(stale)
        for name in [segment.DESCRIPTION, *shard_files, *task.inputs]:
            if name not in held:
                failure = self._push(store, name, is_shard=name in shard_files)
                if failure:
                    return failure
            held.add(name)
        return None

    def run(self, store: Store, device: str, shard_files: list[str], task: DaskTask) -> Any:
        """Return the task's result or `Failure`. New blobs are in `store` when this returns."""
        failure = self.ship(store, shard_files, task)
        if failure:
            return failure
        held = self._held.get(store.name, set())
        result = self._await(
            segment.run, self._folder(store), device, task.function, task.arguments
        )
        if isinstance(result, Failure) and result.spoilt:
            raise Spoilt(result.text)
        if self.remote and not isinstance(result, Failure):
            for name in task.outputs(result):
                if name not in held:
                    self._pull(store, name)
                    held.add(name)
        return result

    def forget(self, store: Store) -> None:
        """Delete the fit's files there, which also stops its task."""
        self._held.pop(store.name, None)
        with contextlib.suppress(Lost):
            self.call(segment.forget, self._folder(store))

    def _folder(self, store: Store) -> str:
        return f"{self.facts['root']}/{store.name}"

    def _push(self, store: Store, name: str, is_shard: bool) -> Failure | None:
        folder = self._folder(store)
        offset = 0
        with (store.folder / name).open("rb") as file:
            piece = file.read(_PIECE_BYTES)
            while piece or not offset:  # an empty file is sent as one empty piece
                failure = self.call(segment.put_piece, folder, name, offset, piece)
                if failure:
                    return failure  # type: ignore[no-any-return]
                offset += len(piece) or 1
                if is_shard:
                    self.received += len(piece)
                piece = file.read(_PIECE_BYTES)
        return None

    def _pull(self, store: Store, name: str) -> None:
        folder = self._folder(store)
        with store.path(name).open("wb") as file:
            while True:
                piece = self.call(segment.get_piece, folder, name, file.tell(), _PIECE_BYTES)
                if file.write(piece) < _PIECE_BYTES:
                    return

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Run something short beside the segment's task, not after it."""
        try:
            replies = self._client.run(
                function, *arguments, workers=[self.address], callback_timeout=self._timeout
            )
            return replies[self.address]
        except Exception as error:
            raise Lost(f"{type(error).__name__}: {error}", during_task=False) from None

    def _await(self, function: Callable[..., Any], *arguments: Any, timeout: float = 0) -> Any:
        deadline = time.monotonic() + (timeout or self._timeout)
        future = None
        try:
            future = self._client.submit(function, *arguments, workers=[self.address], pure=False)
            # A timeout of Dask's own cancels the fetch, which all the client's callers share; at
            # the wrong moment that breaks the client for good. So only our wait times out.
            fetching = self._client.gather(future, asynchronous=True)
            loop: Any = self._client.loop
            answer = asyncio.run_coroutine_threadsafe(fetching, loop.asyncio_loop)
            # Dask leaves a task that is pinned to a dead worker waiting, so we watch for that.
            while self.alive and time.monotonic() < deadline:
                with contextlib.suppress(TimeoutError):
                    return answer.result(_POLL_SECONDS)
        except BaseException as error:  # Dask's cancellation is not an Exception
            died = type(error).__name__ == "KilledWorker"
            reason = (
                "it died, perhaps out of memory" if died else f"{type(error).__name__}: {error}"
            )
            raise Lost(reason, during_task=True) from None
        finally:
            if future is not None:
                future.release()
        if not self.alive:
            raise Lost("it died, perhaps out of memory", during_task=True)
        raise Lost(f"it did not answer in {self._timeout:g} s", during_task=True)

    def replace(self) -> None:
        """Have its supervisor start a new process, if the old one is still there."""
        self.state = "restarting"
        time.sleep(2 * _POLL_SECONDS)  # long enough to learn that it has died by itself
        if self.alive:
            try:
                self._client.restart_workers([self.address], timeout=10, raise_for_error=False)
            except Exception as error:
                log.warning("segment %s cannot be restarted: %s", self.name, error)
