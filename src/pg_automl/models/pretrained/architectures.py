"""The architectures that a backbone may have.

A stored model is anyone's bytes, and a transformers configuration can name code to fetch and run.
So a class comes only from this table, and is given only these keys, within bounds that limit what
one row can cost.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from pg_automl.common.errors import InvalidParameter, shown
from pg_automl.hyperparameters.parameters import Parameter, Registry

Modality = Literal["image", "text"]


@dataclass(frozen=True)
class BackboneType:
    modality: Modality
    network: str
    """The name of its class in transformers."""
    keys: Registry
    pooled: Callable[[Any], Tensor]
    """From the network's output for rows of one shape to their features."""
    options: dict[str, Any]


def _four(name: str, most: int) -> Parameter:
    def convert(values: Any) -> list[int]:
        if not isinstance(values, list) or len(values) != 4:
            raise InvalidParameter(f"{name} must be four numbers, not {shown(values)}")
        return [Parameter(int, 1, low=1, high=most).check(name, value) for value in values]

    return Parameter(list, convert=convert)


def _class_and_patches(output: Any) -> Tensor:
    """Return the features as DINOv2's own linear classifiers take them."""
    tokens = output.last_hidden_state
    return torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1)


_ACTIVATION = Parameter(str, choices=("gelu", "gelu_new", "relu", "silu"))
_TRANSFORMER = {
    "hidden_size": Parameter(int, low=1, high=2048),
    "num_hidden_layers": Parameter(int, low=1, high=48),
    "num_attention_heads": Parameter(int, low=1, high=32),
    "hidden_act": _ACTIVATION,
    "layer_norm_eps": Parameter(float, low=0, high=1),
}
_DINOV2 = {
    "image_size": Parameter(int, low=32, high=1024),
    "patch_size": Parameter(int, low=8, high=32),
    "mlp_ratio": Parameter(int, low=1, high=8),
    "qkv_bias": Parameter(bool),
    "use_swiglu_ffn": Parameter(bool),
}
_RESNET = {
    "embedding_size": Parameter(int, low=1, high=256),
    "hidden_sizes": _four("hidden_sizes", 4096),
    "depths": _four("depths", 48),
    "layer_type": Parameter(str, choices=("basic", "bottleneck")),
    "hidden_act": _ACTIVATION,
    "downsample_in_first_stage": Parameter(bool),
    "downsample_in_bottleneck": Parameter(bool),
}
_BERT = {
    "vocab_size": Parameter(int, low=1, high=500_000),
    "intermediate_size": Parameter(int, low=1, high=8192),
    "max_position_embeddings": Parameter(int, low=256, high=8192),
    "type_vocab_size": Parameter(int, low=1, high=16),
}

BACKBONE_TYPES = {
    "dinov2": BackboneType("image", "Dinov2Model", _TRANSFORMER | _DINOV2, _class_and_patches, {}),
    "resnet": BackboneType(
        "image", "ResNetModel", _RESNET, lambda o: o.pooler_output.flatten(1), {}
    ),
    "bert": BackboneType(
        "text",
        "BertModel",
        _TRANSFORMER | _BERT,
        lambda output: output.last_hidden_state.mean(1),
        {"add_pooling_layer": False},
    ),
}
"""By the `model_type` of their config.json."""
