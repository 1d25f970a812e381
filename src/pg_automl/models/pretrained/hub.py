"""Backbones by name: from the Hugging Face Hub or a folder, if the administrator allowed them."""

from __future__ import annotations

import concurrent.futures
import json
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import safetensors
from torch import Tensor

from pg_automl.common.errors import AutomlError, NotPermitted, NotSupported, Unavailable, shown
from pg_automl.models.pretrained.architectures import BACKBONE_TYPES
from pg_automl.models.pretrained.backbone import (
    Backbone,
    BackboneCard,
    check_pretrained_size,
    import_transformers,
    narrowed,
)

_POLL_SECONDS = 0.1
"""A cancel is noticed this soon."""


class Hub:
    def __init__(self, allowed: Sequence[str] = ()) -> None:
        self._allowed = list(allowed)
        if allowed:  # so that the service does not start without it, and no fit waits for it
            for kind in BACKBONE_TYPES.values():
                getattr(import_transformers(), kind.network)

    def require_allowed(self, name: str) -> None:
        if name not in self._allowed:
            raise NotPermitted(
                f"the pretrained network {shown(name)} is not allowed",
                "An administrator can start the service with --allow-pretrained NAME.",
                f"It allows {', '.join(self._allowed) or 'none'}.",
            )

    def fetch(self, name: str, check: Callable[[], None]) -> Backbone:
        """`check` raises to stop waiting. A download then carries on, for the next fit."""
        self.require_allowed(name)
        thread = concurrent.futures.ThreadPoolExecutor(1)
        loading = thread.submit(_load, name)
        thread.shutdown(wait=False)
        while concurrent.futures.wait([loading], _POLL_SECONDS).not_done:
            check()
        return loading.result()


def _load(name: str) -> Backbone:
    try:
        return (
            Backbone(_card(name), _weights(model_file(name, "model.safetensors"))).shared().ready()
        )
    except AutomlError as error:
        raise type(error)(f"{name}: {error.message}", error.hint, error.detail) from None
    except (ValueError, LookupError, TypeError, safetensors.SafetensorError) as error:
        raise NotSupported(f"the files of {name} cannot be read", None, repr(error)[:200]) from None


def _card(name: str) -> BackboneCard:
    def read(file: str) -> Any:
        return json.loads(model_file(name, file).read_bytes())

    config = read("config.json")
    model_type = config.get("model_type")
    if model_type not in BACKBONE_TYPES or "auto_map" in config:
        raise NotSupported(
            "it brings code of its own"
            if "auto_map" in config
            else f"it is of the type {shown(model_type)}",
            f"The types that can be used are {', '.join(BACKBONE_TYPES)}.",
        )
    kind = BACKBONE_TYPES[model_type]
    if config.get("position_embedding_type", "absolute") != "absolute" or config.get("is_decoder"):
        raise NotSupported("it is not a plain encoder")
    config = {key: config[key] for key in kind.keys if key in config}
    if kind.modality == "image":
        scaling = read("preprocessor_config.json")
        mean, std = (tuple(map(float, scaling[key])) for key in ("image_mean", "image_std"))
        return BackboneCard(model_type, config, mean, std)
    tokenizer = read("tokenizer.json")
    normalizer = tokenizer["normalizer"] or {}
    places = tokenizer["model"]["vocab"]
    if normalizer.get("type") != "BertNormalizer" or not isinstance(places, dict):
        raise NotSupported("its tokenizer is not BERT's WordPiece")
    return BackboneCard(
        model_type,
        config,
        vocabulary=tuple(sorted(places, key=places.__getitem__)),
        lowercase=normalizer["lowercase"],
        strip_accents=normalizer["strip_accents"],
    )


def _weights(path: Path) -> dict[str, Tensor]:
    with safetensors.safe_open(path, "pt") as file:
        names = file.keys()
        check_pretrained_size(sum(math.prod(file.get_slice(name).get_shape()) for name in names))
        return {name: narrowed(file.get_tensor(name)) for name in names}


def model_file(name: str, file: str) -> Path:
    """Return one file of a network, from its folder or from the Hub's cache."""
    import huggingface_hub

    lacking = NotSupported(f"it has no {file}")
    if Path(name).is_absolute():
        path = Path(name, file)
        if not path.is_file():
            raise lacking
        return path
    try:
        return Path(huggingface_hub.hf_hub_download(name, file))
    except huggingface_hub.errors.RemoteEntryNotFoundError:
        raise lacking from None
    except Exception as error:  # of the client, the network or the disk
        hint = "Check the name and the service's network; or allow a folder that has its files."
        raise Unavailable(f"{file} cannot be downloaded", hint, str(error)[:300]) from None
