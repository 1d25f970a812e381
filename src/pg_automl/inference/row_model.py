"""A model made ready for one row at a time."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable

import torch
from torch import Tensor

from pg_automl.data.features.records import RawInputs
from pg_automl.inference.bounds import Bounds
from pg_automl.inference.model import Model, seconds_per_row
from pg_automl.inference.pipeline import Pipeline

_TRACED_FAMILIES = {"linear", "trees", "mlp", "gaussian_process"}
"""Their steps depend on shapes alone, and one row's shapes never change."""

warnings.filterwarnings("ignore", category=torch.jit.TracerWarning)


class RowModel:
    def __init__(self, blob: bytes) -> None:
        self.pipeline = pipeline = Pipeline(Model.load(blob))
        weights = [network.state_dict() for network in pipeline.model.networks]
        self.seconds = seconds_per_row(pipeline.model.card, weights)
        pipeline.model.join()
        for backbone in pipeline.model.backbones:
            backbone.ready()
        self.signature = pipeline.signature
        self.corrections: dict[int, Tensor] = {}
        """Those of each size of background that an explanation has used."""
        self._forward: Callable[..., Tensor] = lambda *tensors: pipeline(RawInputs(*tensors))
        families = {member.architecture.family for member in pipeline.model.card.members}
        # On one row, two thirds of a small network's time is Python's. A trace has none of that,
        # and gives up the interpreter once, not at each step. torch means to drop `jit` some day.
        traced = families <= _TRACED_FAMILIES and not pipeline.encoder.stream
        if traced and not pipeline.encoder.is_derived and hasattr(torch.jit, "trace"):
            blank = pipeline.reader.read([{one.name: None for one in self.signature.features}])
            self._forward = torch.jit.trace(self._forward, _tensors(blank), check_trace=False)

    @functools.cached_property
    def bounds(self) -> Bounds:
        return Bounds(self.pipeline.model)

    def __call__(self, row: RawInputs) -> list[float]:
        # Optimising a trace would stall its second call, and fuse steps that then round otherwise.
        with torch.inference_mode(), torch.jit.optimized_execution(False):
            outputs: list[float] = self._forward(*_tensors(row)).tolist()[0]
        return outputs


def _tensors(inputs: RawInputs) -> tuple[Tensor, ...]:
    return tuple(tensor for tensor in inputs if tensor is not None)
