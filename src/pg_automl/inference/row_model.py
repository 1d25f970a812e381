"""A model made ready for one row at a time."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable

import torch
from torch import Tensor

from pg_automl.common.families import FAMILIES
from pg_automl.data.features.records import RawInputs
from pg_automl.inference.bounds import Bounds
from pg_automl.inference.lifetimes import SurvivalCurves
from pg_automl.inference.model import Model
from pg_automl.inference.pipeline import Pipeline
from pg_automl.models.registry import family_named

warnings.filterwarnings("ignore", category=torch.jit.TracerWarning)


class RowModel:
    def __init__(self, blob: bytes) -> None:
        pipeline = Pipeline(Model.load(blob))
        self.pipeline = pipeline
        self.seconds = pipeline.model.seconds_per_row
        pipeline.model.join()
        for backbone in pipeline.model.backbones:
            backbone.ready()
        self.signature = pipeline.signature
        self.corrections: dict[int, Tensor] = {}
        """Those of each size of background that an explanation has used."""
        self._forward: Callable[..., Tensor] = lambda *tensors: pipeline(RawInputs(*tensors))
        members = pipeline.model.card.members
        families = [family_named(member.architecture.family).name for member in members]
        # On one row, two thirds of a small network's time is Python's. A trace has none of that,
        # and gives up the interpreter once, not at each step. torch means to drop `jit` some day.
        traced = all(FAMILIES[name].traceable for name in families) and not pipeline.encoder.stream
        if traced and not pipeline.encoder.derived and hasattr(torch.jit, "trace"):
            blank = pipeline.reader.read([{one.name: None for one in self.signature.features}])
            self._forward = torch.jit.trace(self._forward, _tensors(blank), check_trace=False)

    @functools.cached_property
    def bounds(self) -> Bounds:
        return Bounds(self.pipeline.model)

    @functools.cached_property
    def curves(self) -> SurvivalCurves:
        return SurvivalCurves(self.pipeline.encoder)

    def __call__(self, row: RawInputs) -> list[float]:
        # Optimising a trace would stall its second call, and fuse steps that then round otherwise.
        with torch.inference_mode(), torch.jit.optimized_execution(False):
            outputs: list[float] = self._forward(*_tensors(row)).tolist()[0]
        return outputs


def _tensors(inputs: RawInputs) -> tuple[Tensor, ...]:
    return tuple(tensor for tensor in inputs if tensor is not None)
