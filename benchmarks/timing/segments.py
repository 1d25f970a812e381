"""Two one-thread segments against one."""

from __future__ import annotations

import functools

from timing import data
from timing.harness import Result, bench, in_turns, report_ratio

_ROWS = 30_000
_HALF_THE_DATA = "60MB"


def run() -> None:
    optimizer = {"optimizer": "Adam", "lr": [1e-4, 1e-2, "log"]}
    arguments = data.mlp(256, 128, optimizer) | {"automl_params": "R=9"}
    with bench() as here:
        data.load_vectors(here, "images", _ROWS, 784)
        data.load_vectors(here, "small", 200, 784)

        def search(segments: int, placement: str) -> Result:
            here.restart(_HALF_THE_DATA * (placement == "hopping"), segments=segments)
            here.fit("small", **arguments)
            fit = here.fit("images", **arguments)
            if fit.placement != placement:
                raise RuntimeError(f"the search chose {fit.placement}, not {placement}")
            return fit.result

        goals = {"replicated": "1.7", "hopping": "1.5"}
        seconds = in_turns(
            {"one segment": lambda: search(1, "replicated")}
            | {f"two, {name}": functools.partial(search, 2, name) for name in goals}
        )
    for name, goal in goals.items():
        report_ratio(f"speed-up, {name}", seconds["one segment"] / seconds[f"two, {name}"], goal)
