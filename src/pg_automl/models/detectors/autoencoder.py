"""The error with which `seq_autoencoder`'s network rebuilds a window."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np
import torch
from torch import Tensor, nn

from pg_automl.common.schema import SignalShape
from pg_automl.models.detectors.detector import FURTHEST_LEARNT, AnomalyScores, Detector
from pg_automl.models.seq_autoencoder import SeqAutoencoder, WindowDecoder, WindowEncoder
from pg_automl.models.states import stored_array

_PARAMS = {name: parameter.default for name, parameter in SeqAutoencoder.parameters.items()}
_SHORTEST_WINDOW = 32
"""A shorter one has too little shape to repay the seconds that a network takes."""
_STEPS = 150
_BATCH_ROWS = 64
_RATE = 8e-3
"""With these three the error has nearly stopped falling, after about a second."""
_STEPS_AT_ONCE = 10


class WindowAutoencoder(Detector):
    """One network serves all series. It reads a missing value as the usual one."""

    per_series = False
    slow = True

    def __init__(self, channels: int, window: int) -> None:
        super().__init__(channels, window)
        shape = SignalShape(channels, self.width, self.width, self.width)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            encoder = WindowEncoder(_PARAMS, shape, _PARAMS["encoding"])
            self._network = nn.Sequential(encoder, WindowDecoder(_PARAMS, shape)).double()

    @classmethod
    def suits(cls, channels: int, window: int) -> bool:
        return window >= _SHORTEST_WINDOW

    def learn(self, rows: np.ndarray) -> Iterator[None]:
        windows = _as_input(rows).float()
        known = torch.from_numpy(~np.isnan(rows)).mT
        network = self._network.float()
        optimizer = torch.optim.AdamW(network.parameters(), _RATE)
        schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, _STEPS)
        batches = np.random.default_rng(0).integers(len(rows), size=(_STEPS, _BATCH_ROWS))
        for step, batch in enumerate(torch.from_numpy(batches)):
            with torch.enable_grad():
                errors = (network(windows[batch]) - windows[batch]) * known[batch]
                optimizer.zero_grad()
                errors.square().mean().backward()
            optimizer.step()
            schedule.step()
            if step % _STEPS_AT_ONCE == 0:
                yield
        network.double()  # float32 would round a row by the size of its batch

    @torch.no_grad()
    def predict(self, inputs: np.ndarray) -> AnomalyScores:
        rebuilt = self._network(_as_input(inputs)).mT.numpy()
        return AnomalyScores.of_squares(np.nan_to_num(np.square(inputs - rebuilt)))

    def state(self) -> dict[str, Tensor]:
        return {name: weights.clone() for name, weights in self._network.state_dict().items()}

    def load(self, state: Mapping[str, Tensor]) -> None:
        for name, weights in self._network.state_dict().items():
            weights.copy_(torch.tensor(stored_array(state, name, tuple(weights.shape))))


def _as_input(windows: np.ndarray) -> Tensor:
    """Return (rows, width, channels). A far value is cut, or it would spoil the others too."""
    bounded = np.nan_to_num(windows).clip(-FURTHEST_LEARNT, FURTHEST_LEARNT)
    return torch.from_numpy(bounded).double().mT
