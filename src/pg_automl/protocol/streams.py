"""Requests that use a model of a stream on the readings received."""

from __future__ import annotations

from dataclasses import dataclass

from pg_automl.protocol.predicting import Evaluated, OutputColumn
from pg_automl.protocol.request import Request


@dataclass(frozen=True)
class Forecast(Request[list[OutputColumn]]):
    """`NextPredictions` then gives the rows, as it does for `Detect`."""

    horizon: int | None
    level: float


@dataclass(frozen=True)
class Detect(Request[list[OutputColumn]]):
    level: float | None


@dataclass(frozen=True)
class Backtest(Request[Evaluated]):
    since: float | None
    stride: int | None
    level: float
