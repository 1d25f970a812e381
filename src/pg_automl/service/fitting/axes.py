"""A `Space` as Optuna's parameters, and configurations as points in them."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from pg_automl.hyperparameters.config import Config
from pg_automl.hyperparameters.space import Arm, Dimension, Space

optuna.logging.set_verbosity(optuna.logging.WARNING)  # or it announces every study

ARM = "arm"
Point = dict[str, Any]


@dataclass(frozen=True)
class Axis:
    """One dimension. A choice is its index, and a continuous value is its quantile."""

    name: str
    dimension: Dimension
    distribution: BaseDistribution
    choices: tuple[Any, ...] = ()

    @staticmethod
    def of(name: str, dimension: Dimension) -> Axis:
        choices = dimension.choices
        if dimension.whole:
            low = int(dimension.low)
            high = int(dimension.high)
            log = dimension.scale == "log"
            return Axis(name, dimension, IntDistribution(low, high, log=log))
        if dimension.scale:
            return Axis(name, dimension, FloatDistribution(0, 1))
        if len(choices) > 2 and all(type(choice) in (int, float) for choice in choices):
            # In order, so that what is learnt of one number carries to its neighbours.
            ordered = tuple(sorted(choices))
            return Axis(name, dimension, IntDistribution(0, len(choices) - 1), ordered)
        return Axis(name, dimension, CategoricalDistribution(range(len(choices))), choices)

    def value(self, coordinate: Any) -> Any:
        if self.choices:
            return self.choices[coordinate]
        return coordinate if self.dimension.whole else self.dimension.at(coordinate)

    def coordinate(self, value: Any) -> float | None:
        """Locate `value`, or return None if this axis does not hold it."""
        if self.choices:
            return self.choices.index(value) if value in self.choices else None
        low = self.dimension.low
        high = self.dimension.high
        scale = self.dimension.scale
        if type(value) not in (int, float) or not low <= value <= high:
            return None
        if self.dimension.whole:
            return int(value)
        if scale == "log":
            low, value, high = (math.log(x) for x in (low, value, high))
        elif scale == "log_near_one":
            low, value, high = (math.log(1 - x) for x in (low, value, high))
        return float((value - low) / (high - low))


class Axes:
    """Arms share an axis where they have the same dimension, so each learns from the others."""

    def __init__(self, space: Space) -> None:
        self._arms = space.arms
        known: dict[str, Axis] = {}
        self._axes: list[list[Axis]] = []
        for arm in space.arms:
            self._axes.append([])
            for dimension in arm.dimensions:
                # A rate that suits one optimizer says little about another.
                key = repr((dimension, dimension.group == "optimizer" and _optimizer(arm)))
                if key not in known:
                    known[key] = Axis.of(f"{len(known)}:{dimension.name}", dimension)
                self._axes[-1].append(known[key])
        self.varied = {a.name: a for a in known.values() if not a.distribution.single()}
        self.distributions: dict[str, BaseDistribution] = {
            ARM: CategoricalDistribution(range(len(space.arms))),
            **{name: axis.distribution for name, axis in self.varied.items()},
        }

    def active(self, arm: int) -> list[str]:
        """Name the axes along which one arm varies."""
        return [axis.name for axis in self._axes[arm] if axis.name in self.varied]

    def config(self, point: Point) -> Config:
        axes = self._axes[point[ARM]]
        return self._arms[point[ARM]].config(a.value(point.get(a.name, 0)) for a in axes)

    def point(self, config: Config) -> Point | None:
        """Locate `config` in the first arm that holds it."""
        settings = dict(config.compile)
        groups = {"model": config.model, "optimizer": settings.pop("optimizer", {})}
        groups |= {"compile": settings, "fit": config.fit}
        values = {(g, name): value for g, named in groups.items() for name, value in named.items()}
        for index, (arm, axes) in enumerate(zip(self._arms, self._axes, strict=True)):
            keys = [(dimension.group, dimension.name) for dimension in arm.dimensions]
            same = (arm.model_id, arm.family) == (config.model_id, config.family)
            if not same or values.keys() != set(keys):
                continue
            found = {a.name: a.coordinate(values[key]) for a, key in zip(axes, keys, strict=True)}
            if None not in found.values():
                return {ARM: index} | {name: found[name] for name in self.active(index)}
        return None


def _optimizer(arm: Arm) -> list[Any]:
    return [d.choices for d in arm.dimensions if (d.group, d.name) == ("optimizer", "name")]
