"""The keys of a signal_net, and what each form makes of those left out."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from pg_automl.hyperparameters.parameters import Parameter, Registry
from pg_automl.models.activations import activation_parameter

_ACTIVATIONS = ("compressor_act", "conv_act", "param_ff_act", "ff_act")
_ACTIVATION = replace(activation_parameter("relu"), default=None)
_MOST_LAYERS = 64
"""Far more than helps, and few enough to build quickly."""

DEFAULTS: dict[str, dict[str, Any]] = {
    "pooled": {
        "sample_scaling": False,
        "shift": True,
        "crop": 0.0,
        "mix": 0.0,
        "compressor_kernel_size": None,
        "compressor_pool_size": None,
        "conv_width": None,
        "conv_depth": 3,
        "conv_kernel_size": 4,
        "conv_stride": 2,
        "conv_norm": True,
        "param_ff_depth": 0,
        "param_ff_width": 32,
        "ff_depth": 0,
        "ff_width": 128,
        "dropout": 0.1,
        **dict.fromkeys(_ACTIVATIONS, "relu"),
        "out_act": "identity",
    },
    "bank": {
        "bank_filters": 512,
        "bank_kernel_size": 9,
        "bank_places": 512,
        "bank_selectivity": 0.5,
    },
    "classic": {
        "compressor_kernel_size": 128,
        "compressor_chunk_size": 128,
        "conv_kernel_size": 128,
        "conv_stride": 1,
        "conv_norm": False,
        "param_ff_depth": 2,
        "param_ff_width": 32,
        "ff_depth": 2,
        "ff_width": 512,
        "dropout": 0.0,
        **dict.fromkeys((*_ACTIVATIONS, "channel_combine_act"), "tanh"),
        "out_act": "identity",
    },
}
"""The keys that each form reads. None follows from the signals."""

PARAMETERS: Registry = {
    "preset": Parameter(str, "pooled", choices=tuple(DEFAULTS)),
    "sample_scaling": Parameter(bool),
    "shift": Parameter(bool),
    "crop": Parameter(float, low=0, high=0.95),
    "mix": Parameter(float, low=0, high=2),
    "compressor_kernel_size": Parameter(int, low=1),
    "compressor_chunk_size": Parameter(int, low=1, high=2**16),
    "compressor_pool_size": Parameter(int, low=1, high=2**16),
    "conv_width": Parameter(int, low=1),
    "conv_depth": Parameter(int, low=0, high=_MOST_LAYERS),
    "conv_kernel_size": Parameter(int, low=1),
    "conv_stride": Parameter(int, low=1),
    "conv_norm": Parameter(bool),
    "param_ff_depth": Parameter(int, low=0, high=_MOST_LAYERS),
    "param_ff_width": Parameter(int, low=1),
    "ff_depth": Parameter(int, low=0, high=_MOST_LAYERS),
    "ff_width": Parameter(int, low=1),
    "bank_filters": Parameter(int, low=1, high=2**14),
    "bank_kernel_size": Parameter(int, low=2, high=255),
    "bank_places": Parameter(int, low=1, high=2**14),
    "bank_selectivity": Parameter(float, low=1e-3, high=100),
    "dropout": Parameter(float, low=0, high=0.95, per_member=True),
    **dict.fromkeys((*_ACTIVATIONS, "channel_combine_act", "out_act"), _ACTIVATION),
}
