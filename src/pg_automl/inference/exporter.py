"""Exporting to ONNX in a process of its own.

Tracing patches torch for the whole process, holds the interpreter for seconds and cannot be
interrupted. In the service it would stall predictions, and on a segment, a search.
"""

from __future__ import annotations

import contextlib
import importlib.util
import json
import logging
import os
import subprocess
import sys
import threading
from collections.abc import Callable
from pathlib import Path

from pg_automl.common.errors import AutomlError, NotSupported

_POLL_SECONDS = 0.1
"""A cancel is noticed this soon."""
_NICENESS = 5
"""An export yields to predictions and searches."""
_turn = threading.Lock()
"""One export at a time: each costs a copy of torch."""


def export(model: Path, check: Callable[[], None]) -> bytes:
    """Return the ONNX file of the blob at `model`. `check` raises to abandon it."""
    if not all(map(importlib.util.find_spec, ("onnx", "onnxscript"))):
        raise NotSupported(
            "export to ONNX needs the onnx extra, which the service does not have",
            f'In the pg_automl folder, run: {sys.executable} -m pip install ".[onnx]"',
        )
    while not _turn.acquire(timeout=_POLL_SECONDS):
        check()
    try:
        status = _run([sys.executable, "-m", __name__, str(model)], check)
    finally:
        _turn.release()
    if model.with_suffix(".error").exists():
        raise AutomlError.from_json(json.loads(model.with_suffix(".error").read_bytes()))
    if status:
        raise AutomlError(
            f"the export ended with status {status}, perhaps out of memory",
            "The service's log has the details.",
        )
    return model.with_suffix(".onnx").read_bytes()


def _run(command: list[str], check: Callable[[], None]) -> int:
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as process:
        try:
            while True:
                check()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    return process.wait(_POLL_SECONDS)
        finally:
            process.kill()


def _main(model: Path) -> None:
    os.nice(_NICENESS)
    logging.disable(logging.WARNING)  # torch lists every optional package that it lacks
    from pg_automl.inference.onnx_export import to_onnx
    from pg_automl.inference.pipeline import Pipeline

    try:
        model.with_suffix(".onnx").write_bytes(to_onnx(Pipeline.load(model.read_bytes())))
    except AutomlError as error:
        model.with_suffix(".error").write_text(json.dumps(error.to_json()))
    os._exit(0)  # tearing down what was traced takes a second


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
