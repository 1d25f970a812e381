"""A search over small networks, against the same trials in a loop, Lightning and Ray Tune.

The peers are handed our trials with the iterations that each got, so they never wait for a
promotion, and they validate once a trial, where we score both sides once a round.
"""

from __future__ import annotations

import functools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

from timing import data
from timing.harness import CORES, Bench, bench, in_turns, on_every_core, report, report_ratio
from timing.lightning_trials import Problem, run_trial
from timing.stock import BATCH, OPTIMIZER, network, stock, tensors

_WARM_UP = ({"lr": 1e-3, "weight_decay": 0.0}, 1)


def run() -> None:
    peers = {
        "stock loop": (stock, "12"),
        "stock loop, fused Adam": (functools.partial(stock, fused=True), ""),
        "Optuna with Lightning": (optuna_with_lightning, "25"),
    }
    seconds, trials = _against(peers, data.mlp(64, BATCH, OPTIMIZER))
    if found := _ray_tune_apart(trials):
        report("Ray Tune, fused Adam", *found)
        report_ratio("faster than: Ray Tune", found[0] / seconds)


def small() -> None:
    """The activation is left to the search, which then also tries binned inputs. The peer follows
    each trial's activation, and is spared the bins."""
    arguments = data.mlp(64, BATCH, OPTIMIZER)
    del arguments["model_params_grid"]["activation"]
    _against({"stock loop": (stock, "10")}, arguments)


def defaults() -> None:
    """What most users run: no argument but the target."""
    with bench() as here:
        load(here)
        readings = data.load_signals(here, "parts", 200, 2000)
        for what, source, given in (("a table", "training", {}), ("signals", "parts", readings)):
            fit = here.fit(source, **given)
            report(f"the default search on {what}", *fit.result, f"{len(fit.trials)} trials")


def load(here: Bench) -> None:
    x, y = load_digits(return_X_y=True)
    ids = np.arange(len(y), dtype=np.int32)
    for table, rows in (("training", ids % 5 > 0), ("validation", ids % 5 == 0)):
        here.load(
            table, "id int, x real[], y int", [[ids[rows], x[rows], y[rows].astype(np.int32)]]
        )


def _against(peers: dict[str, Any], arguments: dict[str, Any]) -> tuple[float, list[Any]]:
    """Our seconds, and our trials."""
    with bench() as here:
        load(here)
        arguments = arguments | {"validation_table": "validation", "automl_params": "R=27"}
        search = functools.partial(here.fit, "training", **arguments)
        trials = search().trials
        print(f"  {len(trials)} trials, {sum(epochs for _, epochs in trials)} iterations")
        sides = {"pg_automl": lambda: search().result} | {
            name: functools.partial(on_every_core, train, trials, _WARM_UP)
            for name, (train, _) in peers.items()
        }
        seconds = in_turns(sides)
    for name, (_, goal) in peers.items():
        report_ratio(f"faster than: {name}", seconds[name] / seconds["pg_automl"], goal)
    return seconds["pg_automl"], trials


def optuna_with_lightning(params: dict[str, Any], epochs: int) -> float:
    x, y, held_x, held_y = tensors()
    training = DataLoader(TensorDataset(x, y), BATCH, shuffle=True)
    validation = DataLoader(TensorDataset(held_x, held_y), len(held_y))
    problem = Problem(network, functional.cross_entropy, torch.optim.Adam, training, validation)
    return run_trial(problem, params, epochs)


def _ray_tune_apart(trials: list[Any]) -> tuple[float, float] | None:
    """Ray listens on every interface and probes for cloud services, so it gets no network."""
    script = 'ip link set lo up && exec "$0" -m timing.digits'
    command = ["unshare", "--net", "--map-root-user", "sh", "-c", script, sys.executable]
    environment = os.environ | {"RAY_USAGE_STATS_ENABLED": "0"}
    try:
        done = subprocess.run(
            command, input=json.dumps(trials), env=environment, cwd=Path(__file__).parents[1],
            capture_output=True, text=True, check=True, timeout=900,
        )  # fmt: skip
    except (OSError, subprocess.SubprocessError) as error:
        print(f"  Ray Tune was not run: {str(getattr(error, 'stderr', error))[-600:]}")
        return None
    return tuple(json.loads(done.stdout.splitlines()[-1]))


def _ray_tune(trials: list[Any]) -> tuple[float, float]:
    """Ray's own start-up is not timed."""
    import ray
    from ray import tune

    def trainable(config: dict[str, Any]) -> dict[str, float]:
        from timing.stock import stock

        return {"loss": stock(*trials[config["trial"]], fused=True)}

    ray.init(num_cpus=CORES, include_dashboard=False, _node_ip_address="127.0.0.1")
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        results = tune.Tuner(
            trainable,
            param_space={"trial": tune.grid_search(list(range(len(trials))))},
            tune_config=tune.TuneConfig(metric="loss", mode="min", reuse_actors=True),
            run_config=tune.RunConfig(storage_path=folder, verbose=0),
        ).fit()
        seconds = time.perf_counter() - started
    ray.shutdown()
    return seconds, results.get_best_result().metrics["loss"]


if __name__ == "__main__":
    print(json.dumps(_ray_tune(json.load(sys.stdin))))
