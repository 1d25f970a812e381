"""Which segments a host starts: a few for each GPU, and one for each core that is left."""

from __future__ import annotations

import argparse
import functools
import logging
import os
from dataclasses import dataclass

import torch
from dask.system import CPU_COUNT
from distributed.system import MEMORY_LIMIT

from pg_automl.common.errors import InvalidParameter
from pg_automl.service.cluster import gpus
from pg_automl.service.cluster.memory import LEAST_BYTES, USUAL_BYTES

_SEGMENTS_PER_GPU = 2
"""One keeps the GPU busy while the other is in Python, scoring or saving."""
_SEGMENTS_MEMORY = int(0.75 * MEMORY_LIMIT)
"""The rest of the host's memory is for PostgreSQL and the service."""
_GPU_SHARES = 4
"""A GPU segment gets so many times a CPU segment's memory: CUDA's libraries take gigabytes."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Hardware:
    """What the administrator asked for. None leaves it to the host."""

    segments: int | None = None
    device: str = "auto"
    segments_per_gpu: int | None = None

    @staticmethod
    def add_arguments(parser: argparse.ArgumentParser) -> None:
        parser.add_argument("--segments", type=int)
        parser.add_argument("--device", choices=("auto", "cpu", "cuda"), default="auto")
        parser.add_argument("--segments-per-gpu", type=int)

    @staticmethod
    def of(options: argparse.Namespace) -> Hardware:
        return Hardware(options.segments, options.device, options.segments_per_gpu)

    @functools.cached_property
    def gpus(self) -> list[str]:
        """The GPUs to use. One that is listed but cannot run a kernel is left out."""
        if self.device == "cpu":
            return []
        listed = tuple(f"cuda:{index}" for index in range(torch.cuda.device_count()))
        if not listed:
            if self.device == "cuda":
                raise _no_gpu()
            return ["mps"] if torch.backends.mps.is_available() else []
        usable = []
        for gpu, fault in gpus.probe(listed).items():
            if fault is None:
                usable.append(gpu)
            elif self.device == "cuda":
                raise InvalidParameter(
                    f"--device is cuda, and torch {torch.__version__} cannot run on {gpu}: {fault}",
                    "Update the driver, install a build of torch for this GPU, or hide the GPU"
                    " with CUDA_VISIBLE_DEVICES.",
                )
            else:
                log.warning("%s cannot run torch, so a CPU takes its place: %s", gpu, fault)
        return usable

    def devices(self, cores: int = CPU_COUNT, memory: int = _SEGMENTS_MEMORY) -> list[str]:
        """Return a device for each segment. Every GPU gets its first before any gets a second."""
        usable = self.gpus
        if self.segments_per_gpu is not None and not usable:
            raise InvalidParameter("--segments-per-gpu is set, and no GPU is in use")
        spare_cores = (cores - 1) // max(len(usable), 1)
        per_gpu = self.segments_per_gpu or max(min(_SEGMENTS_PER_GPU, spare_cores), 1)
        on_gpus = usable * per_gpu
        if self.segments is not None:
            return (on_gpus + ["cpu"] * self.segments)[: self.segments]
        room = memory // USUAL_BYTES - _GPU_SHARES * len(on_gpus)
        on_cpus = ["cpu"] * min(cores - len(on_gpus), room)
        return on_gpus + on_cpus or ["cpu"]


def memory_limits(devices: list[str], memory: int = _SEGMENTS_MEMORY) -> list[int]:
    """Divide the memory between the segments of these devices."""
    shares = [1 if device == "cpu" else _GPU_SHARES for device in devices]
    return [share * max(memory // sum(shares), LEAST_BYTES) for share in shares]


def _no_gpu() -> InvalidParameter:
    hint = "Install a CUDA build of torch and the driver, or leave --device out."
    if "CUDA_VISIBLE_DEVICES" in os.environ:
        hint += f" CUDA_VISIBLE_DEVICES is {os.environ['CUDA_VISIBLE_DEVICES']!r}."
    return InvalidParameter(f"--device is cuda, and torch {torch.__version__} finds no GPU", hint)
