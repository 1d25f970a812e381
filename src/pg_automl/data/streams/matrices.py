"""Arrays as a model's card holds them."""

from __future__ import annotations

import base64
import binascii

import numpy as np

from pg_automl.common.streams import Matrix, require


def packed(values: np.ndarray) -> Matrix:
    return Matrix(values.shape, base64.b64encode(values.astype("<f8").tobytes()).decode())


def unpacked(matrix: Matrix) -> np.ndarray:
    try:
        values = np.frombuffer(base64.b64decode(matrix.text), "<f8").reshape(matrix.shape)
    except (binascii.Error, ValueError):
        values = np.array(np.nan)
    require(bool(np.isfinite(values).all()), "matrix")
    return values
