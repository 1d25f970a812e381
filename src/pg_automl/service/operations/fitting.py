"""A fit, from the service's side: prepare the data, train rounds, assemble models."""

from __future__ import annotations

from dataclasses import replace

from pg_automl.common.findings import Findings
from pg_automl.common.layout import Notice
from pg_automl.data.encoder import Encoder
from pg_automl.data.features.screening import helpful_features
from pg_automl.protocol.fitting import (
    Assemble,
    Planned,
    PollRound,
    Prepare,
    RoundNews,
    ScoreModel,
    ScreenFeatures,
    StartRound,
    WeighTrials,
    WinnerFindings,
)
from pg_automl.search.jobs import Blend
from pg_automl.search.plan import Prepared
from pg_automl.service.cluster import teams
from pg_automl.service.cluster.workload import Workload, count_suited
from pg_automl.service.fitting import ensembles, planning, profiling
from pg_automl.service.fitting.backbones import backbones_of, settle
from pg_automl.service.fitting.rounds import Training
from pg_automl.service.fitting.tensorboard_logs import TensorBoardLogs
from pg_automl.service.lessons import SessionSegments
from pg_automl.service.progress import RunningFit
from pg_automl.service.session import Session, handles
from pg_automl.tasks import task_named
from pg_automl.tasks.workflow import FitInputs, Workflow, workflow_of

_POLL_SECONDS = 0.25
"""A poll waits so long for news, and then lets the backend see to its budget and progress."""
_COHORT_BYTES_ON_CPU = 48 << 20
"""It is `Plan.cohort_bytes` on CPUs. On GPUs, that is half of the smallest cache of shards."""


@handles(ScreenFeatures)
def screen_features(session: Session, request: ScreenFeatures) -> list[str]:
    workflow = workflow_of(task_named(request.how.task))
    segments = SessionSegments(session)
    with session.spool() as spool:
        related = spool.layout.related
        preparer = workflow.prepare(FitInputs(spool, request.how, request.seed, segments))
        outcomes = preparer.outcomes_never_held_out(request.folds)
        candidates = related.names if related else set()
        return helpful_features(spool, candidates, outcomes, segments, request.seed)


@handles(Prepare)
def prepare(session: Session, request: Prepare) -> Planned:
    plan = request.plan
    if request.options is not None:
        plan = planning.with_preparation(plan, request.options)
    proxies, gpus = session.service.dispatcher.segments_for(plan.use_gpus, session.check)
    trained = session.find(Encoder)
    if trained and not plan.preparation.task:
        plan = replace(plan, preparation=replace(plan.preparation, task=trained.task))
    workflow = session.put(workflow_of(task_named(plan.preparation.task)), Workflow)
    with session.spool() as spool:
        backbones = session.put(backbones_of(session, plan, resuming=request.options is None))
        segments = SessionSegments(session)
        preparer = workflow.prepare(
            FitInputs(spool, plan.preparation, plan.seed, segments, trained, backbones)
        )
        plan = replace(plan, preparation=replace(plan.preparation, **preparer.resolved))
        if backbones.by_name and request.options:
            plan = settle(session, plan, request.options, preparer)
        notices: list[Notice] = []
        if request.options is None:
            preparer.describe(plan.search.get("folds", 1), plan.search.get("refit", False))
        else:
            smallest_cache = min(proxy.facts["cache"] for proxy in proxies)
            room = smallest_cache // 2 if gpus else _COHORT_BYTES_ON_CPU
            draft = replace(plan, cohort_bytes=room)
            options = workflow.search_options(request.options)
            plan, notices = planning.complete(draft, options, preparer)
            everyone, _ = session.service.dispatcher.segments_for(False, session.check)
            families = [architecture.family for architecture in plan.architectures]
            plan = replace(plan, parallelism=count_suited(everyone, families, gpus))
            for size in filter(None, plan.space.choices("fit", "data_parallel")):
                teams.check_size(size, proxies, gpus)
        manifest = preparer.write(session.store.folder, session.check)
    workload = session.put(Workload(session.store, manifest, plan, gpus, proxies))
    fit = session.find(RunningFit)
    if fit:
        workload.owner = fit.owner
    session.put(Training(plan, workload))
    encoder = manifest.encoder
    facts = Prepared(
        tuple(column.name for column in plan.layout.features)
        if encoder.derived
        else encoder.columns,
        {target.name: target.labels for target in encoder.targets if target.labels},
        tuple(proxy.facts["device"] if gpus else "cpu" for proxy in proxies),
        workload.placement,
        (*preparer.notices, *notices, *profiling.drift_warnings(session)),
    )
    return Planned(plan, facts)


@handles(StartRound)
def start_round(session: Session, request: StartRound) -> None:
    jobs = request.jobs
    for job in jobs:
        for name in filter(None, (job.state.checkpoint, job.state.weights, job.initial)):
            session.store.path(name)  # raises unless it is a blob's name
    logs = session.find(TensorBoardLogs)
    if logs:
        logs.follow(jobs)
    training = session.get(Training)
    session.service.dispatcher.submit(training.workload, training.start(jobs, request.elapsed))


@handles(PollRound)
def poll_round(session: Session, request: PollRound) -> RoundNews:
    fit = session.get(RunningFit)
    training = session.get(Training)
    dispatcher = session.service.dispatcher
    fit.state = replace(fit.state, progress=request.progress)
    session.store.release(request.release)
    if request.halt and not training.halting:
        with dispatcher.changed:
            training.halt()
            dispatcher.changed.notify_all()
    updates, busy = dispatcher.collect(training.workload, _POLL_SECONDS)
    logs = session.find(TensorBoardLogs)
    if logs:
        logs.write(updates)
    return RoundNews(updates, busy, fit.stop_requested)


@handles(WeighTrials)
def weigh_trials(session: Session, request: WeighTrials) -> Blend:
    return ensembles.weigh(session, request.trials)


@handles(Assemble)
def assemble(session: Session, request: Assemble) -> bytes:
    return profiling.profiled_model(session, request)


@handles(ScoreModel)
def score_model(session: Session, request: ScoreModel) -> Findings | None:
    return profiling.held_out_findings(session, request.model)


@handles(WinnerFindings)
def winner_findings(session: Session, request: WinnerFindings) -> Findings | None:
    return session.find(Findings)
