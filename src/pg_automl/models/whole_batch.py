"""What a network needs of a whole batch, when `data_parallel` has given it only some of the rows.

With these, the parts' gradients add up to that of the whole. Alone, each changes nothing.
"""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, distributed
from torch.nn import functional
from torch.overrides import TorchFunctionMode

_part: contextvars.ContextVar[tuple[range, int] | None] = contextvars.ContextVar(
    "part", default=None
)


@contextlib.contextmanager
def part_of(own: range, total: int) -> Iterator[None]:
    """Meanwhile, a batch is the rows `own` of `total`. Every part must make the same calls."""
    token = _part.set((own, total))
    try:
        with _TorchLayers():
            yield
    finally:
        _part.reset(token)


def rows(own: int) -> int:
    part = _part.get()
    return part[1] if part else own


def drawn(draw: Callable[[int], Tensor], own: int, dim: int = 0) -> Tensor:
    """These rows' noise, where `draw` gives that of so many rows along `dim`."""
    part = _part.get()
    if not part:
        return draw(own)
    return draw(part[1]).narrow(dim, part[0].start, own)


def summed(values: Tensor) -> Tensor:
    """Return the sum over all parts of the batch."""
    return _Sum.apply(values) if _part.get() else values


def var_mean(x: Tensor, dims: list[int]) -> tuple[Tensor, Tensor]:
    """Return the mean and the biased variance over `dims`, which are kept and include the rows."""
    if not _part.get():
        return torch.var_mean(x, dims, correction=0, keepdim=True)
    share = len(x) / rows(len(x))
    mean = summed(share * x.mean(dims, keepdim=True))
    return summed(share * (x - mean).square().mean(dims, keepdim=True)), mean


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        values = values.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(values)
        return values

    @staticmethod
    def backward(ctx: Any, slope: Tensor) -> Tensor:  # type: ignore[override]
        return _Sum.forward(ctx, slope)


class _TorchLayers(TorchFunctionMode):
    """torch's dropout and batch norm, in anybody's module. Its `SyncBatchNorm` needs a GPU."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        own: Any = {functional.dropout: _dropout, functional.batch_norm: _batch_norm}.get(func)
        part = _part.get()
        if own and part and (kwargs or {}).get("training") and len(args[0]) == len(part[0]):
            func = own
        return func(*args, **kwargs or {})


def _dropout(x: Tensor, p: float, training: bool, inplace: bool) -> Tensor:
    return x * drawn(lambda count: functional.dropout(x.new_ones(count, *x.shape[1:]), p), len(x))


def _batch_norm(
    x: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> Tensor:
    variance, mean = var_mean(x.float(), [0, *range(2, x.ndim)])
    if running_mean is not None and running_var is not None:
        count = rows(len(x)) * x.shape[2:].numel()
        running_mean.lerp_(mean.detach().flatten(), momentum)
        running_var.lerp_(variance.detach().flatten() * count / (count - 1), momentum)
    normal = (x - mean) * (variance + eps).rsqrt()
    normal = normal if weight is None else normal * weight.view_as(mean)
    return (normal if bias is None else normal + bias.view_as(mean)).to(x.dtype)
