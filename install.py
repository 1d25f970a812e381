#!/usr/bin/env python3
"""Set up .venv in this checkout, then run pg-automl or the tests in it.

    python3 install.py demo           start the sandbox and run the demo search
    python3 install.py test [ARGS]    run the tests on all cores; ARGS go to pytest
    python3 install.py ARGS           run `pg-automl ARGS`; try --help

The standard library is all that this needs, and it installs again only when something changed.
It installs the tested versions of constraints.txt; with PG_AUTOML_UNPINNED=1, the newest instead.

pip's default build of torch includes CUDA, and takes 5 GB. PG_AUTOML_TORCH chooses another:
`installed` for that of the Python that runs this, or else a wheel or other arguments for pip.
"""

from __future__ import annotations

import fcntl
import hashlib
import importlib.util
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = VENV / "bin/python"
CONSTRAINTS = ROOT / "constraints.txt"
CHOSEN_TORCH = VENV / ".torch"
"""Holds the PG_AUTOML_TORCH that was last followed, so that later runs keep that build."""
PIP = [PYTHON, "-m", "pip", "install", "--quiet", "--no-compile"]
OLDEST = (3, 11)
TEST_PROCESS_BYTES = 3 << 30
"""Each process of tests has a server, a service and two segments of its own."""


def succeeds(*command: object) -> bool:
    # Standard output is the command's own: `$(python3 install.py dsn)` has to stay clean.
    return subprocess.call([str(word) for word in command], stdout=sys.stderr) == 0


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def new_enough_python() -> str:
    if sys.version_info >= OLDEST:
        return sys.executable
    for minor in range(OLDEST[1], 20):
        found = shutil.which(f"python3.{minor}")
        if found and subprocess.run([found, "-V"], capture_output=True).returncode == 0:
            return found
    sys.exit(
        f"error: pg_automl needs Python 3.11 or newer, and this is {sys.version.split()[0]}\n"
        "hint: Install one, and run this with it."
    )


def make_venv() -> None:
    if PYTHON.exists() and (VENV / "bin/pip").exists():
        return
    say(f"Creating {VENV}")
    if not succeeds(new_enough_python(), "-m", "venv", "--clear", VENV):
        sys.exit(
            f"error: could not create {VENV}\n"
            "hint: On Debian and Ubuntu, run `sudo apt-get install python3-venv`."
        )


def folder_of_torch() -> Path:
    """Return the folder of packages in which the Python that runs this has its torch."""
    found = importlib.util.find_spec("torch")
    if (
        sys.version_info < OLDEST
        or not found
        or not found.origin
        or VENV in Path(found.origin).parents
    ):
        sys.exit(
            "error: PG_AUTOML_TORCH is installed, but there is no torch to take\n"
            "hint: Run this with a Python, 3.11 or newer and outside .venv, that can import torch."
        )
    return Path(found.origin).parents[1]


def provide_torch(choice: str) -> None:
    """Put the build of torch that the user chose into .venv, ahead of the other packages."""
    if CHOSEN_TORCH.exists() and CHOSEN_TORCH.read_text() == choice:
        return
    folder = folder_of_torch() if choice == "installed" else None
    link = next(VENV.glob("lib/python*/site-packages")) / "installed_torch.pth"
    link.unlink(missing_ok=True)
    succeeds(PYTHON, "-m", "pip", "uninstall", "--quiet", "--yes", "torch")
    if folder:
        link.write_text(f"{folder}\n")
    elif not succeeds(*PIP, *shlex.split(choice)):
        sys.exit(f"error: pip could not install PG_AUTOML_TORCH={choice}; its reason is above")
    for stamp in VENV.glob(".installed*"):
        stamp.unlink()
    CHOSEN_TORCH.write_text(choice)


def constraints() -> Path:
    """Return a file of the tested versions, less torch's where the user chose a build."""
    if not CHOSEN_TORCH.exists():
        return CONSTRAINTS
    lines = CONSTRAINTS.read_text().splitlines(keepends=True)
    others = VENV / "constraints.txt"
    others.write_text("".join(line for line in lines if not line.startswith("torch==")))
    return others


def install(extra: str) -> None:
    # An editable install names the checkout's path, so a moved checkout is installed again.
    inputs = (ROOT / "pyproject.toml").read_bytes() + CONSTRAINTS.read_bytes() + os.fsencode(ROOT)
    digest = hashlib.sha256(inputs).hexdigest()
    stamp = VENV / f".installed{extra}"
    if stamp.exists() and stamp.read_text() == digest:
        return
    say("Installing pg_automl and its dependencies; the first time takes a few minutes")
    command = [*PIP, "-e", f"{ROOT}{extra}"]
    error = "error: pip could not install the dependencies; its reason is above"
    if not os.environ.get("PG_AUTOML_UNPINNED"):
        command += ["--constraint", constraints()]
        error += (
            "\nhint: After a passing fault, run this again. If the tested versions cannot be had"
            " for your Python, set PG_AUTOML_UNPINNED=1 to take the newest that can."
        )
    if not succeeds(*command):
        sys.exit(error)
    # pip would compile on one core, and the libraries' own tests too. Like pip, ignore failures.
    compiler = [PYTHON, "-Wignore", "-m", "compileall", "-qq", "-j0"]
    succeeds(*compiler, "-x", "site-packages/.*/tests/", VENV / "lib", ROOT / "src")
    # So that no start of the service has to compile the training kernel.
    succeeds(PYTHON, "-c", "import pg_automl.training.compiled")
    for done in (stamp, VENV / ".installed"):
        done.write_text(digest)


def side_by_side() -> list[str]:
    """Return pytest's arguments for a process on each core, as far as memory allows."""
    cores = len(os.sched_getaffinity(0))
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    processes = max(min(cores, memory // TEST_PROCESS_BYTES), 1)
    return ["--numprocesses", str(processes), "--dist", "loadfile"]  # a file's tests share fits


def main(arguments: list[str]) -> None:
    if not arguments:
        sys.exit(__doc__)
    testing = arguments[0] == "test"
    with open(__file__) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # a second run waits for the first one's install
        make_venv()
        if os.environ.get("PG_AUTOML_TORCH"):
            provide_torch(os.environ["PG_AUTOML_TORCH"])
        install("[test]" if testing else "")
    if testing:
        os.chdir(ROOT)
        os.execv(PYTHON, [str(PYTHON), "-m", "pytest", *side_by_side(), *arguments[1:]])
    os.execv(PYTHON, [str(PYTHON), "-m", "pg_automl.admin", *arguments])


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except KeyboardInterrupt:
        sys.exit(130)
