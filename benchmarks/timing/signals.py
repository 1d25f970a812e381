"""A search over the compression/conv/FF network on long signals, against Optuna with Lightning."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

from pg_automl.models.signal_net.classic import start_near_identity
from timing import data
from timing.harness import bench, on_every_core, report, report_ratio
from timing.lightning_trials import Problem, run_trial

_SAMPLES = 10
_TRAINING = 8
_LENGTH = 1_000_000
_KERNEL = 128
"""Of both the compressor and the convolution, as in the classic form's defaults."""
_WIDTH = 512
_DEPTH = 2
_ACTIVATED = ("compressor", "conv", "channel_combine", "param_ff", "ff")
CLASSIC = {
    "preset": "classic",
    "conv_norm": False,
    "ff_width": _WIDTH,
    "ff_depth": _DEPTH,
    "param_ff_width": 16,
    "param_ff_depth": 2,
    **{f"{part}_act": "tanh" for part in _ACTIVATED},
}


def run() -> None:
    """Each side takes one turn, since the peer's lasts minutes."""
    with bench() as here:
        readings = data.load_signals(here, "parts", _SAMPLES, _LENGTH)
        here.db.execute(f"CREATE VIEW training AS SELECT * FROM parts WHERE id < {_TRAINING}")
        here.db.execute(f"CREATE VIEW validation AS SELECT * FROM parts WHERE id >= {_TRAINING}")
        arguments = readings | {"validation_table": "validation", "automl_params": "R=9"}
        grids = {"model_params_grid": CLASSIC, "compile_params_grid": {"lr_schedule": "constant"}}
        classic = here.fit("training", family="signal_net", **grids, **arguments)
    iterations = sum(epochs for _, epochs in classic.trials)
    print(f"  {len(classic.trials)} trials, {iterations} iterations")
    report("pg_automl", *classic.result)
    _problem()  # before the peer's processes are forked
    seconds, loss = on_every_core(_train, classic.trials, (classic.trials[0][0], 1))
    report("Optuna with Lightning", seconds, loss)
    report_ratio("faster than: Optuna with Lightning", seconds / classic.seconds, "5")


class StockClassic(nn.Module):
    """The classic form in torch's own layers, on (rows, channels, readings) from `padded`."""

    def __init__(self) -> None:
        super().__init__()
        self.compressor = nn.Conv1d(data.CHANNELS, data.CHANNELS, _KERNEL, _KERNEL)
        self.conv = nn.Conv1d(data.CHANNELS, data.CHANNELS, _KERNEL)
        start_near_identity(self.conv)
        self.combine = nn.Conv1d(data.CHANNELS, 1, 1)
        self.ff = nn.Sequential()
        for _ in range(1 + _DEPTH):
            self.ff.extend([nn.Linear(_WIDTH, _WIDTH), nn.Tanh()])
        self.output = nn.Linear(_WIDTH, 1)

    def forward(self, signals: Tensor) -> Tensor:
        x = self.compressor(signals).tanh()
        while x.shape[2] > _WIDTH:
            x = self.conv(x).tanh()
        x = self.combine(x).tanh()[:, 0]
        return self.output(self.ff(_centred(x, _WIDTH - x.shape[1])))


def padded(signal: Tensor) -> Tensor:
    """Return (readings, channels) as (channels, readings), in whole chunks of the compressor."""
    return _centred(signal.T, -len(signal) % _KERNEL**2)


def _centred(x: Tensor, missing: int) -> Tensor:
    return functional.pad(x, (missing // 2, missing - missing // 2))


@functools.cache
def _problem() -> Problem:
    """The signals are scaled, padded and in memory before the clock starts."""
    signals = [data.signal(sample, _LENGTH) for sample in range(_SAMPLES)]
    thinned = np.concatenate([signal[::97] for signal in signals[:_TRAINING]])
    x = torch.stack([padded(torch.tensor((s - thinned.mean(0)) / thinned.std(0))) for s in signals])
    y = torch.tensor([[data.level(sample)] for sample in range(_SAMPLES)])
    y = (y - y[:_TRAINING].mean()) / y[:_TRAINING].std(correction=0)
    training = DataLoader(TensorDataset(x[:_TRAINING], y[:_TRAINING]), shuffle=True)
    validation = DataLoader(TensorDataset(x[_TRAINING:], y[_TRAINING:]))
    optimizer = functools.partial(torch.optim.AdamW, fused=True)
    return Problem(StockClassic, functional.mse_loss, optimizer, training, validation)


def _train(params: dict[str, Any], epochs: int) -> float:
    torch.manual_seed(round(params["lr"] * 1e9))  # each trial starts differently, and repeatably
    return run_trial(_problem(), params, epochs)
