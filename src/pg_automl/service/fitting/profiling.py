"""A search's model, together with what is stored in order to explain it.

The work is bounded by counting and not by the clock, so that a fit stays repeatable.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from pg_automl.common.findings import Findings
from pg_automl.data.splitting import TRAINING
from pg_automl.inference.model import pack_model, seconds_per_row, tempered
from pg_automl.inference.understanding.background import typical_values
from pg_automl.inference.understanding.decision import Decision
from pg_automl.inference.understanding.features import FeatureMap
from pg_automl.inference.understanding.profile import Profile
from pg_automl.inference.understanding.samples import ShardRows
from pg_automl.inference.understanding.shuffling import ranked
from pg_automl.inference.understanding.summaries import summarise
from pg_automl.models import blobs
from pg_automl.protocol.fitting import Assemble, RunWeights
from pg_automl.service import feature_importance, inference
from pg_automl.service.fitting import ensembles, streams
from pg_automl.service.fitting.held_out import HeldOutPredictions
from pg_automl.service.fitting.rounds import Training
from pg_automl.service.session import Session

_SAMPLED_SHARDS = 4
"""Rows are dealt to shards at random, so a few shards are a fair sample."""
_SUMMARISED_VALUES, _FEWEST_SUMMARISED, _MOST_SUMMARISED = 1_000_000, 200, 10_000
_SHARE_OF_FIT = 0.03
_FEWEST_SECONDS, _MOST_SECONDS = 0.15, 3.0
_SECONDS_PER_THOUSAND_ROWS = 0.4
_PASSES_PER_ITERATION = 3
"""Training on a row costs about so many predictions of it."""
_LOADING_SECONDS = 0.01
"""For each member."""
_REPEATS, _FEWEST_SHUFFLED, _MOST_SHUFFLED = 3, 16, 2000
_MOST_OVERRUN = 4
"""The fewest rows are shuffled even if that takes so many times the allowance."""


@dataclass
class _OfTrainingRows:
    """The part that all of a fit's models share."""

    profile: Profile


def profiled_model(session: Session, request: Assemble) -> bytes:
    card, weights = ensembles.gather(session, request.runs, request.temperature)
    profile = (session.find(_OfTrainingRows) or session.put(_describe_rows(session))).profile
    found, facts = _held_out(session, request), session.find(streams.Facts)
    if found and facts:
        profile = streams.measured(profile, card.encoder, facts.rows[found[0]], found[1].numpy())
        if request.effort and card.encoder.forecaster and card.layout.features:
            findings = _with_importance(session, request, profile.findings, card.decision)
            profile = replace(profile, findings=streams.of_own_columns(findings, card.layout))
    elif found:
        held_out = HeldOutPredictions(card.encoder, *found[1:])
        card = replace(card, decision=held_out.decision(profile.findings))
        findings = held_out.added_to(profile.findings, card.decision)
        profile = replace(profile, findings=findings, intervals=held_out.intervals())
        if request.effort:
            findings = _with_importance(session, request, findings, card.decision)
            profile = replace(profile, findings=findings)
    return pack_model(card, weights, profile, request.whole)


def _rows(session: Session, fold: int | None) -> ShardRows:
    manifest = session.workload.manifest
    first = replace(manifest, shards=manifest.shards[:_SAMPLED_SHARDS])
    return ShardRows(session.store.folder, first, session.check, fold)


def _describe_rows(session: Session) -> _OfTrainingRows:
    """Of the source table, held-out rows and all. A validation table may be unlike it."""
    plan, manifest = session.get(Training).plan, session.workload.manifest
    rows, encoder = _rows(session, None), manifest.encoder
    if plan.layout.validation and any(s.training(0) for s in manifest.shards[:_SAMPLED_SHARDS]):
        rows = _rows(session, TRAINING)
    most = _SUMMARISED_VALUES // max(sum(width for _, width in encoder.fields.values()), 1)
    sample = rows.sample(min(max(most, _FEWEST_SUMMARISED), _MOST_SUMMARISED))
    metric = feature_importance.default_metric(encoder, plan.objective)
    findings = Findings(metric, rows.constant_guess())
    return _OfTrainingRows(
        Profile(findings, summarise(encoder, sample.records), typical_values(encoder, sample))
    )


