"""`module`: a `torch.nn.Module` that the administrator has made available."""

from __future__ import annotations

import functools
import inspect
import math
import os
from collections.abc import Callable, Sequence
from importlib.metadata import EntryPoint, entry_points
from typing import Any

import torch
from torch import Tensor, nn

from pg_automl.common.errors import InvalidParameter, NotPermitted, UndefinedObject, shown, suggest
from pg_automl.common.schema import Schema
from pg_automl.hyperparameters.parameters import Parameter
from pg_automl.models.batch import Batch
from pg_automl.models.checks import image_shape
from pg_automl.models.family import Family, Grids, Network, Params
from pg_automl.models.images import images
from pg_automl.models.tabular import Scalars

ENTRY_POINT_GROUP = "pg_automl.modules"
ALLOW_LIST_VARIABLE = "PG_AUTOML_MODULES"
_HOW_TO_ADD = (
    "An administrator adds one by starting the service with --allow-module package.module:name, "
    f"or by installing a package with an entry point in the group {ENTRY_POINT_GROUP}."
)
_ARGUMENT = Parameter(object)


@functools.cache
def _installed() -> dict[str, EntryPoint]:
    return {point.name: point for point in entry_points(group=ENTRY_POINT_GROUP)}


def _available() -> dict[str, EntryPoint]:
    listed = [name.strip() for name in os.environ.get(ALLOW_LIST_VARIABLE, "").split(",")]
    return _installed() | {n: EntryPoint(n, n, ENTRY_POINT_GROUP) for n in listed if n}


def _allowed(name: object) -> str:
    available = _available()
    if not isinstance(name, str) or name not in available:
        hint = " ".join(filter(None, [suggest(name, available), _HOW_TO_ADD]))
        raise NotPermitted(f"module {shown(name)} has not been made available", hint)
    return name


def _maker(name: str) -> Callable[..., object]:
    """Every import passes through here, whether the name comes from a grid or a stored model."""
    point = _available()[_allowed(name)]
    try:
        return point.load()
    except Exception as error:
        raise UndefinedObject(
            f"module {shown(name)} cannot be imported: {error}",
            "Check its name, and install its package for the service and every segment.",
        ) from error


def _named_arguments(maker: Callable[..., object]) -> tuple[list[str], bool]:
    """Return the keywords that `maker` names, and whether it takes others too."""
    arguments = inspect.signature(maker).parameters.values()
    named = [a.name for a in arguments if a.kind in (a.POSITIONAL_OR_KEYWORD, a.KEYWORD_ONLY)]
    return named, any(argument.kind is argument.VAR_KEYWORD for argument in arguments)


def _array_shape(schema: Schema, resize: int | None) -> tuple[int, ...] | None:
    """Return the shape of one row's image, signal or packed array, if there is one."""
    image = image_shape(schema)
    if image:
        return (image[0], resize, resize) if resize else image
    if schema.signal:
        return (schema.signal.channels, schema.signal.longest)
    return schema.tensors[0] if schema.tensors else None


class ModuleNetwork(Network):
    def __init__(self, params: Params, schema: Schema) -> None:
        super().__init__()
        arguments = dict(params)
        self.name = arguments.pop("module")
        self.side = arguments.pop("resize")
        self.schema = schema
        self.scalars = Scalars(schema)
        shape = _array_shape(schema, self.side) or (self.scalars.features,)
        sizes = {
            "in_channels": shape[0],
            "in_features": math.prod(shape),
            "num_classes": schema.outputs,
            "out_features": schema.outputs,
        }
        maker = _maker(self.name)
        named, _ = _named_arguments(maker)
        arguments = {key: size for key, size in sizes.items() if key in named} | arguments
        try:
            module = maker(**arguments)
        except (TypeError, ValueError) as error:
            raise InvalidParameter(
                f"module {shown(self.name)} cannot be built with {shown(arguments)}: {error}",
                "Give its keyword arguments in model_params_grid.",
            ) from error
        if not isinstance(module, nn.Module):
            raise InvalidParameter(
                f"module {shown(self.name)} gave a {type(module).__name__}, not a torch.nn.Module"
            )
        self.module = module

    def forward(self, batch: Batch) -> Tensor:
        if batch.signal is not None:
            return self._signals(batch.signal.padded().mT, batch.signal.sizes)
        if image_shape(self.schema) is None:
            return self._call(batch.tensors[0].float() if batch.tensors else self.scalars(batch))
        x = images(batch)
        if self.side:
            x = nn.functional.interpolate(x, (self.side, self.side), mode="bilinear")
        return self._call(x)

    def _signals(self, padded: Tensor, lengths: Sequence[int]) -> Tensor:
        if min(lengths) == padded.shape[2]:
            return self._call(padded)
        # A module cannot tell padding from readings, so a prediction would depend on its batch.
        return torch.cat([self._call(padded[i : i + 1, :, :n]) for i, n in enumerate(lengths)])

    def _call(self, x: Tensor) -> Tensor:
        outputs = self.module(x)
        if isinstance(outputs, tuple | list) and outputs:  # such as Inception's auxiliary outputs
            outputs = outputs[0]
        wanted = (x.shape[0], self.schema.outputs)
        found = tuple(outputs.shape) if isinstance(outputs, Tensor) else type(outputs).__name__
        if found != wanted and (*found, 1) != wanted:
            raise InvalidParameter(
                f"module {shown(self.name)} returned {found}, where the targets need {wanted}",
                f"Set the argument that gives its number of outputs to {wanted[1]}.",
            )
        return outputs.reshape(wanted)


class Module(Family):
    name = "module"
    parameters = {"module": Parameter(str, convert=_allowed), "resize": Parameter(int, low=1)}

    def parameter(self, key: str) -> Parameter:
        """Any other key is a keyword argument, which only the module itself can judge."""
        return self.parameters.get(key.lower(), _ARGUMENT)

    def resolve(self, params: Params) -> dict[str, Any]:
        arguments = {k: value for k, value in params.items() if k.lower() not in self.parameters}
        own = super().resolve({k: value for k, value in params.items() if k not in arguments})
        if own["module"] is None:
            choices = suggest("", _available()) or _HOW_TO_ADD
            raise InvalidParameter(
                "family module needs the name of a module",
                f"Set 'module' in model_params_grid. {choices}",
            )
        named, takes_others = _named_arguments(_maker(own["module"]))
        for key in arguments:
            if key not in named and not takes_others:
                raise InvalidParameter(
                    f"module {shown(own['module'])} has no argument {shown(key)}",
                    suggest(key, named),
                )
        return own | arguments

    def check_limits(self, schema: Schema) -> None:
        scalars = schema.numbers or schema.categories
        if len(schema.tensors) + sum(map(bool, (schema.image, schema.signal, scalars))) > 1:
            raise InvalidParameter(
                "family module takes one input, and the features hold several kinds",
                "Limit the features to one image, one signal or plain columns.",
            )

    def space(self, schema: Schema, given: Params) -> Sequence[Grids]:
        optimizer = {"optimizer": "AdamW", "lr": [1e-4, 1e-2, "log"]}
        optimizer["weight_decay"] = [1e-4, 0.1, "log"]
        compiled = {"optimizer_params_list": [optimizer], "lr_schedule": "trapezoid"}
        return [Grids({}, compiled, {"batch_size": 32, "epochs": 1})]

    def search(self, schema: Schema) -> Params:
        return {"R": 9}

    def build(self, params: Params, schema: Schema) -> Network:
        return ModuleNetwork(params, schema)
