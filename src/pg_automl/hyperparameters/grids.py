"""From the three grids that users write to a `Space`."""

from __future__ import annotations

import contextlib
import typing
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from pg_automl.common.errors import InvalidParameter, choose, shown, suggest
from pg_automl.common.limits import MAX_CHOICES, MAX_SPACE_VALUES, check_limit
from pg_automl.hyperparameters.keys import COMPILE, FIT, refuse_single_model_keys
from pg_automl.hyperparameters.literals import parse_literal
from pg_automl.hyperparameters.optimizers import OPTIMIZERS, parse_optimizer, searches_lines
from pg_automl.hyperparameters.parameters import Parameter, Registry
from pg_automl.hyperparameters.space import Arm, Dimension, Group, Scale

OPTIMIZER_LIST = "optimizer_params_list"
_SCALES: tuple[Scale, ...] = typing.get_args(Scale)

Lookup = Callable[[str], tuple[str, Parameter]]
"""Finds a key's canonical name and its `Parameter`, or raises."""


@dataclass(frozen=True)
class Grids:
    """The three grids. In a family's default space, one arm of it."""

    model: Mapping[str, Any] = field(default_factory=dict)
    compile: Mapping[str, Any] = field(default_factory=dict)
    fit: Mapping[str, Any] = field(default_factory=dict)
    share: float = 1.0
    """How often this arm is drawn, relative to the others."""
    closed_form: bool = False
    """Its networks are not trained, so it is left out for a caller who says how to train."""
    spare: bool = False
    """In a portfolio: it seldom adds to other families, so it is tried only to fill a budget."""
    slow: bool = False
    """In a portfolio: it too needs a budget, and does so even where its family is alone."""


def parse_grid(what: str, text: str | None) -> dict[str, Any]:
    if text is None or not text.strip():
        return {}
    grid = parse_literal(what, text)
    if not isinstance(grid, dict):
        raise InvalidParameter(
            f"{what} must be a dict, not {shown(grid)}", "For example: {'batch_size': [16, 32]}."
        )
    return grid


def arms(
    given: Grids, default: Grids, model_id: int | None = None, model_key: Lookup | None = None
) -> list[Arm]:
    """Return the arms of `given`, with what it leaves out taken from `default`.

    Without `model_key` the model grids are ignored: only the service knows a family's keys.
    """
    refuse_single_model_keys(given.fit)
    own_entries, own_compile = _split_optimizers(given.compile)
    default_entries, default_compile = _split_optimizers(default.compile)
    shared = (
        *(_dimensions("model", given.model, default.model, model_key) if model_key else ()),
        *_dimensions("compile", own_compile, default_compile, lookup("compile parameter", COMPILE)),
        *_dimensions("fit", given.fit, default.fit, lookup("fit parameter", FIT)),
    )
    # A family's batches and schedule are meant for noisy steps, which L-BFGS does not take.
    stochastic = {"batch_size", "lr_schedule"} - {key.lower() for key in (*own_compile, *given.fit)}
    entries = own_entries or default_entries or [{}]
    found = []
    for entry in entries:
        optimizers = _optimizers(entry, default_entries[0] if default_entries else {})
        share = default.share / len(entries) / len(optimizers)
        for optimizer in optimizers:
            unsuited = stochastic if searches_lines({"name": optimizer[0].choices[0]}) else ()
            rest = (d for d in shared if d.group == "model" or d.name not in unsuited)
            found.append(Arm(model_id, (*optimizer, *rest), share))
        check_limit("the number of optimizers in the grid", len(found), MAX_CHOICES)
    check_space_size(found)
    return found


def check_space_size(found: Iterable[Arm]) -> None:
    values = sum(len(d.choices) or 1 for arm in found for d in arm.dimensions)
    check_limit("the number of values in the grids", values, MAX_SPACE_VALUES, "Use ranges.")


def lookup(what: str, registry: Registry) -> Lookup:
    def find(key: str) -> tuple[str, Parameter]:
        name = choose(what, key, registry)
        return name, registry[name]

    return find


