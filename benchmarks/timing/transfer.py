"""Getting rows to the model and predictions back, against COPY."""

from __future__ import annotations

import functools
import subprocess
import time
from collections.abc import Callable

import numpy as np
import torch
from torch import nn

from timing import data
from timing.harness import CORES, Bench, Result, bench, in_turns, report_ratio, row_type

_FEATURES, _ROWS, _CLASSES = 10, 1_000_000, ("a", "b", "c")


def packing() -> None:
    """Ours runs from the call to its first notice, which comes once the shards are written."""
    with bench() as here:
        readings = data.load_signals(here, "parts", 100, 100_000)
        told: list[float] = []
        here.db.add_notice_handler(lambda _: told.append(time.perf_counter()))

        def ours() -> Result:
            told.clear()
            started = time.perf_counter()
            here.fit("parts", max_seconds=0, model_params_grid={"preset": "pooled"}, **readings)
            return told[0] - started, None

        def copy() -> Result:
            started = time.perf_counter()
            _copy_out(here, "SELECT * FROM parts_readings ORDER BY sample, t")
            return time.perf_counter() - started, None

        sides = {"automl_fit, until it can train": ours, "ordered binary COPY": copy}
        packing, copying = in_turns(sides).values()
    report_ratio("of COPY's time", packing / copying, "at most 2")


def prediction() -> None:
    random = np.random.default_rng(0)
    x = random.standard_normal((_FEATURES, _ROWS))
    columns = [np.arange(_ROWS, dtype=np.int32), *x]
    with bench() as here:
        names = ", ".join(f"x{index} float8" for index in range(_FEATURES))
        here.load("unlabelled", f"id int, {names}", [columns])
        here.db.execute(
            "CREATE TABLE labelled AS SELECT *, CASE WHEN x0 > 0.5 THEN 'a' WHEN x1 > 0 THEN 'b'"
            " ELSE 'c' END AS y FROM unlabelled LIMIT 2000"
        )
        here.fit("labelled", automl_params="R=3", **data.mlp(64, 32, {"optimizer": "Adam"}))
        here.timed("SELECT automl_predict('m', 'labelled', 'warm')")

        def afresh(table: str, write: Callable[[], float]) -> Result:
            here.db.execute(f"DROP TABLE IF EXISTS {table}; CHECKPOINT".encode())
            return write(), None

        call = functools.partial(here.timed, "SELECT automl_predict('m', 'unlabelled', 'ours')")
        by_hand = functools.partial(_by_hand, here, row_type(columns))
        sides = {
            "automl_predict": lambda: afresh("ours", call),
            "COPY out, torch, COPY back": lambda: afresh("theirs", by_hand),
        }
        ours, theirs = in_turns(sides).values()
    report_ratio("faster than the peer", theirs / ours, "2")


def _copy_out(here: Bench, query: str) -> bytes:
    """Through psql, which takes a COPY faster than a Python driver's row at a time."""
    psql = str(here.sandbox.installation.bindir / "psql")
    command = [psql, "-X", here.sandbox.dsn, "-c", f"COPY ({query}) TO STDOUT (FORMAT binary)"]
    return subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout


@torch.no_grad()
def _by_hand(here: Bench, kind: np.dtype) -> float:
    """The same network and the same output columns, formatted in blocks while the server loads."""
    torch.set_num_threads(CORES)
    hidden = [nn.Linear(_FEATURES, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU()]
    net = nn.Sequential(*hidden, nn.Linear(64, len(_CLASSES)), nn.Softmax(1))
    line = "%d\t%s\t%.9f\t{" + ",".join(f'"{name}":%.9f' for name in _CLASSES) + "}\n"
    started = time.perf_counter()
    rows = np.frombuffer(_copy_out(here, "TABLE unlabelled")[19:-2], kind)
    here.db.execute("CREATE TABLE theirs (id int, y text, confidence float8, probabilities jsonb)")
    with here.db.cursor().copy("COPY theirs FROM STDIN") as copy:
        for block in np.array_split(rows, 200):
            x = np.column_stack([block[f"value{i + 1}"] for i in range(_FEATURES)])
            chances = net(torch.from_numpy(x.astype(np.float32))).numpy()
            labels = np.array(_CLASSES, object)[chances.argmax(1)]
            cells = np.column_stack([block["value0"], labels, chances.max(1), chances])
            copy.write(line * len(block) % tuple(cells.ravel().tolist()))
    torch.set_num_threads(1)  # later benchmarks fork, which torch's threads do not survive
    return time.perf_counter() - started
