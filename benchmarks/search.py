"""Best score against iterations spent, for each search method and for Optuna's own.

    python -m benchmarks.search

Our methods are the product's policies and samplers. docs/figures.md explains the method.
"""

from __future__ import annotations

import argparse
import functools
import json
import math
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import matplotlib.pyplot as plt
import numpy as np
import optuna
from matplotlib.ticker import NullFormatter

from benchmarks.search_curves import AGES, DATA_SETS, FULL, SPACE, Curves
from pg_automl.search.schedule import hyperband_schedule
from tests.support.policies import Search

BUDGET = 100 * FULL
"""Random search's, which sets the score to reach."""
SWEEP = sum(rung.n_i * rung.r_i for rung in hyperband_schedule(27))
SHORT = 2 * SWEEP
"""About a fifth of it, for samplers that learn: asking them is what takes the time here."""

Trace = Iterator[tuple[int, float]]
"""The iterations spent so far, and the loss of the model that stopping now would keep."""


def ours(method: str, params: str, curves: Curves, seed: int) -> Trace:
    search = Search(
        method, params, loss=lambda job: curves.loss(job.config, job.stop - job.created),
        space=SPACE, seed=seed,
    )  # fmt: skip
    while (done := len(search.rounds)) < len(search.run(done + 1).rounds):
        winner = search.ledger.winner()
        yield search.work, search.ledger.score(winner) if winner else math.inf


def optunas(curves: Curves, seed: int) -> Trace:
    """TPE and the Hyperband pruner, with the same shortest and longest training as ours.

    It is told the order of numeric choices, as our samplers are. On a grid it repeats itself, so
    iterations that a configuration has had before are free.
    """
    study = optuna.create_study(
        study_name=f"seed {seed}",  # the pruner draws its brackets from the name
        sampler=optuna.samplers.TPESampler(seed=seed, multivariate=True),
        pruner=optuna.pruners.HyperbandPruner(1, FULL, reduction_factor=3),
    )
    (arm,) = SPACE.arms
    ages: dict[str, int] = {}
    latest: dict[int, float] = {}
    while True:
        trial = study.ask()
        config = arm.config(
            trial.suggest_categorical(d.name, d.choices)
            if isinstance(d.choices[0], str)
            else d.choices[trial.suggest_int(d.name, 0, len(d.choices) - 1)]
            for d in arm.dimensions
        )
        for age in AGES:
            loss = curves.loss(config, age)
            trial.report(loss, age)
            pruned = math.isnan(loss) or (age < FULL and trial.should_prune())
            if pruned:
                break
        if pruned:
            study.tell(trial, state=optuna.trial.TrialState.PRUNED)
        else:
            study.tell(trial, loss)
        ages[config.identity()] = max(age, ages.get(config.identity(), 0))
        latest[trial.number] = math.inf if math.isnan(loss) else loss
        yield sum(ages.values()), min(latest.values())


class Method(NamedTuple):
    trace: Callable[[Curves, int], Trace]
    budget: int
    colour: str


def _hyperopt(algorithm: str, budget: int, colour: str) -> Method:
    params = f"num_configs={budget // FULL}, num_iterations={FULL}, algorithm={algorithm}"
    return Method(functools.partial(ours, "hyperopt", params), budget, colour)


def _hyperband(sampler: str, budget: int, colour: str) -> Method:
    params = f"R=27, sweeps=0, sampler={sampler}"
    return Method(functools.partial(ours, "hyperband", params), budget, colour)


METHODS = {
    "random search": _hyperopt("rand", BUDGET, "#777777"),
    "hyperopt, tpe": _hyperopt("tpe", SHORT, "#009e73"),
    "hyperopt, gp": _hyperopt("gp", SHORT, "#cc79a7"),
    "hyperband, random": _hyperband("random", BUDGET, "#56b4e9"),
    "hyperband, tpe": _hyperband("tpe", SHORT, "#0050a0"),
    "asha, random": Method(functools.partial(ours, "asha", "R=27, sweeps=0"), BUDGET, "#e69f00"),
    "Optuna: TPE, Hyperband pruner": Method(optunas, SHORT, "#d55e00"),
}


