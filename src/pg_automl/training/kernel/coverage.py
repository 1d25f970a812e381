"""What the kernel can train. Autograd trains the rest. This does not import Numba."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pg_automl.data.encoder import Encoder
from pg_automl.hyperparameters.metrics import LIFETIME_LOSS
from pg_automl.hyperparameters.optimizers import searches_lines
from pg_automl.models.family import BatchMember
from pg_automl.models.mlp.network import MlpNetwork
from pg_automl.scoring.postprocessor import HeadPostprocessor, Postprocessor

# The place of a name in each of these is its code in the kernel.
ACTIVATIONS = ("relu", "leakyrelu", "elu", "sigmoid", "tanh", "silu", "gelu")
NORMS = ("none", "layer", "batch")
LOSSES = ("cross_entropy", "mse", "mae", "huber", LIFETIME_LOSS)


def covers(member: BatchMember, settings: Mapping[str, Any], encoder: Encoder) -> bool:
    """Return whether the kernel can train this member on a CPU.

    The answer depends on nothing in which the runs of a cohort may differ.
    """
    if type(member) is not MlpNetwork or member.extra or member.activation not in ACTIVATIONS:
        return False
    if settings["amp"] != "off" or settings["freeze"] or searches_lines(settings["optimizer"]):
        return False
    heads = Postprocessor(encoder, member, settings["loss"]).heads
    return all(_covers_loss(head, encoder) for head in heads)


def _covers_loss(head: HeadPostprocessor, encoder: Encoder) -> bool:
    if head.head.kind == "class":
        return head.loss == "cross_entropy"
    if head.head.kind == "lifetime":
        return True
    of_numbers = head.loss in LOSSES and head.loss != LIFETIME_LOSS
    return head.standardised and of_numbers and not encoder.classifies
