"""The frozen result of resolving an entry point's arguments."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from pg_automl.common import serial
from pg_automl.common.errors import Corrupt
from pg_automl.common.formats import FORMAT_VERSION, check_format
from pg_automl.common.layout import Layout, Notice, Preparation
from pg_automl.hyperparameters.config import Architecture, Config
from pg_automl.hyperparameters.space import Space
from pg_automl.migrations.plan import migrate_plan

PORTFOLIO_ITERATIONS = 9
"""Each configuration of a portfolio gets so many. The families size their iterations to suit."""


@dataclass(frozen=True)
class Plan:
    """The backend drafts it from the arguments; the service completes it from the data."""

    seed: int
    layout: Layout
    preparation: Preparation = field(default_factory=Preparation)
    method: str = "hyperband"
    search: dict[str, Any] = field(default_factory=dict)
    """The method's parameters."""
    architectures: tuple[Architecture, ...] = ()
    space: Space = field(default_factory=Space)
    objective: str = "loss"
    frequency: int | None = None
    """Score after every so many iterations of a round, as well as at its end."""
    keep_models: int | None = None
    max_seconds: float | None = None
    use_gpus: bool | None = None
    parallelism: int = 1
    """Cohorts are cut to keep this many segments busy, however many there are later."""
    cohort_bytes: int = 1 << 28
    """The most memory that one cohort's weights and optimizer state may take."""
    format_version: int = FORMAT_VERSION
    starting: dict[str, str] = field(default_factory=dict)
    """By model_id, the blob of weights that its trials start from."""
    portfolio: tuple[tuple[Config, ...], ...] = ()
    """Configurations to train in full before any others, in rounds."""
    bagged: tuple[str, ...] = ()
    """Families that are not refitted: the average of their folds' models is the better model."""
    forward: bool = False
    """Its latest rows are held out, and each run learns only from the rows before its own."""
    first_key: int = 1
    """The key of its first trial. Lower keys are left from before the search was restarted."""

    def architecture(self, config: Config) -> Architecture:
        """Return the family and all the model parameters that `config` stands for."""
        for base in self.architectures:
            if base.model_id == config.model_id and config.family in (None, base.family):
                return Architecture(base.family, base.model_id, base.params | config.model)
        raise Corrupt(f"the plan has no architecture {config.model_id or config.family}")

    @staticmethod
    def load(stored: Any) -> Plan:
        if isinstance(stored, dict):
            check_format("search", stored.get("format_version"))
            migrate_plan(stored, stored["format_version"])
        return serial.load(Plan, stored)


@dataclass(frozen=True)
class SearchOptions:
    """The arguments that cannot be resolved until the data has been seen."""

    model_grid: dict[str, Any] = field(default_factory=dict)
    compile_grid: dict[str, Any] = field(default_factory=dict)
    fit_grid: dict[str, Any] = field(default_factory=dict)
    search: dict[str, Any] = field(default_factory=dict)
    objective: str | None = None
    keep_models: int | None = None
    family_search: bool = True
    """The family fills in what `search` leaves open. Otherwise the method's defaults do."""
    defaults: dict[str, Any] = field(default_factory=dict)
    """The task's own for `search`, ahead of the family's. A method skips those that it lacks."""

    @property
    def has_grid(self) -> bool:
        return bool(self.model_grid or self.compile_grid or self.fit_grid)


@dataclass(frozen=True)
class Prepared:
    """What the service found when it prepared a fit, for `_summary`."""

    features: tuple[str, ...]
    labels: dict[str, tuple[str | None, ...]]
    """The classes of each target that has any."""
    devices: tuple[str, ...]
    """One for each segment."""
    placement: str
    notices: tuple[Notice, ...] = ()
