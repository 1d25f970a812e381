"""pg_automl beside Featuretools with LightGBM, on the suite's sets of the kind `relational`.

    python benchmarks/related.py FOLDER pg_automl
    python benchmarks/related.py FOLDER featuretools
    python benchmarks/related.py FOLDER table

A run on the test rows is kept in benchmarks/results. One with --development is only printed.
"""

from __future__ import annotations

import argparse
import contextlib
import functools
import json
from collections.abc import Callable, Iterator
from pathlib import Path

from relational.databases import RelationalSet, read_databases
from suites import results
from suites.results import OURS, Outcome, Record, Settings
from suites.scoring import score
from suites.sets import Split

PEER = "featuretools"
RESULTS = Path(__file__).parent / "results" / "related.json"


def main() -> None:
    options = parse_options()
    sets = [d for d in read_databases(options.folder) if not options.sets or d.name in options.sets]
    if options.command == "table":
        print(table(sets))
        return
    settings = Settings(options.seed, None, options.arguments)
    with contender(options.command) as run:
        for data in sets:
            split = data.development_split(options.seed) if options.development else data.split()
            outcome = run(data, split, settings)
            value = score(data.metric, split.test[data.target], outcome.predictions)
            record = {"metric": data.metric, "score": value} | outcome.details | results.machine()
            print(f"{data.name:<22}{describe(record)}", flush=True)
            if not (options.development or options.arguments or options.seed):
                results.keep(RESULTS, options.command, data.name, record)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("folder", type=Path, help="holds a folder for each set, with its meta.json and load.sql")
    add("command", choices=[OURS, PEER, "table"], help="whom to run, or print the comparison")
    add("--sets", type=lambda text: text.split(","), metavar="A,B", help="only these sets")
    add("--seed", type=int, default=0)
    add("--arguments", type=json.loads, default={}, metavar="JSON", help="more for automl_fit")
    add("--development", action="store_true", help="score on the latest of the training rows")
    return parser.parse_args()


@contextlib.contextmanager
def contender(name: str) -> Iterator[Callable[[RelationalSet, Split, Settings], Outcome]]:
    """Each is imported here, because its environment need not hold the other."""
    if name == PEER:
        from relational import peer

        yield peer.run
        return
    from relational import ours
    from sandboxes import temporary_sandbox

    with temporary_sandbox() as sandbox:
        yield functools.partial(ours.run, sandbox)


def describe(record: Record | None) -> str:
    if record is None:
        return "not run"
    held_out = f", held out {record['held_out']:.3f}" if "held_out" in record else ""
    return f"{record['score']:.3f}{held_out} ({record['seconds']:.0f} s)"


def table(sets: list[RelationalSet]) -> str:
    kept = results.read(RESULTS)
    lines = ["| Set | pg_automl | Featuretools with LightGBM |", "|---|--:|--:|"]
    for data in sets:
        cells = [describe(kept.get(who, {}).get(data.name)) for who in (OURS, PEER)]
        lines.append(f"| `{data.name}`, {data.metric} | {' | '.join(cells)} |")
    return "\n".join(lines)


if __name__ == "__main__":
    main()
