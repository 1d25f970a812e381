"""The options of the service, for whoever starts one: the commands, the sandbox or a client."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True, kw_only=True)
class ServiceOptions:
    """Each field is the service's option of that name; None leaves it to the service."""

    segments: int | None = None
    memory_limit: str | None = None
    listen: str | None = None
    scheduler: str | None = None
    """The address of a Dask cluster to use in place of local segments."""
    bundle: str | Path | None = None
    allow_module: Sequence[str] | None = None
    allow_pretrained: Sequence[str] | None = None
    task_timeout: float | None = None
    device: str | None = None
    segments_per_gpu: int | None = None
    data_parallel_across_hosts: bool | None = None

    def given(self) -> dict[str, Any]:
        fields = dataclasses.asdict(self).items()
        return {
            name: list(value) if isinstance(value, tuple) else value
            for name, value in fields
            if value is not None
        }


def flags(options: Mapping[str, Any]) -> list[str]:
    """Spell options as the words of a command line."""
    words = []
    for name, value in options.items():
        flag = f"--{name.replace('_', '-')}"
        for one in value if isinstance(value, list) else [value]:
            if one is True:
                words.append(flag)
            elif one is not None and one is not False:
                words += [flag, str(one)]
    return words
