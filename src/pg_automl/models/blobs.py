"""Nested state as one safetensors blob, so that nothing is ever unpickled.

Tensors are stored under their dotted paths. The rest is JSON in the header's metadata, under
"pg_automl", with `{"$tensor": path}` where each tensor belongs. A checksum covers both.
"""

from __future__ import annotations

import json
from typing import Any

import safetensors.numpy
import safetensors.torch
import torch

from pg_automl.common import checksum, serial
from pg_automl.common.formats import FORMAT_VERSION, check_format

_TENSOR = "$tensor"


def pack(tree: dict[str, Any]) -> bytes:
    tensors: dict[str, torch.Tensor] = {}

    def strip(value: Any, path: str) -> Any:
        if isinstance(value, torch.Tensor):
            # A copy of its own: members' weights are views of their cohort's.
            tensors[path] = value.detach().to(
                "cpu", copy=True, memory_format=torch.contiguous_format
            )
            return {_TENSOR: path}
        if isinstance(value, dict):
            return {str(k): strip(v, f"{path}.{k}" if path else k) for k, v in value.items()}
        if isinstance(value, (list, tuple)) and not serial.only_scalars(value):
            return [strip(item, f"{path}.{index}") for index, item in enumerate(value)]
        return value

    skeleton = strip({"format_version": FORMAT_VERSION, **tree}, "")
    metadata = {checksum.METADATA: json.dumps({checksum.FIELD: checksum.BLANK, **skeleton})}
    try:
        arrays = {name: tensor.numpy() for name, tensor in tensors.items()}
    except TypeError:  # numpy has no bfloat16, but its writer is several times quicker
        return checksum.sealed(safetensors.torch.save(tensors, metadata))
    return checksum.sealed(safetensors.numpy.save(arrays, metadata))


def unpack(what: str, blob: bytes) -> dict[str, Any]:
    def restore(fields: dict[str, Any]) -> Any:
        return tensors.pop(fields[_TENSOR]) if fields.keys() == {_TENSOR} else fields

    skeleton = checksum.verified(what, blob)
    try:
        tensors = safetensors.torch.load(blob)
        tree = dict(json.loads(skeleton, object_hook=restore))
    except Exception as error:
        raise checksum.damaged(what, repr(error)[:200]) from None
    tree.pop(checksum.FIELD, None)
    check_format(what, tree.get("format_version"))
    return tree
