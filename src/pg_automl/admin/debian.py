"""PostgreSQL from Debian's or Ubuntu's packages, unpacked into a folder without root."""

from __future__ import annotations

import os
import re
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from pg_automl.admin import system
from pg_automl.admin.postgres import MAJORS
from pg_automl.common.errors import WrongState

_PACKAGES = ("postgresql-{major}", "postgresql-client-{major}", "postgresql-plpython3-{major}")
# The C library must be the system's; the others serve only JIT and Debian's cluster scripts.
_UNWANTED = re.compile(r"libc6|libc-|libllvm|libz3|libperl|.*-perl$")


def available() -> bool:
    return all(shutil.which(program) for program in ("apt-get", "apt-cache", "dpkg"))


def unpack(tree: Path, major: int | None = None, extensions: Sequence[str] = ()) -> None:
    """Unpack the server, PL/Python, `extensions` and the libraries that this machine lacks."""
    packages = [*_PACKAGES, *(f"postgresql-{{major}}-{name}" for name in extensions)]
    with tempfile.TemporaryDirectory(prefix="pg_automl-apt-") as name:
        work = Path(name)
        try:
            _download(work, packages, major, [])
        except WrongState:  # the system's package lists are absent, or name files that are gone
            _download(work, packages, major, _fresh_lists(work))
        for package in work.glob("*.deb"):
            system.run(["dpkg", "-x", package, tree])


def _fresh_lists(work: Path) -> list[str]:
    """Fetch package lists into `work`, and return the options that make apt read them."""
    (work / "lists/partial").mkdir(parents=True)
    # The system's hooks that follow an update write to the system's folders.
    (work / "apt.conf").write_text(
        "#clear APT::Update::Pre-Invoke;\n"
        "#clear APT::Update::Post-Invoke;\n"
        "#clear APT::Update::Post-Invoke-Success;\n"
        f'Dir::State::Lists "{work}/lists";\nDir::Cache "{work}";\n'
    )
    options = ["-c", str(work / "apt.conf")]
    try:
        _apt("apt-get", *options, "update")
    except WrongState:
        if not any(work.glob("lists/*Packages*")):  # one dead source need not stop the others
            raise
    return options


def _download(work: Path, packages: list[str], major: int | None, options: list[str]) -> None:
    listed = _apt("apt-cache", *options, "pkgnames", "postgresql-plpython3-")
    offered = {int(found) for found in re.findall(r"-(\d+)$", listed, re.MULTILINE)}
    usable = offered.intersection([major] if major else MAJORS)
    if not usable:
        raise WrongState(f"apt offers no postgresql-plpython3-{major or 'NN'}")
    names = [package.format(major=max(usable)) for package in packages]
    plan = _apt("apt-get", *options, "--simulate", "--no-install-recommends", "install", *names)
    libraries = re.findall(r"^Inst (lib\S+)", plan, re.MULTILINE)
    names += [name for name in libraries if not _UNWANTED.match(name)]
    for stale in work.glob("*.deb"):
        stale.unlink()
    _apt("apt-get", *options, "download", *names, cwd=work)


def _apt(*command: str, cwd: Path | None = None) -> str:
    return system.run(command, cwd=cwd, env={**os.environ, "LC_ALL": "C"})
