"""Keras's initializers and regularizers."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from pg_automl.common.errors import NotSupported, shown, suggest
from pg_automl.models.keras.options import Options, class_and_config

Fill = Callable[[Tensor, torch.Generator | None], Any]

_VARIANCE_SCALINGS = {
    "GlorotUniform": (1.0, "fan_avg", "uniform"),
    "GlorotNormal": (1.0, "fan_avg", "truncated_normal"),
    "HeUniform": (2.0, "fan_in", "uniform"),
    "HeNormal": (2.0, "fan_in", "truncated_normal"),
    "LecunUniform": (1.0, "fan_in", "uniform"),
    "LecunNormal": (1.0, "fan_in", "truncated_normal"),
}
_INITIALIZERS = (
    *("Zeros", "Ones", "Constant", "RandomUniform", "RandomNormal", "TruncatedNormal"),
    *("VarianceScaling", "Orthogonal", "Identity", *_VARIANCE_SCALINGS),
)
_ALIASES = {
    "zero": "zeros",
    "one": "ones",
    "uniform": "randomuniform",
    "normal": "randomnormal",
    "orthogonalinitializer": "orthogonal",
    "identityinitializer": "identity",
}
_TRUNCATED_SPREAD = 0.8796256610342398
"""Standard deviation of a unit normal cut off at two standard deviations."""


def initial_weight(layer: Options, key: str, default: str, shape: tuple[int, ...]) -> Tensor:
    name, options = _nested(layer, key, layer.get(key, default), _INITIALIZERS)
    fill = _filler(name, options, shape)
    seed = None if options.get("seed") is None else options.whole("seed", low=0)
    options.ignore("dtype")
    options.finish()
    weight = torch.empty(shape)
    if not weight.is_meta:
        fill(weight, None if seed is None else torch.Generator(weight.device).manual_seed(seed))
    return weight


def regularizer(layer: Options, key: str) -> tuple[float, float]:
    """Return the factors of the L1 and of the L2 penalty."""
    if layer.get(key) is None:
        return 0.0, 0.0
    name, options = _nested(layer, key, layer.get(key), ("L1", "L2", "L1L2"))
    l1 = options.number("l1", 0.01 if name == "L1" else 0.0, low=0)
    l2 = options.number("l2", 0.01 if name == "L2" else 0.0, low=0)
    options.finish()
    return l1, l2


def _nested(layer: Options, key: str, entry: Any, known: tuple[str, ...]) -> tuple[str, Options]:
    owner = f"{key} of {layer.owner}"
    name, config = class_and_config(owner, entry)
    folded = name.lower().replace("_", "")
    for candidate in known:
        if candidate.lower() == _ALIASES.get(folded, folded):
            return candidate, Options(owner, config)
    raise NotSupported(f"{owner}: {shown(name)} is not supported", suggest(name, known))


def _filler(name: str, options: Options, shape: tuple[int, ...]) -> Fill:
    if name in ("Zeros", "Ones", "Constant"):
        value = options.number("value", 0.0, -1e38, 1e38) if name == "Constant" else name == "Ones"
        return lambda weight, _: weight.fill_(value)
    if name == "RandomUniform":
        low = options.number("minval", -0.05, -1e30, 1e30)
        return _uniform(low, options.number("maxval", 0.05, low, 1e30))
    if name in ("RandomNormal", "TruncatedNormal"):
        mean = options.number("mean", 0.0)
        spread = options.number("stddev", 0.05, low=0)
        return _normal(mean, spread, truncated=name == "TruncatedNormal")
    if name in ("Orthogonal", "Identity"):
        gain = options.number("gain", 1.0)
        if len(shape) < 2 or (name == "Identity" and len(shape) > 2):
            raise options.invalid(f"{name} needs a matrix, and the weight has shape {shape}")
        if name == "Identity":
            return lambda weight, _: nn.init.eye_(weight).mul_(gain)
        return lambda weight, generator: nn.init.orthogonal_(
            weight.view(-1, shape[-1]), gain, generator
        )
    return _variance_scaling(name, options, shape)


def _variance_scaling(name: str, options: Options, shape: tuple[int, ...]) -> Fill:
    scale, mode, distribution = _VARIANCE_SCALINGS.get(name) or (
        options.number("scale", 1.0, 0, 1e30),
        options.choice("mode", "fan_in", "fan_out", "fan_avg"),
        options.choice(
            "distribution", "truncated_normal", "normal", "untruncated_normal", "uniform"
        ),
    )
    field = math.prod(shape[:-2])
    fan_in = field * shape[-2:][0]
    fan_out = field * shape[-1]
    fan = {"fan_in": fan_in, "fan_out": fan_out, "fan_avg": (fan_in + fan_out) / 2}[mode]
    spread = math.sqrt(scale / fan)
    if distribution == "uniform":
        return _uniform(-math.sqrt(3) * spread, math.sqrt(3) * spread)
    if distribution == "untruncated_normal":
        return _normal(0.0, spread, truncated=False)
    return _normal(0.0, spread / _TRUNCATED_SPREAD, truncated=True)


def _uniform(low: float, high: float) -> Fill:
    return lambda weight, generator: weight.uniform_(low, high, generator=generator)


def _normal(mean: float, spread: float, truncated: bool) -> Fill:
    def fill(weight: Tensor, generator: torch.Generator | None) -> None:
        if truncated:
            nn.init.trunc_normal_(weight, generator=generator)
        else:
            weight.normal_(generator=generator)
        weight.mul_(spread).add_(mean)

    return fill
