"""Numbers and dates that were typed into a text column."""

from __future__ import annotations

from typing import Any


def allow_words(card: dict[str, Any], version: int) -> None:
    """Let a column that had missing values in training go on taking words such as 'ask' for NULL.

    Format 2 did not record whether it had any, and the training rows must stay predictable.
    """
    for item in card["encoder"]["inputs"]:
        state = item.get("state", {})
        if "decimal" in state or "zoned" in state:
            state["words"] = item.get("flagged", False)
