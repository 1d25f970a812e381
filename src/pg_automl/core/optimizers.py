"""The optimizers by name, and the arguments of each under torch's names and Keras's."""

from __future__ import annotations

from typing import Any

from pg_automl.core.errors import InvalidParameter, choose, shown
from pg_automl.core.literals import Call, parse_assignments
from pg_automl.core.parameters import Parameter, Registry, checked

_RATE = Parameter(float, low=0)
_SHARE = Parameter(float, low=0, high=1)
_FLAG = Parameter(bool)


def _betas(value: Any) -> list[float]:
    if not isinstance(value, list) or len(value) != 2:
        raise InvalidParameter(f"betas must be a pair of numbers, not {shown(value)}")
    return [_SHARE.check("betas", beta) for beta in value]


_COMMON = {"lr": _RATE, "learning_rate": _RATE, "weight_decay": _RATE, "decay": _RATE}
_ADAPTIVE = _COMMON | {"eps": _RATE, "epsilon": _RATE}
_ADAM = _ADAPTIVE | {"betas": Parameter(list, convert=_betas), "beta_1": _SHARE, "beta_2": _SHARE}

OPTIMIZERS: dict[str, Registry] = {
    "SGD": _COMMON | {"momentum": _SHARE, "dampening": _SHARE, "nesterov": _FLAG},
    "Adam": _ADAM | {"amsgrad": _FLAG},
    "AdamW": _ADAM | {"amsgrad": _FLAG},
    "RMSprop": _ADAPTIVE | {"alpha": _SHARE, "rho": _SHARE, "momentum": _SHARE, "centered": _FLAG},
    "Adagrad": _ADAPTIVE | {"lr_decay": _RATE, "initial_accumulator_value": _RATE},
}


def optimizer_named(name: Any) -> str:
    return choose("optimizer", name, OPTIMIZERS)


def parse_optimizer(value: Any) -> dict[str, Any]:
    """`{"name": ..., argument: value}` from `adam`, `'Adam(lr=0.1)'` or that same form."""
    if isinstance(value, str) and "(" in value:
        value = parse_assignments("optimizer", f"optimizer={value}")["optimizer"]
    if isinstance(value, Call):
        value = {**value.arguments, "name": value.name}
    arguments = dict(value) if isinstance(value, dict) else {"name": value}
    name = optimizer_named(arguments.pop("name", None))
    return {"name": name, **checked(f"{name} argument", arguments, OPTIMIZERS[name])}


def torch_arguments(optimizer: dict[str, Any]) -> dict[str, Any]:
    """The arguments under torch's names. Keras's `decay` is a schedule, so it is left out."""
    renamed = {"learning_rate": "lr", "epsilon": "eps"}
    if optimizer["name"] == "RMSprop":
        renamed["rho"] = "alpha"
    arguments = {
        renamed.get(name, name): value
        for name, value in optimizer.items()
        if value is not None and name not in ("name", "decay")
    }
    if arguments.keys() & {"betas", "beta_1", "beta_2"}:
        first, second = arguments.get("betas", (0.9, 0.999))
        arguments["betas"] = (arguments.pop("beta_1", first), arguments.pop("beta_2", second))
    return arguments
