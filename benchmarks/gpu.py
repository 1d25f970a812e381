"""The GPU benchmark and tests, for a machine with neither a network nor PostgreSQL.

    python benchmarks/gpu.py

It runs from a checkout. It names the packages that are missing, and runs what it can without them.
"""

from __future__ import annotations

import argparse
import importlib.util
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
_FOR_BOTH = ["numpy", "PIL", "psutil", "safetensors", "scipy", "sklearn", "torch"]
_FOR_THE_BENCHMARK = ["cryptography", "dask", "distributed", "lightgbm", "optuna"]
_FOR_THE_TESTS = ["pytest", "transformers"]
_TESTS = ["-m", "pytest", "-q", "--tb=short", "--continue-on-collection-errors"]
_TESTS += ["-c", "tests/gpu.ini", "--rootdir", ".", "-p", "tests.support.devices"]


def run(part: str, arguments: list[str], packages: list[str]) -> bool:
    """Run one part in a process of its own, and return whether it passed."""
    missing = [name for name in _FOR_BOTH + packages if not importlib.util.find_spec(name)]
    if missing:
        print(f"Cannot run {part} without {', '.join(missing)}.", flush=True)
        return False
    folders = [str(ROOT / "src"), str(ROOT / "benchmarks"), os.environ.get("PYTHONPATH", "")]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, folders))}
    return subprocess.call([sys.executable, *arguments], cwd=ROOT, env=environment) == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda", help="cpu: a dry run")
    parser.add_argument("--segments-per-gpu")
    parser.add_argument("--R", default="81", help="the most iterations of a trial")
    options = parser.parse_args()
    benchmark = ["-m", "timing.gpu", options.device, options.R]
    if options.segments_per_gpu:
        benchmark += ["--segments-per-gpu", options.segments_per_gpu]
    passed = run("the benchmark", benchmark, _FOR_THE_BENCHMARK)
    if options.device == "cuda":
        passed &= run("the tests", _TESTS, _FOR_THE_TESTS)
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
