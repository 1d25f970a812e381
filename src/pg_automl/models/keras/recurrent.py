"""SimpleRNN, LSTM, GRU, and the wrapper that runs one in both directions."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from pg_automl.common.errors import NotSupported, shown
from pg_automl.models.keras.layer import Layer, Shape, activation
from pg_automl.models.keras.options import Options, class_and_config

State = tuple[Tensor, ...]


class Recurrent(Layer):
    rank = 2
    masking = "uses"
    gates = 1
    states = 1
    kernel: Tensor
    recurrent_kernel: Tensor
    bias: Tensor | None

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self.units = options.whole("units")
        self.squash = activation(options, "activation", "tanh")
        self.gate = activation(options, "recurrent_activation", "sigmoid")
        self.return_sequences = options.flag("return_sequences", False)
        self.go_backwards = options.flag("go_backwards", False)
        self.zero_masked = options.flag("zero_output_for_mask", False)
        self.dropout = options.number("dropout", 0.0, 0, 1)
        self.recurrent_dropout = options.number("recurrent_dropout", 0.0, 0, 1)
        self.bias_shape: tuple[int, ...] = (self.gates * self.units,)
        options.ignore("unroll", "implementation", "use_cudnn")  # they only affect speed

    def build(self, shape: Shape) -> None:
        width = self.gates * self.units
        biased = self.options.flag("use_bias", True)
        self.add_weight("kernel", (self.size(shape, -1), width), "GlorotUniform")
        self.add_weight("recurrent_kernel", (self.units, width), "Orthogonal", option="recurrent")
        self.add_weight("bias", self.bias_shape, "Zeros", wanted=biased)

    def output_shape(self, *shapes: Shape) -> Shape:
        self.size(shapes[0], -1, self.kernel.shape[0])
        return (shapes[0][0], self.units) if self.return_sequences else (self.units,)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        if self.go_backwards:
            x = x.flip(1)
            mask = None if mask is None else mask.flip(1)
        if self.training and self.dropout:
            x = x * F.dropout(torch.ones_like(x[:, :1]), self.dropout)
        outputs = self.sequence(x, mask)
        if mask is not None and self.zero_masked:
            outputs = outputs * mask[..., None]
        return outputs if self.return_sequences else outputs[:, -1]

    def sequence(self, x: Tensor, mask: Tensor | None) -> Tensor:
        """Return the output after every step. A masked step repeats the one before."""
        bias = None if self.bias is None else self.bias.view(-1, self.kernel.shape[1])[0]
        state: State = (x.new_zeros(x.shape[0], self.units),) * self.states
        dropping = self.training and self.recurrent_dropout
        kept = F.dropout(torch.ones_like(state[0]), self.recurrent_dropout) if dropping else None
        outputs = []
        for time, inputs in enumerate(F.linear(x, self.kernel.T, bias).unbind(1)):
            new = self.step(inputs, state[0] if kept is None else state[0] * kept, state)
            if mask is not None:
                inside = mask[:, time, None]
                new = tuple(a.where(inside, b) for a, b in zip(new, state, strict=True))
            state = new
            outputs.append(state[0])
        return torch.stack(outputs, 1)

    def step(self, inputs: Tensor, hidden: Tensor, state: State) -> State:
        """Return the next state, its output first. `hidden` is the last output after dropout."""
        return (self.squash(inputs + hidden @ self.recurrent_kernel),)


class LSTM(Recurrent):
    gates = 4
    states = 2

    def build(self, shape: Shape) -> None:
        super().build(shape)
        if self.options.flag("unit_forget_bias", True) and self.bias is not None:
            self.bias.detach()[self.units : 2 * self.units].fill_(1)

    def sequence(self, x: Tensor, mask: Tensor | None) -> Tensor:
        usual = self.squash is torch.tanh and self.gate is torch.sigmoid
        if not usual or mask is not None or (self.training and self.recurrent_dropout):
            return super().sequence(x, mask)
        # torch's fused kernel orders the gates as Keras does.
        zeros = x.new_zeros(1, x.shape[0], self.units)
        weights = [self.kernel.T.contiguous(), self.recurrent_kernel.T.contiguous()]
        if self.bias is not None:
            weights += [self.bias, torch.zeros_like(self.bias)]
        biased = self.bias is not None
        return torch.lstm(x, (zeros, zeros), weights, biased, 1, 0.0, self.training, False, True)[0]

    def step(self, inputs: Tensor, hidden: Tensor, state: State) -> State:
        enter, forget, candidate, leave = (inputs + hidden @ self.recurrent_kernel).chunk(4, -1)
        cell = self.gate(forget) * state[1] + self.gate(enter) * self.squash(candidate)
        return self.gate(leave) * self.squash(cell), cell


class GRU(Recurrent):
    gates = 3

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self.reset_after = options.flag("reset_after", not options.keras2)
        if self.reset_after:
            self.bias_shape = (2, 3 * self.units)

    def step(self, inputs: Tensor, hidden: Tensor, state: State) -> State:
        cut = 2 * self.units
        kernel = self.recurrent_kernel
        if self.reset_after:
            inner = F.linear(hidden, kernel.T, None if self.bias is None else self.bias[1])
        else:
            inner = hidden @ kernel[:, :cut]
        update, reset = map(self.gate, (inputs[:, :cut] + inner[:, :cut]).chunk(2, -1))
        carried = reset * inner[:, cut:] if self.reset_after else (reset * hidden) @ kernel[:, cut:]
        return (update * state[0] + (1 - update) * self.squash(inputs[:, cut:] + carried),)


RECURRENT: dict[str, Callable[[Options], Recurrent]] = {
    "SimpleRNN": Recurrent,
    "LSTM": LSTM,
    "GRU": GRU,
}


class Bidirectional(Layer):
    rank = 2
    masking = "uses"

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        if options.is_null("merge_mode"):
            raise NotSupported(
                f"{options.owner}: merge_mode null is not supported", 'Use "concat".'
            )
        self.merge_mode = options.choice("merge_mode", "concat", "sum", "ave", "mul")
        self.ahead = self._direction("layer")
        self.back = self._direction("backward_layer" if options.get("backward_layer") else "layer")
        self.back.go_backwards = not self.ahead.go_backwards
        self.return_sequences = self.ahead.return_sequences
        self.ahead.zero_masked = self.back.zero_masked = self.return_sequences
        unequal = self.merge_mode != "concat" and self.ahead.units != self.back.units
        if unequal or self.back.return_sequences != self.return_sequences:
            raise options.invalid("its two directions give outputs of different shapes")

    def _direction(self, key: str) -> Recurrent:
        owner = f"{key} of {self.options.owner}"
        kind, config = class_and_config(owner, self.options.get(key))
        if kind not in RECURRENT:
            raise NotSupported(
                f"{owner}: {shown(kind)} is not supported", f"Use {', '.join(RECURRENT)}."
            )
        return RECURRENT[kind](Options(owner, config, self.options.keras2))

    def build(self, shape: Shape) -> None:
        self.ahead.build(shape)
        self.back.build(shape)

    def output_shape(self, *shapes: Shape) -> Shape:
        width = self.ahead.units + (self.back.units if self.merge_mode == "concat" else 0)
        return (*self.ahead.output_shape(*shapes)[:-1], width)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        ahead = self.ahead(x, mask)
        back = self.back(x, mask)
        if self.return_sequences:
            back = back.flip(1)
        if self.merge_mode == "concat":
            return torch.cat([ahead, back], -1)
        if self.merge_mode == "mul":
            return ahead * back
        return ahead + back if self.merge_mode == "sum" else (ahead + back) / 2