def dimension(group: Group, name: str, parameter: Parameter, value: Any) -> Dimension:
    """Read one value of a grid: a choice, a list of choices, or `[low, high, scale]`."""
    if not isinstance(value, list):
        value = [value]
    elif parameter.kind is list and not any(isinstance(item, list) for item in value):
        # A flat list is one choice if the parameter accepts it whole, and otherwise several.
        with contextlib.suppress(InvalidParameter):
            value = [parameter.check(name, value)]
    elif parameter.kind is not str and _is_range(value):
        return _range(group, name, parameter, *value)
    if not value:
        raise InvalidParameter(f"{name} has no choices")
    check_limit(f"the number of choices for {name}", len(value), MAX_CHOICES)
    choices = {repr(choice): choice for choice in (parameter.check(name, v) for v in value)}
    return Dimension(group, name, tuple(choices.values()))


def _is_range(value: list[Any]) -> bool:
    """Return whether a list has the form `[low, high, scale]`."""
    return [type(item) is str for item in value] == [False, False, True]


def _range(
    group: Group, name: str, parameter: Parameter, low: Any, high: Any, kind: str
) -> Dimension:
    scale = typing.cast(Scale, choose(f"kind of range for {name}:", kind, _SCALES))
    low = parameter.check(name, low)
    high = parameter.check(name, high)
    if not {type(low), type(high)} <= {int, float}:
        raise InvalidParameter(f"{name} is not a number, so it cannot take a range")
    whole = type(low) is int and type(high) is int
    if low >= high:
        raise InvalidParameter(f"the range of {name} must rise, but goes from {low} to {high}")
    if scale == "log" and low <= 0:
        raise InvalidParameter(f"a log range must start above 0, and {name} starts at {low}")
    if scale == "log_near_one" and (whole or high >= 1):
        raise InvalidParameter(f"a log_near_one range must end below 1, and {name} ends at {high}")
    return Dimension(group, name, (), scale, low, high, whole)


def _dimensions(
    group: Group, given: Mapping[str, Any], default: Mapping[str, Any], find: Lookup
) -> list[Dimension]:
    found: dict[str, Dimension] = {}
    for grid in (given, default):
        for key, value in grid.items():
            name, parameter = find(key)
            if grid is given or name not in found:
                found[name] = dimension(group, name, parameter, value)
    return list(found.values())


def _split_optimizers(grid: Mapping[str, Any]) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """Return the entries of `optimizer_params_list`, and the rest of a compile grid."""
    rest = {key.lower(): value for key, value in grid.items()}
    for key in rest.keys() - {OPTIMIZER_LIST, *COMPILE}:
        hint = suggest(key, [OPTIMIZER_LIST, *COMPILE])
        if any(key in arguments for arguments in OPTIMIZERS.values()):
            hint = f"It belongs to the optimizer: {{'{OPTIMIZER_LIST}': [{{'{key}': ...}}]}}."
        raise InvalidParameter(f"unknown compile parameter {shown(key)}", hint)
    listed = rest.pop(OPTIMIZER_LIST, [])
    listed = [listed] if isinstance(listed, dict) else listed
    if not isinstance(listed, list) or not all(isinstance(entry, dict) for entry in listed):
        raise InvalidParameter(f"{OPTIMIZER_LIST} must be a list of dicts, not {shown(listed)}")
    entries = [{key.lower(): value for key, value in entry.items()} for entry in listed]
    if "optimizer" in rest:
        entries.append({"optimizer": rest.pop("optimizer")})
    return entries, rest


def _optimizers(entry: dict[str, Any], default: dict[str, Any]) -> list[list[Dimension]]:
    """Return the dimensions of each optimizer that one entry names."""
    arguments = dict(entry)
    names = arguments.pop("optimizer", default.get("optimizer", COMPILE["optimizer"].default))
    names = names if isinstance(names, list) else [names]
    if not names:
        raise InvalidParameter("optimizer has no choices")
    check_limit("the number of choices for optimizer", len(names), MAX_CHOICES)
    found = []
    for optimizer in map(parse_optimizer, names):
        name = optimizer.pop("name")
        given = {key: [value] for key, value in optimizer.items()} | arguments
        # A family's range of rates suits the Adams, for which it was chosen, and no others.
        inherits = name in ("Adam", "AdamW") and "lr" in default and "learning_rate" not in given
        rate = {"lr": default["lr"]} if inherits else {}
        find = lookup(f"{name} argument", OPTIMIZERS[name])
        named = Dimension("optimizer", "name", (name,))
        found.append([named, *_dimensions("optimizer", given, rate, find)])
    return found
