"""Requests that write the open model as the body of a function."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from pg_automl.common.layout import Notice
from pg_automl.protocol.request import Request


@dataclass(frozen=True)
class FunctionOutline:
    result: Literal["float8", "text"]
    meaning: str
    """What it returns, in words."""
    exact: bool
    """If not, the source's rows must be sent before `WriteFunction`."""


@dataclass(frozen=True)
class OutlineFunction(Request[FunctionOutline]):
    """Refuse a model that cannot be compiled, or say what its function will be."""

    target: str | None
    positive: str | None
    """The class whose probability is wanted."""
    max_terms: int
    max_loss: float
    has_test_rows: bool


@dataclass(frozen=True)
class SampleRows(Request[bytes]):
    """A sample of the rows received, with their targets, for another connection's request."""


@dataclass(frozen=True)
class FunctionArgument:
    column: str
    sql: str
    """How the body refers to it."""
    base: str
    """The catalog's name for its type, or for its elements'."""
    is_text: bool


@dataclass(frozen=True)
class FunctionScores:
    metric: str
    model: float | None
    compiled: float | None
    added: float
    """The share by which the function's error exceeds the model's."""


@dataclass(frozen=True)
class WrittenFunction:
    bodies: tuple[str, ...]
    scores: FunctionScores
    notices: tuple[Notice, ...]


@dataclass(frozen=True)
class WriteFunction(Request[WrittenFunction]):
    forms: tuple[tuple[FunctionArgument, ...], ...]
    """Each list of arguments gets a body."""
    test_rows: bytes | None = None
