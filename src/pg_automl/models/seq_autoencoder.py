"""`seq_autoencoder`: a window of a signal to a short code, and back."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pg_automl.common.errors import InvalidParameter
from pg_automl.common.schema import Schema, SignalShape
from pg_automl.hyperparameters.parameters import Parameter
from pg_automl.models.activations import activation, activation_parameter
from pg_automl.models.batch import Batch
from pg_automl.models.family import Embedder, Family, Grids, Network, Params

_MERGES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "concat": lambda ahead, back: torch.cat([ahead, back], -1),
    "sum": torch.add,
    "mul": torch.mul,
    "ave": lambda ahead, back: (ahead + back) / 2,
}


class _Coder(nn.Module):
    """What both halves share: a bidirectional LSTM over at most `steps` stretches of a window."""

    def __init__(self, params: Params, shape: SignalShape) -> None:
        super().__init__()
        self.length = shape.longest
        self.channels = shape.channels
        self.stride = math.ceil(self.length / params["steps"])
        self.steps = math.ceil(self.length / self.stride)
        units = params["units_lstm"]
        self.lstm = nn.LSTM(params["units_conv"], units, batch_first=True, bidirectional=True)
        self.merge = params["bidirectional_merge"]
        self.merged = 2 * units if self.merge == "concat" else units

    def recur(self, x: Tensor) -> Tensor:
        return _MERGES[self.merge](*self.lstm(x)[0].chunk(2, -1))


class WindowEncoder(_Coder):
    """(rows, length, channels) to (rows, `outputs`)."""

    def __init__(self, params: Params, shape: SignalShape, outputs: int) -> None:
        super().__init__(params, shape)
        missing = self.steps * self.stride - self.length
        self.convolution = nn.Sequential(
            nn.ZeroPad1d((self.stride // 2, self.stride - self.stride // 2 + missing)),
            nn.Conv1d(self.channels, params["units_conv"], 2 * self.stride, self.stride),
            activation(params["activation"]),
        )
        self.dense = nn.Sequential(
            nn.Flatten(),
            nn.Dropout(params["dropout"]),
            nn.Linear(self.steps * self.merged, params["units_dense"]),
            activation(params["activation"]),
            nn.Linear(params["units_dense"], outputs),
        )

    def forward(self, windows: Tensor) -> Tensor:
        return self.dense(self.recur(self.convolution(windows.mT).mT))


class WindowDecoder(_Coder):
    """(rows, `encoding`) to (rows, length, channels)."""

    def __init__(self, params: Params, shape: SignalShape) -> None:
        super().__init__(params, shape)
        self.dense = nn.Sequential(
            nn.Linear(params["encoding"], params["units_dense"]),
            activation(params["activation"]),
            nn.Linear(params["units_dense"], self.steps * params["units_conv"]),
            nn.Unflatten(1, (self.steps, params["units_conv"])),
        )
        # A transposed convolution whose stride is its kernel, as a matrix product.
        self.output = nn.Linear(params["units_conv"] + self.merged, self.stride * self.channels)

    def forward(self, codes: Tensor) -> Tensor:
        x = self.dense(codes)
        # The way round the LSTM keeps the output from saturating with it.
        x = self.output(torch.cat([x, self.recur(x)], -1))
        return x.reshape(-1, self.steps * self.stride, self.channels)[:, : self.length]


def windows_of(batch: Batch) -> Tensor:
    assert batch.signal is not None
    return batch.signal.padded()


def squared_error(predicted: Tensor, windows: Tensor) -> Tensor:
    """Return (rows,): the mean over each window."""
    return (predicted - windows).square().mean((1, 2))


def row_mean(losses: Tensor, batch: Batch) -> Tensor:
    if batch.weights is None:
        return losses.mean()
    return (losses * batch.weights).sum() / batch.weights.sum().clamp(min=1e-12)


class Autoencoder(Embedder):
    def __init__(self, params: Params, shape: SignalShape) -> None:
        super().__init__()
        self.encoding = params["encoding"]
        self.encoder = WindowEncoder(params, shape, self.encoding)
        self.decoder = WindowDecoder(params, shape)

    def forward(self, batch: Batch) -> Tensor:
        windows = windows_of(batch)
        codes = self.encoder(windows)
        return torch.cat([squared_error(self.decoder(codes), windows)[:, None], codes], 1)

    def loss(self, batch: Batch, epoch: float) -> Tensor:
        return row_mean(self(batch)[:, 0], batch)


class SeqAutoencoder(Family):
    name = "seq_autoencoder"
    parameters: Mapping[str, Parameter] = {
        "encoding": Parameter(int, 8, low=1, high=1024),
        "units_conv": Parameter(int, 32, low=1),
        "units_lstm": Parameter(int, 32, low=1),
        "units_dense": Parameter(int, 64, low=1),
        "steps": Parameter(int, 8, low=1),
        "bidirectional_merge": Parameter(str, "concat", choices=tuple(_MERGES)),
        "activation": activation_parameter("elu"),
        "dropout": Parameter(float, 0.0, low=0, high=0.99),
    }

    def check_limits(self, schema: Schema) -> None:
        self.window(schema)

    def window(self, schema: Schema) -> SignalShape:
        shape = schema.signal
        assert shape, "the family needs a signal"
        if shape.shortest != shape.longest:
            raise InvalidParameter(
                f"family {self.name} needs windows of one length, "
                f"not {shape.shortest} to {shape.longest} readings",
                "Set window_size.",
            )
        return shape

    def space(self, schema: Schema, given: Params) -> Sequence[Grids]:
        # `encoding` is not searched: on reconstruction error the longest code always wins.
        model = {"units_conv": [32, 64], "units_dense": [64, 128]}
        optimizer = {"optimizer": "AdamW", "lr": [2e-3, 8e-3, "log"], "weight_decay": 0.01}
        compiled = {"optimizer_params_list": [optimizer], "lr_schedule": "trapezoid"}
        batch_size = 64 if schema.rows < 20_000 else 256
        epochs = min(max(round(80 * batch_size / schema.rows), 1), 16)  # some eighty steps
        return [Grids(model, compiled, {"batch_size": batch_size, "epochs": epochs})]

    def search(self, schema: Schema) -> Mapping[str, Any]:
        return {"R": 9}

    def build(self, params: Params, schema: Schema) -> Network:
        return Autoencoder(params, self.window(schema))

    def cost(self, params: Params, schema: Schema) -> float:
        shape = self.window(schema)
        conv, lstm, dense = (params[f"units_{part}"] for part in ("conv", "lstm", "dense"))
        step = 16 * lstm * (conv + lstm) + dense * (conv + 2 * lstm)
        reading = shape.channels * (3 * conv + 2 * lstm)
        return float(min(params["steps"], shape.longest) * step + shape.longest * reading)
