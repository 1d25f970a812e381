"""Ten times the readings, the rows or the sweeps, on segments with a small cache."""

from __future__ import annotations

from typing import Any

from timing import data
from timing.harness import Bench, bench, report

_OPTIMIZER = {"optimizer": "Adam", "lr": [1e-4, 1e-2, "log"]}


def run() -> None:
    with bench() as here:
        rows = data.mlp(64, 256, _OPTIMIZER) | {"automl_params": "R=3"}
        data.load_vectors(here, "few", 100_000, 64)
        data.load_vectors(here, "many", 1_000_000, 64)
        data.load_vectors(here, "small", 2_000, 64)
        short = data.load_signals(here, "short", 10, 200_000) | {"automl_params": "R=3"}
        long = data.load_signals(here, "long", 10, 2_000_000) | {"automl_params": "R=3"}
        here.restart(cache_size="20MB")
        here.fit("small", **rows)
        sweeps = [rows | {"automl_params": f"R=27, sweeps={count}"} for count in (1, 10)]
        _compare(here, "sweeps, 1 and 10", ("small", sweeps[0]), ("small", sweeps[1]))
        _compare(here, "rows, 100k and 1M", ("few", rows), ("many", rows))
        _compare(here, "readings, 10 x 200k and 10 x 2M", ("short", short), ("long", long))


def _compare(here: Bench, what: str, *sizes: tuple[str, dict[str, Any]]) -> None:
    first = 0.0
    for source, arguments in sizes:
        with here.peaks() as peaks:
            fit = here.fit(source, **arguments)
        first = first or fit.seconds
        report(what, fit.seconds, fit.score, f"{fit.seconds / first:.1f}x, peak MB {peaks}")
