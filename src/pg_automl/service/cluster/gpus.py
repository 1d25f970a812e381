"""Whether a GPU can run this build of torch. As a program, it answers for the GPUs named."""

from __future__ import annotations

import functools
import json
import subprocess
import sys

import torch

_PROBE_SECONDS = 300
"""Importing a CUDA build of torch from a cold network disk can take minutes."""


def fault_of(device: str) -> str | None:
    """Run a random kernel on the device, and return what went wrong, if anything.

    It fails on a GPU that is too old for this build or for its driver, after a sticky CUDA error,
    and when a failed graph capture has left the generator in capture mode.
    """
    try:
        torch.rand(1, device=device).item()
    except (RuntimeError, AssertionError) as error:  # a CPU build of torch raises the second
        return str(error).strip().splitlines()[0]
    return None


@functools.cache
def probe(devices: tuple[str, ...]) -> dict[str, str | None]:
    """Return each device's fault, as found by another process.

    A process that has used a GPU keeps half a gigabyte of its memory for good.
    """
    command = [sys.executable, "-m", __name__, *devices]
    try:
        answer = subprocess.check_output(command, timeout=_PROBE_SECONDS)
    except subprocess.SubprocessError as error:
        return dict.fromkeys(devices, f"the test of it did not finish: {error}")
    return json.loads(answer.splitlines()[-1])


if __name__ == "__main__":
    print(json.dumps({device: fault_of(device) for device in sys.argv[1:]}))
