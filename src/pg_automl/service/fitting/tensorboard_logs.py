"""TensorBoard logs of a fit under way. A session has a logs only if a superuser asked."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from pathlib import Path

from pg_automl.common.errors import InvalidParameter, NotSupported
from pg_automl.hyperparameters.callbacks import log_folder
from pg_automl.hyperparameters.metrics import spelt
from pg_automl.search.jobs import Job, Update


class TensorBoardLogs:
    def __init__(self) -> None:
        try:
            from torch.utils.tensorboard import SummaryWriter
        except ImportError:
            raise NotSupported(
                "the TensorBoard callback needs the tensorboard package",
                "Install it where the service runs: pip install 'pg-automl[tensorboard]'.",
            ) from None
        self._writer = SummaryWriter
        self._folders: dict[int, Path] = {}

    def follow(self, jobs: Iterable[Job]) -> None:
        for job in jobs:
            folder = log_folder(job.config.fit.get("callbacks") or [])
            if folder:
                self._folders[job.key] = Path(folder) / str(job.key)
                try:
                    self._folders[job.key].mkdir(parents=True, exist_ok=True)
                except OSError as error:
                    raise InvalidParameter(
                        f"the service cannot write to log_dir {folder!r}: {error.strerror}"
                    ) from None

    def write(self, updates: Iterable[Update]) -> None:
        """Log each trial's first run, under the names that Keras uses."""
        for update in updates:
            if update.key not in self._folders or update.run:
                continue
            for side, name in (("training", "train"), ("validation", "validation")):
                scores = [
                    (e.clock, getattr(e, side)) for e in update.evaluations if getattr(e, side)
                ]
                if not scores:
                    continue
                # Opened for each write: a writer holds a thread, and a search has many trials.
                with contextlib.closing(self._writer(self._folders[update.key] / name)) as writer:
                    for clock, found in scores:
                        for metric, value in found.items():
                            writer.add_scalar(f"epoch_{spelt(metric)}", value, clock)
