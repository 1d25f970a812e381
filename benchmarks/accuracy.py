"""How good the default models are, beside the usual alternatives. See docs/figures.md."""

from __future__ import annotations

import argparse
import functools
import importlib.util
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path

import psycopg

from quality import embeddings
from quality.cases import CASES, EXERCISES, Case, fit
from quality.peers import Peers
from sandboxes import temporary_sandbox

OURS = "pg_automl"
DEMONSTRATIONS = {
    "clusters": (embeddings.clusters, "adjusted mutual information"),
    "corruption": (embeddings.corruption, "area under the ROC curve"),
}
NAMED = {case.name: case for case in CASES} | dict.fromkeys(DEMONSTRATIONS, EXERCISES)

Scores = Iterable[tuple[str, float, float]]
"""Who was scored, the score, and the seconds of the fit."""


def main() -> None:
    options = parse_options()
    with temporary_sandbox() as sandbox, psycopg.connect(sandbox.dsn, autocommit=True) as db:
        for data in dict.fromkeys(NAMED[name].data for name in options.only):
            data.load(db, options.folder)
        for name in options.only:
            case = NAMED[name]
            case.create_views(db)
            if name in DEMONSTRATIONS:
                demonstration, metric = DEMONSTRATIONS[name]
                scores = functools.partial(demonstration, db, budget=options.budget)
                report(f"{name}: {metric}", scores, options.seeds)
            else:
                peers = Peers(db, case) if options.peers else None
                scores = functools.partial(compare, db, case, peers, options.budget)
                report(f"{name}: test {case.metric}", scores, options.seeds, case.goal)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("folder", type=Path, help="holds a folder for each data set")
    add("--only", nargs="+", choices=NAMED, default=list(NAMED), metavar="NAME", help="%(choices)s")
    add("--seeds", nargs="+", type=int, default=[0, 1, 2], metavar="SEED")
    add("--budget", help="automl_params for a quick check, such as 'R=2, eta=2'")
    add("--no-peers", dest="peers", action="store_false", help="skip trees and MiniRocket")
    options = parser.parse_args()
    for name in options.only:
        data = NAMED[name].data
        if not (file := options.folder / data.name / "samples.csv.gz").exists():
            parser.error(f"{file} does not exist; benchmarks/README.md says what it should hold")
        rocket = options.peers and data.channels and name not in DEMONSTRATIONS
        if rocket and not importlib.util.find_spec("aeon"):
            parser.error("MiniRocket needs aeon: pip install '.[accuracy]', or pass --no-peers")
    return options


def compare(
    db: psycopg.Connection, case: Case, peers: Peers | None, budget: str | None, seed: int
) -> Scores:
    seconds = fit(db, seed, budget, **case.arguments())
    ((score,),) = db.execute(
        "SELECT value FROM automl_evaluate('model', 'test') WHERE metric = %s AND class IS NULL",
        [case.metric],
    )
    yield OURS, score, seconds
    if peers:
        yield from peers.scores(seed)


def report(
    title: str, scores: Callable[[int], Scores], seeds: list[int], goal: float | None = None
) -> None:
    print(f"\n{title}", flush=True)
    results = defaultdict(list)
    for seed in seeds:
        for who, score, seconds in scores(seed):
            results[who].append((score, seconds))
            print(f"  seed {seed:<3}{who:<22}{score:7.4f}{seconds:8.1f} s", flush=True)
    for who, runs in results.items():
        score, seconds = map(statistics.fmean, zip(*runs, strict=True))
        verdict = ""
        if who == OURS and goal:
            verdict = f"  goal {goal}: {'met' if score >= goal else 'missed'}"
        print(f"  mean    {who:<22}{score:7.4f}{seconds:8.1f} s{verdict}", flush=True)


if __name__ == "__main__":
    main()
