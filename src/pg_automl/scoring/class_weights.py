"""Evening out classes: by weighting their losses, or by drawing their rows equally often.

Both belong to a whole cohort's step, so neither is a `Recipe`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from pg_automl.common.errors import InvalidParameter, shown, suggest
from pg_automl.data.encoder import Encoder


def class_names(key: str, encoder: Encoder) -> list[str]:
    """Return the target's classes, or raise an error that names `key` if there are none."""
    if not encoder.classifies or len(encoder.targets) != 1:
        raise InvalidParameter(
            f"{key} is for a classification with one target, and this is {encoder.task}",
            "To make some rows count for more, use weight_col.",
        )
    target = encoder.targets[0]
    return target.parts if target.labels else list(map(str, range(max(target.head.width, 2))))


def class_indices(targets: Tensor) -> Tensor:
    """Return each row's class, from indices or from one-hot rows."""
    return targets[:, 0].long() if targets.shape[1] == 1 else targets.argmax(1)


def class_weights(given: Any, encoder: Encoder, counts: Sequence[float] = ()) -> list[float]:
    """Return one weight for each class. `counts` are the classes' training rows."""
    names = class_names("class_weight", encoder)
    if given == "balanced":
        return [sum(counts) / (np.count_nonzero(counts) * n) if n else 1.0 for n in counts]
    given = given or {}
    # Keras names a class by its place, which is plain enough where no label is a number.
    places = [str(place) for place in range(len(names))]
    no_numeric_label = not any(name.lstrip("-").isdigit() for name in names)
    if given.keys() - set(names) and given.keys() <= set(places):
        names = places if no_numeric_label or len(given) == len(places) else names
    unknown = [name for name in given if name not in names]
    if unknown:
        raise InvalidParameter(
            f"class_weight names {shown(unknown[0])}, and there is no such class",
            suggest(unknown[0], names),
        )
    return [given.get(name, 1.0) for name in names]


def balanced_draw(random: np.random.Generator, units: np.ndarray, targets: Tensor) -> np.ndarray:
    """Resample `units` with replacement, so that every class is equally likely."""
    if not len(units):
        return units
    classes = class_indices(targets).cpu().numpy()
    odds = 1 / np.bincount(classes)[classes]
    return random.choice(units, len(units), p=odds / odds.sum())
