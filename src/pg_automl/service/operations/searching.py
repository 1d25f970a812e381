"""What a search asks of Optuna. It is imported on first use, which most fits never come to."""

from __future__ import annotations

from pg_automl.hyperparameters.config import Config
from pg_automl.protocol.fitting import RankParameters, Suggest
from pg_automl.service.fitting.rounds import Training
from pg_automl.service.session import Session, handles


@handles(Suggest)
def propose(session: Session, request: Suggest) -> list[Config]:
    from pg_automl.service.fitting import samplers

    return samplers.propose(
        session.get(Training).plan.space,
        request.observations,
        request.sampler,
        request.count,
        request.seed,
        session.check,
    )


@handles(RankParameters)
def importance(session: Session, request: RankParameters) -> dict[str, float]:
    from pg_automl.service.fitting.importance import importance

    return dict(importance(request.space, request.observations, request.top))
