"""What is searched, and for how long, when the caller does not say."""

from __future__ import annotations

from pg_automl.core.schema import Schema
from pg_automl.models.family import Grids, Params
from pg_automl.models.signal_net.inputs import shape_of
from pg_automl.models.signal_net.pooled import default_kernel, is_long

_CLASSIC_ACTIVATIONS = ["tanh", "silu", "softplus", "softexp", "pbessel"]


def arms(schema: Schema, given: Params) -> list[Grids]:
    if list(given.get("preset", ())) == ["classic"]:
        return [_classic()]
    return [_pooled(schema)]


def budget(schema: Schema) -> Params:
    return {"R": 27}


def _adamw(low: float, high: float) -> Params:
    optimizer = {"optimizer": "AdamW", "lr": [low, high, "log"], "weight_decay": [1e-4, 0.1, "log"]}
    return {"optimizer_params_list": [optimizer], "lr_schedule": "trapezoid"}


def _classic() -> Grids:
    inner = ("compressor_act", "conv_act", "channel_combine_act", "param_ff_act", "ff_act")
    model = {
        "preset": "classic",
        **dict.fromkeys(inner, _CLASSIC_ACTIVATIONS),
        "conv_norm": [False, True],
        "param_ff_depth": [2, 4, 6, 8],
        "ff_depth": [2, 4, 6, 8],
        "param_ff_width": [16, 32, 48, 64],
        "ff_width": [256, 512, 768, 1024],
    }
    return Grids(model, _adamw(1e-5, 1e-3), {"batch_size": 1, "epochs": 1})


def _pooled(schema: Schema) -> Grids:
    shape = shape_of(schema)
    kernel = default_kernel(shape)
    model = {
        "compressor_kernel_size": kernel if is_long(shape) else [kernel, 2 * kernel],
        "sample_scaling": [False, True],
    }
    return Grids(model, _adamw(1e-3, 1e-2), {"batch_size": 4 if is_long(shape) else 8, "epochs": 1})
