"""pg_automl beside statsforecast, LightGBM and the classic detectors, on the suite's streams.

    python benchmarks/streams.py FOLDER pg_automl
    python benchmarks/streams.py FOLDER peers

A run with the standard settings is kept in benchmarks/results/streams.json.
"""

from __future__ import annotations

import argparse
import contextlib
import functools
import json
from collections.abc import Callable, Iterator
from pathlib import Path

from streaming.protocols import Stream, read_streams
from suites import results
from suites.results import OURS, Record, Settings

RESULTS = Path(__file__).parent / "results" / "streams.json"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("folder", type=Path, help="holds a folder for each set, with its meta.json")
    add("command", choices=[OURS, "peers"], help="whom to run")
    add("--sets", metavar="A,B", help="only these sets")
    add("--seed", type=int, default=0)
    add("--max-seconds", type=float, help="for each fit. Without it, a fit is repeatable")
    add("--arguments", type=json.loads, default={}, metavar="JSON", help="more for the fit")
    add("--development", action="store_true", help="score on a part of the training rows")
    options = parser.parse_args()
    streams = {data.name: data for data in read_streams(options.folder, options.development)}
    names = options.sets.split(",") if options.sets else list(streams)
    if unknown := set(names) - set(streams):
        parser.error(f"no set {min(unknown)}; choose from {', '.join(streams)}")
    settings = Settings(options.seed, options.max_seconds or None, options.arguments)
    with contender(options.command) as run:
        for name in names:
            for who, record in run(streams[name], settings):
                print(name, who, json.dumps(record), flush=True)
                if settings == Settings(0, None, {}) and not options.development:
                    results.keep(RESULTS, who, name, record | results.machine())


@contextlib.contextmanager
def contender(name: str) -> Iterator[Callable[[Stream, Settings], Iterator[tuple[str, Record]]]]:
    """Imports are made here, because neither environment need hold the other's packages."""
    if name != OURS:
        from streaming import peers

        yield peers.run
        return
    from sandboxes import temporary_sandbox
    from streaming import ours

    with temporary_sandbox() as sandbox:
        yield functools.partial(ours.run, sandbox)


if __name__ == "__main__":
    main()
