"""Computing a long result span by span, in memory that does not grow with the spans' number.

Torch's checkpoint would keep a few small objects for each span. They come to lie between the
large temporary ones, and the heap then grows by a whole span each time.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

Work = Callable[[int], Tensor]
"""Maps one of the starts to (members, steps, width)."""


def recomputed(work: Work, starts: range, steps: int, parameters: Sequence[Tensor]) -> Tensor:
    """Return `work` at every start, joined into `steps` steps.

    The backward pass does it all again.
    """
    trainable = [parameter for parameter in parameters if parameter.requires_grad]
    joined: Tensor = _Recomputed.apply(work, starts, steps, parameters[0].device, *trainable)
    return joined


class _Recomputed(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, work: Work, starts: range, steps: int, device: torch.device, *parameters: Tensor
    ) -> Tensor:
        ctx.generator = torch if device.type == "cpu" else torch.get_device_module(device)
        ctx.state = ctx.generator.get_rng_state()
        ctx.source = (work, starts, parameters)
        joined = torch.empty(0)
        done = 0
        for start in starts:
            part = work(start)
            if not done:
                joined = part.new_empty(len(part), steps, part.shape[2])
            joined.narrow(1, done, part.shape[1]).copy_(part)
            done += part.shape[1]
        return joined

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        work, starts, parameters = ctx.source
        totals = [torch.zeros_like(parameter) for parameter in parameters]
        done = 0
        # A random activation must draw what it drew before.
        state = ctx.generator.get_rng_state()
        ctx.generator.set_rng_state(ctx.state)
        for start in starts:
            with torch.enable_grad():
                part = work(start)
            found = torch.autograd.grad(part, parameters, gradient.narrow(1, done, part.shape[1]))
            for total, more in zip(totals, found, strict=True):
                total += more
            done += part.shape[1]
        ctx.generator.set_rng_state(state)
        return None, None, None, None, *totals
