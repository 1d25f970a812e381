"""Bring a whole stored model, tensors included, up to the current format."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pg_automl.common.errors import AutomlError, Corrupt
from pg_automl.common.formats import FORMAT_VERSION
from pg_automl.migrations.bands import complete_forecast
from pg_automl.migrations.card import migrate_card
from pg_automl.migrations.profile import complete_profile
from pg_automl.migrations.task_state import move_task_state

STEPS: tuple[Callable[[dict[str, Any], int], None], ...] = (
    move_task_state,
    complete_profile,
    complete_forecast,
)
"""Each takes the model and the format that it was stored in. They run in this order, after the
card's steps. A model has "card", "members" and perhaps "profile", "pretrained" and "task"."""


def migrate_model(model: dict[str, Any]) -> dict[str, Any]:
    """Rewrite the unpacked blob of a model in place, and return it."""
    version = model["format_version"]
    if version == FORMAT_VERSION:
        return model
    try:
        migrate_card(model["card"], version)
        for step in STEPS:
            step(model, version)
    except AutomlError:
        raise
    except Exception as error:  # the blob is anyone's bytes, and no step checks their types
        raise Corrupt("this model is damaged", detail=repr(error)[:200]) from None
    model["format_version"] = FORMAT_VERSION
    return model