def best_losses(method: Method, curves: Curves, seed: int, cached: Path) -> np.ndarray:
    """The best loss after each number of iterations, from 0 to the method's budget."""
    if not cached.exists():
        points = []
        for point in method.trace(curves, seed):
            points.append(point)
            if point[0] >= method.budget:
                break
        cached.write_text(json.dumps(points))
    losses = np.full(method.budget + 1, np.inf)
    for spent, loss in json.loads(cached.read_text()):
        losses[spent:] = loss
    return losses


Results = dict[str, dict[str, np.ndarray]]
"""By data set and method: seeds x iterations."""


def print_tables(results: Results) -> None:
    def reached(losses: np.ndarray, target: float) -> str:
        under = np.flatnonzero(losses.mean(0) <= target)
        return f"{under[0]:,}" if len(under) else f"over {losses.shape[1] - 1:,}"

    def at(spent: int, losses: np.ndarray, _: float) -> str:
        error = losses[:, spent].std(ddof=1) / math.sqrt(len(losses))
        return f"{losses[:, spent].mean():.4f} ± {error:.4f}"

    targets = {name: found["random search"].mean(0)[-1] for name, found in results.items()}
    print("Random search ends at", ", ".join(f"{n} {t:.4f}" for n, t in targets.items()))
    for title, cell in (
        ("Iterations to reach it", reached),
        (f"Loss after {SWEEP} iterations", functools.partial(at, SWEEP)),
        (f"Loss after {SHORT} iterations", functools.partial(at, SHORT)),
    ):
        print(f"\n| {title} | {' | '.join(results)} |\n|{'---|' * (len(results) + 1)}")
        for method in METHODS:
            cells = (cell(found[method], targets[name]) for name, found in results.items())
            print(f"| {method} | {' | '.join(cells)} |")


def plot(results: Results, path: Path) -> None:
    first = 4 * FULL
    figure, panels = plt.subplots(1, len(results), figsize=(12, 4.2), layout="constrained")
    for panel, (name, found) in zip(panels, results.items(), strict=True):
        for label, all_losses in found.items():
            losses, colour = all_losses[:, first:], METHODS[label].colour
            mean, error = losses.mean(0), losses.std(0, ddof=1) / math.sqrt(len(losses))
            spent = np.arange(len(mean)) + first
            panel.plot(spent, mean, color=colour, label=label)
            panel.fill_between(spent, mean - error, mean + error, color=colour, alpha=0.13, lw=0)
        random = found["random search"].mean(0)
        lowest = min(losses.mean(0).min() for losses in found.values())
        span = random[first] - lowest
        panel.axhline(random[-1], color="black", linestyle=":", linewidth=1)
        panel.axvline(BUDGET / 5, color="black", linestyle=":", linewidth=1)
        panel.set(title=name, xscale="log", xlabel="iterations spent", xlim=(first, BUDGET))
        panel.set_ylim(lowest - 0.05 * span, lowest + span)
        panel.set_xticks([200, 400, 800, 2000, 4000], ["200", "400", "800", "2,000", "4,000"])
        panel.xaxis.set_minor_formatter(NullFormatter())
    panels[0].set_ylabel("best held-out loss (mean ± standard error)")
    figure.legend(
        *panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False
    )
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--cache", type=Path, help="keep curves and searches here, to carry on")
    parser.add_argument("--plot", type=Path, default=Path("docs/search.png"))
    arguments = parser.parse_args()
    results: Results = {name: {} for name in DATA_SETS}
    with tempfile.TemporaryDirectory() as scratch:
        cache = arguments.cache or Path(scratch)
        cache.mkdir(exist_ok=True)
        for name in DATA_SETS:
            curves = Curves(name, cache)
            for label, method in METHODS.items():
                results[name][label] = np.stack([
                    best_losses(method, curves, seed, cache / f"{name} {label} {seed}.json")
                    for seed in range(arguments.seeds)
                ])  # fmt: skip
    print_tables(results)
    plot(results, arguments.plot)


if __name__ == "__main__":
    main()
