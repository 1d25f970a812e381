"""Finds a PostgreSQL with PL/Python for the sandbox, or fetches one into a cache."""

from __future__ import annotations

import contextlib
import logging
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from pg_automl.admin import debian, system
from pg_automl.admin.postgres import MAJORS, Installation
from pg_automl.common.errors import WrongState

log = logging.getLogger(__name__)

_USUAL_PLACES = (
    "usr/lib/postgresql/*/bin/pg_config",
    "usr/pgsql-*/bin/pg_config",
    "usr/local/pgsql/bin/pg_config",
)
_COMPLETE = ".complete"


def checked(pg_config: Path) -> Installation:
    """Return the installation that the user named, which has to be fit for use."""
    found = Installation.at(pg_config)
    flaw = found.flaw()
    if flaw:
        raise WrongState(
            f"the PostgreSQL of {pg_config} cannot be used: {flaw}",
            "Name another in PG_AUTOML_PG_CONFIG, or unset that to have one fetched.",
        )
    return found


def find(user: system.Account, major: int | None = None) -> Installation:
    """Return an installation that `user` can run: the machine's own, a cached one, or a new one."""
    for found in _present():
        if not found.flaw() and major in (None, found.major) and user.can_reach(found.bindir):
            return found
    failures = []
    for usable, fetch in ((debian.available(), from_debian), (conda_program(), from_conda)):
        if usable:
            try:
                return fetch(major)
            except WrongState as error:
                failures += [error.message, error.detail or ""]
    raise WrongState(
        f"found no PostgreSQL {major or f'{MAJORS[0]} to {MAJORS[-1]}'} with PL/Python",
        f"Install one with `{install_command(major)}`, or name its pg_config in "
        "PG_AUTOML_PG_CONFIG.",
        "\n".join(filter(None, failures)) or None,
    )


def install_command(major: int | None) -> str:
    """Return the command that gives this machine a PostgreSQL with PL/Python."""
    if shutil.which("apt-get"):
        return f"sudo apt-get install postgresql-plpython3{f'-{major}' if major else ''}"
    if shutil.which("dnf"):
        return "sudo dnf install postgresql-server postgresql-plpython3"
    return "conda install -c conda-forge postgresql-plpython"


def from_debian(major: int | None = None, extensions: Sequence[str] = ()) -> Installation:
    name = "-".join(["debian", str(major or "default"), *extensions])
    return _cached(name, "apt", lambda tree: debian.unpack(tree, major, extensions))


def from_conda(major: int | None = None, extensions: Sequence[str] = ()) -> Installation:
    major = major or MAJORS[-1]

    def create(tree: Path) -> None:
        channel = ["--override-channels", "-c", "conda-forge"]
        packages = [f"postgresql-plpython={major}", *extensions]
        system.run([conda_program() or "conda", "create", "-y", "-p", tree, *channel, *packages])

    return _cached("-".join(["conda", str(major), *extensions]), "conda-forge", create)


def conda_program() -> str | None:
    return next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)


def _present() -> Iterator[Installation]:
    candidates = [Path(found) for found in [shutil.which("pg_config")] if found]
    for place in _USUAL_PLACES:
        candidates += sorted(Path("/").glob(place), reverse=True)
    for marker in sorted(system.cache_folder().glob(f"*/{_COMPLETE}"), key=_preference):
        candidates.append(_pg_config_in(marker.parent))
    for pg_config in candidates:
        with contextlib.suppress(WrongState):
            yield Installation.at(pg_config)


def _preference(marker: Path) -> tuple[bool, int]:
    """Cached trees rank as they would be fetched, so that caching one changes no choice."""
    name = marker.parent.name
    return not name.startswith("debian"), len(name)


def _cached(name: str, source: str, fetch: Callable[[Path], None]) -> Installation:
    tree = system.cache_folder() / name
    with system.readable_by_all():
        tree.parent.mkdir(parents=True, exist_ok=True)
        with system.locked(tree.with_suffix(".lock")):
            # A conda environment cannot be renamed into place, so a marker says that it is whole.
            if not (tree / _COMPLETE).exists():
                log.info("Fetching PostgreSQL with %s into %s", source, tree)
                shutil.rmtree(tree, ignore_errors=True)
                fetch(tree)
                checked(_pg_config_in(tree))
                (tree / _COMPLETE).touch()
    return checked(_pg_config_in(tree))


def _pg_config_in(tree: Path) -> Path:
    return next(tree.glob(_USUAL_PLACES[0]), tree / "bin/pg_config")
