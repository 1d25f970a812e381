"""A backbone: its weights and what is needed to use them, as a stored model holds it."""

from __future__ import annotations

import collections
import hashlib
import importlib.util
import json
import sys
import threading
import weakref
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pg_automl.common import serial
from pg_automl.common.errors import AutomlError, Corrupt, NotSupported, WrongState, shown
from pg_automl.common.limits import MAX_PRETRAINED_VALUES, check_limit
from pg_automl.hyperparameters.parameters import checked
from pg_automl.models.pretrained.architectures import BACKBONE_TYPES

MOST_TOKENS = 256
"""Attention costs the square of this, and sentence encoders are trained on no more."""

_in_use: weakref.WeakValueDictionary[str, Backbone] = weakref.WeakValueDictionary()
_recent: collections.deque[Backbone] = collections.deque(maxlen=2)
"""Kept in use, since building one takes a second."""
_building = threading.Lock()
"""transformers patches torch while it loads."""


@dataclass(frozen=True)
class BackboneCard:
    """All of a backbone but its weights."""

    model_type: str
    config: dict[str, Any]
    mean: tuple[float, ...] = ()
    """With `std`, of each colour from 0 to 1."""
    std: tuple[float, ...] = ()
    vocabulary: tuple[str, ...] = ()
    """WordPiece's tokens, in order. A tokenizer's own file would need a native parser."""
    lowercase: bool = False
    strip_accents: bool | None = None


class Backbone:
    """Each row is computed alone, so that its features are the same in any company."""

    def __init__(self, card: BackboneCard, weights: dict[str, Tensor]) -> None:
        if card.model_type not in BACKBONE_TYPES:
            raise Corrupt(f"a pretrained network cannot be of the type {shown(card.model_type)}")
        self.card = card
        self.weights = weights
        self.type = BACKBONE_TYPES[card.model_type]
        self._config = checked("key of a pretrained network", card.config, self.type.keys)
        self.size = sum(tensor.numel() for tensor in weights.values())
        check_pretrained_size(self.size)
        digest = hashlib.sha256(json.dumps(serial.dump(card), sort_keys=True).encode())
        for name, tensor in sorted(weights.items()):
            digest.update(json.dumps([name, str(tensor.dtype), tensor.shape]).encode())
            digest.update(tensor.numpy().tobytes())
        self.digest = digest.hexdigest()
        self._network: Any = None

    def shared(self) -> Backbone:
        """Return this one, or its equal. `in_use` finds it for as long as somebody holds it."""
        return _in_use.setdefault(self.digest, self)

    @staticmethod
    def in_use(digest: str) -> Backbone:
        found = _in_use.get(digest)
        if found is None:
            raise WrongState(
                "this model lacks the weights of its pretrained network",
                "They are in the winner's row of its table. automl_export gives a whole model.",
            )
        return found

    def ready(self) -> Backbone:
        if self._network is None:
            with _building:
                self._network = self._network or self._built()
            _recent.append(self)
        return self

    @property
    def network(self) -> Any:
        return self.ready()._network

    def input_of(self, value: np.ndarray | str) -> Tensor:
        """From a text; or from (height, width, 3) pixels, from 0 to 255."""
        if isinstance(value, str):
            return torch.tensor(self.ready()._tokenizer.encode(value).ids)
        scaled = (value / 255 - self.card.mean) / self.card.std
        return torch.tensor(scaled, dtype=torch.float32).permute(2, 0, 1)

    def features(self, value: np.ndarray | str) -> np.ndarray:
        with torch.inference_mode():
            return self.type.pooled(self.network(self.input_of(value)[None]))[0].numpy()

    def _built(self) -> Any:
        kind = getattr(import_transformers(), self.type.network)
        try:
            config = kind.config_class(**self._config)
            with torch.device("meta"):
                outline = kind(config, **self.type.options)
            if sum(weight.numel() for weight in outline.parameters()) > self.size:
                raise ValueError("it has too few weights")
            network, report = kind.from_pretrained(
                None,
                config=config,
                state_dict=dict(self.weights),
                dtype=torch.float32,
                output_loading_info=True,
                **self.type.options,
            )
            if report["missing_keys"]:
                raise ValueError(f"it lacks {min(report['missing_keys'])}")
            if self.type.modality == "text":
                self._tokenizer = _tokenizer(self.card, config.vocab_size)
            elif not len(self.card.mean) == len(self.card.std) == 3 or not min(self.card.std) > 0:
                raise ValueError("it does not say how to scale three colours")
        except AutomlError:
            raise
        except Exception as error:
            raise Corrupt("this pretrained network is damaged", detail=repr(error)[:200]) from None
        return network.eval()


def narrowed(tensor: Tensor) -> Tensor:
    """Matrices are rounded to float16, which halves a stored model. The fit uses them so too."""
    if not tensor.is_floating_point():
        return tensor.clone()
    return tensor.to(torch.float16 if tensor.ndim > 1 else torch.float32, copy=True)


def check_pretrained_size(values: int) -> None:
    check_limit("the number of pretrained weights", values, MAX_PRETRAINED_VALUES)


def import_transformers() -> Any:
    if not importlib.util.find_spec("transformers"):
        raise NotSupported(
            "a pretrained network needs the pretrained extra, which is not installed",
            f'In the pg_automl folder, run: {sys.executable} -m pip install ".[pretrained]"',
        )
    import transformers

    transformers.logging.set_verbosity_error()  # it would list the unused weights of each head
    transformers.logging.disable_progress_bar()
    return transformers


def _tokenizer(card: BackboneCard, most: int) -> Any:
    from tokenizers import BertWordPieceTokenizer

    if len(card.vocabulary) > most or "[UNK]" not in card.vocabulary:
        raise ValueError("its vocabulary does not fit it")
    places = {token: place for place, token in enumerate(card.vocabulary)}
    options: Any = {"lowercase": card.lowercase, "strip_accents": card.strip_accents}
    tokenizer = BertWordPieceTokenizer(places, **options)
    tokenizer.enable_truncation(MOST_TOKENS)
    return tokenizer
