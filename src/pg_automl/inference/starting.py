"""Weights to start from: a stored model's, a safetensors file's, or Keras's flat layout."""

from __future__ import annotations

import json
import struct

import numpy as np
import safetensors.torch
import torch

from pg_automl.common import serial
from pg_automl.common.errors import Corrupt, InvalidParameter
from pg_automl.common.schema import Schema
from pg_automl.hyperparameters.config import Architecture
from pg_automl.inference.model import Model, ModelCard
from pg_automl.migrations.model import migrate_model
from pg_automl.models import blobs
from pg_automl.models.building import build, check_size, outline
from pg_automl.models.family import BatchMember


def member_with(architecture: Architecture, schema: Schema, blob: bytes) -> BatchMember:
    check_size(outline(architecture, schema).size())
    member = build(architecture, schema)
    if not _is_ours(blob) and _safetensors_header(blob) is None:
        if len(blob) % 4:
            raise InvalidParameter(
                f"model_weights has {len(blob):,} bytes: neither safetensors nor float32 values"
            )
        member.load_flat(torch.from_numpy(np.frombuffer(blob, "<f4").astype(np.float32)))
        return member
    if _is_ours(blob):
        weights = Model.load(blob).networks[0].state()
    else:
        try:
            weights = safetensors.torch.load(blob)
        except (safetensors.SafetensorError, KeyError) as error:
            raise Corrupt(
                "model_weights is a damaged safetensors file", detail=str(error)
            ) from None
    try:
        member.load(weights)
    except Corrupt as error:
        raise InvalidParameter(error.message, detail=error.detail) from None
    return member


def model_card(blob: bytes) -> ModelCard | None:
    """None unless these are the weights of a model that we stored."""
    if not _is_ours(blob):
        return None
    return serial.load(ModelCard, migrate_model(blobs.unpack("model", blob)).get("card"))


def _is_ours(blob: bytes) -> bool:
    """Tell by its first bytes, so that a damaged model does not pass for flat weights."""
    return b'"pg_automl"' in blob[:64]


def _safetensors_header(blob: bytes) -> dict | None:
    """Flat weights have no header, and do not spell JSON by chance."""
    if blob[8:9] != b"{":
        return None
    (size,) = struct.unpack_from("<Q", blob)
    try:
        return dict(json.loads(blob[8 : 8 + size])) if size < len(blob) else None
    except (ValueError, RecursionError):
        return None
