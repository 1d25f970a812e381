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
"""The statistics that are kept of each bank's responses. `Filters.forward` defines them.

`_sources` says what each bank reads. The weights of a filter sum to zero, so that it ignores a
constant offset, in every bank but `level`.
"""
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
_SHORTEST_WINDOW = 4
"""A window of two readings would have no frequency between zero and the highest."""
_POWER_FLOOR = 1e-6
"""It is added to a spectrum, so that the logarithm of no power is finite."""
_ENVELOPE_FLOOR = 0.1
"""This share of the mean change is added to each change, so that a flat stretch is no outlier."""


class Views(nn.Module):
    """Maps signals to (rows, features): the views of `widths` in turn, the filters' first."""

    places: Tensor
    """(places,): where the filters are centred, as fractions of a signal's length."""
    reach: Tensor
    """(dilations, 1, taps): each tap's offset from the centre, in readings."""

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
        self.window = 2 ** round(math.log2(max(_SHORTEST_WINDOW, window)))
        self.short_window = max(_SHORTEST_WINDOW, self.window // 4)

        self.widths = {f"{bank} {kept}": self.filters for bank in _BANKS for kept in _BANKS[bank]}
        self.widths["spectrum"] = channels * (self.window // 2 + 1)
        self.widths["power"] = channels * (self.short_window // 2 + 1)
        if channels > 1:
            self.widths["coherence"] = 2 * self.widths["power"]
        self.widths["outline"] = channels * self.points
        self.widths["summary"] = inputs.summary_width(shape)

    def calibrate(self, samples: Iterable[Signals], rows: int) -> Iterator[None]:
        """Place the thresholds, from `samples` that hold `rows` signals in all.

        It yields after each sample, so that the training loop can pause.
        """
        windows: dict[str, list[Tensor]] = {name: [] for name in _BANKS}
        for signals in samples:
            places = torch.rand(math.ceil(_THRESHOLD_SAMPLES / rows)).to(self.places)
            reads = _tap_indices(signals, places, self.reach)
            for name, source in _sources(signals).items():
                windows[name].extend(_windows(source, reads))
            yield
        for name, bank in self.banks.items():
            assert isinstance(bank, Filters)
            bank.calibrate(torch.cat(windows[name], dim=1))

    def forward(self, signals: Signals) -> Tensor:
        sources = _sources(signals)
        time = 2 * self.places - 1
        # The first three Legendre polynomials weigh the places for share, drift and bend.
        moments = torch.stack([torch.ones_like(time), time, 1.5 * time**2 - 0.5]) / len(time)
        reads = _tap_indices(signals, self.places, self.reach)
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
        reads = _tap_indices(signals, self.places, self.reach.new_zeros(1, 1, 1))
        centres = torch.arange(self.points, device=reads.device) + 0.5
        weights = (1 - (self.places * self.points - centres[:, None]).abs()).relu()
        weights = weights / weights.sum(1, keepdim=True)
        return inputs.squashed(weights @ _windows(signals.padded(), reads))

    def _spectra(self, scaled: Tensor, signals: Signals) -> list[Tensor]:
        """Return Welch's spectra, which unlike the filters take in every reading."""

        def mean(x: Tensor) -> Tensor:  # Windows past a row's end hold zeros, and add nothing.
            return x.sum(1) / signals.lengths[:, None, None]

        real, imag = _short_time_fft(scaled, self.window)
        fine = mean(real.square() + imag.square()) + _POWER_FLOOR
        real, imag = _short_time_fft(scaled, self.short_window)
        coarse = mean(real.square() + imag.square()) + _POWER_FLOOR
        # The coarse spectrum is put back in the signal's own scale.
        views = [fine.log(), coarse.log() + 2 * inputs.divisor(signals.spread).log()[..., None]]
        if self.shape.channels > 1:
            # The coherence of each channel with the one before it.
            previous_real = real.roll(1, 2)
            previous_imag = imag.roll(1, 2)
            scale = (coarse * coarse.roll(1, 1)).rsqrt()
            views.append(mean(real * previous_real + imag * previous_imag) * scale)
            views.append(mean(imag * previous_real - real * previous_imag) * scale)
        return views


def _sources(signals: Signals) -> dict[str, Tensor]:
    """Return what each bank reads: (rows, longest, channels)."""
    values = signals.padded()
    scaled = inputs.standardised(signals)
    mask = inputs.inside(signals.lengths, values.shape[1])[..., None]
    change = (scaled - torch.cat([scaled[:, :1], scaled], dim=1)[:, :-1]).abs() * mask
    total_change = change.sum(1, keepdim=True)
    floor = _ENVELOPE_FLOOR * total_change / signals.lengths[:, None, None] + inputs.ROUNDING
    return {"plain": values, "level": values, "scaled": scaled, "envelope": (change + floor).log()}


def _tap_indices(signals: Signals, places: Tensor, reach: Tensor) -> Tensor:
    """Return (rows, dilations, places, taps): indices into the readings of all rows.

    A tap beyond either end of a signal reads that end.
    """
    lengths = signals.lengths[:, None, None, None]
    rows, longest, _ = signals.padded().shape
    first = torch.arange(rows, device=places.device)[:, None, None, None] * longest
    centres = first + (places[:, None] * lengths).long()
    return (centres + reach).maximum(first).minimum(first + lengths - 1)


def _windows(values: Tensor, reads: Tensor) -> Tensor:
    """Gather the readings at `_tap_indices`: (rows, dilations, places, taps × channels)."""
    channels = values.shape[2]
    # Torch has a quicker path for selecting from a vector.
    readings = values.flatten() if channels == 1 else values.flatten(0, 1)
    chosen = readings.index_select(0, reads.flatten())
    return chosen.reshape(*reads.shape[:-1], reads.shape[-1] * channels)


def _short_time_fft(values: Tensor, window: int) -> tuple[Tensor, ...]:
    """Return real and imaginary parts, (rows, windows, channels, frequencies), at half overlap."""
    halves = inputs.grouped(values, window // 2).transpose(2, 3)
    halves = functional.pad(halves, (0, 0, 0, 0, 1, 1))
    hann = (torch.arange(window, device=values.device) + 0.5).mul(math.pi / window).sin().square()
    frames = torch.cat([halves[:, :-1], halves[:, 1:]], dim=3) * hann
    return torch.view_as_real(torch.fft.rfft(frames)).unbind(4)
