"""A training step as a CUDA graph, which launches all its kernels at once."""

from __future__ import annotations

import gc
import logging
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from pg_automl.models.batch import Batch

_TOLERANCE = 0.01
"""Of the change that the eager step makes. A GPU's kernels may add up in any order."""

log = logging.getLogger(__name__)


class CaptureFailed(Exception):
    """The step cannot be a graph. The attempt may have left torch's generator and allocator in
    capture mode, which only a new process cures."""


def can_capture(device: torch.device) -> bool:
    return StepGraph.allowed and hasattr(torch.get_device_module(device), "CUDAGraph")


class StepGraph:
    """For batches of one size. The first is stepped eagerly, and captured. The second is stepped
    both ways, and only a graph that agrees is ever used: it would repeat, without a word,
    anything that Python had decided during the capture."""

    allowed = True
    """A segment turns graphs off for the tasks of a fit that has had a capture fail."""

    def __init__(
        self,
        step: Callable[[Batch], object],
        reseed: Callable[[int], None],
        state: Sequence[Tensor],
    ) -> None:
        """`state` is all that `step` changes and later reads."""
        self._step = step
        self._reseed = reseed
        self._state = state
        self._graph: Any = None
        self.trusted: bool | None = None

    def __call__(self, batch: Batch, seed: int) -> None:
        if self.trusted:
            self._replay(batch, seed)
        elif self.trusted is not None:
            self._eager(batch, seed)
        elif self._graph is None:
            self._capture(batch, seed)
        else:
            self._check(batch, seed)

    def _eager(self, batch: Batch, seed: int) -> None:
        self._reseed(seed)
        self._step(batch)

    def _replay(self, batch: Batch, seed: int) -> None:
        _copy_all(_tensors(self._batch), _tensors(batch))
        self._reseed(seed)
        self._graph.replay()

    def _capture(self, batch: Batch, seed: int) -> None:
        cuda: Any = torch.get_device_module(batch.numbers.device)
        copies = {name: _copied(value) for name, value in vars(batch).items()}
        self._batch = Batch(**copies)
        side = cuda.Stream()
        side.wait_stream(cuda.current_stream())
        with cuda.stream(side):  # libraries set a stream up at its first use, and not in a capture
            self._eager(self._batch, seed)
        cuda.current_stream().wait_stream(side)
        self._graph = cuda.CUDAGraph()
        capture = cuda.graph(self._graph, stream=side, capture_error_mode="thread_local")
        gc.disable()  # freeing an earlier cohort's graph would spoil this capture
        try:
            with cuda.stream(side), capture:  # a capture that fails does not restore the stream
                self._step(self._batch)
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            raise CaptureFailed(str(error)) from error
        finally:
            gc.enable()

    def _check(self, batch: Batch, seed: int) -> None:
        before = [tensor.clone() for tensor in self._state]
        self._replay(batch, seed)
        replayed = [tensor.clone() for tensor in self._state]
        _copy_all(self._state, before)
        self._eager(batch, seed)
        agreements = [
            (theirs - now).nan_to_num().norm() <= _TOLERANCE * (now - old).nan_to_num().norm()
            for old, theirs, now in zip(before, replayed, self._state, strict=True)
        ]
        alike = replayed[0].isnan().eq(self._state[0].isnan()).all()
        self.trusted = bool(torch.stack([*agreements, alike]).all())
        if not self.trusted:
            log.warning("a cohort trains without its CUDA graph, which differs from the eager step")
            self._graph = None


def _copy_all(targets: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    for target, source in zip(targets, sources, strict=True):
        target.copy_(source)


def _copied(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_copied, value))
    return None if value is None else value.clone()


def _tensors(batch: Batch) -> list[Tensor]:
    parts = batch.numbers, batch.categories, batch.image, batch.targets, batch.weights
    return [tensor for tensor in (*parts, *batch.tensors) if tensor is not None]
