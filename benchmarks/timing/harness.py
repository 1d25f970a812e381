"""A sandbox to measure in, and ways to load it and watch it."""

from __future__ import annotations

import contextlib
import json
import multiprocessing
import os
import statistics
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from unittest import mock

import numpy as np
import psutil
import psycopg
from psycopg import sql

from pg_automl.admin import service
from pg_automl.admin.sandbox import Sandbox
from sandboxes import temporary_sandbox

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
_COPY_HEADER = b"PGCOPY\n\xff\r\n\0" + bytes(8)
_TURNS = 3

Result = tuple[float, float | None]
"""Seconds, and the loss reached where there is one."""


@dataclass(frozen=True)
class Fit:
    seconds: float
    score: float
    trials: list[tuple[dict[str, Any], int]]
    """Each one's parameters and iterations, the longest first."""
    placement: str

    @property
    def result(self) -> Result:
        return self.seconds, self.score


class Bench:
    def __init__(self, sandbox: Sandbox, db: psycopg.Connection[Any]) -> None:
        self.sandbox, self.db = sandbox, db

    def restart(self, cache_size: str = "", **options: Any) -> None:
        """A fresh service with other options, over the same tables."""
        self.db.close()
        self.sandbox.down()
        with mock.patch.dict(os.environ, PG_AUTOML_CACHE_SIZE=cache_size):
            self.sandbox.up(**options)
        self.db = psycopg.connect(self.sandbox.dsn, autocommit=True)

    def timed(self, query: Any) -> float:
        """From the call to its commit."""
        started = time.perf_counter()
        self.db.execute(query)
        return time.perf_counter() - started

    def fit(self, source: str, **arguments: Any) -> Fit:
        """Fit into the table `m`."""
        if self.value("SELECT to_regclass('m')"):
            self.db.execute("SELECT automl_drop('m')")
        named = sql.SQL(", ").join(
            sql.SQL("{} => {}").format(
                sql.Identifier(name), json.dumps(value) if isinstance(value, dict) else value
            )
            for name, value in ({"target": "y", "random_state": 0} | arguments).items()
        )
        seconds = self.timed(sql.SQL("SELECT automl_fit({}, 'm', {})").format(source, named))
        if error := self.value("SELECT max(error) FROM m_info WHERE status = 'failed'"):
            raise RuntimeError(f"a trial failed: {error}")
        trials = self.db.execute("SELECT params, iterations FROM m_info ORDER BY 2 DESC, mst_key")
        return Fit(
            seconds,
            self.value("SELECT min(score) FILTER (WHERE is_best) FROM m_info"),
            trials.fetchall(),
            self.value("SELECT placement FROM m_summary"),
        )

    def value(self, query: str) -> Any:
        return self.db.execute(query.encode()).fetchall()[0][0]

    def load(self, table: str, columns: str, blocks: Iterable[Sequence[np.ndarray]]) -> None:
        """Create a table of numbers, frozen and analysed as a settled table would be."""
        with self.db.transaction():
            self.db.execute(f"CREATE UNLOGGED TABLE {table} ({columns})".encode())
            statement = f"COPY {table} FROM STDIN (FORMAT binary, FREEZE)".encode()
            with self.db.cursor().copy(statement) as copy:
                copy.write(_COPY_HEADER)
                for block in blocks:
                    copy.write(copy_rows(block))
                copy.write(b"\xff\xff")
        self.db.execute(f"ANALYZE {table}".encode())

    def segment_seconds(self) -> float:
        """The processor time that the segments have had."""
        segments = service.status(self.sandbox.socket).segments
        return sum(sum(psutil.Process(segment.pid).cpu_times()[:2]) for segment in segments)

    @contextlib.contextmanager
    def peaks(self) -> Iterator[dict[str, int]]:
        """The most private memory, in MB, that the backend, the service and any segment held."""
        status = service.status(self.sandbox.socket)
        pids = [("backend", self.db.info.backend_pid), ("service", status.pid)]
        pids += [("segment", segment.pid) for segment in status.segments]
        found, done = dict.fromkeys(dict(pids), 0), threading.Event()

        def watch() -> None:
            while not done.wait(0.05):
                for name, pid in pids:
                    memory = psutil.Process(pid).memory_info()
                    found[name] = max(found[name], (memory.rss - memory.shared) // 10**6)

        watcher = threading.Thread(target=watch)
        watcher.start()
        try:
            yield found
        finally:
            done.set()
            watcher.join()


@contextlib.contextmanager
def bench(**options: Any) -> Iterator[Bench]:
    with temporary_sandbox(**options) as sandbox:
        yield Bench(sandbox, psycopg.connect(sandbox.dsn, autocommit=True))


def in_turns(sides: Mapping[str, Callable[[], Result]]) -> dict[str, float]:
    """Report each side's median seconds, and return them. The sides take turns, because a shared
    machine's speed drifts by more than many of the differences between them."""
    turns = [[side() for side in sides.values()] for _ in range(_TURNS)]
    medians = {}
    for name, results in zip(sides, zip(*turns, strict=True), strict=True):
        times = [seconds for seconds, _ in results]
        medians[name] = statistics.median(times)
        report(name, medians[name], results[0][1], f"from {min(times):.2f} to {max(times):.2f}")
    return medians


def row_type(columns: Sequence[np.ndarray]) -> np.dtype:
    """One row of a binary COPY. A column with a second dimension is a `real[]`."""
    fields: list[Any] = [("count", ">i2")]
    for index, column in enumerate(columns):
        kind: Any = column.dtype.newbyteorder(">")
        if column.ndim == 2:
            kind = [("head", ">i4", 5), ("cells", [("size", ">i4"), ("v", ">f4")], column.shape[1])]
        fields += [(f"size{index}", ">i4"), (f"value{index}", kind)]
    return np.dtype(fields)


def copy_rows(columns: Sequence[np.ndarray]) -> bytes:
    rows = np.empty(len(columns[0]), row_type(columns))
    rows["count"] = len(columns)
    for index, column in enumerate(columns):
        values = rows[f"value{index}"]
        rows[f"size{index}"] = rows.dtype[f"value{index}"].itemsize
        if column.ndim == 2:
            values["head"] = (1, 0, 700, column.shape[1], 1)
            values["cells"]["size"], values["cells"]["v"] = 4, column
        else:
            values[:] = column
    return rows.tobytes()


def on_every_core(
    train: Callable[..., float], trials: Sequence[Any], warm_up: Any
) -> tuple[float, float]:
    """A peer's seconds and best loss. Its processes have the data, and are warm, beforehand."""
    context = multiprocessing.get_context("fork")
    ready = context.Barrier(CORES + 1)

    def prepare() -> None:
        train(*warm_up)
        ready.wait()

    with context.Pool(CORES, prepare) as pool:
        ready.wait(600)
        started = time.perf_counter()
        losses = pool.starmap(train, trials, chunksize=1)
        return time.perf_counter() - started, min(losses)


def report(what: str, seconds: float, loss: float | None = None, note: str = "") -> None:
    shown = "" if loss is None else f"loss {loss:.4f}"
    print(f"  {what:<44}{seconds:8.2f} s  {shown:<13}{note}", flush=True)


def report_ratio(what: str, ratio: float, goal: str = "") -> None:
    print(f"  {what:<44}{ratio:8.2f} x  {goal and 'goal: ' + goal}", flush=True)
