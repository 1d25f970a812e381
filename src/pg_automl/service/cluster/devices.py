"""Which segments a host starts: a few for each GPU, and one for each core that is left."""

from __future__ import annotations

import argparse
import os
from dataclasses import dataclass

import torch
from dask.system import CPU_COUNT

from pg_automl.common.errors import InvalidParameter

_SEGMENTS_PER_GPU = 2
"""One keeps the GPU busy while the other is in Python, scoring or saving."""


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

    def gpus(self) -> list[str]:
        if self.device == "cpu":
            return []
        found = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
        if self.device == "cuda" and not found:
            visible = os.environ.get("CUDA_VISIBLE_DEVICES")
            raise InvalidParameter(
                f"--device is cuda, and torch {torch.__version__} finds no GPU",
                "Install a CUDA build of torch and the driver, or leave --device out."
                + (f" CUDA_VISIBLE_DEVICES is {visible!r}." if visible is not None else ""),
            )
        return found or ["mps"] * torch.backends.mps.is_available()

    def devices(self, cores: int = CPU_COUNT) -> list[str]:
        """One for each segment. Every GPU gets its first before any gets a second."""
        gpus = self.gpus()
        if self.segments_per_gpu is not None and not gpus:
            raise InvalidParameter("--segments-per-gpu is set, and no GPU is in use")
        usual = max(min(_SEGMENTS_PER_GPU, (cores - 1) // max(len(gpus), 1)), 1)
        shared = gpus * (self.segments_per_gpu or usual)
        count = max(cores, len(shared)) if self.segments is None else self.segments
        return (shared + ["cpu"] * count)[:count]
