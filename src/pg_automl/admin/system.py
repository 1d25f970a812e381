"""The operating system as an installer meets it: accounts, locks, files and programs."""

from __future__ import annotations

import contextlib
import fcntl
import os
import pwd
import shlex
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pg_automl.common.errors import UndefinedObject, WrongState, shown

_SHOWN_LINES = 15
"""This much of a log holds the end of a traceback."""


@dataclass(frozen=True)
class Account:
    """A user of this machine."""

    name: str
    uid: int
    gid: int

    @staticmethod
    def find(user: str | int) -> Account:
        try:
            by_number = isinstance(user, int) or user.isdecimal()
            entry = pwd.getpwuid(int(user)) if by_number else pwd.getpwnam(str(user))
        except KeyError:
            raise UndefinedObject(
                f"this machine has no user {shown(user)}", "`getent passwd` lists the users."
            ) from None
        return Account(entry.pw_name, entry.pw_uid, entry.pw_gid)

    @staticmethod
    def lookup(name: str) -> Account | None:
        with contextlib.suppress(UndefinedObject):
            return Account.find(name)
        return None

    def switch(self) -> dict[str, Any]:
        """Return the arguments that make a subprocess run as this user."""
        if self.uid == os.geteuid():
            return {}
        return {"user": self.uid, "group": self.gid, "extra_groups": []}

    def can_reach(self, path: Path) -> bool:
        """Return whether this user may enter that folder, or run that program."""
        return subprocess.run(["test", "-x", path], cwd="/", **self.switch()).returncode == 0

    def own_folder(self, path: Path) -> None:
        """Make `path` a folder that only this user may enter."""
        path.mkdir(mode=0o700, exist_ok=True)
        if path.is_symlink() or path.stat().st_uid not in (self.uid, os.geteuid()):
            raise WrongState(f"{path} belongs to another user", "Remove it, and try again.")
        if self.switch():
            os.chown(path, self.uid, self.gid)
        path.chmod(0o700)


def is_root() -> bool:
    return os.geteuid() == 0


def data_folder() -> Path:
    # Root's home is closed to the unprivileged user that PostgreSQL has to run as.
    return Path("/var/lib/pg_automl") if is_root() else _xdg("XDG_DATA_HOME", ".local/share")


def cache_folder() -> Path:
    return Path("/var/cache/pg_automl") if is_root() else _xdg("XDG_CACHE_HOME", ".cache")


def _xdg(variable: str, default: str) -> Path:
    return Path(os.environ.get(variable) or Path.home() / default) / "pg_automl"


def command_line(*arguments: object) -> str:
    """Return a `pg-automl` command that works when pasted, whether or not that is on the PATH."""
    script = Path(sys.executable).with_name("pg-automl")
    program = [str(script)] if script.exists() else [sys.executable, "-m", "pg_automl.admin"]
    return shlex.join([*program, *map(str, arguments)])


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """Wait for the lock on `path`. It ends with the process, so it is never left stale."""
    with path.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


@contextlib.contextmanager
def readable_by_all() -> Iterator[None]:
    """Create files that the server's user can read but not write, whatever the caller's umask."""
    previous = os.umask(0o022)
    try:
        yield
    finally:
        os.umask(previous)


def write_file(path: Path, content: str | bytes, mode: int = 0o644) -> None:
    """Replace `path` in one step. The content is never on disk under a wider mode."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            os.fchmod(file.fileno(), mode)
            file.write(content.encode() if isinstance(content, str) else content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def run(command: Sequence[str | Path], hint: str | None = None, **options: Any) -> str:
    """Run a program to its end and return what it printed."""
    words = [str(word) for word in command]
    try:
        done = subprocess.run(
            words, stdin=subprocess.DEVNULL, capture_output=True, text=True, **options
        )
    except OSError as error:
        raise WrongState(f"cannot run {words[0]}: {error.strerror}", hint) from None
    if done.returncode:
        raise WrongState(f"`{shlex.join(words)}` failed", hint, tail(done.stderr or done.stdout))
    return done.stdout


def tail(text: str) -> str:
    return "\n".join(text.strip().splitlines()[-_SHOWN_LINES:])
