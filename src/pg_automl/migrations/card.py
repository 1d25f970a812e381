"""Bring the card of a stored model up to the current format.

These steps use only the standard library, because the backend reads cards from blobs' headers.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pg_automl.common.formats import FORMAT_VERSION
from pg_automl.migrations import column_types, tasks, typed_text

STEPS: tuple[Callable[[dict[str, Any], int], None], ...] = (
    column_types.name_time_types,
    tasks.name_task,
    typed_text.allow_words,
)
"""Each takes the card and the format that it was stored in. They run in this order."""


def migrate_card(card: dict[str, Any], version: int) -> dict[str, Any]:
    """Rewrite a card of the format `version` in place, and return it."""
    if version < FORMAT_VERSION:
        for step in STEPS:
            step(card, version)
    return card
