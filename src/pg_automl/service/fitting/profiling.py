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
from torch import Tensor

from pg_automl.common.findings import FeatureImportance, Findings
from pg_automl.common.layout import Notice
from pg_automl.data.encoder import Encoder
from pg_automl.data.splitting import TRAINING
from pg_automl.inference.model import Model, ModelCard, pack_model, tempered
from pg_automl.inference.understanding.background import typical_values
from pg_automl.inference.understanding.decision import Decision
from pg_automl.inference.understanding.drift import Drift
from pg_automl.inference.understanding.features import FeatureMap
from pg_automl.inference.understanding.prediction_drift import summarise_predictions
from pg_automl.inference.understanding.profile import Profile
from pg_automl.inference.understanding.samples import ShardRows
from pg_automl.inference.understanding.shuffling import ranked
from pg_automl.inference.understanding.summaries import rows_to_sample, summarise
from pg_automl.models import blobs
from pg_automl.protocol.fitting import Assemble, RunWeights
from pg_automl.service import feature_importance, inference
from pg_automl.service.fitting import ensembles, stand_in, totals, widths
from pg_automl.service.fitting.rounds import Training
from pg_automl.service.session import Session
from pg_automl.tasks.workflow import HeldOutRows, Workflow

_SAMPLED_SHARDS = 4
"""Rows are dealt to shards at random, so a few shards are a fair sample."""
_MOST_CALIBRATED = 20_000
"""More held-out rows would barely move an interval."""
_CALIBRATED_VALUES = 20_000_000
"""Those rows are held in memory whole."""
_MEAN_SECONDS = 0.3
"""For predicting training rows."""
_MOST_FOR_SPREAD = 2000
"""So many predictions show any shift of 7% of the rows."""
_FEWEST_AVERAGED = 64
"""A slow model predicts so many all the same."""

_SHARE_OF_BUDGET = 0.08
"""A budget keeps this much back for its ending, and the segments share the shuffling."""
_FEWEST_SECONDS = 0.15
"""Nobody notices this, even in the quickest fit."""
_MOST_SECONDS = 3.0
"""This shuffles a thousand rows of a table of a hundred columns."""
_SIGNAL_SECONDS = 0.4
"""Signals and images are slow to predict, and have only a few channels or columns to rank."""
_TASK_SECONDS = 0.4
"""The shuffling of one fold is cut into tasks of about this length."""
_LOADING_SECONDS = 0.01
"""For each member."""
_REPEATS = 2
"""The fewest that give a spread. More rows steady a ranking better than more shuffles do."""
_FEWEST_SHUFFLED = 16
"""With fewer rows, importances are only noise."""
_MOST_SHUFFLED = 2000
"""As many as `automl_feature_importance` takes of a table."""
_MOST_OVERRUN = 4
"""The fewest rows are shuffled even if that takes so many times the allowance."""


@dataclass
class _OfTrainingRows:
    """The part that all of a fit's models share."""

    profile: Profile
    trees: widths.ErrorTrees | None = None
    """What tells rows' widths apart, where the held-out rows are too alike to learn that."""


@dataclass
class EarlierProfile:
    """That of the model that a warm start continues."""

    profile: Profile | None


def drift_warnings(session: Session) -> list[Notice]:
    """Warn of rows unlike those of the earlier fit, or validation rows unlike the source's."""
    manifest = session.workload.manifest
    encoder = manifest.encoder
    earlier = session.find(EarlierProfile)
    if encoder.derived:
        return []
    if earlier and earlier.profile:
        drift = Drift(encoder, earlier.profile.summaries)
        drift.add(_rows(session, None).sample(rows_to_sample(encoder)).records)
        return drift.warnings()
    if session.get(Training).plan.layout.validation and _rows(session, 0).count():
        source = _rows(session, _source_fold(session)).sample(rows_to_sample(encoder))
        drift = Drift(encoder, summarise(encoder, source.records))
        drift.add(_rows(session, 0).sample(rows_to_sample(encoder)).records)
        return drift.warnings("the validation rows")
    return []