def _by_split(runs: Sequence[RunWeights]) -> dict[int, list[RunWeights]]:
    splits = sorted({run.split or 0 for run in runs})
    return {split: [run for run in runs if run.split == split] for split in splits}


def _held_out(session: Session, request: Assemble) -> tuple[Any, ...] | None:
    """Places, predictions, targets and weights. No row is predicted by a run that saw it."""
    manifest, folds = session.workload.manifest, []
    if not manifest.validates(0):
        return None
    for runs in _by_split(request.searched).values():
        kept: list[Any] = [
            blobs.unpack("checkpoint", session.store.read(run.weights)).get("held_out")
            for run in runs
        ]
        if None in kept:  # 0.1.0 kept no predictions, and a hurried run may have none
            return None
        fold = ensembles.common_rows([[own] for own in kept])
        shares = torch.tensor([run.weight for run in runs], dtype=torch.float64)
        blended = torch.tensordot(shares / shares.sum(), fold.predictions, 1)
        places = torch.from_numpy(ensembles.common_places(kept))
        folds.append((places, tempered(blended, request.temperature), fold.targets, fold.weights))
    places, predictions, targets, weights = map(torch.cat, zip(*folds, strict=True))
    if not len(targets) or not predictions.isfinite().all():
        return None
    return places.numpy(), predictions, targets, weights


def _with_importance(
    session: Session, request: Assemble, findings: Findings, decision: Decision
) -> Findings:
    """Each fold's runs are scored on its own rows, for as many rows as can be afforded."""
    encoder, store = session.workload.manifest.encoder, session.store
    names, folds = FeatureMap(encoder).names, _by_split(request.searched)
    gathered = functools.cache(lambda s: ensembles.gather(session, folds[s], request.temperature))
    card, weights = gathered(min(folds))
    row_seconds, members = seconds_per_row(card, weights), len(card.members)
    seconds = _allowance(session, request.effort, row_seconds / members)
    affordable = seconds / (row_seconds * (len(names) * _REPEATS + 1))
    if affordable * _MOST_OVERRUN < _FEWEST_SHUFFLED:
        return findings
    left = int(min(max(affordable, _FEWEST_SHUFFLED), _MOST_SHUFFLED))
    left = min(left, feature_importance.rows_that_fit(encoder))
    tasks, counts = [], []
    for split in list(folds)[: 1 + int(seconds / (members * _LOADING_SECONDS))]:
        sample = _rows(session, split).sample(left)
        if len(sample.records) < 2:
            continue
        card, weights = gathered(split)
        model = store.write(pack_model(replace(card, decision=decision), weights))
        rows = feature_importance.store_rows(session, encoder, sample)
        tasks.append(
            feature_importance.shuffling(model, rows, findings.metric, range(len(names)), _REPEATS)
        )
        counts.append(len(sample.records))
        if (left := left - counts[-1]) < _FEWEST_SHUFFLED:
            break
    if not tasks:
        return findings
    losses = np.ma.masked_invalid(list(inference.each(session, tasks)))
    store.release(name for task in tasks for name in task.inputs)
    means = np.ma.filled(np.ma.average(losses, axis=0, weights=counts), np.nan)
    return replace(findings, importance=ranked(names, means), importance_rows=sum(counts))


def _allowance(session: Session, effort: int, member_seconds: float) -> float:
    """Seconds for shuffling. `member_seconds` is what one run takes to predict one row."""
    plan, rows = session.get(Training).plan, session.workload.manifest.encoder.rows
    searched = effort * rows * _PASSES_PER_ITERATION * member_seconds
    seconds = _SHARE_OF_FIT * min(searched, plan.max_seconds or math.inf)
    by_size = _SECONDS_PER_THOUSAND_ROWS * math.sqrt(max(rows / 1000, 1))
    return max(min(seconds, by_size, _MOST_SECONDS), _FEWEST_SECONDS)
