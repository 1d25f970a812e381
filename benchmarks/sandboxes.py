"""A throwaway sandbox for a benchmark to run in."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pg_automl.admin.sandbox import Sandbox


@contextlib.contextmanager
def temporary_sandbox(**options: Any) -> Iterator[Sandbox]:
    """`options` go to `Sandbox.up`. The server keeps its defaults, `fsync` among them."""
    with tempfile.TemporaryDirectory(prefix="pg_automl-bench-") as folder:
        Path(folder).chmod(0o755)  # under root, the server runs as another user
        sandbox = Sandbox(Path(folder) / "home")
        try:
            yield sandbox.up(**options)
        finally:
            sandbox.down()
