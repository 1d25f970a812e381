"""A fit, from the service's side: prepare the data, train rounds, assemble models."""

from __future__ import annotations

from dataclasses import replace

from pg_automl.data.preparing import Preparer
from pg_automl.hyperparameters.metrics import metric_named
from pg_automl.protocol.fitting import (
    Assemble,
    Planned,
    PollRound,
    Prepare,
    RoundNews,
    RunWeights,
    ScoreRuns,
    StartRound,
)
from pg_automl.search.jobs import Evaluation
from pg_automl.search.ledger import mean_evaluation
from pg_automl.search.plan import Prepared
from pg_automl.service import inference
from pg_automl.service.cluster.workload import Workload
from pg_automl.service.fitting import planning
from pg_automl.service.fitting.rounds import Training
from pg_automl.service.fitting.tensorboard_logs import TensorBoardLogs
from pg_automl.service.progress import RunningFit
from pg_automl.service.session import Session, handles
from pg_automl.serving.model import MemberCard, Model, ModelCard, pack_model
from pg_automl.training import blobs
from pg_automl.training.building import check_members, check_size

_POLL_SECONDS = 0.25
_COHORT_BYTES_ON_CPU = 48 << 20


@handles(Prepare)
def prepare(session: Session, request: Prepare) -> Planned:
    plan = request.plan
    proxies, gpus = session.service.dispatcher.segments_for(plan.use_gpus, session.check)
    with session.spool() as spool:
        how = replace(plan.preparation, legacy=plan.format_version == 1)
        preparer = Preparer(spool, how, plan.seed)
        if request.options is None:
            preparer.describe(plan.search.get("folds", 1))
        else:
            room = min(proxy.facts["cache"] for proxy in proxies) // 2
            room = room if gpus else _COHORT_BYTES_ON_CPU
            draft = replace(plan, parallelism=len(proxies), cohort_bytes=room)
            plan = planning.complete(draft, request.options, preparer)
        manifest = preparer.write(session.store.folder, session.check)
    workload = session.put(Workload(session.store, manifest, plan, gpus, proxies))
    session.put(Training(plan, workload))
    encoder = manifest.encoder
    facts = Prepared(
        tuple(item.name for item in encoder.inputs),
        {target.name: target.labels for target in encoder.targets if target.labels},
        tuple(proxy.facts["device"] if gpus else "cpu" for proxy in proxies),
        workload.placement,
        tuple(preparer.notices),
    )
    return Planned(plan, facts)


@handles(StartRound)
def start_round(session: Session, request: StartRound) -> None:
    jobs = request.jobs
    for job in jobs:
        for name in filter(None, (job.state.checkpoint, job.state.weights, job.initial)):
            session.store.path(name)
    if logs := session.find(TensorBoardLogs):
        logs.follow(jobs)
    training = session.get(Training)
    session.service.dispatcher.submit(training.workload, training.start(jobs, request.elapsed))


@handles(PollRound)
def poll_round(session: Session, request: PollRound) -> RoundNews:
    fit, training, dispatcher = (
        session.get(RunningFit),
        session.get(Training),
        session.service.dispatcher,
    )
    fit.state = replace(fit.state, progress=request.progress)
    session.store.release(request.release)
    if request.halt and not training.halting:
        with dispatcher.changed:
            training.halt()
            dispatcher.changed.notify_all()
    updates, busy = dispatcher.collect(training.workload, _POLL_SECONDS)
    if logs := session.find(TensorBoardLogs):
        logs.write(updates)
    return RoundNews(updates, busy, fit.stop_requested)


@handles(Assemble)
def assemble(session: Session, request: Assemble) -> bytes:
    return _assemble(session, request.runs)


@handles(ScoreRuns)
def score_runs(session: Session, request: ScoreRuns) -> Evaluation:
    plan, evaluations = session.get(Training).plan, []
    config = request.runs[0].config
    wanted = ["loss", plan.objective, *map(metric_named, config.settings()["metrics"] or ())]
    for split in sorted({run.split or 0 for run in request.runs}):
        blob = _assemble(session, [run for run in request.runs if run.split == split])
        name, scorer = session.store.write(blob), Model.load(blob).scorer(wanted)
        # Where nothing is held out, every row is in the fold that always trains.
        validates = session.workload.manifest.validates(split)
        sums = inference.score(session, name, split if validates else -1, wanted, weighted=True)
        session.store.release([name])
        found = scorer.measures(sums)
        scores = {metric: found[metric] for metric in wanted if metric in found}
        training, validation = ({}, scores) if validates else (scores, None)
        confusion = scorer.confusion(sums)
        evaluations.append(Evaluation(0, 0.0, training, validation, confusion=confusion))
    return mean_evaluation(evaluations)


def _assemble(session: Session, members: list[RunWeights]) -> bytes:
    plan, encoder = session.get(Training).plan, session.workload.manifest.encoder
    cards, weights, size = [], [], 0
    check_members(len(members))
    for member in members:
        config = member.config
        settings = config.settings()
        cards.append(
            MemberCard(plan.architecture(config), settings["loss"], settings["loss_weights"])
        )
        kept = blobs.unpack("checkpoint", session.store.read(member.weights))
        weights.append(kept["weights"] if member.recent is None else kept["recent"][member.recent])
        check_size(size := size + sum(tensor.numel() for tensor in weights[-1].values()))
    used = {item.name for item in encoder.inputs}
    features = tuple(column for column in plan.layout.features if column.name in used)
    layout = replace(plan.layout, features=features, group=None, chosen=True, validation=False)
    return pack_model(ModelCard(encoder, layout, tuple(cards)), weights)
