"""install.py, with a pip that records its arguments and fails at its first call."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PYTHON = """#!/bin/sh
[ "$2" = pip ] || exit 0
echo "$@" >> calls
[ "$(wc -l < calls)" -gt 1 ] || { echo "ERROR: the connection broke" >&2; exit 1; }
"""


@pytest.fixture
def install(tmp_path):
    for name in ("install.py", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, tmp_path)
    (tmp_path / ".venv/bin").mkdir(parents=True)
    (tmp_path / ".venv/lib/python3/site-packages").mkdir(parents=True)
    (tmp_path / ".venv/bin/pip").touch()
    (tmp_path / ".venv/bin/python").write_text(PYTHON)
    (tmp_path / ".venv/bin/python").chmod(0o755)

    def run(unpinned="", torch=""):
        done = subprocess.run(
            [sys.executable, "install.py", "status"],
            cwd=tmp_path,
            capture_output=True,
            text=True,
            env=os.environ | {"PG_AUTOML_UNPINNED": unpinned, "PG_AUTOML_TORCH": torch},
        )
        calls = (tmp_path / "calls").read_text().splitlines()
        return done.returncode, done.stderr, ["--constraint" in call for call in calls]

    return run


@pytest.mark.parametrize("unpinned", ["", "1"])
def test_the_pinned_versions_are_left_only_on_request(install, unpinned):
    status, said, pinned = install()
    assert (status, pinned) == (1, [True])
    assert "the connection broke" in said and "PG_AUTOML_UNPINNED=1" in said
    status, _, pinned = install(unpinned)
    assert (status, pinned) == (0, [True, not unpinned])


@pytest.mark.parametrize("choice", ["installed", "'my wheels/torch.whl' --no-index"])
def test_a_chosen_build_of_torch_is_kept_by_later_runs(install, tmp_path, choice):
    assert install(torch=choice)[0] == 0
    (tmp_path / "pyproject.toml").write_text("# changed")
    assert install()[0] == 0
    calls = (tmp_path / "calls").read_text().splitlines()
    pins = Path(calls[-1].split()[-1]).read_text()
    assert "numpy==" in pins and "torch==" not in pins
    links = list(tmp_path.glob(".venv/lib/*/site-packages/*.pth"))
    if choice == "installed":
        assert Path(links[0].read_text().strip(), "torch/__init__.py").exists()
    else:
        assert calls[1].endswith("my wheels/torch.whl --no-index") and not links
