"""The pretrained networks in a stored model. Of a search's models, only the winner has them."""

from __future__ import annotations

from typing import Any

from pg_automl.common import serial
from pg_automl.common.checksum import IN_THE_WINNER
from pg_automl.common.errors import Corrupt, WrongState
from pg_automl.data.encoder import Encoder
from pg_automl.data.kinds.pretrained import Extraction
from pg_automl.models import blobs
from pg_automl.models.pretrained.backbone import Backbone, BackboneCard, check_pretrained_size

_KEY = "pretrained"


def digests_of(encoder: Encoder) -> list[str]:
    states = (item.state for item in encoder.inputs if item.kind == "pretrained")
    return sorted({serial.load(Extraction, state).digest for state in states})


def in_use(encoder: Encoder) -> list[Backbone]:
    return [Backbone.in_use(digest) for digest in digests_of(encoder)]


def packed(encoder: Encoder, whole: bool) -> dict[str, Any]:
    """Return the pretrained networks' part of a model's blob."""
    parts = [{"card": serial.dump(one.card), "weights": one.weights} for one in in_use(encoder)]
    return {_KEY: parts if whole else IN_THE_WINNER} if parts else {}


def unpacked(tree: dict[str, Any], encoder: Encoder) -> list[Backbone]:
    parts = tree.get(_KEY, [])
    if parts == IN_THE_WINNER:
        return []
    if len(parts) > 2:
        raise Corrupt("this model has more than two pretrained networks")
    found = [Backbone(serial.load(BackboneCard, part["card"]), part["weights"]) for part in parts]
    check_pretrained_size(sum(backbone.size for backbone in found))
    if sorted(backbone.digest for backbone in found) != digests_of(encoder):
        raise Corrupt("this model was not trained with the pretrained network that it holds")
    return [backbone.shared() for backbone in found]


def completed(blob: bytes, winner: bytes) -> bytes:
    parts = blobs.unpack("model", winner).get(_KEY)
    if not isinstance(parts, list):
        raise WrongState(
            "this model's pretrained weights are in the winner's row, which its table has lost",
            "To copy a model that is not the winner, use automl_publish.",
        )
    return blobs.pack(blobs.unpack("model", blob) | {_KEY: parts})
