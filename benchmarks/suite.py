"""pg_automl beside AutoGluon, FLAML, CatBoost and MiniRocket, on a suite of tables and signals.

    python benchmarks/suite.py FOLDER pg_automl
    python benchmarks/suite.py FOLDER autogluon    # or flaml, catboost or minirocket
    python benchmarks/suite.py FOLDER table

A run with the standard settings is kept in benchmarks/results. Any other run is an experiment,
which is kept only in the file that --results names.
"""

from __future__ import annotations

import argparse
import contextlib
import functools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from suites import comparison, results
from suites.peers import PEERS, Contender
from suites.results import OURS, Record, Results, RunFailed, Settings
from suites.scoring import score
from suites.sets import SIGNAL, TABLE, DataSet, read_suite

OUR_SECONDS = {TABLE: 10, SIGNAL: None}
OUR_RESULTS = Path(__file__).parent / "results" / "pg_automl.json"
PEER_RESULTS = OUR_RESULTS.with_name("peers.json")


def main() -> None:
    options = parse_options()
    if options.command == "table":
        found = comparable_results(options)
        print(comparison.markdown(options.sets, found, published=not options.development))
        return
    file = results_file(options)
    with contender(options.command) as run:
        for data in options.sets:
            record = measure(run, data, options)
            print(describe(data, record), flush=True)
            if file:
                results.keep(file, options.command, data.name, record)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("folder", type=Path, help="holds a folder for each set, with its meta.json and load.sql")
    add("command", choices=[OURS, *PEERS, "table"], help="whom to run, or print the comparison")
    add("--sets", metavar="A,B", help="only these sets")
    add("--seed", type=int, default=0, help="for the fit, and for a development split")
    add(
        "--max-seconds",
        type=seconds,
        metavar="N",
        help=f"for each fit; 0 or none for no limit. Default: {OUR_SECONDS[TABLE]} for pg_automl"
        f" on tables, {PEERS['flaml'].max_seconds} for FLAML, {PEERS['autogluon'].max_seconds}"
        " for AutoGluon, and otherwise no limit",
    )
    add("--arguments", type=json_object, default={}, metavar="JSON", help="more for the fit")
    add("--development", action="store_true", help="score on a part of the training rows")
    add("--results", type=Path, metavar="FILE", help="write here; for table, read this file too")
    options = parser.parse_args()

    peer = PEERS.get(options.command)
    if options.command == "table" and options.results and not options.results.exists():
        parser.error(f"{options.results} does not exist")

    suite = {d.name: d for d in read_suite(options.folder) if not peer or d.kind == peer.kind}
    if not suite:
        parser.error(f"{options.folder} holds no set for {options.command}")
    names = options.sets.split(",") if options.sets else list(suite)
    if unknown := [name for name in names if name not in suite]:
        parser.error(f"no set {', '.join(unknown)}; choose from {', '.join(suite)}")
    options.sets = [suite[name] for name in names]
    return options


def seconds(text: str) -> float:
    return 0 if text.lower() == "none" else float(text)


def json_object(text: str) -> dict[str, Any]:
    if not isinstance(value := json.loads(text), dict):
        raise ValueError(text)
    return value


def results_file(options: argparse.Namespace) -> Path | None:
    experiment = (
        options.development
        or options.arguments
        or options.seed != 0
        or options.max_seconds is not None
    )
    if options.results or experiment:
        return options.results
    return OUR_RESULTS if options.command == OURS else PEER_RESULTS


def budget(data: DataSet, options: argparse.Namespace) -> float | None:
    if options.max_seconds is not None:
        return options.max_seconds or None
    peer = PEERS.get(options.command)
    return peer.max_seconds if peer else OUR_SECONDS[data.kind]


def split_name(options: argparse.Namespace) -> str:
    """Scores are comparable only where this is the same."""
    return f"development {options.seed}" if options.development else "test"


@contextlib.contextmanager
def contender(name: str) -> Iterator[Contender]:
    if name in PEERS:
        yield PEERS[name].run
        return
    # Imported here, because a peer's environment need not hold pg_automl.
    from sandboxes import temporary_sandbox
    from suites import ours

    with temporary_sandbox() as sandbox:
        yield functools.partial(ours.run, sandbox)


def measure(run: Contender, data: DataSet, options: argparse.Namespace) -> Record:
    split = data.development_split(options.seed) if options.development else data.split()
    record = {"metric": data.metric, "seed": options.seed, "split": split_name(options)}
    record |= results.machine()
    if options.arguments:
        record["arguments"] = options.arguments
    settings = Settings(options.seed, budget(data, options), options.arguments)
    try:
        outcome = run(data, split, settings)
    except RunFailed as failure:
        return record | {"error": str(failure)}
    value = score(data.metric, split.test[data.target], outcome.predictions)
    return record | {"score": value} | outcome.details


def describe(data: DataSet, record: Record) -> str:
    if "error" in record:
        return f"{data.name:<26}failed: {record['error']}"
    figures = f"{data.metric:<9}{record['score']:11.4f}{record['seconds']:8.1f} s"
    shares = results.describe_shares(record.get("composition", {}))
    return f"{data.name:<26}{figures}  {shares}".rstrip()


def comparable_results(options: argparse.Namespace) -> Results:
    """The peers' kept results, and either ours or an experiment's, on the chosen split."""
    found: Results = {}
    for file in (PEER_RESULTS, options.results or OUR_RESULTS):
        for who, records in results.read(file).items():
            found.setdefault(who, {}).update(
                (name, record)
                for name, record in records.items()
                if record["split"] == split_name(options)
            )
    return found


if __name__ == "__main__":
    main()
