"""The pretrained networks that a fit names."""

from __future__ import annotations

import math
from dataclasses import replace

import torch

from pg_automl.common.errors import InvalidParameter, WrongState
from pg_automl.data.preparing import Preparer
from pg_automl.data.rows.extraction import Backbones
from pg_automl.models import blobs
from pg_automl.models.pretrained.backbone import Backbone
from pg_automl.search.plan import Plan, SearchOptions
from pg_automl.service.session import Session
from pg_automl.tasks import task_named

_BUDGET_SHARE = 2 / 3
"""Of `max_seconds`, for computing features and fine-tuning. Heads are quick to search."""


def backbones_of(session: Session, plan: Plan, resuming: bool) -> Backbones:
    how = plan.preparation
    names = dict.fromkeys(filter(None, map(str.strip, (how.pretrained or "").split(","))))
    if names and plan.layout.packed:
        raise InvalidParameter("pretrained cannot read a packed table", "Give its source.")
    timed = plan.max_seconds is not None and not resuming
    seconds = _BUDGET_SHARE * (plan.max_seconds or 0) if timed else math.inf
    if task_named(how.task).runs_pretrained:
        for name in names:
            session.service.hub.require_allowed(name)
        return Backbones({}, seconds)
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
    for name, blob in how.fine_tuned.items():
        weights = blobs.unpack("set of weights", session.store.read(blob))["weights"]
        found[name] = Backbone(found[name].card, weights).shared().ready()
    return Backbones(found, seconds)


def settle(session: Session, plan: Plan, options: SearchOptions, preparer: Preparer) -> Plan:
    """Fine-tune where the budget allows, and note in a new plan what resuming it will need."""
    backbones = session.get(Backbones)
    tuned = {}
    if plan.max_seconds is not None and options.search.get("folds", 1) == 1:
        device = session.service.device if plan.use_gpus is not False else "cpu"
        tuned = preparer.fine_tune(torch.device(device))
        session.put(replace(backbones, by_name={**backbones.by_name, **tuned}))
    stored = {name: blobs.pack({"weights": backbone.weights}) for name, backbone in tuned.items()}
    how = replace(
        plan.preparation,
        pretrained_digests=tuple(backbone.digest for backbone in backbones.by_name.values()),
        fine_tuned={name: session.store.write(blob) for name, blob in stored.items()},
    )
    return replace(plan, preparation=how)
