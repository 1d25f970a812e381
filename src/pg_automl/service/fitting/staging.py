"""Checking `freeze` and `stages` against the model, before any training."""

from __future__ import annotations

from dataclasses import replace

from pg_automl.common.errors import InvalidParameter, shown, suggest
from pg_automl.common.schema import Schema
from pg_automl.hyperparameters.space import Arm, Space
from pg_automl.hyperparameters.stages import option
from pg_automl.models.building import outline
from pg_automl.models.registry import family_named
from pg_automl.search.plan import Plan
from pg_automl.search.policies.stages import Stages
from pg_automl.training.recipes.freezing import check_parts


def with_growth(plan: Plan) -> Plan:
    """Tell the policy, which knows no family, what each `grow` changes."""
    policy = Stages(plan)
    architecture = plan.architecture(policy.first(None).config)
    family = family_named(architecture.family)
    params = family.resolve(architecture.params)
    ways = family.growth(params)
    for change in (option(stage, "grow") for stage in policy.stages):
        if change and change not in ways:
            raise InvalidParameter(
                f"this {family.name} model cannot grow by {shown(change)}",
                suggest(change, ways)
                or "An mlp can grow a 'layer', and a pooled signal_net its 'kernel'.",
            )
    growth = {change: [key, params[key], step] for change, (key, step) in ways.items()}
    return replace(plan, search=plan.search | {"growth": growth})


def of_every_stage(plan: Plan) -> Plan:
    """Give the plan an arm for each stage, once grown, for the checks that take a space."""
    policy = Stages(plan)
    model = policy.first(None).config.model
    arms = []
    for place in range(len(policy.stages)):
        model = policy.grown(place, model)
        arms.append(Arm.of(policy.config(place, model)))
    return replace(plan, space=Space(tuple(arms)))


def check_frozen_parts(plan: Plan, schema: Schema) -> None:
    """Where the model is searched too, a part must be in its last choice of each key."""
    for arm in plan.space.arms:
        rules = [r for choice in Space((arm,)).choices("fit", "freeze") for r in choice or ()]
        if rules:
            config = arm.at(1)
            try:
                member = outline(plan.architecture(config), schema)
            except Exception:  # a model that cannot be built is its own trial's fault
                continue
            check_parts(member, rules)
