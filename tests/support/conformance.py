"""A tiny fit for each thing that a family claims: a goal, and a kind of input."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from pg_automl.common.families import FAMILIES, KERAS
from pg_automl.common.schema import Head, Schema, SignalShape
from pg_automl.data.dataset import Dataset, ShardCache
from pg_automl.hyperparameters.config import Architecture
from pg_automl.inference.model import MemberCard, ModelCard, pack_model
from tests.support.training import Rig, Trained, config, tones

ROWS = 60
_RANDOM = np.random.default_rng(0)
_X = _RANDOM.normal(size=(ROWS, 2))
_PIXELS = _RANDOM.normal(size=(ROWS, 6, 6, 3))
FEATURES = {
    "columns": {"a": _X[:, 0], "b": _X[:, 1], "word": np.array(list("xyz"))[np.arange(ROWS) % 3]},
    "signal": tones(ROWS, 32)[0],
    "image": {"image": _PIXELS},
    "tensors": {"packed": _PIXELS},
}
TARGETS = {
    "classes": {"y": np.where(_X[:, 0] > 0, "p", "q")},
    "numbers": {"y": _X[:, 0] + _RANDOM.normal(size=ROWS)},
    "lifetimes": {"y": np.exp(_X[:, 0]), "event": np.arange(ROWS) % 3 > 0},
    "embedding": {},
}
OF_ROWS = {n: able for n, able in FAMILIES.items() if able.needs not in ("history", "windows")}
"""The families that learn from a table's rows. The others are tested on series, by their task."""
CLAIMS = [
    (name, goal, kind)
    for name, able in OF_ROWS.items()
    for goal in able.learns
    for kind in able.reads
]
"""A family that needs one kind of input is given any other kind beside it."""

_HEADS = {"classes": (Head("y", "class", 2),), "numbers": (Head("y", "number"),), "embedding": ()}
_HEADS["lifetimes"] = (Head("y", "lifetime", 2, (-1.0, 1.0)),)
_SHAPES = {
    "columns": {"numbers": 2},
    "signal": {"signal": SignalShape(2, 32, 32, 32)},
    "image": {"image": (3, 6, 6)},
    "tensors": {"tensors": ((6, 6, 3),)},
}
SCHEMAS = {
    (goal, kind): Schema(ROWS, heads, embeds=goal == "embedding", **shape)
    for goal, heads in _HEADS.items()
    for kind, shape in _SHAPES.items()
}


class Fit(NamedTuple):
    rig: Rig
    run: Trained
    blob: bytes


def main_claim(name):
    able = FAMILIES[name]
    return name, able.learns[0], able.needs or "columns"


def flat_linear(in_features, out_features):
    return nn.Sequential(nn.Flatten(), nn.Linear(in_features, out_features))


def least_parameters(name, goal):
    """Those that a family cannot do without, or that let it learn from so few rows."""
    if name == KERAS:
        last = {"units": 2, "activation": "softmax"} if goal == "classes" else {"units": 1}
        layers = [{"class_name": "Flatten", "config": {}}, {"class_name": "Dense", "config": last}]
        return {"class_name": "Sequential", "keras_version": "2.1.6", "config": layers}
    return {
        "module": {"module": f"{__name__}:flat_linear"},
        "trees": {"min_data_in_leaf": 3, "early_stopping_rounds": 0},
    }.get(name, {})


def stored(rig, run):
    """The blob of a model whose one member is this run."""
    member = MemberCard(rig.plan.architecture(run.job.config))
    card = ModelCard(rig.manifest.encoder, rig.plan.layout, (member,))
    return pack_model(card, [rig.weights(run)])


def trained(folder, name, goal, kind):
    needs = FAMILIES[name].needs
    features = FEATURES[kind]
    if needs and kind == "columns":
        features = features | FEATURES[needs]
    task = {"embedding": "embedding", "lifetimes": "survival"}.get(goal)
    # How an array is prepared depends on the family. A vector can then be left unscaled.
    prepared_for = {"image": "cnn", "tensors": "mlp"}.get(kind, name)
    rig = Rig(folder, features, TARGETS[goal], family=prepared_for, task=task)
    if kind == "tensors":
        rig.manifest = replace(rig.manifest, encoder=replace(rig.manifest.encoder, tensors=True))
        rig.dataset = Dataset(rig.manifest, folder, torch.device("cpu"), ShardCache(1 << 30))
    architecture = Architecture(name, None, least_parameters(name, goal))
    rig.plan = replace(rig.plan, architectures=(architecture,))
    (run,) = rig.train([config(lr=1e-3, fit={"batch_size": 16})], 1)
    return Fit(rig, run, stored(rig, run))