def profiled_model(session: Session, request: Assemble) -> bytes:
    card, weights = ensembles.gather(session, request.runs, request.temperature)
    shared = session.find(_OfTrainingRows) or session.put(_describe_rows(session, request))
    profile = shared.profile
    found = _held_out(session, request)
    takes_samples = request.effort and feature_importance.sample_fits(card.encoder)
    if takes_samples and _has_numbers_to_bound(session):
        card, found = _balanced(session, card, weights, found)
    workflow = session.get(Workflow)
    state = workflow.state
    if found:
        card, profile, state = workflow.calibrate(card, profile, found)
        if takes_samples and _has_features_to_rank(card):
            findings = _with_importance(session, request, profile.findings, card.decision)
            profile = replace(profile, findings=_of_own_columns(findings, profile.findings, card))
    if not card.encoder.derived:  # for such a task's predictions are not its members'
        if found:
            profile = _with_errors(session, profile, found)
        if takes_samples and profile.findings.constant:
            profile = _with_predictions_of_source(session, profile, card, weights)
    if request.effort:
        session.put(profile.findings)
    return pack_model(card, weights, profile, request.whole, state)


def held_out_findings(session: Session, request: Assemble) -> Findings | None:
    """Score a model as `profiled_model` does, without the rest of its work."""
    found = _held_out(session, request)
    if found is None:
        return None
    card, _ = ensembles.gather(session, request.runs, request.temperature)
    shared = session.find(_OfTrainingRows) or session.put(_describe_rows(session, request))
    return session.get(Workflow).calibrate(card, shared.profile, found).profile.findings


def _has_features_to_rank(card: ModelCard) -> bool:
    """Of derived rows, only the caller's own features are ranked, by their effect on a target."""
    if not card.encoder.derived:
        return True
    own = {column.name for column in card.layout.features}
    return not card.encoder.detection and not own.isdisjoint(card.encoder.columns)


def _of_own_columns(findings: Findings, of_task: Findings, card: ModelCard) -> Findings:
    """Leave out the columns that a task has derived, which the caller has never heard of.

    A feature may act through those, and then the task's own measure of it is the larger.
    """
    if not card.encoder.derived:
        return findings
    names = {column.name for column in card.layout.features}
    measured = [f for f in (*findings.importance, *of_task.importance) if f.feature in names]
    largest: dict[str, FeatureImportance] = {}
    for one in sorted(measured, key=lambda f: math.inf if f.importance is None else -f.importance):
        largest.setdefault(one.feature, one)
    return replace(findings, importance=tuple(largest.values()))


def _balanced(
    session: Session, card: ModelCard, weights: list[dict[str, Tensor]], found: HeldOutRows | None
) -> tuple[ModelCard, HeldOutRows | None]:
    """Rescale the model, and with it the held-out predictions that its intervals come from."""
    before = card.encoder.targets
    card = totals.balanced(session, card, weights, _rows(session, _source_fold(session)))
    if found:
        pairs = zip(before, card.encoder.targets, strict=True)
        factors = [new.balance / old.balance for old, new in pairs for _ in new.parts]
        predictions = found.predictions * found.predictions.new_tensor(factors)
        found = found._replace(predictions=predictions)
    return card, found


def _rows(session: Session, fold: int | None, shards: int | None = _SAMPLED_SHARDS) -> ShardRows:
    manifest = session.workload.manifest
    first = replace(manifest, shards=manifest.shards[:shards])
    return ShardRows(session.store.folder, first, session.check, fold)


def _source_fold(session: Session) -> int | None:
    """Return the fold of the source table's rows, or None if there are no others."""
    shards = session.workload.manifest.shards[:_SAMPLED_SHARDS]
    validation = session.get(Training).plan.layout.validation
    return TRAINING if validation and any(shard.training(0) for shard in shards) else None


def _has_numbers_to_bound(session: Session) -> bool:
    encoder = session.workload.manifest.encoder
    schema = encoder.schema
    return not (schema.classifies or schema.embeds or schema.has_lifetimes or encoder.derived)


