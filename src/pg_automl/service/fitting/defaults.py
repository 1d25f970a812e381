"""The size of a search, where `automl_params` leaves it open."""

from __future__ import annotations

from typing import Any

from pg_automl.common.schema import Schema
from pg_automl.models.family import Family
from pg_automl.models.registry import family_named
from pg_automl.search.plan import PORTFOLIO_ITERATIONS, Plan, SearchOptions
from pg_automl.search.policies import policy_type

_FOLDS, _FINALISTS, _PATIENCE = 5, 12, 3
_ASSUMED_SECONDS = 60
"""Without `max_seconds`, folds and the refit are chosen as if for this budget."""
_FOLDED_ROWS_PER_SECOND, _MOST_FOLDED_ROWS = 400, 100_000
_REFITTED_ROWS_PER_SECOND, _MOST_REFITTED_ROWS = 1500, 200_000
_ROWS_PER_SIGNAL, _VALUES_PER_ROW = 10, 200
"""A signal costs as much as that many rows of a table, and one more for so many of its values."""


def is_open(draft: Plan, options: SearchOptions) -> bool:
    """A caller who shapes the search gets that search and no more."""
    budget_keys = set(policy_type(draft.method).budget_keys)
    return options.family_search and bool(budget_keys) and not options.search.keys() & budget_keys


def search_defaults(
    draft: Plan, options: SearchOptions, schema: Schema, family: Family
) -> dict[str, Any]:
    """`family` decides for a search with no portfolio."""
    policy = policy_type(draft.method)
    if not options.family_search or not policy.budget_keys:
        return {}
    if not is_open(draft, options):
        return {"R": max(family.search(schema)["R"], options.search.get("eta", 3))}
    unwanted = set[str]()
    if draft.portfolio:
        search = _after_a_portfolio(schema, draft.max_seconds)
    else:
        search = dict(family.search(schema))
        if options.has_grid or draft.architectures[0].model_id is not None:
            unwanted |= {"folds", "refit", "ensemble"}
    if draft.layout.validation or draft.preparation.validation_split is not None:
        unwanted |= {"folds", "refit"}
    if draft.max_seconds is not None and not options.search:
        search |= {"sweeps": 0, "patience": _PATIENCE}
    elif (
        draft.portfolio
        and len(draft.architectures) > 1
        and not (options.search or options.has_grid)
    ):
        search["patience"] = 0  # a sweep would double the time, for little gain
    return {k: v for k, v in search.items() if k in policy.parameters and k not in unwanted}


def _after_a_portfolio(schema: Schema, seconds: float | None) -> dict[str, Any]:
    seconds = _ASSUMED_SECONDS if seconds is None else seconds
    rows: float = schema.rows
    if schema.signal:
        rows *= _ROWS_PER_SIGNAL + schema.signal.median * schema.signal.channels / _VALUES_PER_ROW
    folded = not schema.image and rows <= min(_FOLDED_ROWS_PER_SECOND * seconds, _MOST_FOLDED_ROWS)
    affordable = rows <= min(_REFITTED_ROWS_PER_SECOND * seconds, _MOST_REFITTED_ROWS)
    return {
        "R": PORTFOLIO_ITERATIONS,
        "ensemble": _FINALISTS,
        "folds": _FOLDS if folded else 1,
        "refit": affordable or folded,
    }


def bagged(plan: Plan, options: SearchOptions) -> tuple[str, ...]:
    """The families that a default refit passes over."""
    if not plan.portfolio or plan.search.get("folds", 1) < 2 or "refit" in options.search:
        return ()
    return tuple(a.family for a in plan.architectures if family_named(a.family).gains_from_bagging)
