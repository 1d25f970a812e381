"""The pretrained networks that a fit names."""

from __future__ import annotations

import math

from pg_automl.common.errors import InvalidParameter, WrongState
from pg_automl.data.rows.extraction import Backbones
from pg_automl.search.plan import Plan
from pg_automl.service.session import Session

_BUDGET_SHARE = 2 / 3
"""Of `max_seconds`, for computing features. Heads are quick to search."""


def backbones_of(session: Session, plan: Plan, resuming: bool) -> Backbones:
    how = plan.preparation
    names = dict.fromkeys(filter(None, map(str.strip, (how.pretrained or "").split(","))))
    if names and plan.layout.packed:
        raise InvalidParameter("pretrained cannot read a packed table", "Give its source.")
    found = {name: session.service.hub.fetch(name, session.check) for name in names}
    modalities = [backbone.type.modality for backbone in found.values()]
    if len(set(modalities)) < len(modalities):
        raise InvalidParameter("pretrained takes one network for images and one for text")
    if "image" in modalities and how.families == ("cnn",):
        raise InvalidParameter(
            "family cnn reads pixels, and pretrained turns them into features",
            "Leave family out, or name one for tables.",
        )
    if resuming and tuple(backbone.digest for backbone in found.values()) != how.pretrained_digests:
        raise WrongState(
            f"the files of {how.pretrained} have changed since this search was planned",
            "Restore them, or plan it again.",
        )
    timed = plan.max_seconds is not None and not resuming
    return Backbones(found, _BUDGET_SHARE * (plan.max_seconds or 0) if timed else math.inf)
