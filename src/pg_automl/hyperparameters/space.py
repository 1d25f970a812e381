"""A search space, and drawing configurations from it."""

from __future__ import annotations

import bisect
import itertools
import math
import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from pg_automl.hyperparameters.config import Config

Group = Literal["model", "compile", "optimizer", "fit"]
Scale = Literal["linear", "log", "log_near_one"]

_DRAWS_BEFORE_LISTING = 200
"""So many repeats show that a space is nearly used up, and is better listed than drawn from."""
_LARGEST_LISTED = 1_000_000
"""A larger arm would take too long to list."""


@dataclass(frozen=True)
class Dimension:
    """Either `choices`, or a range with a `scale`."""

    group: Group
    name: str
    choices: tuple[Any, ...] = ()
    scale: Scale | None = None
    low: float = 0.0
    high: float = 0.0
    whole: bool = False

    def values(self) -> Sequence[Any] | None:
        """Return every value, or None for a continuous range."""
        if self.scale is None:
            return self.choices
        return range(int(self.low), int(self.high) + 1) if self.whole else None

    def at(self, u: float) -> Any:
        """Return the value at quantile `u` of [0, 1)."""
        if self.scale is None:
            return self.choices[int(u * len(self.choices))]
        low = self.low
        high = self.high + 1 if self.whole else self.high  # a whole number is rounded down
        if self.scale == "linear":
            value = low + u * (high - low)
        elif self.scale == "log":
            value = low * (high / low) ** u
        else:
            value = 1 - (1 - low) * ((1 - high) / (1 - low)) ** u
        # Six digits read well, and do not differ between one libm and another.
        # A narrow range needs more, or it would run out of values.
        digits = max(6, 5 + int(math.log10(max(abs(low), abs(high)) / (high - low))))
        value = math.floor(value) if self.whole else float(f"{value:.{digits}g}")
        value = min(max(value, self.low), self.high)
        return int(value) if self.whole else float(value)


@dataclass(frozen=True)
class Arm:
    """A product of dimensions, for one architecture and one optimizer."""

    model_id: int | None
    dimensions: tuple[Dimension, ...]
    share: float = 1.0
    family: str | None = None

    @staticmethod
    def of(config: Config) -> Arm:
        """Return the arm that holds one configuration."""
        rest = dict(config.compile)
        optimizer = rest.pop("optimizer", {})
        groups: dict[Group, dict[str, Any]] = {
            "model": config.model,
            "optimizer": optimizer,
            "compile": rest,
            "fit": config.fit,
        }
        dimensions = (Dimension(g, name, (v,)) for g in groups for name, v in groups[g].items())
        return Arm(config.model_id, tuple(dimensions), family=config.family)

    def config(self, values: Iterable[Any]) -> Config:
        groups: dict[str, dict[str, Any]] = {"model": {}, "compile": {}, "optimizer": {}, "fit": {}}
        for dimension, value in zip(self.dimensions, values, strict=True):
            groups[dimension.group][dimension.name] = value
        optimizer = {"optimizer": groups["optimizer"]} if groups["optimizer"] else {}
        compile_keys = optimizer | groups["compile"]
        return Config(self.model_id, groups["model"], compile_keys, groups["fit"], self.family)

    def at(self, u: float) -> Config:
        """Return the configuration at one quantile of every dimension, from 0 to 1."""
        return self.config(dimension.at(min(u, 1 - 1e-9)) for dimension in self.dimensions)

    def size(self) -> float:
        listed = [dimension.values() for dimension in self.dimensions]
        if None in listed:
            return math.inf
        return math.prod(len(values or ()) for values in listed)

    def configs(self) -> Iterator[Config]:
        """Yield every configuration of a finite arm, with the last dimension varying fastest."""
        listed = [dimension.values() or () for dimension in self.dimensions]
        return map(self.config, itertools.product(*listed))


@dataclass(frozen=True)
class Space:
    arms: tuple[Arm, ...] = ()

    def distinct(self, at_most: int) -> int:
        """Count the different configurations, but no further than `at_most`."""
        if any(arm.size() >= at_most for arm in self.arms):
            return at_most
        seen: set[str] = set()
        for arm in self.arms:
            seen.update(config.identity() for config in arm.configs())
            if len(seen) >= at_most:
                return at_most
        return len(seen)

    def choices(self, group: Group, name: str) -> list[Any]:
        """Return the listed values of one key, over all arms."""
        found: list[Any] = []
        for arm in self.arms:
            for dimension in arm.dimensions:
                if (dimension.group, dimension.name) == (group, name):
                    found += [value for value in dimension.choices if value not in found]
        return found

    def sample(self, count: int, seed: int, tried: Iterable[Config] = ()) -> list[Config]:
        """Draw `count` configurations, none a repeat; fewer if the space runs out."""
        draw = random.Random(seed).random  # the one method that Python keeps stable
        seen = {config.identity() for config in tried}
        bounds = list(itertools.accumulate(arm.share for arm in self.arms))
        found: list[Config] = []

        def offer(config: Config) -> bool:
            identity = config.identity()
            fresh = identity not in seen
            if fresh:
                seen.add(identity)
                found.append(config)
            return fresh

        misses = 0
        while len(found) < count and misses < _DRAWS_BEFORE_LISTING:
            arm = self.arms[bisect.bisect(bounds, draw() * bounds[-1])]
            config = arm.config(dimension.at(draw()) for dimension in arm.dimensions)
            misses = 0 if offer(config) else misses + 1
        if len(found) == count:
            return found
        # The last few of a nearly spent space are too rare to draw.
        small = (arm for arm in self.arms if arm.size() <= _LARGEST_LISTED)
        for config in itertools.chain.from_iterable(arm.configs() for arm in small):
            if len(found) >= count:
                break
            offer(config)
        return found
