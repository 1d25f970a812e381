"""An installation of PostgreSQL, as its `pg_config` describes it."""

from __future__ import annotations

import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from pg_automl.admin import system
from pg_automl.common.errors import WrongState

MAJORS = range(14, 19)
_HAS_CONTROL_PATH = 18


@dataclass(frozen=True)
class Installation:
    bindir: Path
    sharedir: Path
    pkglibdir: Path
    version: str

    @staticmethod
    def at(pg_config: Path) -> Installation:
        hint = "Name the pg_config program in the server's bin folder."
        options = ["--bindir", "--sharedir", "--pkglibdir", "--version"]
        lines = system.run([pg_config, *options], hint, cwd="/").splitlines()
        version = re.match(r"PostgreSQL (\d+\S*)", lines[-1]) if len(lines) == 4 else None
        if not version:
            raise WrongState(f"{pg_config} does not answer as pg_config does", hint)
        return Installation(Path(lines[0]), Path(lines[1]), Path(lines[2]), version[1])

    @property
    def pg_config(self) -> Path:
        return self.bindir / "pg_config"

    @property
    def major(self) -> int:
        return int(re.split(r"\D", self.version)[0])

    @property
    def extensions(self) -> Path:
        return self.sharedir / "extension"

    @property
    def prefix(self) -> Path:
        return Path(os.path.commonpath([self.bindir, self.sharedir, self.pkglibdir]))

    def flaw(self) -> str | None:
        """Why this installation cannot run a sandbox, if it cannot."""
        if self.major not in MAJORS:
            return f"it is PostgreSQL {self.major}, and {MAJORS[0]} to {MAJORS[-1]} are supported"
        if not (self.bindir / "postgres").exists():
            return "it has no server"
        if not (self.extensions / "plpython3u.control").exists():
            return "it has no PL/Python"
        if self.major < _HAS_CONTROL_PATH and (self.prefix / "conda-meta").exists():
            return "conda's builds before 18 cannot be given a private extension folder"
        return None

    def libraries(self) -> dict[str, str]:
        """Return the environment in which unpacked Debian packages find the libraries beside
        them."""
        root = self.prefix.parent
        if self.prefix.name != "usr" or root == root.parent:
            return {}
        folders = [*root.glob("usr/lib/*-linux-gnu*"), *root.glob("lib/*-linux-gnu*")]
        found = {"LD_LIBRARY_PATH": os.pathsep.join(map(str, folders))} if folders else {}
        if any(self.prefix.glob("lib/python3.*/os.py")):
            found["PYTHONHOME"] = str(self.prefix)
        return found

    def environment(self) -> dict[str, str]:
        """Return the server's whole environment.

        PL/Python looks for its standard library beside the first `python3` on the PATH, so the
        caller's PATH, which may lead to another Python, is not passed on.
        """
        return {"PATH": f"{self.bindir}:/usr/bin:/bin", **self.libraries()}

    def overlay(self, folder: Path) -> list[str]:
        """Fill `folder`, and return the command for a server that has `own_extensions(folder)`."""
        shutil.rmtree(folder, ignore_errors=True)
        if self.major >= _HAS_CONTROL_PATH:
            self.own_extensions(folder).mkdir(parents=True)
            return [str(self.bindir / "postgres"), f"--extension_control_path={folder}:$system"]
        self._mirror(folder)
        return [str(folder / self.bindir.relative_to(self.prefix) / "postgres")]

    def own_extensions(self, folder: Path) -> Path:
        """Return the extension folder of an overlay, which is ours to write."""
        if self.major >= _HAS_CONTROL_PATH:
            return folder / "extension"
        return folder / self.extensions.relative_to(self.prefix)

    def _mirror(self, folder: Path) -> None:
        """Make a tree of links to this installation.

        The server finds its files relative to its own program, after following links; so that
        program alone is a copy.
        """
        own = {
            path
            for end in (self.bindir, self.extensions)
            for path in (end, *end.parents)
            if path.is_relative_to(self.prefix)
        }
        for source in sorted(own):
            target = folder / source.relative_to(self.prefix)
            target.mkdir()
            for entry in source.iterdir():
                if entry == self.bindir / "postgres":
                    shutil.copy(entry, target)
                elif entry not in own and not entry.name.startswith("pg_automl"):
                    (target / entry.name).symlink_to(entry)
