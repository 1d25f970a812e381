"""Applying a stored forecast to the rows that a caller has sent."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from pg_automl.common.errors import WrongState
from pg_automl.common.time_steps import Stream
from pg_automl.inference.formatting import Output
from pg_automl.inference.model import Model
from pg_automl.models.forecasters.baseline import PRETRAINED
from pg_automl.models.states import require_stored
from pg_automl.models.windows import every_step
from pg_automl.protocol.predicting import Predict
from pg_automl.tasks.forecast import totals
from pg_automl.tasks.forecast.backtests import Backtest, nothing_to_score
from pg_automl.tasks.forecast.base import BaseForecast
from pg_automl.tasks.forecast.continuations import Continuations
from pg_automl.tasks.forecast.grid import Grid
from pg_automl.tasks.forecast.hindsight import clean_series
from pg_automl.tasks.forecast.outputs import ForecastColumns
from pg_automl.tasks.forecast.rows import ForecastRows, is_scorable
from pg_automl.tasks.forecast.series import Series
from pg_automl.tasks.forecast.uncertainty import Distribution, Uncertainty, forecast_values
from pg_automl.tasks.workflow import Chunks, OpenedModel

_CHUNK_ROWS = 10_000
"""Totals are formatted so many at a time."""


@dataclass(frozen=True)
class StoredForecast:
    """What a model holds beside its members."""

    stream: Stream
    base: BaseForecast
    measured: Uncertainty | None
    pretrained: bool
    """One of its members is the pretrained forecaster."""

    @staticmethod
    def load(model: Model) -> StoredForecast:
        stream = model.encoder.stream
        require_stored(stream, "window")
        assert stream
        state = model.task_state
        targets = len(model.card.layout.targets)
        methods = [member.architecture.params.get("method") for member in model.card.members]
        return StoredForecast(
            stream,
            BaseForecast.load(state, stream, targets),
            Uncertainty.load(state, stream, targets) if "bands" in state else None,
            PRETRAINED in methods,
        )

    @property
    def uncertainty(self) -> Uncertainty:
        if self.measured is None:
            raise WrongState(
                "this model's errors on held-out rows are not known",
                "Train it again, with more time.",
            )
        return self.measured

    def rows(self, opened: OpenedModel, series: Series) -> ForecastRows:
        """Return rows of these series, with no origins yet."""
        if self.pretrained:
            opened.require_allowed(str(self.stream.pretrained))
        encoder = opened.model.encoder
        return ForecastRows(opened.spool, series, self.stream, self.base, opened.segments, encoder)

    def predicted(
        self, opened: OpenedModel, rows: ForecastRows, together: int = 1
    ) -> Iterator[tuple[np.ndarray, np.ndarray, Distribution]]:
        """Send `rows` to the segments. Return blocks of their facts, the members' corrections and
        the forecasts, a multiple of `together` rows at a time."""
        uncertainty = self.uncertainty
        opened.distribute(rows.with_history(rows.derived.write_shards(opened), opened.folder))

        def blocks() -> Iterator[tuple[np.ndarray, np.ndarray, Distribution]]:
            for facts, outputs in rows.derived.predicted(opened, together):
                values = forecast_values(facts, outputs[:, 0], self.stream, self.base)
                yield facts, outputs[:, 0], uncertainty.of(facts, values, self.base)

        return blocks()

    def continue_each(
        self, opened: OpenedModel, ahead: Continuations, columns: ForecastColumns
    ) -> Chunks:
        """Return the table that has each step of each series."""
        rows = self._rows_ahead(opened, ahead)
        return self._table(opened, rows, ahead.series.grid, columns)

    def backtested(
        self, opened: OpenedModel, past: Backtest
    ) -> Iterator[tuple[np.ndarray, np.ndarray, Distribution]]:
        """As `predicted`, for each value of a backtest that can be scored."""
        return self.predicted(opened, self._rows_behind(opened, past, is_scorable))

    def look_back(self, opened: OpenedModel, past: Backtest, columns: ForecastColumns) -> Chunks:
        """Return the table that has each step of a backtest at which some target is known."""

        def is_known(facts: np.ndarray) -> np.ndarray:
            cells = past.series.grid.cells(facts["origin"], facts["step"][:, None])[:, 0]
            return (cells >= 0) & past.series.known[cells]

        rows = self._rows_behind(opened, past, is_known)
        return self._table(opened, rows, past.series.grid, columns)

    def _rows_behind(
        self, opened: OpenedModel, past: Backtest, wanted: Callable[[np.ndarray], np.ndarray]
    ) -> ForecastRows:
        rows = self.rows(opened, past.series)
        steps = every_step(len(past.origins), past.horizon)
        rows.add(past.origins, steps, wanted, pretrained=self.pretrained)
        if not rows.derived.spool.rows:
            raise nothing_to_score(since_decides=True)
        return rows

    def _table(
        self, opened: OpenedModel, rows: ForecastRows, grid: Grid, columns: ForecastColumns
    ) -> Chunks:
        targets = len(self.base.scales)

        def chunk(facts: np.ndarray, distribution: Distribution) -> tuple[int, list[Output]]:
            keys = facts[::targets]
            numbers = columns.numbers(distribution, facts["actual"]).reshape(-1, len(keys), targets)
            return len(keys), columns.of(grid, keys["origin"], keys["step"], numbers)

        blocks = self.predicted(opened, rows, targets)
        return (chunk(facts, distribution) for facts, _, distribution in blocks)

    def add_up(
        self, opened: OpenedModel, ahead: Continuations, request: Predict, columns: ForecastColumns
    ) -> Chunks:
        """Return the table of totals: over series, over the steps so far, or over both."""
        series = ahead.series
        horizon = ahead.wanted.shape[1]
        key = opened.spool.layout.series
        kept = None
        if request.total_by is not None:
            kept = [key.names.index(name) for name in request.total_by] if key else []
        groups = totals.group_series(series.grid, ahead.origins, kept)
        origins, earlier = totals.backtest_origins(ahead, groups, horizon)
        cleaned = clean_series(series, self.stream, self.base.cycles, opened.segments)

        rows = self._rows_ahead(opened, ahead)
        steps = every_step(len(origins), horizon)
        rows.add(origins, steps, is_scorable, cleaned.series, self.pretrained)
        coming = totals.RunningTotals(ahead.origins, groups, horizon, len(series.targets))
        past = totals.RunningTotals(origins, earlier, horizon, len(series.targets))
        for facts, _, distribution in self.predicted(opened, rows):
            coming.add(facts, distribution)
            past.add(facts, distribution)
        found = totals.total_distributions(
            coming, past, request.cumulative, self.uncertainty.correlation, self.stream, self.base
        )
        columns.check([each.bands[0] for each in found], "give the source more history")

        numbers = np.stack([columns.numbers(each) for each in found], -1)
        total, step = np.nonzero(coming.present)
        firsts = ahead.origins[np.unique(groups, return_index=True)[1]][total]
        blocks = (slice(start, start + _CHUNK_ROWS) for start in range(0, len(total), _CHUNK_ROWS))
        return (
            (len(step[own]), columns.of(series.grid, firsts[own], step[own] + 1, numbers[:, own]))
            for own in blocks
        )

    def _rows_ahead(self, opened: OpenedModel, ahead: Continuations) -> ForecastRows:
        def wanted(facts: np.ndarray) -> np.ndarray:
            own = np.searchsorted(ahead.origins, facts["origin"])
            facts["borrowed"] = ahead.spread[facts["target"], own]
            return ahead.wanted[own, facts["step"] - 1]

        rows = self.rows(opened, ahead.series)
        steps = every_step(*ahead.wanted.shape)
        rows.add(ahead.origins, steps, wanted, pretrained=self.pretrained)
        return rows
