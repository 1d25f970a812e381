"""The optimizers by name, and the arguments of each under torch's names and Keras's."""

from __future__ import annotations

from typing import Any

from pg_automl.common.errors import InvalidParameter, choose, shown
from pg_automl.hyperparameters.literals import Call, parse_assignments
from pg_automl.hyperparameters.parameters import Parameter, Registry, checked

_RATE = Parameter(float, low=0)
_SHARE = Parameter(float, low=0, high=1)
_BELOW_ONE = Parameter(float, low=0, high=1 - 1e-9)
_COUNT = Parameter(int, low=1, high=10_000)
_FLAG = Parameter(bool)


def _pair(name: str, first: Parameter, second: Parameter) -> Parameter:
    def convert(value: Any) -> list[float]:
        if not isinstance(value, list) or len(value) != 2 or None in value:
            raise InvalidParameter(f"{name} must be a pair of numbers, not {shown(value)}")
        return [first.check(name, value[0]), second.check(name, value[1])]

    return Parameter(list, convert=convert)


_COMMON = {"lr": _RATE, "learning_rate": _RATE, "weight_decay": _RATE, "decay": _RATE}
_ADAPTIVE = _COMMON | {"eps": _RATE, "epsilon": _RATE}
_ADAM = _ADAPTIVE | {
    "betas": _pair("betas", _BELOW_ONE, _BELOW_ONE),
    "beta_1": _BELOW_ONE,
    "beta_2": _BELOW_ONE,
}
_DECOUPLED = {"decoupled_weight_decay": _FLAG}

OPTIMIZERS: dict[str, Registry] = {
    "SGD": _COMMON | {"momentum": _SHARE, "dampening": _SHARE, "nesterov": _FLAG},
    "Adam": _ADAM | _DECOUPLED | {"amsgrad": _FLAG},
    "AdamW": _ADAM | {"amsgrad": _FLAG},
    "RMSprop": _ADAPTIVE | {"alpha": _SHARE, "rho": _SHARE, "momentum": _SHARE, "centered": _FLAG},
    "Adagrad": _ADAPTIVE | {"lr_decay": _RATE, "initial_accumulator_value": _RATE},
    "Adadelta": _ADAPTIVE | {"rho": _SHARE},
    "Adamax": _ADAM,
    "NAdam": _ADAM | _DECOUPLED | {"momentum_decay": _RATE},
    "RAdam": _ADAM | _DECOUPLED,
    "ASGD": _COMMON | {"lambd": _RATE, "alpha": _RATE},
    "Rprop": {
        "lr": _RATE,
        "learning_rate": _RATE,
        "etas": _pair(
            "etas", Parameter(float, low=1e-9, high=1 - 1e-9), Parameter(float, low=1 + 1e-9)
        ),
        "step_sizes": _pair("step_sizes", _RATE, _RATE),
    },
    "Adafactor": _COMMON
    | {
        **dict.fromkeys(("beta2_decay", "beta_2_decay"), Parameter(float, high=0)),
        "eps": _pair("eps", _RATE, _RATE),
        "d": Parameter(float, low=1),
    },
    "Muon": _ADAPTIVE
    | {
        "momentum": _SHARE,
        "nesterov": _FLAG,
        "ns_steps": Parameter(int, low=1, high=99),
        "adjust_lr_fn": Parameter(str, choices=("original", "match_rms_adamw")),
    },
    "LBFGS": {
        "lr": _RATE,
        "learning_rate": _RATE,
        "max_iter": _COUNT,
        "max_eval": _COUNT,
        "history_size": _COUNT,
        "tolerance_grad": _RATE,
        "tolerance_change": _RATE,
        "line_search_fn": Parameter(str, choices=("strong_wolfe", "none")),
    },
}


def searches_lines(optimizer: dict[str, Any]) -> bool:
    """Return whether the optimizer does a line search, which takes the loss many times a step.

    Such a run trains alone, and by default on all rows at once.
    """
    return bool(optimizer["name"] == "LBFGS")


def optimizer_named(name: Any) -> str:
    return choose("optimizer", name, OPTIMIZERS)


def parse_optimizer(value: Any) -> dict[str, Any]:
    """Return `{"name": ..., argument: value}` from `adam`, `'Adam(lr=0.1)'` or that same form."""
    if isinstance(value, str) and "(" in value:
        value = parse_assignments("optimizer", f"optimizer={value}")["optimizer"]
    if isinstance(value, Call):
        value = {**value.arguments, "name": value.name}
    arguments = dict(value) if isinstance(value, dict) else {"name": value}
    name = optimizer_named(arguments.pop("name", None))
    return {"name": name, **checked(f"{name} argument", arguments, OPTIMIZERS[name])}


def torch_arguments(optimizer: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments under torch's names.

    Keras's `decay` is a schedule, so it is left out.
    """
    renamed = {"learning_rate": "lr", "epsilon": "eps", "beta_2_decay": "beta2_decay"}
    if optimizer["name"] == "RMSprop":
        renamed["rho"] = "alpha"
    arguments = {
        renamed.get(name, name): value
        for name, value in optimizer.items()
        if value is not None and name not in ("name", "decay")
    }
    if arguments.keys() & {"betas", "beta_1", "beta_2"}:
        first, second = arguments.get("betas", (0.9, 0.999))  # torch's defaults
        arguments["betas"] = (arguments.pop("beta_1", first), arguments.pop("beta_2", second))
    return arguments
