"""From runs' weights to a stored model, and from finalists to an ensemble."""

from __future__ import annotations

import functools
import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from pg_automl.common.seeds import derive
from pg_automl.data.encoder import Encoder
from pg_automl.hyperparameters.metrics import metric_named
from pg_automl.inference import frozen
from pg_automl.inference.ensembling import Blender, Finalist, FoldPredictions, evaluation_of
from pg_automl.inference.model import MemberCard, Model, ModelCard, pack_model
from pg_automl.models import blobs
from pg_automl.models.building import check_members, check_size, outline
from pg_automl.models.pretrained.backbone import check_pretrained_size
from pg_automl.models.registry import family_named
from pg_automl.protocol.fitting import RunWeights
from pg_automl.search.jobs import Blend, Evaluation
from pg_automl.search.plan import Plan
from pg_automl.search.trial import mean_evaluation
from pg_automl.service import inference
from pg_automl.service.cluster.proxy import DaskTask
from pg_automl.service.cluster.segment import Context
from pg_automl.service.fitting.rounds import Training
from pg_automl.service.session import Session


def assemble(
    session: Session, runs: Sequence[RunWeights], temperature: float = 1.0, whole: bool = False
) -> bytes:
    return pack_model(*gather(session, runs, temperature), whole=whole)


def gather(
    session: Session, runs: Sequence[RunWeights], temperature: float
) -> tuple[ModelCard, list[dict[str, torch.Tensor]]]:
    plan = session.get(Training).plan
    encoder = session.workload.manifest.encoder
    check_members(len(runs))
    size = sum(backbone.size for backbone in frozen.in_use(encoder))
    check_pretrained_size(size)
    weights = []
    size //= 2  # a backbone is stored in half precision
    for run in runs:
        kept = blobs.unpack("checkpoint", session.store.read(run.weights))
        weights.append(kept["weights"] if run.recent is None else kept["recent"][run.recent])
        size += sum(tensor.numel() for tensor in weights[-1].values())
        check_size(size)
    return replace(_card(plan, encoder, runs), temperature=temperature), weights


def weigh(session: Session, trials: Sequence[Sequence[RunWeights]]) -> Blend:
    """Blend some trials, each given as its runs. The best comes first."""
    plan = session.get(Training).plan
    listed = trials[0][0].config.settings()["metrics"] or ()
    metrics = list(dict.fromkeys([plan.objective, "loss", *map(metric_named, listed)]))
    names = [session.store.path(run.weights).name for runs in trials for run in runs]
    blend: Blend
    blend, whole = inference.once(session, DaskTask(_select, (trials, metrics), names))
    if whole:
        return blend
    # It saw a sample of the rows, and the trials were scored on all.
    pairs = zip(trials, blend.weights, strict=True)
    runs = [replace(run, weight=weight) for runs, weight in pairs if weight for run in runs]
    return replace(blend, evaluation=_score(session, runs, blend.temperature, metrics))


@torch.no_grad()
def _select(
    context: Context, trials: Sequence[Sequence[RunWeights]], metrics: list[str]
) -> tuple[Blend, bool]:
    """Blend on a segment, where custom metrics can run. Say too whether it saw all rows."""
    plan = context.plan
    manifest = context.dataset.manifest
    assert plan
    kept: dict[str | None, Any] = {}
    sizes = [0] * len(trials)
    for place, run in ((place, run) for place, runs in enumerate(trials) for run in runs):
        context.check()
        stored = blobs.unpack(
            "checkpoint", (context.dataset.folder / str(run.weights)).read_bytes()
        )
        kept[run.weights] = stored.get("held_out")
        sizes[place] += sum(tensor.numel() for tensor in stored["weights"].values())
    if None in kept.values():  # a hurried run may have kept no predictions
        return Blend((1 / len(trials),) * len(trials), 1.0, Evaluation(0, 0.0, {})), False

    splits = sorted({run.split or 0 for run in trials[0]})
    folds = [
        common_rows([[kept[run.weights] for run in runs if run.split == split] for runs in trials])
        for split in splits
    ]
    card = _card(plan, manifest.encoder, trials[0][:1])
    model = Model(card, [outline(card.members[0].architecture, manifest.encoder.schema)])
    validates = manifest.validates(0)
    finalists = []
    for runs, size in zip(trials, sizes, strict=True):
        architecture = plan.architecture(runs[0].config)
        family = family_named(architecture.family)
        share = family.reserved_share(family.resolve(architecture.params), manifest.encoder.schema)
        finalists.append(Finalist(architecture.family, size, share))
    outdated = plan.forward and bool(plan.search.get("refit"))
    blender = Blender(folds, finalists, model.scorer, metrics, validates, outdated)
    blend = blender.blend(model.gives_one_distribution, derive(plan.seed, "ensemble"))
    rows = sum(s.held_out(n) if validates else s.units for s in manifest.shards for n in splits)
    return blend, sum(len(fold.targets) for fold in folds) == rows


def common_places(runs: list[dict[str, Any]]) -> np.ndarray:
    return np.asarray(functools.reduce(np.intersect1d, (run["places"] for run in runs)))


def common_rows(trials: list[list[dict[str, Any]]]) -> FoldPredictions:
    """Return a fold's rows that every run has predicted. A trial's replicas are averaged."""
    places = common_places([run for runs in trials for run in runs])

    def common(run: dict[str, Any], name: str) -> torch.Tensor:
        column: torch.Tensor = run[name][np.isin(run["places"], places)]
        return column

    first = trials[0][0]
    means = [torch.stack([common(run, "predictions") for run in runs]).mean(0) for runs in trials]
    weights = torch.ones(len(places)) if first["weights"] is None else common(first, "weights")
    return FoldPredictions(torch.stack(means), common(first, "targets"), weights.double())


def _score(
    session: Session, runs: Sequence[RunWeights], temperature: float, metrics: list[str]
) -> Evaluation:
    """Score each fold's models on its own rows."""
    evaluations = []
    for split in sorted({run.split or 0 for run in runs}):
        blob = assemble(session, [run for run in runs if run.split == split], temperature)
        name = session.store.write(blob)
        scorer = Model.load(blob).scorer(metrics)
        # Where nothing is held out, every row is in the fold that always trains.
        validates = session.workload.manifest.validates(split)
        sums = inference.score(session, name, split if validates else -1, metrics, weighted=True)
        session.store.release([name])
        evaluations.append(evaluation_of(scorer, sums, metrics, validates))
    return mean_evaluation(evaluations)


def _card(plan: Plan, encoder: Encoder, runs: Sequence[RunWeights]) -> ModelCard:
    members = []
    # A stored plan is jsonb, which reorders keys, and must give the same bytes as a fresh one.
    ordered = (json.loads(json.dumps(a.params, sort_keys=True)) for a in plan.architectures)
    bases = (replace(a, params=p) for a, p in zip(plan.architectures, ordered, strict=True))
    plan = replace(plan, architectures=tuple(bases))
    for run in runs:
        settings = run.config.settings()
        architecture = plan.architecture(run.config)
        members.append(
            MemberCard(architecture, settings["loss"], settings["loss_weights"], run.weight)
        )
    features = encoder.features_of(plan.layout)
    layout = replace(plan.layout, features=features, group=None, chosen=True, validation=False)
    related = layout.related and layout.related.only(encoder.columns)
    layout = replace(layout, keys=(), related=related)
    layout = layout if encoder.stream else replace(layout, time=None)
    return ModelCard(encoder, layout, tuple(members))
