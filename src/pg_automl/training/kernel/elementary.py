"""Arithmetic in float32. Elementary functions are polynomials, since a call of the C library's
would keep the loop around it from vectorising."""

from __future__ import annotations

import math

import numpy as np

from pg_automl.training.kernel.compiling import compiled, counting, inlined, summing

ZERO = np.float32(0)
"""A Python number would turn the arithmetic to float64."""
HALF = np.float32(0.5)
ONE = np.float32(1)
TWO = np.float32(2)

_LOG2_E = np.float32(1 / math.log(2))
_LOG_2_HIGH = np.float32(355 / 512)
"""The leading bits of log 2, few enough that its product with any exponent is exact."""
_LOG_2_LOW = np.float32(math.log(2) - 355 / 512)
_LARGEST_POWER = np.float32(80)
"""Within this, e to the power and its reciprocal are normal numbers with room to spare."""
_MANTISSA_BITS = 23
_ROUNDER = np.float32(1.5 * 2**_MANTISSA_BITS + 127)
"""Adding this rounds to a whole number, and leaves it in the low bits as a biased exponent."""
_PI = np.float32(math.pi)


def _taylor(powers: range, sign: int) -> tuple[np.float32, ...]:
    """Return a series' coefficients, that of the highest power first."""
    terms = [sign**index / math.factorial(power) for index, power in enumerate(powers)]
    return tuple(map(np.float32, reversed(terms)))


# Each series stops where its next term is below float32's rounding, over the reduced range.
_EXP = _taylor(range(8), 1)
_SINE = _taylor(range(1, 13, 2), -1)
_COSINE = _taylor(range(0, 14, 2), -1)
_TAIL = tuple(map(np.float32, (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)))
"""Formula 7.1.26 of Abramowitz and Stegun, which is within 1.5e-7 of erf."""
_TAIL_RATE = np.float32(0.3275911 / math.sqrt(2))
_PEAK_DENSITY = np.float32(1 / math.sqrt(math.tau))


@inlined
def _polynomial(coefficients: tuple[np.float32, ...], x: np.float32) -> np.float32:
    value = coefficients[0]
    for index in range(1, len(coefficients)):
        value = value * x + coefficients[index]
    return value


@inlined
def exp(x: np.float32) -> np.float32:
    if x < -_LARGEST_POWER:
        x = -_LARGEST_POWER
    if x > _LARGEST_POWER:
        x = _LARGEST_POWER
    rounded = np.float32(x * _LOG2_E + _ROUNDER)
    exponent = rounded - _ROUNDER
    rest = x - exponent * _LOG_2_HIGH - exponent * _LOG_2_LOW
    power = np.int32(rounded.view(np.int32) << _MANTISSA_BITS).view(np.float32)
    return _polynomial(_EXP, rest) * power


@inlined
def sine_and_cosine(turns: np.float32) -> tuple[np.float32, np.float32]:
    half_angle = _PI * (turns - np.rint(turns))
    square = half_angle * half_angle
    sine = half_angle * _polynomial(_SINE, square)
    cosine = _polynomial(_COSINE, square)
    return TWO * sine * cosine, ONE - TWO * sine * sine


@inlined
def normal_distribution(x: np.float32) -> tuple[np.float32, np.float32]:
    """Return the standard normal's distribution function and its density."""
    bell = exp(-HALF * x * x)
    t = ONE / (ONE + _TAIL_RATE * abs(x))
    tail = HALF * t * _polynomial(_TAIL, t) * bell
    return (tail if x < 0 else ONE - tail), _PEAK_DENSITY * bell


@counting
def product(left: np.ndarray, right: np.ndarray, found: np.ndarray) -> None:
    """Multiply contiguous matrices, or their transposes, with SciPy's BLAS."""
    np.dot(left, right, found)


@summing
def total(values: np.ndarray) -> np.float32:
    found = ZERO
    for index in range(len(values)):
        found += values[index]
    return found


@summing
def inner(left: np.ndarray, right: np.ndarray) -> np.float32:
    found = ZERO
    for index in range(len(left)):
        found += left[index] * right[index]
    return found


@compiled
def fill(values: np.ndarray, value: np.float32) -> None:
    for index in range(len(values)):
        values[index] = value


@compiled
def add_multiple(values: np.ndarray, factor: np.float32, added: np.ndarray) -> None:
    for index in range(len(values)):
        values[index] += factor * added[index]


@compiled
def multiply(values: np.ndarray, factors: np.ndarray) -> None:
    for index in range(len(values)):
        values[index] *= factors[index]
