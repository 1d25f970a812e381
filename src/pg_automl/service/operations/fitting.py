"""A fit, from the service's side: prepare the data, train rounds, assemble models."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from pg_automl.core import serial
from pg_automl.core.config import Config
from pg_automl.core.jobs import Evaluation, Job
from pg_automl.core.ledger import mean_evaluation
from pg_automl.core.measures import metric_named
from pg_automl.core.plan import Facts, Plan, Wishes
from pg_automl.core.wire import Message
from pg_automl.data.preparing import Preparer
from pg_automl.service import passes, planning
from pg_automl.service.board import Entry
from pg_automl.service.logbook import Logbook
from pg_automl.service.rounds import Training
from pg_automl.service.session import Session, operation
from pg_automl.service.workload import Workload
from pg_automl.training import blobs
from pg_automl.training.building import check_members, check_size
from pg_automl.training.model import MemberCard, Model, ModelCard, pack_model

_POLL_SECONDS = 0.25
_COHORT_BYTES_ON_CPU = 48 << 20


@operation
def prepare(session: Session, request: Message) -> Message:
    """With `wishes` the plan is a draft to complete; without, a stored one to carry on."""
    plan = Plan.load(request["plan"])
    links, gpus = session.service.dispatcher.team(plan.use_gpus, session.check)
    with session.spool() as spool:
        preparer = Preparer(spool, plan.preparation, plan.seed)
        if request["wishes"] is None:
            preparer.describe(plan.search.get("folds", 1))
        else:
            room = min(link.facts["cache"] for link in links) // 2
            room = room if gpus else _COHORT_BYTES_ON_CPU
            draft = replace(plan, lanes=len(links), cohort_bytes=room)
            plan = planning.complete(draft, serial.load(Wishes, request["wishes"]), preparer)
        manifest = preparer.write(session.store.folder, session.check)
    workload = session.put(Workload(session.store, manifest, plan, gpus, links))
    session.put(Training(plan, workload))
    encoder = manifest.encoder
    facts = Facts(
        tuple(item.name for item in encoder.inputs),
        {target.name: target.labels for target in encoder.targets if target.labels},
        tuple(link.facts["device"] if gpus else "cpu" for link in links),
        workload.placement,
        tuple(preparer.notices),
    )
    return Message({"plan": serial.dump(plan), "facts": serial.dump(facts)})


@operation
def train(session: Session, request: Message) -> Message:
    jobs = serial.load(list[Job], request["jobs"])
    for job in jobs:
        for name in filter(None, (job.state.checkpoint, job.state.weights, job.initial)):
            session.store.path(name)
    if logbook := session.find(Logbook):
        logbook.follow(jobs)
    training = session.get(Training)
    session.service.dispatcher.submit(training.workload, training.start(jobs, request["elapsed"]))
    return Message()


@operation
def events(session: Session, request: Message) -> Message:
    """Take the backend's progress and what it no longer needs; give it what has happened."""
    entry, training, dispatcher = (
        session.get(Entry),
        session.get(Training),
        session.service.dispatcher,
    )
    entry.progress = request["progress"]
    session.store.release(request["release"])
    if request["halt"] and not training.halting:
        with dispatcher.changed:
            training.halt()
            dispatcher.changed.notify_all()
    updates, busy = dispatcher.collect(training.workload, _POLL_SECONDS)
    if logbook := session.find(Logbook):
        logbook.write(updates)
    return Message({"updates": serial.dump(updates), "busy": busy, "stop": entry.stop_requested})


@operation
def assemble(session: Session, request: Message) -> Message:
    """One model from some runs' weights."""
    return Message({}, [_assemble(session, request["members"])])


@operation
def appraise(session: Session, request: Message) -> Message:
    """The held-out scores of the average of some runs, each fold's on its own rows."""
    plan, evaluations = session.get(Training).plan, []
    config = serial.load(Config, request["members"][0]["config"])
    wanted = ["loss", plan.objective, *map(metric_named, config.settings()["metrics"] or ())]
    for split in sorted({member["split"] for member in request["members"]}):
        blob = _assemble(session, [m for m in request["members"] if m["split"] == split])
        name, scorer = session.store.write(blob), Model.load(blob).scorer(wanted)
        # Where nothing is held out, every row is in the fold that always trains.
        validates = session.workload.manifest.validates(split)
        sums = passes.score(session, name, split if validates else -1, wanted, weighted=True)
        session.store.release([name])
        found = scorer.measures(sums)
        scores = {metric: found[metric] for metric in wanted if metric in found}
        training, validation = ({}, scores) if validates else (scores, None)
        confusion = scorer.confusion(sums)
        evaluations.append(Evaluation(0, 0.0, training, validation, confusion=confusion))
    return Message({"evaluation": serial.dump(mean_evaluation(evaluations))})


def _assemble(session: Session, members: list[dict[str, Any]]) -> bytes:
    plan, encoder = session.get(Training).plan, session.workload.manifest.encoder
    cards, weights, size = [], [], 0
    check_members(len(members))
    for member in members:
        config = serial.load(Config, member["config"])
        settings = config.settings()
        cards.append(
            MemberCard(plan.architecture(config), settings["loss"], settings["loss_weights"])
        )
        kept = blobs.unpack("checkpoint", session.store.read(member["weights"]))
        weights.append(kept["recent"][member["recent"]] if "recent" in member else kept["weights"])
        check_size(size := size + sum(tensor.numel() for tensor in weights[-1].values()))
    used = {item.name for item in encoder.inputs}
    features = tuple(column for column in plan.layout.features if column.name in used)
    layout = replace(plan.layout, features=features, group=None, chosen=True, validation=False)
    return pack_model(ModelCard(encoder, layout, tuple(cards)), weights)
