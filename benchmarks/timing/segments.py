"""Two one-thread segments against one, beside what the machine gives two plain processes."""

from __future__ import annotations

import functools
import multiprocessing
import time

import torch
from torch import nn

from timing import data
from timing.harness import Result, bench, in_turns, report, report_ratio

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

        goals = dict.fromkeys(("replicated", "hopping"), "1.8, or 90% of the processes'")
        seconds = in_turns(
            {"one segment": lambda: search(1, "replicated")}
            | {f"two, {name}": functools.partial(search, 2, name) for name in goals}
            | {f"{n} plain processes": functools.partial(_plain, n) for n in (1, 2)}
        )
    report_ratio(
        "speed-up of plain processes", seconds["1 plain processes"] / seconds["2 plain processes"]
    )
    for name, goal in goals.items():
        report_ratio(f"speed-up, {name}", seconds["one segment"] / seconds[f"two, {name}"], goal)


def one_model() -> None:
    """`data_parallel`, where a step is long beside the sending of its gradient."""
    arguments = data.mlp(512, 2048, {"optimizer": "Adam", "lr": 1e-3})
    arguments |= {"automl_method": "hyperopt", "automl_params": "num_configs=1, num_iterations=10"}
    with bench(segments=2) as here:
        data.load_vectors(here, "images", _ROWS, 64)

        def train(segments: int) -> Result:
            keys = arguments["fit_params_grid"] | {"data_parallel": segments}
            return here.fit("images", **arguments | {"fit_params_grid": keys}).result

        one, two = in_turns({f"on {n}": functools.partial(train, n) for n in (1, 2)}).values()
    report_ratio("speed-up", one / two)


def stragglers() -> None:
    """Trials of very unlike cost. The methods train unlike amounts, so idleness is compared."""
    arguments = data.mlp(64, 128, {"optimizer": "Adam", "lr": [1e-4, 1e-2, "log"]})
    arguments["model_params_grid"]["width"] = [16, 32, 64, 768]
    with bench(segments=2) as here:
        data.load_vectors(here, "rows", 10_000, 64)
        for method in ("hyperband", "asha"):
            before = here.segment_seconds()
            given = arguments | {"automl_method": method, "automl_params": "R=9"}
            fits = [here.fit("rows", **given, random_state=seed) for seed in range(3)]
            seconds, loss = (sum(values) for values in zip(*(f.result for f in fits), strict=True))
            busy = (here.segment_seconds() - before) / (2 * seconds)
            report(f"{method}, the mean of 3 seeds", seconds / 3, loss / 3, f"busy {busy:.0%}")


def _plain(processes: int) -> Result:
    """Two trainings of the same network, which share nothing."""
    with multiprocessing.get_context("fork").Pool(processes, _train, [1]) as pool:
        pool.map(time.sleep, [3] * processes, chunksize=1)  # until all are warm
        started = time.perf_counter()
        pool.map(_train, [1000] * 2, chunksize=1)
        return time.perf_counter() - started, None


def _train(steps: int) -> None:
    torch.set_flush_denormal(True)
    x, y = torch.randn(4096, 784), torch.randint(10, (4096,))
    hidden = [nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU()]
    net = nn.Sequential(*hidden, nn.Linear(256, 10))
    optimizer = torch.optim.Adam(net.parameters(), fused=True)
    for rows in torch.randint(len(x), (steps, 128)):
        optimizer.zero_grad()
        nn.functional.cross_entropy(net(x[rows]), y[rows]).backward()
        optimizer.step()
