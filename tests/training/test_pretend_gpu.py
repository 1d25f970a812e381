import re
import subprocess
import sys
from pathlib import Path


def test_the_gpu_tests_pass_on_a_pretend_device():
    command = [sys.executable, "-m", "pytest", "-q", "-c", "tests/gpu.ini", "--rootdir", "."]
    command += ["-p", "tests.support.pretend", "-p", "tests.support.devices", "--tb=short"]
    command += ["-k", "not test_on_cuda"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-20_000:] + done.stderr
    summary = re.search(r"\b(\d+) passed, 2 skipped", done.stdout)
    assert summary and int(summary[1]) >= 80, done.stdout[-2000:]
