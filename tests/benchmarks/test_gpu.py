import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "benchmarks" / "gpu.py"


def test_a_dry_run_needs_no_postgresql(tmp_path):
    (tmp_path / "psycopg.py").write_text("raise ImportError('it is not installed')")
    command = [sys.executable, SCRIPT, "--device", "cpu", "--R", "9"]
    done = subprocess.run(command, env={"PYTHONPATH": tmp_path}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "15 trials, 72 iterations" in done.stdout and "a default search" in done.stdout


def test_missing_packages_are_named():
    done = subprocess.run([sys.executable, "-S", SCRIPT], capture_output=True, text=True)
    benchmark, tests = done.stdout.splitlines()
    assert done.returncode == 1 and not done.stderr
    assert "dask, distributed, lightgbm" in benchmark and "pytest" in tests
