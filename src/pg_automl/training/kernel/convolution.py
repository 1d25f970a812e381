"""A convolution with a long kernel, forwards and backwards. Importing this compiles or loads it.

The signal is cut into short blocks, and the kernel into partitions of the same length. At each
frequency, a block of the output is then a product with a few neighbouring blocks of the input.
Blocks are so short that their Fourier transform is quickest as a matrix product too.
"""

from __future__ import annotations

import numpy as np
from numba import types

from pg_automl.training.kernel.compiling import compiled, entry_point

_MATRIX = types.float32[:, ::1]
_MATRICES = types.float32[:, :, ::1]


@compiled
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    """Copy as many values as both have, and fill the rest of `target` with zeros."""
    count = min(len(source), len(target))
    for index in range(count):
        target[index] = source[index]
    rest = target[count:]
    for index in range(len(rest)):
        rest[index] = 0


@compiled
def _copy_rows(source: np.ndarray, target: np.ndarray) -> None:
    for row in range(len(source)):
        _copy(source[row], target[row])


def _convolve(
    x: np.ndarray,
    transform: np.ndarray,
    response: np.ndarray,
    inverse: np.ndarray,
    spectra: np.ndarray,
    y: np.ndarray,
) -> None:
    """Fill in `y` from `x`, both (channels, steps).

    `spectra` are those of the blocks of `x`, as (frequencies, 2 × channels, blocks). `response` is
    (frequencies, 2 × channels, partitions × 2 × channels).
    """
    frequencies, parts, blocks = spectra.shape
    hop = transform.shape[1]
    padded = np.empty((len(x), blocks * hop), np.float32)
    _copy_rows(x, padded)
    by_block = padded.reshape(-1, hop)
    np.dot(transform, by_block.T, spectra.reshape(2 * frequencies, -1))
    mixed = np.empty_like(spectra)
    shifted = np.empty((response.shape[2] // parts, parts * blocks), np.float32)
    for frequency in range(frequencies):
        own = spectra[frequency].reshape(-1)
        # A shift runs on into the next channel, but only for blocks past the output's end.
        for partition in range(len(shifted)):
            _copy(own[partition:], shifted[partition])
        np.dot(response[frequency], shifted.reshape(-1, blocks), mixed[frequency])
    np.dot(mixed.reshape(2 * frequencies, -1).T, inverse, by_block)
    _copy_rows(padded, y)


def _convolve_backwards(
    y_slopes: np.ndarray,
    transform: np.ndarray,
    reverse: np.ndarray,
    inverse: np.ndarray,
    spectra: np.ndarray,
    x_slopes: np.ndarray,
    reverse_slopes: np.ndarray,
) -> None:
    """Carry the slopes back. `reverse` is `response` with each partition's matrix transposed."""
    frequencies, parts, blocks = spectra.shape
    hop = transform.shape[1]
    padded = np.empty((len(y_slopes), blocks * hop), np.float32)
    _copy_rows(y_slopes, padded)
    by_block = padded.reshape(-1, hop)
    slopes = np.empty_like(spectra)
    np.dot(inverse, by_block.T, slopes.reshape(2 * frequencies, -1))
    shifted = np.zeros((reverse.shape[2] // parts, parts * blocks), np.float32)
    stacked = shifted.reshape(-1, blocks)
    for frequency in range(frequencies):
        own = slopes[frequency].reshape(-1)
        for partition in range(len(shifted)):
            _copy(own, shifted[partition, partition:])
        np.dot(spectra[frequency], stacked.T, reverse_slopes[frequency])
        np.dot(reverse[frequency], stacked, slopes[frequency])
    np.dot(slopes.reshape(2 * frequencies, -1).T, transform, by_block)
    _copy_rows(padded, x_slopes)


_SHARED = _MATRIX, _MATRIX, _MATRICES, _MATRIX, _MATRICES, _MATRIX
convolve = entry_point(_convolve, *_SHARED)
convolve_backwards = entry_point(_convolve_backwards, *_SHARED, _MATRICES)
