"""What a search asks of Optuna. It is imported on first use, which most fits never come to."""

from __future__ import annotations

from pg_automl.core import serial
from pg_automl.core.policies.evidence import Observation
from pg_automl.core.space import Space
from pg_automl.core.wire import Message
from pg_automl.service.rounds import Training
from pg_automl.service.session import Session, operation


@operation
def propose(session: Session, request: Message) -> Message:
    from pg_automl.service import samplers

    configs = samplers.propose(
        session.get(Training).plan.space,
        serial.load(list[Observation], request["observations"]),
        request["sampler"],
        request["count"],
        request["seed"],
        session.check,
    )
    return Message({"configs": serial.dump(configs)})


@operation
def importance(session: Session, request: Message) -> Message:
    from pg_automl.service.importance import importance

    space = serial.load(Space, request["space"])
    seen = serial.load(list[Observation], request["observations"])
    return Message({"shares": importance(space, seen, request["top"])})
