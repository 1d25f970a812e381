"""The requests of a fit, in the order in which it makes them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from pg_automl.common.findings import Findings
from pg_automl.common.layout import Layout, Preparation
from pg_automl.hyperparameters.config import Architecture, Config
from pg_automl.hyperparameters.space import Space
from pg_automl.protocol.request import Request
from pg_automl.search.jobs import Blend, Job, Update
from pg_automl.search.plan import Plan, Prepared, SearchOptions
from pg_automl.search.policies.observations import Observation


@dataclass(frozen=True)
class DefineFunctions(Request[None]):
    """Custom losses and metrics. The backend vouches that only superusers can have written them."""

    sources: dict[str, str]


@dataclass(frozen=True)
class KeepLogs(Request[None]):
    """The backend vouches that a superuser chose this fit's callbacks."""


@dataclass(frozen=True)
class AdoptEncoder(Request[Layout | None]):
    """`Prepare` is to encode the rows as a model does. Weights from elsewhere have no layout."""

    weights: bytes


@dataclass(frozen=True)
class ScreenFeatures(Request[list[str]]):
    """Name those related features of the rows received that help. The fields are the fit's."""

    how: Preparation
    seed: int
    folds: int


@dataclass(frozen=True)
class Planned:
    plan: Plan
    prepared: Prepared


@dataclass(frozen=True)
class Prepare(Request[Planned]):
    """Make shards of the rows received."""

    plan: Plan
    options: SearchOptions | None
    """With them the plan is a draft to complete; without, a stored one to carry on."""


@dataclass(frozen=True)
class LoadedWeights:
    name: str
    """The name of a blob that a job can start from."""
    differences: list[str]
    """How this fit's encoding differs from the one that they were trained under."""


@dataclass(frozen=True)
class LoadWeights(Request[LoadedWeights]):
    architecture: Architecture
    weights: bytes


@dataclass(frozen=True)
class Suggest(Request[list[Config]]):
    """New configurations, from a sampler that learns."""

    observations: list[Observation]
    sampler: str
    count: int
    seed: int


@dataclass(frozen=True)
class StartRound(Request[None]):
    jobs: list[Job]
    elapsed: float


@dataclass(frozen=True)
class RoundNews:
    updates: list[Update]
    busy: bool
    stop: bool
    """Somebody has called `automl_stop`."""


@dataclass(frozen=True)
class PollRound(Request[RoundNews]):
    progress: dict[str, Any]
    release: list[str]
    """Blobs that the search no longer needs."""
    halt: bool


@dataclass(frozen=True)
class RunWeights:
    """A run's part in a model."""

    config: Config
    weights: str | None
    split: int | None
    recent: int | None = None
    """Which of the run's last checkpoints to take, in place of the weights that it kept."""
    weight: float = 1.0


@dataclass(frozen=True)
class WeighTrials(Request[Blend]):
    """Make an ensemble of some trials, each given as its runs. The best comes first."""

    trials: list[list[RunWeights]]


@dataclass(frozen=True)
class Assemble(Request[bytes]):
    """One stored model, of some runs."""

    runs: list[RunWeights]
    temperature: float = 1.0
    whole: bool = True
    """It has the weights of any pretrained networks. A table keeps those once, in the winner."""
    searched: tuple[RunWeights, ...] = ()
    """`runs`, with each refit replaced by its parent. If given, held-out errors are stored too."""
    effort: int = 0
    """The iterations of all the search's runs. With it, the features' importance is measured."""


@dataclass(frozen=True)
class ScoreModel(Request[Findings | None]):
    """The held-out scores that a model would be stored with. None if no rows were held out."""

    model: Assemble


@dataclass(frozen=True)
class WinnerFindings(Request[Findings | None]):
    """Those of the last model that was assembled with `effort`."""


@dataclass(frozen=True)
class RankParameters(Request[dict[str, float]]):
    """Each varied parameter's share of what sets the `top` trials apart, the largest first."""

    space: Space
    observations: list[Observation]
    top: float
