"""Which parameters set a search's best trials apart, by Optuna's PED-ANOVA."""

from __future__ import annotations

import warnings
from collections import defaultdict
from collections.abc import Sequence

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.importance import PedAnovaImportanceEvaluator

from pg_automl.hyperparameters.config import Config
from pg_automl.hyperparameters.space import Space
from pg_automl.search.policies.observations import Observation
from pg_automl.service.fitting.axes import Axes

# A rare arm's parameters rest on few trials, which is no news to the service's log.
warnings.filterwarnings("ignore", "Some regimes for parameter")

_FEWEST_TRIALS = 4
"""PED-ANOVA compares the best trials with the rest, and needs two of each."""


def importance(space: Space, seen: Sequence[Observation], top: float) -> list[tuple[str, float]]:
    """Return each varied parameter's share, largest first; or none if the trials tell nothing."""
    axes = Axes(space)
    points = [(o, axes.point(o.config)) for o in seen if o.rank is not None]
    judged = [(observation, point) for observation, point in points if point]
    ranks = sorted(o.rank or 0 for o, _ in judged)
    if len(judged) < _FEWEST_TRIALS or ranks[int(top * len(judged))] == ranks[-1]:
        return []
    # A key that no arm varies, such as the optimizer, can still differ from one arm to another.
    ranged = {axis.dimension.name for axis in axes.varied.values()}
    settings = [_settings(o.config) for o, _ in judged]
    names = {name for own in settings for name in own}
    listed = {name: sorted({own[name] for own in settings if name in own}) for name in names}
    between_arms: dict[str, BaseDistribution] = {
        name: CategoricalDistribution(values)
        for name, values in listed.items()
        if name.rpartition(".")[2] not in ranged and len(values) > 1
    }
    distributions = axes.distributions | between_arms
    study = optuna.create_study()
    for (observation, point), own in zip(judged, settings, strict=True):
        params = {name: value for name, value in point.items() if name in axes.varied}
        params |= {name: own[name] for name in between_arms if name in own}
        study.add_trial(
            optuna.trial.create_trial(
                value=observation.rank,
                params=params,
                distributions={name: distributions[name] for name in params},
            )
        )
    shares: dict[str, float] = defaultdict(float)
    for name, share in PedAnovaImportanceEvaluator(target_quantile=top).evaluate(study).items():
        shares[axes.varied[name].dimension.name if name in axes.varied else name] += share
    total = sum(shares.values())
    ordered = sorted(shares.items(), key=lambda item: (-item[1], item[0]))
    return [(name, float(share / total)) for name, share in ordered] if total else []


def _settings(config: Config) -> dict[str, str]:
    settings = config.flat() | {"model_id": config.model_id, "family": config.family}
    return {name: repr(value) for name, value in settings.items()}
