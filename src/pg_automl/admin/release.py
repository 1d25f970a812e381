"""The files that a server needs: the library that backends import, and the extension's scripts."""

from __future__ import annotations

import compileall
import hashlib
import json
import re
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import pg_automl
from pg_automl.admin import system, wrappers
from pg_automl.common.errors import NotSupported

PACKAGE = Path(pg_automl.__file__).parent
# A wheel has the scripts inside the package; a checkout has them at its root.
SCRIPTS = PACKAGE / "sql" if (PACKAGE / "sql").is_dir() else PACKAGE.parents[1] / "sql"
# PostgreSQL updates only to another version, so a changed build of one version goes by way of this.
DETOUR = "rebuild"
_BACKEND_PACKAGES = (
    "backend",
    "madlib/backend",
    "database",
    "protocol",
    "search",
    "migrations",
    "hyperparameters",
    "common",
)
_BACKEND_MODULES = (
    "__init__.py",
    "madlib/__init__.py",
    "madlib/requests.py",
    "tasks/**/__init__.py",
    "tasks/**/task.py",
    "tasks/compatibility.py",
)
_FIRST = "0.1.0"
"""The one release with no file in `updates/`. Every release gets a script that updates from it."""
_GUARD = '\\echo Use "CREATE EXTENSION pg_automl CASCADE" to load this file. \\quit\n'


@dataclass(frozen=True)
class Site:
    """What a backend knows of the service. It is fixed at install time."""

    socket: str
    start_hint: str

    @staticmethod
    def of(library: Path) -> Site:
        return Site(**json.loads((library / "site.json").read_text()))


@dataclass(frozen=True)
class Release:
    version: str = pg_automl.__version__
    package: Path = PACKAGE
    sql: Path = SCRIPTS

    def library(self, libraries: Path, site: Site) -> Path:
        """Return the library's folder. Its name covers the code and the script, and then `site`."""
        return libraries / f"{self._build()}-{_digest({'site': _site_file(site)})}"

    def built(self, library: Path) -> bool:
        """Return whether that folder is named for this very code, with whichever site."""
        return library.name.startswith(f"{self._build()}-")

    def write(self, libraries: Path, site: Site, extensions: Path) -> Path:
        """Write the library and the scripts, and return the library's folder."""
        library = self.library(libraries, site)
        script = self._script().replace("@library@", python_literal(str(library)))
        self.write_library(library, site)
        scripts = {
            self.version: script,
            f"{self.version}--{DETOUR}": "",
            f"{DETOUR}--{self.version}": script,
        }
        for earlier in self._earlier_versions(extensions):
            scripts[f"{earlier}--{self.version}"] = self._changes_since(earlier) + script
        for name, text in scripts.items():
            system.write_file(extensions / f"pg_automl--{name}.sql", _GUARD + text)
        control = (self.sql / "pg_automl.control").read_text().replace("@version@", self.version)
        system.write_file(extensions / "pg_automl.control", control)
        return library

    def write_library(self, library: Path, site: Site) -> None:
        """A library never changes, so one that is there is left as it is."""
        if library.exists():
            return
        draft = library.with_name(f".{library.name}")
        shutil.rmtree(draft, ignore_errors=True)
        with system.readable_by_all():
            for name, content in {**self._code(), "site.json": _site_file(site)}.items():
                (draft / name).parent.mkdir(parents=True, exist_ok=True)
                (draft / name).write_bytes(content)
            # Backends cannot write here, so each would compile the library afresh. This spares
            # them when their Python is of our version.
            compileall.compile_dir(draft, ddir=library, quiet=2)
        draft.rename(library)

    def code_digest(self) -> str:
        """Return a digest that changes whenever the code of the service or of a backend does."""
        files = {str(path.relative_to(self.package)): path for path in self.package.rglob("*.py")}
        served = (name for name in files if not name.startswith(("admin/", "client/")))
        return _digest({name: files[name].read_bytes() for name in served})

    def refuse_downgrade(self, installed: str) -> None:
        if version_key(installed) > version_key(self.version):
            raise NotSupported(
                f"pg_automl {installed} is installed, which is newer than this {self.version}",
                f"Run this command from pg_automl {installed} or later.",
            )

    def _build(self) -> str:
        content = {**self._code(), "script": self._script().encode()}
        return f"{self.version}-{_digest(content)}"

    def _script(self) -> str:
        return _joined(sorted(self.sql.glob("*.sql"))).replace("@routines@", wrappers.script())

    def _changes(self) -> dict[str, Path]:
        """Return, by version, the statements that have to run before that version's script."""
        return {path.stem: path for path in self.sql.glob("updates/*.sql")}

    def _changes_since(self, earlier: str) -> str:
        changes = self._changes()
        return _joined(
            changes[version]
            for version in sorted(changes, key=version_key)
            if version_key(earlier) < version_key(version) <= version_key(self.version)
        )

    def _earlier_versions(self, extensions: Path) -> set[str]:
        names = (path.stem.split("--") for path in extensions.glob("pg_automl--*.sql"))
        known = {_FIRST, *self._changes(), *(name[1] for name in names if len(name) == 2)}
        return {version for version in known if version_key(version) < version_key(self.version)}

    def _code(self) -> dict[str, bytes]:
        sources = [path for pattern in _BACKEND_MODULES for path in self.package.glob(pattern)]
        for part in _BACKEND_PACKAGES:
            sources += (self.package / part).rglob("*.py")
        return {
            f"pg_automl/{path.relative_to(self.package)}": path.read_bytes() for path in sources
        }


def python_literal(text: str) -> str:
    """`text` as a Python string that is safe inside a dollar-quoted body of an extension script."""
    return ascii(text).replace("$", r"\x24").replace("@", r"\x40")


def version_key(version: str) -> tuple[int, ...]:
    return tuple(int(number) for number in re.findall(r"\d+", version))


def _site_file(site: Site) -> bytes:
    return json.dumps(vars(site), indent=2).encode()


def _joined(paths: Iterable[Path]) -> str:
    return "".join(path.read_text(encoding="utf-8") + "\n" for path in paths)


def _digest(files: Mapping[str, bytes]) -> str:
    digest = hashlib.sha256()
    for name in sorted(files):
        digest.update(name.encode() + b"\0" + files[name] + b"\0")
    return digest.hexdigest()[:12]
