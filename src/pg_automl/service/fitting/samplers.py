"""Optuna's samplers, by ask and tell.

Each proposal builds a new study from the observations, and a new sampler with generators of its
own. The same evidence and seed therefore give the same configurations, in any thread or process.
"""

from __future__ import annotations

import statistics
import threading
import warnings
from collections.abc import Callable, Sequence

import optuna
from optuna.trial import TrialState

from pg_automl.hyperparameters.config import Config
from pg_automl.hyperparameters.space import Space
from pg_automl.search.policies.observations import Observation
from pg_automl.service.fitting.axes import ARM, Axes, Point

warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)


class Tpe:
    attempts = 8
    """Repeats to put up with, before a random configuration is taken."""

    def __init__(self, axes: Axes, seed: int) -> None:
        self.axes = axes
        self.study = optuna.create_study(sampler=self.sampler(seed % 2**32))

    def sampler(self, seed: int) -> optuna.samplers.BaseSampler:
        # The policies do the warming up, since their random draws respect the arms' shares.
        return optuna.samplers.TPESampler(
            seed=seed, n_startup_trials=0, multivariate=True, group=True, constant_liar=True
        )

    def tell(self, point: Point, rank: float | None) -> None:
        """A point without a rank counts as running, which keeps proposals away from it."""
        self.study.add_trial(
            optuna.trial.create_trial(
                state=TrialState.RUNNING if rank is None else TrialState.COMPLETE,
                value=None if rank is None else statistics.NormalDist().inv_cdf(rank),
                params=point,
                distributions={name: self.axes.distributions[name] for name in point},
            )
        )

    def ask(self) -> Point:
        trial = self.study.ask({ARM: self.axes.distributions[ARM]})
        for name in self.axes.active(trial.params[ARM]):
            match self.axes.distributions[name]:
                case optuna.distributions.CategoricalDistribution(choices=choices):
                    trial.suggest_categorical(name, choices)
                case optuna.distributions.IntDistribution(low=low, high=high, log=log):
                    trial.suggest_int(name, low, high, log=log)
                case _:
                    trial.suggest_float(name, 0, 1)
        return trial.params


class GaussianSampler(Tpe):
    """It needs one fixed set of axes, so those of other arms are told as their middle values."""

    attempts = 2
    _turn = threading.Lock()  # Optuna changes torch's thread count while it fits, and restores it

    def sampler(self, seed: int) -> optuna.samplers.BaseSampler:
        return optuna.samplers.GPSampler(seed=seed, n_startup_trials=1)

    def tell(self, point: Point, rank: float | None) -> None:
        middle = {name: a.coordinate(a.dimension.at(0.5)) for name, a in self.axes.varied.items()}
        super().tell(middle | point, rank)

    def ask(self) -> Point:
        with self._turn:
            return self.study.ask(self.axes.distributions).params


SAMPLERS = {"tpe": Tpe, "gp": GaussianSampler}


def propose(
    space: Space,
    observations: Sequence[Observation],
    sampler: str,
    count: int,
    seed: int,
    check: Callable[[], None] = lambda: None,
) -> list[Config]:
    """Return `count` configurations, none of them a repeat; or fewer if the space runs out."""
    tried = {seen.config.identity(): seen.config for seen in observations}
    axes = Axes(space)
    model = SAMPLERS[sampler](axes, seed)
    for seen in observations:
        point = axes.point(seen.config)
        if point:
            model.tell(point, seen.rank)
    found: list[Config] = []
    for _ in range(count):
        check()
        asked = (axes.config(model.ask()) for _ in range(model.attempts))
        config = next((config for config in asked if config.identity() not in tried), None)
        if config is None:
            break
        tried[config.identity()] = config
        found.append(config)
    return found + space.sample(count - len(found), seed, tried.values())
