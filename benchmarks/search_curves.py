"""The learning curve of every configuration of a grid, from the product's own training loop.

Each is trained once and looked up by every method and seed. The rate is constant, so a curve's
beginning is the same however long the trial was meant to last.
"""

from __future__ import annotations

import json
import math
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any
from unittest import mock

from sklearn import datasets

from pg_automl.hyperparameters import grids
from pg_automl.hyperparameters.config import Config
from pg_automl.hyperparameters.grids import Grids
from pg_automl.hyperparameters.space import Space
from pg_automl.models.registry import family_named
from pg_automl.training import phases
from tests.support.training import Rig

DATA_SETS = ("digits", "breast_cancer", "diabetes")
AGES = (1, 3, 4, 9, 12, 13, 27, 36, 39, 40)
"""Where a round of Hyperband with R=27 can end, ours or Optuna's."""
FULL = AGES[-1]

_OPTIMIZER = {
    "optimizer": "AdamW",
    "lr": [1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 1e-1],
    "weight_decay": [0.0, 0.1, 1.0],
}
_MODEL = {
    "depth": [1, 3],
    "width": [16, 32, 64],
    "activation": ["relu", "tanh"],
    "dropout": [0.0, 0.2, 0.5],
}
_GRIDS = Grids(_MODEL, {"optimizer_params_list": [_OPTIMIZER]}, {"batch_size": [64, 256]})
SPACE = Space(
    tuple(grids.arms(_GRIDS, Grids(), None, grids.lookup("key", family_named("mlp").parameters)))
)


class Curves:
    def __init__(self, name: str, cache: Path) -> None:
        path = cache / f"{name}.json"
        if not path.exists():
            path.write_text(json.dumps(_train(name)))
        self._curves: dict[str, list[float]] = json.loads(path.read_text())

    def loss(self, config: Config, age: int) -> float:
        """On the held-out rows, after `age` epochs; NaN if it has diverged."""
        return self._curves[config.identity()][AGES.index(age)]


def _train(name: str) -> dict[str, list[float]]:
    x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    target = y if name == "diabetes" else [str(label) for label in y]
    cohorts = defaultdict(list)
    for config in SPACE.arms[0].configs():
        cohorts[repr((config.model | {"dropout": None}, config.fit))].append(config)
    iteration, curves = phases.iteration, {}

    def scored_at_ages(manifest: Any, job: Any, settings: Any, clock: int, _: Any) -> Any:
        return iteration(manifest, job, settings, clock, 1 if clock in AGES else None)

    with tempfile.TemporaryDirectory() as folder:
        rig = Rig(Path(folder), {"x": x}, {"y": target}, validation_split=0.5)
        with mock.patch.object(phases, "iteration", scored_at_ages):
            for configs in cohorts.values():
                for run in rig.train(configs, FULL, first_key=len(curves) + 1):
                    losses = {e.clock: e.held_out["loss"] for e in run.history}
                    curves[run.job.config.identity()] = [losses.get(a, math.nan) for a in AGES]
    return curves
