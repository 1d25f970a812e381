"""The learners by name. Each is imported on first use."""

from __future__ import annotations

import pkgutil

from pg_automl.models.registry import family_named
from pg_automl.search.jobs import Job
from pg_automl.search.plan import Plan
from pg_automl.training.learners.base import Learner

_LEARNERS = {
    "gradient": "gradient:Cohort",
    "closed_form": "closed_form:ClosedForm",
    "boosting": "boosting:Boosting",
    "rate_boosting": "rate_boosting:RateBoosting",
    "bagging": "bagging:Bagging",
}


def learner_of(plan: Plan, job: Job) -> type[Learner]:
    architecture = plan.architecture(job.config)
    family = family_named(architecture.family)
    name = family.learner(family.resolve(architecture.params))
    learner: type[Learner] = pkgutil.resolve_name(f"{__name__}.{_LEARNERS[name]}")
    return learner
