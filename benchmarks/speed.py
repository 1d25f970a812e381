"""Time pg_automl against what one would write by hand, and against itself as the work grows.

    python benchmarks/speed.py [--only digits signals ...]

Run it on an otherwise idle machine. docs/figures.md explains each measurement.
"""

from __future__ import annotations

import argparse
import os

for _variable in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ[_variable] = "1"  # both sides use every core, with a process on each

from suites.results import machine  # noqa: E402
from timing import digits, growth, memory, segments, signals, streams, transfer  # noqa: E402

BENCHMARKS = {
    "digits": digits.run,
    "small": digits.small,
    "defaults": digits.defaults,
    "signals": signals.run,
    "growth": growth.run,
    "segments": segments.run,
    "one-model": segments.one_model,
    "stragglers": segments.stragglers,
    "packing": transfer.packing,
    "prediction": transfer.prediction,
    "large-table": memory.large_table,
    "long-signals": memory.long_signals,
    "long-streams": streams.long_streams,
    "newest-minute": streams.newest_minute,
    "many-series": streams.many_series,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=BENCHMARKS, default=list(BENCHMARKS))
    names = parser.parse_args().only
    print("{processor}, {cores} cores".format_map(machine()))
    for name in names:
        print(f"\n{name}", flush=True)
        BENCHMARKS[name]()


if __name__ == "__main__":
    main()
