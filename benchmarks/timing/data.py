"""Generated data."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from timing.harness import Bench

CHANNELS = 5
READINGS = "sample int, t int, " + ", ".join(f"c{channel} real" for channel in range(CHANNELS))
_BLOCK = 500_000


def mlp(width: int, batch_size: int, optimizer: dict[str, Any]) -> dict[str, Any]:
    """Arguments for a plain network with two hidden layers, at a constant learning rate."""
    model = {"depth": 2, "width": width, "activation": "relu", "dropout": 0, "norm": "none"}
    return {
        "model_params_grid": model,
        "compile_params_grid": {"optimizer_params_list": [optimizer], "lr_schedule": "constant"},
        "fit_params_grid": {"batch_size": batch_size, "epochs": 1},
    }


def load_vectors(bench: Bench, table: str, rows: int, size: int) -> None:
    """Rows `(id, x real[], y)` around ten random centres."""
    random = np.random.default_rng(0)
    centres = random.standard_normal((10, size), np.float32) * (2 / size**0.5)

    def blocks() -> Iterator[list[np.ndarray]]:
        step = max(4 * _BLOCK // size, 1)
        for start in range(0, rows, step):
            ids = np.arange(start, min(start + step, rows), dtype=np.int32)
            noise = random.random((len(ids), size), np.float32) * 3.5
            yield [ids, centres[ids % 10] + noise, ids % 10]

    bench.load(table, "id int, x real[], y int", blocks())


def level(sample: int) -> float:
    """A sample's target, in (0, 1)."""
    return (sample * 0.618 + 0.3) % 1


def signal_block(sample: int, start: int, stop: int) -> np.ndarray:
    """Noise with a wave on it, whose size and offset follow the sample's target."""
    noise = np.random.default_rng([sample, start]).random((stop - start, CHANNELS), np.float32)
    wave = np.sin(np.arange(start, stop) % 64 * (np.pi / 32)).astype(np.float32)[:, None]
    return 3 * (noise - 0.5) + level(sample) * (wave + 1)


def signal(sample: int, length: int) -> np.ndarray:
    spans = range(0, length, _BLOCK)
    return np.concatenate([signal_block(sample, at, min(at + _BLOCK, length)) for at in spans])


def load_signals(bench: Bench, table: str, samples: int, length: int) -> dict[str, Any]:
    """Returns the arguments that name the readings."""
    ids = np.arange(samples, dtype=np.int32)
    bench.load(table, "id int, y float8", [[ids, np.array(list(map(level, range(samples))))]])

    def blocks() -> Iterator[list[np.ndarray]]:
        for sample in range(samples):
            for start in range(0, length, _BLOCK):
                times = np.arange(start, min(start + _BLOCK, length), dtype=np.int32)
                values = signal_block(sample, start, start + len(times))
                yield [np.full_like(times, sample), times, *values.T]

    bench.load(f"{table}_readings", READINGS, blocks())
    return {"signal_table": f"{table}_readings", "signal_key": "sample", "signal_order": "t"}
