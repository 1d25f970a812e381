"""pg_automl beside Chronos-2 and AutoGluon, on the sets whose kind is `forecast`.

    python benchmarks/forecasts.py FOLDER pg_automl
    python benchmarks/forecasts.py FOLDER pretrained    pg_automl with Chronos-2 among its members
    python benchmarks/forecasts.py FOLDER chronos       Chronos-2 alone, for its pinball loss
    python benchmarks/forecasts.py FOLDER autogluon     with twice the time that `pretrained` took
    python benchmarks/forecasts.py FOLDER table

A run with the standard settings is kept in benchmarks/results/forecasts.json.
"""

from __future__ import annotations

import argparse
import contextlib
import functools
import json
import statistics
from collections.abc import Callable, Iterator
from pathlib import Path

from forecasting.sets import CHRONOS, ForecastSet, names_in, read_set
from suites import results
from suites.results import OURS, Record, Settings

RESULTS = Path(__file__).parent / "results" / "forecasts.json"
_PRETRAINED_SECONDS = 300


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("folder", type=Path, help="holds a folder for each set, with its meta.json")
    add("command", choices=[OURS, "pretrained", "chronos", "autogluon", "table"])
    add("--sets", metavar="A,B", help="only these sets")
    add("--seed", type=int, default=0)
    add("--max-seconds", type=float, help="for each fit. Without it, a fit is repeatable")
    add("--arguments", type=json.loads, default={}, metavar="JSON", help="more for the fit")
    add("--development", action="store_true", help="score on a part of the training rows")
    options = parser.parse_args()
    if options.command == "table":
        print_table()
        return
    known = names_in(options.folder)
    names = options.sets.split(",") if options.sets else known
    unknown = set(names) - set(known)
    if unknown:
        parser.error(f"no set {min(unknown)}; choose from {', '.join(known)}")
    settings = Settings(options.seed, options.max_seconds, options.arguments)
    with contender(options.command) as run:
        for name in names:
            record = run(read_set(options.folder / name, options.development), settings)
            print(name, json.dumps(record), flush=True)
            if settings == Settings(0, None, {}) and not options.development:
                results.keep(RESULTS, options.command, name, record | results.machine())


@contextlib.contextmanager
def contender(name: str) -> Iterator[Callable[[ForecastSet, Settings], Record]]:
    """Imports are made here, because neither environment need hold the other's packages."""
    if name in ("chronos", "autogluon"):
        from forecasting import peers

        yield peers.chronos if name == "chronos" else functools.partial(_autogluon, peers.autogluon)
        return
    from forecasting import ours
    from sandboxes import temporary_sandbox

    if name == OURS:
        with temporary_sandbox() as sandbox:
            yield functools.partial(ours.run, sandbox, {})
        return
    with temporary_sandbox(allow_pretrained=[CHRONOS]) as sandbox:
        told = {"pretrained": CHRONOS, "max_seconds": _PRETRAINED_SECONDS}
        yield functools.partial(ours.run, sandbox, told)


def _autogluon(
    run: Callable[[ForecastSet, float, int], Record], data: ForecastSet, settings: Settings
) -> Record:
    taken = results.read(RESULTS).get("pretrained", {}).get(data.name, {})
    seconds = settings.max_seconds or 2 * taken.get("seconds", _PRETRAINED_SECONDS)
    return run(data, seconds, settings.seed)


def print_table() -> None:
    """Print each contender's scores, with MASE and pinball loss as shares of Chronos-2's."""
    kept = results.read(RESULTS)
    for who, records in kept.items():
        if who == "chronos":
            continue
        print(
            f"\n{who}\n| Set | MASE | Of Chronos-2's | Pinball, of Chronos-2's | Bands hold | Fit |"
        )
        for name, record in records.items():
            rival = kept.get("chronos", {}).get(name)
            pinball = f"{record['pinball'] / rival['pinball']:.2f}" if rival else ""
            coverage = f"{record['coverage']:.1%}" if "coverage" in record else ""
            scores = f"{record['mase']:.3f} | {record['of_chronos']:.3f} | {pinball} | {coverage}"
            print(f"| `{name}` | {scores} | {record['seconds']:.0f} s |")
        mean = statistics.geometric_mean(record["of_chronos"] for record in records.values())
        print(f"| Geometric mean of {len(records)} | | {mean:.3f} | | | |")


if __name__ == "__main__":
    main()