def _describe_rows(session: Session, request: Assemble) -> _OfTrainingRows:
    """Describe the source table, held-out rows and all."""
    plan = session.get(Training).plan
    manifest = session.workload.manifest
    encoder = manifest.encoder
    fold = _source_fold(session)
    rows = _rows(session, fold)
    sample = rows.sample(rows_to_sample(encoder))
    metric = feature_importance.default_metric(encoder, plan.objective)
    profile = Profile(
        findings=Findings(metric, rows.constant_guess()),
        summaries=summarise(encoder, sample.records),
        typical=typical_values(encoder, sample),
        source_rows=_rows(session, fold, shards=None).count(),
    )
    calibrated = request.searched and manifest.validates(0) and _has_numbers_to_bound(session)
    if not calibrated or encoder.stream:
        return _OfTrainingRows(profile)
    held_out_later = bool(plan.layout.time and not plan.layout.group)
    growth = stand_in.learn_growth(encoder, sample.records, held_out_later, session.check)
    trees = stand_in.trees_of_all_times(encoder, sample.records) if held_out_later else None
    return _OfTrainingRows(replace(profile, growth=growth), trees)


def _by_split(runs: Sequence[RunWeights]) -> dict[int, list[RunWeights]]:
    splits = sorted({run.split or 0 for run in runs})
    return {split: [run for run in runs if run.split == split] for split in splits}


def _held_out(session: Session, request: Assemble) -> HeldOutRows | None:
    """Blend the runs' predictions. No row is predicted by a run that saw it."""
    if not request.searched or not session.workload.manifest.validates(0):
        return None
    folds = []
    for runs in _by_split(request.searched).values():
        kept: list[Any] = [
            blobs.unpack("checkpoint", session.store.read(run.weights)).get("held_out")
            for run in runs
        ]
        if None in kept:  # a hurried run may have no predictions, and the other folds serve
            continue
        fold = ensembles.common_rows([[own] for own in kept])
        shares = torch.tensor([run.weight for run in runs], dtype=torch.float64)
        blended = torch.tensordot(shares / shares.sum(), fold.predictions, 1)
        places = torch.from_numpy(ensembles.common_places(kept))
        folds.append((places, tempered(blended, request.temperature), fold.targets, fold.weights))
    if not folds:
        return None
    places, predictions, targets, weights = map(torch.cat, zip(*folds, strict=True))
    if not len(targets) or not predictions.isfinite().all():
        return None
    return HeldOutRows(places.numpy(), predictions, targets, weights)


