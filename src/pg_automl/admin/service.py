"""The command lines of the service and of a segment, and asking the service how it is."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pg_automl.core.connection import Connection


@dataclass(frozen=True)
class ServiceOptions:
    """Each field is the service's option of that name; None leaves it to the service."""

    segments: int | None = None
    memory_limit: str | None = None
    listen: str | None = None
    scheduler: str | None = None
    bundle: str | None = None
    allow_module: Sequence[str] | None = None
    task_timeout: float | None = None

    def given(self) -> dict[str, Any]:
        fields = dataclasses.asdict(self).items()
        return {
            name: list(value) if isinstance(value, tuple) else value
            for name, value in fields
            if value is not None
        }


def flags(options: Mapping[str, Any]) -> list[str]:
    words = []
    for name, value in options.items():
        for one in value if isinstance(value, list) else [value]:
            if one is not None:
                words += [f"--{name.replace('_', '-')}", str(one)]
    return words


def service_command(
    socket: Path, scratch: Path, state: Path, allowed: Sequence[int], options: ServiceOptions
) -> list[str]:
    places = {"socket": socket, "scratch": scratch, "state": state, "allow_uid": list(allowed)}
    return [sys.executable, "-m", "pg_automl.service", *flags({**places, **options.given()})]


def worker_command(address: str, **options: Any) -> list[str]:
    return [sys.executable, "-m", "pg_automl.service.worker", address, *flags(options)]


def status(socket: Path) -> dict[str, Any]:
    """The service's version, pid, segments and number of fits."""
    with Connection(str(socket)) as connection:
        return dict(connection.call("status").fields)
