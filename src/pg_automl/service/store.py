"""Scratch space: a folder of immutable, named blobs for each fit."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path

from pg_automl.common.errors import AutomlError, Corrupt, DiskFull, NotPermitted, shown

_BLOB_NAME = re.compile(r"[0-9a-f]{32}")
_RUN_PREFIX = "run-"


@contextlib.contextmanager
def claim_scratch(root: Path) -> Iterator[Path]:
    """Make a folder for this process alone, and remove those that dead processes left."""
    root.mkdir(0o700, parents=True, exist_ok=True)
    if root.stat().st_uid not in (os.getuid(), 0):
        raise NotPermitted(f"the scratch folder {root} belongs to another user")
    with _locked(root, fcntl.LOCK_EX):
        for stale in root.glob(f"{_RUN_PREFIX}{'[0-9a-f]' * 32}"):
            with contextlib.suppress(OSError), _locked(stale, fcntl.LOCK_EX | fcntl.LOCK_NB):
                shutil.rmtree(stale)
        folder = root / f"{_RUN_PREFIX}{uuid.uuid4().hex}"
        folder.mkdir(0o700)
        held = contextlib.ExitStack()
        held.enter_context(_locked(folder, fcntl.LOCK_EX))
    with held:
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def _locked(folder: Path, mode: int) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, mode)
        yield
    finally:
        os.close(descriptor)


def disk_full(error: BaseException, where: str) -> AutomlError | None:
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return DiskFull(
            f"the scratch disk of {where} is full",
            "Free some space, or start it with --scratch on a larger disk.",
        )
    return None


class Store:
    def __init__(self, scratch: Path) -> None:
        self.name = f"fit-{uuid.uuid4().hex}"
        self.folder = scratch / self.name
        self.folder.mkdir(0o700)
        self.functions: dict[str, str] = {}
        """The source of the custom functions that the backend vouched for in this call."""

    def path(self, name: object) -> Path:
        """Return a blob's path. The name is checked, since it may come from a user's table."""
        if not isinstance(name, str) or not _BLOB_NAME.fullmatch(name):
            raise Corrupt(f"{shown(name)} is not the name of a checkpoint")
        return self.folder / name

    def read(self, name: object) -> bytes:
        try:
            return self.path(name).read_bytes()
        except FileNotFoundError:
            raise Corrupt(f"checkpoint {name} is missing") from None

    def write(self, content: bytes) -> str:
        name = uuid.uuid4().hex
        self.path(name).write_bytes(content)
        return name

    def release(self, names: Iterable[object]) -> None:
        for name in names:
            self.path(name).unlink(missing_ok=True)

    def close(self) -> None:
        remove_folder(self.folder)


def remove_folder(folder: Path) -> None:
    """Rename and then delete it, so that a running task can add nothing and sees it is over."""
    with contextlib.suppress(FileNotFoundError):
        shutil.rmtree(folder.rename(folder.with_suffix(".gone")), ignore_errors=True)