def _with_errors(session: Session, profile: Profile, found: HeldOutRows) -> Profile:
    """Add the intervals of numbers; and the mean prediction, if these rows are a fair sample."""
    encoder = session.workload.manifest.encoder
    layout = session.get(Training).plan.layout
    predicted = found.predictions.numpy()
    profile = _with_spread(profile, encoder, predicted)
    actual = None
    if _has_numbers_to_bound(session):
        most = min(_CALIBRATED_VALUES // max(encoder.schema.numbers, 1), _MOST_CALIBRATED)
        kept = np.random.default_rng(0).permutation(len(predicted))[:most]
        records = _rows(session, None, shards=None).at(found.places[kept])
        predicted = predicted[kept]
        actual = records["targets"]
        errors = np.abs(actual - predicted)
        if profile.growth:  # a validation table may be later than the source
            errors /= profile.growth.at(records["scalars"])
        trees = session.get(_OfTrainingRows).trees
        intervals, forest = widths.learn_intervals(encoder, records, predicted, errors, trees)
        profile = replace(profile, intervals=intervals, forest=forest)
    if layout.time or layout.validation:
        return profile
    return replace(profile, mean_prediction=_mean_prediction(profile, predicted, actual))


def _with_predictions_of_source(
    session: Session, profile: Profile, card: ModelCard, weights: list[dict[str, Tensor]]
) -> Profile:
    """Predict a sample of the source's rows, for their spread, and for their mean if need be."""
    encoder = card.encoder
    affordable = max(int(_MEAN_SECONDS / Model.of(card, weights).seconds_per_row), _FEWEST_AVERAGED)
    most = min(affordable, rows_to_sample(encoder), feature_importance.rows_that_fit(encoder))
    if profile.mean_prediction:
        most = min(most, _MOST_FOR_SPREAD)
    sample = _rows(session, _source_fold(session)).sample(most)
    model = session.store.write(pack_model(card, weights))
    task = feature_importance.predicting(
        model, feature_importance.store_rows(session, encoder, sample)
    )
    predicted = inference.once(session, task)
    session.store.release(task.inputs)
    if not np.isfinite(predicted).all():
        return profile
    profile = _with_spread(profile, encoder, predicted)
    if profile.mean_prediction:
        return profile
    actual = sample.records["targets"] if _has_numbers_to_bound(session) else None
    return replace(profile, mean_prediction=_mean_prediction(profile, predicted, actual))


def _with_spread(profile: Profile, encoder: Encoder, predicted: np.ndarray) -> Profile:
    summaries = summarise_predictions(encoder, predicted)
    return replace(profile, predictions=(*profile.predictions, summaries))


def _mean_prediction(
    profile: Profile, predicted: np.ndarray, actual: np.ndarray | None
) -> tuple[float, ...]:
    """Estimate the mean prediction over the source from a sample, by the regression estimator.

    The mean target of the source is known. So a sample that has too few of some rare and large
    rows shows it in its `actual` targets, and is corrected.
    """
    means = predicted.mean(0)
    if actual is not None:
        targets = np.ma.masked_invalid(actual)
        slopes = (targets.anom(0) * (predicted - means)).mean(0) / targets.var(0)
        means += np.ma.filled(slopes * (np.array(profile.findings.constant) - targets.mean(0)), 0)
    return tuple(means.tolist())


def _with_importance(
    session: Session, request: Assemble, findings: Findings, decision: Decision
) -> Findings:
    """Score each fold's runs on its own rows, for as many rows as can be afforded."""
    encoder = session.workload.manifest.encoder
    store = session.store
    names = FeatureMap(encoder).names
    folds = _by_split(request.searched)
    gathered = functools.cache(lambda s: ensembles.gather(session, folds[s], request.temperature))
    card, weights = gathered(min(folds))
    row_seconds = Model.of(card, weights).seconds_per_row
    members = len(card.members)
    seconds = _allowance(session)
    affordable = seconds / (row_seconds * (len(names) * _REPEATS + 1))
    if affordable * _MOST_OVERRUN < _FEWEST_SHUFFLED:
        return findings
    left = int(min(max(affordable, _FEWEST_SHUFFLED), _MOST_SHUFFLED))
    left = min(left, feature_importance.rows_that_fit(encoder))
    count = min(math.ceil(seconds * left / affordable / len(folds) / _TASK_SECONDS), len(names))
    parts = [part.tolist() for part in np.array_split(np.arange(len(names)), count)]
    tasks = []
    counts = []
    for split in list(folds)[: 1 + int(seconds / (members * _LOADING_SECONDS))]:
        sample = feature_importance.telling_rows(encoder, _rows(session, split), left)
        if len(sample.records) < 2:
            continue
        card, weights = gathered(split)
        model = store.write(pack_model(replace(card, decision=decision), weights))
        rows = feature_importance.store_rows(session, encoder, sample)
        for features in parts:
            tasks.append(
                feature_importance.shuffling(model, rows, findings.metric, features, _REPEATS)
            )
        counts.append(len(sample.records))
        left -= len(sample.records)
        if left < _FEWEST_SHUFFLED:
            break
    if not tasks:
        return findings
    losses = np.ma.masked_invalid(np.vstack(list(inference.each(session, tasks))))
    losses = losses.reshape(len(counts), len(names), _REPEATS)
    store.release(name for task in tasks for name in task.inputs)
    means = np.ma.filled(np.ma.average(losses, axis=0, weights=counts), np.nan)
    return replace(findings, importance=ranked(names, means), importance_rows=sum(counts))


def _allowance(session: Session) -> float:
    """Return the seconds of one core that shuffling may take."""
    schema = session.workload.manifest.encoder.schema
    most = _SIGNAL_SECONDS if schema.signal or schema.image else _MOST_SECONDS
    budget = session.get(Training).plan.max_seconds or math.inf
    return max(min(_SHARE_OF_BUDGET * budget, most), _FEWEST_SECONDS)
