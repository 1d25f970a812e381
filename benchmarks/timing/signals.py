"""Long signals, against the classic network fed chunk by chunk from dask.array."""

from __future__ import annotations

import functools
from typing import Any

import dask.array
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from timing import data
from timing.harness import bench, on_every_core, report, report_ratio

_SAMPLES, _TRAINING, _LENGTH = 24, 19, 1_000_000
_KERNEL, _CHUNK, _WIDTH, _DEPTH = 128, 128 * 128, 512, 2
_ACTIVATED = ("compressor", "conv", "channel_combine", "param_ff", "ff")
_CLASSIC = {
    "preset": "classic", "conv_norm": False, "ff_width": _WIDTH, "ff_depth": _DEPTH,
    "param_ff_width": 16, "param_ff_depth": 2, **{f"{part}_act": "tanh" for part in _ACTIVATED},
}  # fmt: skip


def run() -> None:
    with bench() as here:
        readings = data.load_signals(here, "parts", _SAMPLES, _LENGTH)
        here.db.execute(f"CREATE VIEW training AS SELECT * FROM parts WHERE id < {_TRAINING}")
        here.db.execute(f"CREATE VIEW validation AS SELECT * FROM parts WHERE id >= {_TRAINING}")
        arguments = readings | {"validation_table": "validation", "automl_params": "R=9"}
        default = here.fit("training", **arguments)
        report("pg_automl, default form", default.seconds, default.score)
        constant = {"lr_schedule": "constant"}
        classic = here.fit(
            "training", model_params_grid=_CLASSIC, compile_params_grid=constant, **arguments
        )
        report("pg_automl, classic form", classic.seconds, classic.score)
    _dataset()
    seconds, loss = on_every_core(_train, classic.trials, (classic.trials[0][0], 0))
    report("dask.array and Conv1d, classic form", seconds, loss)
    report_ratio("classic form, faster by", seconds / classic.seconds, "3")
    report_ratio("default form, faster by", seconds / default.seconds, "10")


class Classic(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.compressor = nn.Conv1d(data.CHANNELS, data.CHANNELS, _KERNEL, _KERNEL)
        self.conv = nn.Conv1d(data.CHANNELS, data.CHANNELS, _KERNEL)
        self.combine = nn.Conv1d(data.CHANNELS, 1, 1)
        hidden = [
            part for _ in range(1 + _DEPTH) for part in (nn.Linear(_WIDTH, _WIDTH), nn.Tanh())
        ]
        self.ff = nn.Sequential(*hidden, nn.Linear(_WIDTH, 1))

    def forward(self, signal: dask.array.Array) -> Tensor:
        chunks = (chunk.compute(scheduler="synchronous") for chunk in signal.blocks.ravel())
        x = torch.cat([self.compressor(torch.from_numpy(chunk)) for chunk in chunks], 1).tanh()
        while x.shape[1] > _WIDTH:
            x = self.conv(x).tanh()
        missing = _WIDTH - x.shape[1]
        return self.ff(
            functional.pad(self.combine(x).tanh(), (missing // 2, missing - missing // 2))
        )


@functools.cache
def _dataset() -> tuple[list[dask.array.Array], Tensor]:
    """Scaled, padded and in memory before the clock starts."""
    signals = [data.signal(sample, _LENGTH) for sample in range(_SAMPLES)]
    thinned = np.concatenate([signal[::97] for signal in signals[:_TRAINING]])
    missing = -_LENGTH % _CHUNK
    margins = ((0, 0), (missing // 2, missing - missing // 2))
    scaled = (np.pad(((s - thinned.mean(0)) / thinned.std(0)).T.copy(), margins) for s in signals)
    arrays = [dask.array.from_array(signal, (-1, _CHUNK), name=False) for signal in scaled]
    y = torch.tensor(list(map(data.level, range(_SAMPLES))))
    return arrays, (y - y[:_TRAINING].mean()) / y[:_TRAINING].std(correction=0)


def _train(params: dict[str, Any], epochs: int) -> float:
    torch.set_flush_denormal(True)
    (signals, y), net = _dataset(), Classic()
    optimizer = torch.optim.AdamW(
        net.parameters(), params["lr"], weight_decay=params["weight_decay"], fused=True
    )
    for _ in range(epochs):
        for sample in torch.randperm(_TRAINING).tolist():
            optimizer.zero_grad()
            (net(signals[sample]) - y[sample]).square().sum().backward()
            optimizer.step()
    with torch.no_grad():
        held = torch.cat([net(signal)[0] for signal in signals[_TRAINING:]])
        return functional.mse_loss(held, y[_TRAINING:]).item()
