"""Fixed descriptions of a signal. Each is a view: a block of features of one kind."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional

from pg_automl.common.schema import SignalShape
from pg_automl.models.batch import Signals
from pg_automl.models.family import Params
from pg_automl.models.signal_net import inputs
from pg_automl.models.signal_net.bank.filters import DILATIONS, Filters, dilations

_BANKS = {
    "plain": ("share", "drift", "size"),
    "level": ("share", "drift"),
    "scaled": ("share", "drift", "bend", "size", "peak"),
    "envelope": ("share", "size"),
}
"""What is kept of each bank's responses. Only the filters of `level` feel a constant."""
FILTER_VIEWS = sum(map(len, _BANKS.values()))
_THRESHOLD_SAMPLES = 512
"""The responses among which each filter's threshold is drawn."""
_LONGEST_WINDOW = 512
"""Readings in a window of the spectrum. Finer frequencies would be mostly noise."""
_SPECTRUM_FEATURES = 1024
"""About the most for all channels together, so many channels get shorter windows."""
_OUTLINE_POINTS = 64
"""Enough for a signal's overall shape. The filters see its detail."""
_OUTLINE_FEATURES = 512
"""The most for all channels together."""


class Views(nn.Module):
    """Maps signals to (rows, features): the views of `widths` in turn, the filters' first."""

    places: Tensor
    reach: Tensor

    def __init__(self, params: Params, shape: SignalShape) -> None:
        super().__init__()
        self.shape = shape
        channels = shape.channels
        taps = params["bank_kernel_size"]
        count = math.ceil(params["bank_filters"] / DILATIONS)
        self.filters = count * DILATIONS
        self.banks = nn.ModuleDict(
            {name: Filters(count, taps, channels, zero_sum=name != "level") for name in _BANKS}
        )
        steps = torch.tensor(dilations(shape.median, taps))
        self.register_buffer("reach", steps[:, None, None] * (torch.arange(taps) - taps // 2))
        # Filters are applied at so many places, spread over each signal whatever its length.
        # Where they cannot cover it, they are jittered so as not to lock on to a period.
        places = min(params["bank_places"], shape.longest)
        offsets = torch.rand(places) if places < shape.longest else 0.5
        self.register_buffer("places", (torch.arange(places) + offsets) / places)
        self.points = max(1, min(places, _OUTLINE_POINTS, _OUTLINE_FEATURES // channels))
        window = min(shape.median / 4, _LONGEST_WINDOW, 2 * _SPECTRUM_FEATURES / channels)
        self.window = 2 ** round(math.log2(max(4, window)))
        self.short_window = max(4, self.window // 4)

        self.widths = {f"{bank} {kept}": self.filters for bank in _BANKS for kept in _BANKS[bank]}
        self.widths["spectrum"] = channels * (self.window // 2 + 1)
        self.widths["power"] = channels * (self.short_window // 2 + 1)
        if channels > 1:
            self.widths["coherence"] = 2 * self.widths["power"]
        self.widths["outline"] = channels * self.points
        self.widths["summary"] = inputs.summary_width(shape)

    def calibrate(self, samples: Iterable[Signals], rows: int) -> Iterator[None]:
        """Place the thresholds, from `samples` that hold `rows` signals in all."""
        windows: dict[str, list[Tensor]] = {name: [] for name in _BANKS}
        for signals in samples:
            places = torch.rand(math.ceil(_THRESHOLD_SAMPLES / rows)).to(self.places)
            reads = _reads(signals, places, self.reach)
            for name, source in _sources(signals).items():
                windows[name].extend(_windows(source, reads))
            yield
        for name, bank in self.banks.items():
            assert isinstance(bank, Filters)
            bank.calibrate(torch.cat(windows[name], dim=1))

    def forward(self, signals: Signals) -> Tensor:
        sources = _sources(signals)
        time = 2 * self.places - 1
        moments = torch.stack([torch.ones_like(time), time, 1.5 * time**2 - 0.5]) / len(time)
        reads = _reads(signals, self.places, self.reach)
        views = []
        for name, bank in self.banks.items():
            if name != "level":  # which reads what `plain` has just read
                windows = _windows(sources[name], reads)
            views += bank(windows, moments, _BANKS[name])
        views += self._spectra(sources["scaled"], signals)
        views += [self._outline(signals), inputs.summary(signals, self.shape)]
        return torch.cat([view.flatten(1) for view in views], dim=1)

    def _outline(self, signals: Signals) -> Tensor:
        """Return the signal itself, stretched to a fixed length."""
        reads = _reads(signals, self.places, self.reach.new_zeros(1, 1, 1))
        centres = torch.arange(self.points, device=reads.device) + 0.5
        weights = (1 - (self.places * self.points - centres[:, None]).abs()).relu()
        weights = weights / weights.sum(1, keepdim=True)
        return inputs.squashed(weights @ _windows(signals.padded(), reads))

    def _spectra(self, scaled: Tensor, signals: Signals) -> list[Tensor]:
        """Welch's estimates, which unlike the filters take in every reading."""

        def mean(x: Tensor) -> Tensor:  # Windows past a row's end hold zeros, and add nothing.
            return x.sum(1) / signals.lengths[:, None, None]

        real, imag = _transform(scaled, self.window)
        fine = mean(real.square() + imag.square()) + 1e-6
        real, imag = _transform(scaled, self.short_window)
        coarse = mean(real.square() + imag.square()) + 1e-6
        views = [fine.log(), coarse.log() + 2 * inputs.divisor(signals.spread).log()[..., None]]
        if self.shape.channels > 1:
            # The coherence of each channel with the one before it.
            real_2 = real.roll(1, 2)
            imag_2 = imag.roll(1, 2)
            scale = (coarse * coarse.roll(1, 1)).rsqrt()
            views.append(mean(real * real_2 + imag * imag_2) * scale)
            views.append(mean(imag * real_2 - real * imag_2) * scale)
        return views


def _sources(signals: Signals) -> dict[str, Tensor]:
    """Return what each bank reads: (rows, longest, channels)."""
    values = signals.padded()
    scaled = inputs.standardised(signals)
    mask = inputs.inside(signals.lengths, values.shape[1])[..., None]
    change = (scaled - torch.cat([scaled[:, :1], scaled], dim=1)[:, :-1]).abs() * mask
    floor = 0.1 * change.sum(1, keepdim=True) / signals.lengths[:, None, None] + inputs.ROUNDING
    return {"plain": values, "level": values, "scaled": scaled, "envelope": (change + floor).log()}


def _reads(signals: Signals, places: Tensor, reach: Tensor) -> Tensor:
    """Return (rows, dilations, places, taps): indices into the readings of all rows.

    The ends repeat.
    """
    lengths = signals.lengths[:, None, None, None]
    (rows, longest, _) = signals.padded().shape
    first = torch.arange(rows, device=places.device)[:, None, None, None] * longest
    centres = first + (places[:, None] * lengths).long()
    return (centres + reach).maximum(first).minimum(first + lengths - 1)


def _windows(values: Tensor, reads: Tensor) -> Tensor:
    channels = values.shape[2]
    # Torch has a quicker path for selecting from a vector.
    readings = values.flatten() if channels == 1 else values.flatten(0, 1)
    chosen = readings.index_select(0, reads.flatten())
    return chosen.reshape(*reads.shape[:-1], reads.shape[-1] * channels)


def _transform(values: Tensor, window: int) -> tuple[Tensor, ...]:
    """Real and imaginary parts, (rows, windows, channels, frequencies), at half overlap."""
    halves = inputs.grouped(values, window // 2).transpose(2, 3)
    halves = functional.pad(halves, (0, 0, 0, 0, 1, 1))
    taper = (torch.arange(window, device=values.device) + 0.5).mul(math.pi / window).sin().square()
    frames = torch.cat([halves[:, :-1], halves[:, 1:]], dim=3) * taper
    return torch.view_as_real(torch.fft.rfft(frames)).unbind(4)
