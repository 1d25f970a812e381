"""How a preparation has the segments learn for it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol, TypeVar

Result = TypeVar("Result")
Lesson = Callable[[Path, Callable[[], object]], Result]
"""Learns from a file. It calls its second argument often, which raises if the fit has ended."""


class Segments(Protocol):
    """What the service lends a preparation, so that nothing slow runs in the service itself."""

    def learn(
        self, save: Callable[[Path], None], lessons: Sequence[Lesson[Result]]
    ) -> list[Result]:
        """Have `save` write a file, and run each lesson on it, on the segments."""
