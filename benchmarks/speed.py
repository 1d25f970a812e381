"""Time pg_automl against what one would write by hand, and against itself as the work grows.

    python benchmarks/speed.py [--only digits signals ...]

Run it on an otherwise idle machine. docs/benchmarks.md explains each measurement.
"""

from __future__ import annotations

import argparse
import os

for _variable in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ[_variable] = "1"  # both sides use every core, with a process on each

from timing import digits, growth, memory, segments, signals, streams, transfer  # noqa: E402

BENCHMARKS = {
    "digits": digits.run,
    "signals": signals.run,
    "growth": growth.run,
    "segments": segments.run,
    "packing": transfer.packing,
    "prediction": transfer.prediction,
    "large-table": memory.large_table,
    "long-signals": memory.long_signals,
    "long-streams": streams.long_streams,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=BENCHMARKS, default=list(BENCHMARKS))
    for name in parser.parse_args().only:
        print(f"\n{name}", flush=True)
        BENCHMARKS[name]()


if __name__ == "__main__":
    main()
