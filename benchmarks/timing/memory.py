"""Data larger than the segments' memory."""

from __future__ import annotations

from typing import Any

from timing import data
from timing.harness import Bench, bench, report


def large_table() -> None:
    with bench(segments=1, memory_limit="700MB") as here:
        data.load_vectors(here, "images", 900_000, 784)
        arguments = data.mlp(64, 256, {"optimizer": "Adam", "lr": 1e-3})
        _fit(here, "2.8 GB of rows, one segment of 700 MB", "images", arguments)


def long_signals() -> None:
    with bench(segments=1, memory_limit="1GB") as here:
        readings = data.load_signals(here, "parts", 2, 50_000_000)
        _fit(here, "2 signals of 50M x 5, one segment of 1 GB", "parts", readings)


def _fit(here: Bench, what: str, source: str, arguments: dict[str, Any]) -> None:
    with here.peaks() as peaks:
        fit = here.fit(source, automl_params="R=2, eta=2", **arguments)
        report(what, fit.seconds, fit.score, f"{fit.placement}, peak MB {peaks}")
        seconds = here.timed(f"SELECT automl_predict('m', '{source}', 'p')")
    report("automl_predict on the same", seconds, note=f"peak MB {peaks}")
