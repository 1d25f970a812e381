"""Searches through the real service and segments, with this program as the backend.

benchmarks/gpu.py runs it, with the device, the longest trial, and further flags for the service.
"""

from __future__ import annotations

import contextlib
import json
import os
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from sklearn.datasets import load_digits

from pg_automl.admin.service import status
from pg_automl.common.layout import Column, Layout, Preparation
from pg_automl.database.driver import Driver, announce
from pg_automl.database.preparing import prepare
from pg_automl.database.tables.outputs import model_of
from pg_automl.protocol.connection import Connection
from pg_automl.protocol.transfer import Chunk
from pg_automl.search.budget import Budget
from pg_automl.search.ledger import Ledger
from pg_automl.search.plan import Plan, SearchOptions
from timing.stock import BATCH, OPTIMIZER, stock

_SEARCH_SECONDS = 20


class Digits:
    """The stock loop's rows and split, as a backend would pack them."""

    layout = Layout((Column("x", "array"),), (Column("y", "text"),), validation=True)

    def chunks(self) -> Iterator[Chunk]:
        x, y = load_digits(return_X_y=True)
        held = np.arange(len(y)) % 5 == 0
        for part, rows in (("rows", ~held), ("validation", held)):
            buffers = [
                b"".join(map(_array_send, x[rows])),
                json.dumps(y[rows].astype(str).tolist()).encode(),
            ]
            yield Chunk(part, int(rows.sum()), ["arrays", "json"], buffers)


def _array_send(values: np.ndarray) -> bytes:
    cells = np.empty(len(values), [("size", ">i4"), ("value", ">f8")])
    cells["size"], cells["value"] = 8, values
    return struct.pack(">iiIii", 1, 0, 701, len(values), 1) + cells.tobytes()


@contextlib.contextmanager
def service(flags: list[str]) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        socket = Path(folder, "socket")
        command = [sys.executable, "-m", "pg_automl.service", "--until-stdin-closes", *flags]
        command += ["--socket", str(socket), "--scratch", folder, "--state", folder]
        with subprocess.Popen(command, stdin=subprocess.PIPE) as process:
            while not socket.exists():
                if process.poll() is not None:
                    sys.exit("The service did not start.")
                time.sleep(0.1)
            yield str(socket)


def search(socket: str, options: SearchOptions, seconds: float | None = None) -> Ledger:
    """From the first row sent to the winner's weights."""
    caller = {"pid": os.getpid(), "database": "", "role": 0}
    db: Any = SimpleNamespace(caller=caller, check_interrupts=lambda: None, notify=lambda _: None)
    draft = Plan(0, Digits.layout, Preparation("classification"), max_seconds=seconds)
    with Connection(socket) as connection:
        announce(db, connection, SimpleNamespace(schema="", name="digits"))
        driver = Driver(db, connection, Ledger(prepare(connection, Digits(), draft, options)[0]))
        driver.run(Budget(seconds, time.monotonic()))
        connection.call(model_of(driver.ledger, driver.require_winner()))
    if errors := [t.error for t in driver.ledger.of_kind("trial") if t.status == "failed"]:
        sys.exit(f"{len(errors)} trials failed; the first: {errors[0]}")
    return driver.ledger


def benchmark(socket: str, device: str, longest: int) -> None:
    model = {"depth": 2, "width": 64, "activation": "relu", "dropout": 0, "norm": "none"}
    compiled = {"optimizer_params_list": [OPTIMIZER], "lr_schedule": "constant"}
    grids = model, compiled, {"batch_size": BATCH}
    search(socket, SearchOptions(*grids, {"R": 9}))  # both sides are warm when they are timed
    stock({"lr": 1e-3, "weight_decay": 0.0}, 1, fused=True, device=device)
    started = time.perf_counter()
    ledger = search(socket, SearchOptions(*grids, {"R": longest}))
    ours, trials = time.perf_counter() - started, ledger.of_kind("trial")
    print(f"{len(trials)} trials, {sum(trial.iterations for trial in trials)} iterations")
    print(f"pg_automl: {ours:.2f} s, loss {ledger.score(ledger.leaders(1)[0]):.4f}", flush=True)
    started = time.perf_counter()
    loss = min(stock(t.config.flat(), t.iterations, fused=True, device=device) for t in trials)
    theirs = time.perf_counter() - started
    print(f"one trial at a time, with fused Adam: {theirs:.2f} s, loss {loss:.4f}")
    print(f"faster by {theirs / ours:.1f} times (the goal on a GPU is 15)", flush=True)


def main() -> None:
    device, longest, *flags = sys.argv[1:]
    torch.set_num_threads(1)
    with service(["--device", device, *flags]) as socket:
        print("segments:", *(each.device for each in status(Path(socket)).segments))
        name = torch.cuda.get_device_name() if device == "cuda" else "the CPU"
        print(f"torch {torch.__version__} on {name}")
        benchmark(socket, device, int(longest))
        ledger = search(socket, SearchOptions(), _SEARCH_SECONDS * min(int(longest) / 81, 1))
        families = sorted({str(trial.config.family) for trial in ledger.leaders()})
        print(f"a default search: {len(ledger.leaders())} trials of {', '.join(families)}")


if __name__ == "__main__":
    main()
