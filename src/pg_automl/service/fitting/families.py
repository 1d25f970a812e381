"""Which families take part in a search, and the configurations that each brings."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from pg_automl.common.errors import InvalidParameter, choose
from pg_automl.common.families import AUTO, FAMILIES
from pg_automl.common.layout import Notice
from pg_automl.common.schema import Schema
from pg_automl.hyperparameters import grids
from pg_automl.hyperparameters.config import Architecture, Config
from pg_automl.hyperparameters.grids import Grids
from pg_automl.hyperparameters.metrics import LIFETIME_LOSS
from pg_automl.hyperparameters.parameters import Parameter
from pg_automl.hyperparameters.space import Arm, Dimension
from pg_automl.models.registry import default_family, family_named
from pg_automl.search.plan import Plan, SearchOptions


@dataclass(frozen=True)
class Contender:
    """A family, or a stored architecture, as one search sees it."""

    architecture: Architecture
    arms: list[Arm]
    portfolio: list[Config]


def contenders(
    draft: Plan, options: SearchOptions, schema: Schema, portfolio: bool, notices: list[Notice]
) -> list[Contender]:
    """Return the families that take part. One that cannot stands aside, with a notice.

    Without `portfolio` the caller has shaped the search, and no family brings its own.
    """
    architectures = draft.architectures or tuple(map(Architecture, _names(draft, options, schema)))
    several = len(architectures) > 1 and not draft.architectures
    if draft.space.arms:
        if several and not all(arm.family for arm in draft.space.arms):
            raise InvalidParameter("this call trains given configurations, so it takes one family")
        for architecture in architectures:
            family_named(architecture.family).check(schema)
        return [Contender(architecture, [], []) for architecture in architectures]
    model_grids = _model_grids(options.model_grid, architectures, several)
    portfolio &= several or not (options.has_grid or draft.architectures)
    we_choose = set(_named(draft, options)) <= {AUTO}
    skips_spares = several and we_choose and draft.max_seconds is None
    found = []
    refusals = []
    for architecture, model_grid in zip(architectures, model_grids, strict=True):
        given = Grids(model_grid, options.compile_grid, options.fit_grid)
        family = family_named(architecture.family)
        try:
            family.check(schema)
        except InvalidParameter as refusal:
            refusals.append((architecture.family, refusal))
            continue
        entries = family.portfolio(schema) if portfolio and not model_grid else ()
        if draft.max_seconds is None:
            entries = [entry for entry in entries if not entry.slow]
        if skips_spares:
            entries = [entry for entry in entries if not entry.spare]
        contender = _contender(architecture, given, schema, entries)
        reason = _cannot_train(contender, schema)
        if reason:
            refusals.append((architecture.family, reason))
        else:
            found.append(contender)
    if refusals and not (several and found):
        raise refusals[0][1]
    notices += (Notice(f"{name} stands aside: {error.message}") for name, error in refusals)
    for contender in found:
        notices += _sampling(contender.architecture, schema)
    return found


def in_rounds(found: Sequence[Contender], budgeted: bool) -> tuple[tuple[Config, ...], ...]:
    """Put the cheapest alone, for an early model; then each family's first; then the rest."""
    lists = [contender.portfolio for contender in found if contender.portfolio]
    firsts = [configs[0] for configs in lists]
    later = (slice(1, 3), slice(3, None)) if budgeted else (slice(1, None),)
    rounds = [firsts[:1], firsts[1:], *(itertools.chain(*(c[s] for c in lists)) for s in later)]
    return tuple(filter(None, map(tuple, rounds)))


def _sampling(architecture: Architecture, schema: Schema) -> list[Notice]:
    family = family_named(architecture.family)
    if family.uses_optimizer:
        return []
    most = family.most_rows(family.resolve(architecture.params), schema)
    if most is None or most >= schema.rows:
        return []
    sample = f"about {most:,} of the {schema.rows:,} training rows"
    return [Notice(f"{family.name} learns from a sample: {sample}")]


