"""Checks for a stored state, which is anyone's bytes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from pg_automl.common.errors import Corrupt


def require_stored(sound: Any, what: str) -> None:
    """Refuse a model in which `what` is not as a fit would have left it."""
    if not sound:
        raise Corrupt(f"this model has an impossible {what}")


def stored_array(state: Mapping[str, Any], name: str, shape: tuple[int | None, ...]) -> np.ndarray:
    """Return a finite float64 array of that shape. A side of None may have any length."""
    tensor = state.get(name)
    what = f'array "{name}"'
    require_stored(isinstance(tensor, torch.Tensor) and tensor.dtype == torch.float64, what)
    array: np.ndarray = state[name].numpy()
    require_stored(array.ndim == len(shape) and np.isfinite(array).all(), what)
    sides = zip(shape, array.shape, strict=True)
    require_stored(all(wanted in (None, side) for wanted, side in sides), what)
    return array
