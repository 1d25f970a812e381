"""The contract of a forecaster, and how one takes part in a search."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import torch
from torch import Tensor

from pg_automl.common.schema import Schema
from pg_automl.models.batch import Batch
from pg_automl.models.family import BatchMember, Family, Params, RowSample
from pg_automl.models.history import ForecastExamples
from pg_automl.models.member import Member
from pg_automl.models.states import require_stored
from pg_automl.models.windows import Windows

FURTHEST = 30.0
"""In units of the usual error. No correction is larger, so one shock cannot dominate a loss."""


class Forecaster(Member[Iterable[ForecastExamples], Windows, np.ndarray]):
    """Maps windows to (windows, horizon) forecasts, in the series' own units.

    Where it gives NaN, the base forecast stands. One that learns nothing defines only `predict`.
    """

    def __init__(self, horizon: int) -> None:
        self.horizon = horizon

    def learn(self, rows: Iterable[ForecastExamples]) -> Iterator[None]:
        yield from ()

    def state(self) -> dict[str, Tensor]:
        return {}

    def load(self, state: Mapping[str, Tensor]) -> None:
        require_stored(not state, "forecaster")

    def cost(self) -> float:
        return self.size() + self.horizon


class ForecasterFamily(Family):
    """A family whose members read the series themselves."""

    uses_optimizer = False

    @abstractmethod
    def forecaster(self, params: Params, horizon: int) -> Forecaster:
        """Build one, which has yet to learn or to load."""

    def build(self, params: Params, schema: Schema) -> BatchMember:
        return _Corrections(self.forecaster(params, schema.horizon))

    def learner(self, params: Params) -> str:
        return "closed_form"


class _Corrections(BatchMember):
    """Gives a forecaster's forecasts as every member gives its own: as corrections to the base."""

    most_rows = 100_000  # more than a forecast's search has
    scored_briefly = True

    def __init__(self, forecaster: Forecaster) -> None:
        self._forecaster = forecaster

    def learn(self, rows: RowSample) -> Iterator[None]:
        return self._forecaster.learn(_examples(rows))

    def predict(self, inputs: Batch) -> Tensor:
        """Rows whose features are being shuffled have no history, and keep the base forecast."""
        corrections = np.zeros(len(inputs))
        if inputs.history:
            origins, places = inputs.history.by_origin()
            forecasts = [self._forecaster.predict(block.windows()) for block in origins.blocks()]
            rows = inputs.history.rows
            chosen = np.vstack(forecasts)[places, rows["step"] - 1]
            corrections = np.nan_to_num(as_corrections(chosen, rows["base"], rows["unit"]))
        return torch.from_numpy(corrections[:, None]).to(inputs.numbers)

    def state(self) -> dict[str, Tensor]:
        return self._forecaster.state()

    def load(self, state: Mapping[str, Tensor]) -> None:
        self._forecaster.load(state)

    def cost(self) -> float:
        return self._forecaster.cost()


def as_corrections(values: np.ndarray, base: np.ndarray, unit: np.ndarray) -> np.ndarray:
    """Return how far values lie from the base forecast. After a flat window, that counts as 0."""
    return ((values - base) / np.where(unit > 0, unit, np.inf)).clip(-FURTHEST, FURTHEST)


def _examples(rows: RowSample) -> Iterator[ForecastExamples]:
    for batch in rows.batches():
        assert batch.history
        origins, _ = batch.history.by_origin()
        for block in origins.blocks():
            yield block.examples()