def _named(draft: Plan, options: SearchOptions) -> tuple[str, ...]:
    """Return the families that the caller lists, in `family` or as the keys of a grid."""
    keys = tuple(options.model_grid) if _keyed(options.model_grid) else ()
    return draft.preparation.families or keys


def _names(draft: Plan, options: SearchOptions, schema: Schema) -> list[str]:
    named = _named(draft, options)
    searches = options.family_search and not draft.space.arms
    if named and AUTO not in named:
        return list(dict.fromkeys(family_named(name).name for name in named))
    if named and len(named) > 1:
        raise InvalidParameter(f"family '{AUTO}' cannot be listed with others")
    wanted = not draft.space.arms if named else searches and not options.has_grid
    suited = [name for name in FAMILIES if wanted and family_named(name).portfolio(schema)]
    return suited or [default_family(schema)]


def _keyed(grid: dict[str, Any]) -> bool:
    return bool(grid) and all(k.lower() in FAMILIES and type(v) is dict for k, v in grid.items())


def _model_grids(
    grid: dict[str, Any], architectures: Sequence[Architecture], several: bool
) -> list[dict[str, Any]]:
    names = [architecture.family for architecture in architectures]
    if _keyed(grid):
        own = {choose("family in model_params_grid:", k, names): v for k, v in grid.items()}
        return [own.get(name, {}) for name in names]
    if grid and several:
        raise InvalidParameter(
            "with several families, model_params_grid is keyed by family",
            f"For example: {{'{names[-1]}': {{...}}}}. The families are {', '.join(names)}.",
        )
    return [grid] * len(names)


def _contender(
    architecture: Architecture, given: Grids, schema: Schema, portfolio: Sequence[Grids]
) -> Contender:
    family = family_named(architecture.family)

    def find(key: str) -> tuple[str, Parameter]:
        return key.lower() if key.lower() in family.parameters else key, family.parameter(key)

    chosen = {name.lower(): [value] for name, value in architecture.params.items()}
    for key, value in given.model.items():
        name, parameter = find(key)
        chosen[name] = list(grids.dimension("model", name, parameter, value).choices)
    trains = given.fit or {key.lower() for key in given.compile} - {"metrics"}

    def applies(dimension: Dimension) -> bool:
        return family.uses_optimizer or dimension.group != "optimizer"

    def arms(defaults: Sequence[Grids]) -> list[Arm]:
        defaults = [default for default in defaults if not (trains and default.closed_form)]
        total = sum(default.share for default in defaults)
        found = []
        for default in defaults:
            model = {key: value for key, value in default.model.items() if key not in chosen}
            compile_grid = _default_compile(schema) | dict(default.compile)
            default = Grids(model, compile_grid, default.fit, default.share / total)
            found += grids.arms(given, default, architecture.model_id, find)
        return [
            replace(arm, family=family.name, dimensions=tuple(filter(applies, arm.dimensions)))
            for arm in found
        ]

    first = [arms([entry])[:1] for entry in portfolio]
    middles = [arm.at(0.5) for arm in itertools.chain(*first)]
    configs = {config.identity(): config for config in middles}
    explored = arms(family.exploration(schema)) if configs else []
    return Contender(
        architecture, explored or arms(family.space(schema, chosen)), [*configs.values()]
    )


def _default_compile(schema: Schema) -> dict[str, Any]:
    if schema.embeds:
        return {}
    if schema.classifies:
        return {"loss": "cross_entropy", "metrics": ["accuracy"]}
    if schema.has_lifetimes:
        return {"loss": LIFETIME_LOSS, "metrics": ["concordance"]}
    return {"loss": schema.forecast_loss, "metrics": ["rmse"]}


def _cannot_train(contender: Contender, schema: Schema) -> InvalidParameter | None:
    family = family_named(contender.architecture.family)
    for config in (arm.at(end) for arm in contender.arms for end in (0, 1)):
        settings = config.settings()
        try:
            family.check_settings(settings, schema)
        except InvalidParameter as refusal:
            return refusal
    return None
