"""Freezing named parts of a network. It comes before a cohort lays out its weights, so it is no
`Recipe`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch import nn

from pg_automl.common.errors import InvalidParameter, shown, suggest
from pg_automl.hyperparameters.stages import EVERYTHING, THAW
from pg_automl.models.family import BatchMember, Network


def freeze(network: Network, rules: Sequence[str]) -> None:
    """Freeze parts.

    The last rule that covers a module decides. A part yet to grow is passed over.
    """
    parts = network.parts() | {EVERYTHING: network}
    frozen = set[nn.Module]()
    for rule in rules:
        part = parts.get(rule.removeprefix(THAW))
        covered = set(part.modules()) if part is not None else set()
        frozen = frozen - covered if rule.startswith(THAW) else frozen | covered
    for module in frozen:
        weights = list(module.parameters(recurse=False))
        for weight in weights:
            weight.requires_grad_(False)
        statistics = list(module.buffers(recurse=False))
        if weights and statistics and not list(module.children()):
            module.register_forward_pre_hook(_hold_statistics)


def check_parts(member: BatchMember, rules: Sequence[str]) -> None:
    names = [EVERYTHING, *member.parts()] if isinstance(member, Network) else [EVERYTHING]
    for name in (rule.removeprefix(THAW) for rule in rules):
        if name not in names:
            raise InvalidParameter(
                f"the model has no part {shown(name)} to freeze or unfreeze", suggest(name, names)
            )


def _hold_statistics(module: nn.Module, inputs: Any) -> None:
    """A frozen batch norm uses its running statistics, and leaves them as they are."""
    module.training = False
