"""Two one-thread segments against one."""

from __future__ import annotations

from timing import data
from timing.harness import bench, report

_ROWS = 30_000
_HALF_THE_DATA = "60MB"


def run() -> None:
    optimizer = {"optimizer": "Adam", "lr": [1e-4, 1e-2, "log"]}
    arguments = data.mlp(256, 128, optimizer) | {"automl_params": "R=9"}
    with bench() as here:
        data.load_vectors(here, "images", _ROWS, 784)
        data.load_vectors(here, "small", 200, 784)
        alone = 0.0
        for count, cache in ((1, ""), (2, ""), (2, _HALF_THE_DATA)):
            here.restart(cache, segments=count)
            here.fit("small", **arguments)
            fit = here.fit("images", **arguments)
            alone = alone or fit.seconds
            what = f"{count} segment{'s' * (count > 1)}, {fit.placement}"
            report(what, fit.seconds, fit.score, f"{alone / fit.seconds:.2f}x")
