"""Fixed filters and spectra under a Gaussian process, with nothing to train."""

from __future__ import annotations

import math
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from pg_automl.common.errors import LimitExceeded
from pg_automl.common.schema import Head, Schema
from pg_automl.models.batch import Batch, PaddedSignals, Signals
from pg_automl.models.family import Params, RowSample, Solvable
from pg_automl.models.signal_net import inputs
from pg_automl.models.signal_net.bank import process
from pg_automl.models.signal_net.bank.views import FILTER_VIEWS, Views
from pg_automl.models.signal_net.bank.whitener import Whitener

MOST_VALUES = 2**24
"""The bank takes each signal whole, so none may hold more numbers than this."""
MOST_ROWS = 4096
_MOST_ANCHORS = 1024
_RELEVANCE_ROWS = 640
_CALIBRATION_ROWS = 64
_GROUP_VALUES = 2**19
_SCALAR_VIEWS = 12
_BLOCK_ROWS = 128
_FEWEST_HURRIED_ROWS, _MOST_HURRIED_ROWS = 48, 384


@dataclass(frozen=True)
class _Chosen:
    """Some rows of one batch. Their signals are read only when they are described."""

    signals: Signals
    rows: list[int]
    ranks: list[int]
    """Each one's place in the order of choice."""
    scalars: Tensor
    targets: Tensor
    weights: Tensor


class Bank(Solvable):
    most_rows = 2**19
    """Of which it chooses `MOST_ROWS` itself, and reads no other's signal."""
    scored_briefly = True
    anchors: Tensor
    relevance: Tensor
    coefficients: Tensor
    intercept: Tensor

    def __init__(self, params: Params, schema: Schema) -> None:
        super().__init__()
        self.schema, self.freedom = schema, params["bank_selectivity"]
        self.views = Views(params, inputs.shape_of(schema))
        _check_length(self.views.shape.longest, self.views.shape.channels)
        self.scalar_widths = _scalar_views(schema)
        self.widths = [*self.views.widths.values(), *self.scalar_widths]
        features = sum(self.widths)
        # Room for the held-out rows too, which a refit adds.
        anchors = min(_MOST_ANCHORS, math.ceil(1.34 * schema.rows))
        self.scaler = Whitener(features, FILTER_VIEWS, self.views.filters)
        self.register_buffer("anchors", torch.zeros(anchors, features, dtype=torch.float16))
        self.register_buffer("relevance", torch.zeros(len(schema.heads), features))
        self.register_buffer("coefficients", torch.zeros(anchors, schema.outputs))
        self.register_buffer("intercept", torch.zeros(schema.outputs))

    def forward(self, batch: Batch) -> Tensor:
        # The coefficients are large and cancel, which half precision would not survive.
        with torch.autocast(self.anchors.device.type, enabled=False):
            signals = inputs.signals_of(batch)
            if torch.compiler.is_exporting():
                described = self.views(signals)
            else:
                groups = self._groups(signals, range(len(batch)))
                described = torch.cat([self.views(_taken(signals, rows)) for rows in groups])
            features = torch.cat([described, inputs.scalars(batch, self.schema)], dim=1)
            features = self.scaler(features)
            # In float32 that would also let a row's last digits depend on the rest of its batch.
            exact = not torch.compiler.is_exporting() and features.device.type != "mps"
            own = features.double() if exact else features
            anchors, widths = self.anchors.to(own), [head.width for head in self.schema.heads]
            parts = self.coefficients.to(own).split(widths, dim=1)
            outputs = [
                (-process.distances(own, anchors, relevance)).exp() @ coefficients
                for relevance, coefficients in zip(self.relevance.to(own), parts, strict=True)
            ]
            return torch.cat(outputs, dim=1).to(features) + self.intercept

    def solve(self, rows: RowSample) -> Iterator[None]:
        chosen = yield from self._choose(rows)
        yield from self._calibrate(chosen)
        features, targets, weights = yield from self._describe(chosen, rows)
        yield from self.scaler.fit(features)
        features = features.half().cpu()  # as the anchors are stored
        heads, first = self.schema.heads, 0
        anchors = features[: len(self.anchors)]
        self.anchors[: len(anchors)] = anchors
        columns = targets.split([head.target_columns for head in heads], dim=1)
        if rows.class_weights:
            weights = weights * torch.tensor(rows.class_weights)[targets[:, 0].nan_to_num().long()]
        for index, (head, target) in enumerate(zip(heads, columns, strict=True)):
            known = (~target.isnan().all(1) & (weights > 0)).nonzero()[:, 0]
            if len(known):
                relevance, fit = yield from self._fit(
                    head, features, known, target[known], weights[known], rows
                )
                self.relevance[index] = relevance
                self.coefficients[: len(anchors), first : first + head.width] = fit.coefficients
                self.intercept[first : first + head.width] = fit.intercept
            first += head.width

    def _choose(self, rows: RowSample) -> Generator[None, None, list[_Chosen]]:
        order = torch.randperm(len(rows))[:MOST_ROWS].tolist()
        rank_of, chosen, first = {row: rank for rank, row in enumerate(order)}, [], 0
        for batch in rows.batches():
            assert batch.targets is not None
            if own := [row for row in range(len(batch)) if first + row in rank_of]:
                ranks, given = [rank_of[first + row] for row in own], batch.weights
                weights = torch.ones(len(own)) if given is None else given[own].cpu()
                known = inputs.scalars(batch, self.schema)[own], batch.targets[own].cpu(), weights
                chosen.append(_Chosen(inputs.signals_of(batch), own, ranks, *known))
            first += len(batch)
            yield
        return chosen

    def _calibrate(self, chosen: Sequence[_Chosen]) -> Iterator[None]:
        groups = []
        for some in chosen:
            pairs = zip(some.rows, some.ranks, strict=True)
            first = [row for row, rank in pairs if rank < _CALIBRATION_ROWS]
            groups += [(some.signals, rows) for rows in self._groups(some.signals, first)]
        count = sum(len(rows) for _, rows in groups)
        return self.views.calibrate((_taken(*group) for group in groups), count)

    def _describe(
        self, chosen: Sequence[_Chosen], rows: RowSample
    ) -> Generator[None, None, tuple[Tensor, Tensor, Tensor]]:
        """Features, targets and weights in random order; the last two on the CPU."""
        targets = torch.cat([some.targets for some in chosen])
        weights = torch.cat([some.weights for some in chosen])
        order = torch.randperm(len(targets))
        places, groups, first = order.argsort(), [], 0
        features = self.relevance.new_empty(len(order), sum(self.widths))
        signal_width = sum(self.views.widths.values())
        for some in chosen:
            features[places[first : first + len(some.rows)], signal_width:] = some.scalars
            for group in self._groups(some.signals, some.rows):
                groups.append((places[first : (first := first + len(group))], some.signals, group))
        # In random order too, so that a halt leaves a fair sample.
        done = torch.zeros(len(order), dtype=torch.bool)
        for place, signals, group in sorted(groups, key=lambda group: int(group[0].min())):
            if rows.hurried and done.sum() >= _FEWEST_HURRIED_ROWS:
                break
            features[place, :signal_width], done[place] = self.views(_taken(signals, group)), True
            yield
        if rows.hurried:
            kept = done.nonzero()[:_MOST_HURRIED_ROWS, 0]
            features, order = features[kept], order[kept]
        return features, targets[order], weights[order]

    def _fit(
        self, head: Head, features: Tensor, known: Tensor, target: Tensor, weights: Tensor,
        rows: RowSample,
    ) -> Generator[None, None, tuple[Tensor, process.Solution]]:  # fmt: skip
        """The relevance of each feature to one head, and its regression on the `known` rows."""
        if head.kind == "class":
            wanted = functional.one_hot(target[:, 0].long(), head.width).float()
        else:
            wanted = torch.where(target.isnan(), target.nanmean(0).nan_to_num(), target)
        relevance, noise = yield from self._relevance(
            features[known[:_RELEVANCE_ROWS]].float(), wanted[:_RELEVANCE_ROWS]
        )
        anchors, done = features[: len(self.anchors)].double(), 0
        # Filled in place: pieces kept between large temporaries would fragment the heap.
        among = anchors.new_empty(len(anchors), len(anchors))
        table = anchors.new_empty(len(known), len(anchors))

        def likeness(some: Tensor) -> Tensor:
            return (-process.distances(some.double(), anchors, relevance.double())).exp()

        for block, part in zip(anchors.split(_BLOCK_ROWS), among.split(_BLOCK_ROWS), strict=True):
            part.copy_(likeness(block))
            yield
        for block in known.split(_BLOCK_ROWS):
            if done >= _MOST_HURRIED_ROWS and rows.hurried:
                break
            table[done : (done := done + len(block))] = likeness(features[block])
            yield
        table, anchors = table[:done], anchors[:0].clone()
        wanted, target, weights = (each[: len(table)] for each in (wanted, target, weights))
        fit = yield from process.ridge(table, among, wanted, weights / weights.mean(), noise)
        if head.kind != "class":
            return relevance, fit
        factor = process.sharpness(fit.left_out, target[:, 0].long(), weights)
        return relevance, process.Solution(
            fit.coefficients * factor, fit.intercept * factor, fit.left_out
        )

    def _relevance(
        self, features: Tensor, wanted: Tensor
    ) -> Generator[None, None, tuple[Tensor, float]]:
        views = features.split(self.widths, dim=1)
        # At these scales, two rows are 1 apart on average in every view that varies.
        scales = [0.5 / view.var(0, correction=0).sum().clamp(min=0.1) for view in views]
        apart = torch.empty(len(views), len(features), len(features))
        for distances, view, scale in zip(apart, views, scales, strict=True):
            distances.copy_(process.distances(view, view, scale.expand(view.shape[1])))
            yield
        scalar_views = len(self.scalar_widths)
        prior = torch.tensor(
            [1.0] * len(self.views.widths) + [scalar_views**-0.5 for _ in range(scalar_views)]
        )
        by_view, noise = yield from process.relevances(apart, wanted, prior, self.freedom)
        return (by_view * torch.stack(scales)).repeat_interleave(torch.tensor(self.widths)), noise

    def _groups(self, signals: Signals, rows: Sequence[int]) -> list[list[int]]:
        """`rows` a few at a time, so that the work stays in the cache."""
        longest, channels = max(signals.sizes), self.views.shape.channels
        _check_length(longest, channels)
        per_row = max(4 * longest * channels, len(self.views.places) * self.views.filters)
        step = max(1, _GROUP_VALUES // per_row)
        return [list(rows[first : first + step]) for first in range(0, len(rows), step)]


def bank_cost(params: Params, schema: Schema) -> float:
    shape = inputs.shape_of(schema)
    places = min(params["bank_places"], shape.longest)
    describing = 4 * params["bank_kernel_size"] * shape.channels * places
    comparing = FILTER_VIEWS * min(schema.rows, _MOST_ANCHORS)
    return float(params["bank_filters"] * (describing + comparing))


def _check_length(length: int, channels: int) -> None:
    if length * channels > MOST_VALUES:
        raise LimitExceeded(
            f"a signal of {length} readings is too long for the bank form of signal_net, which "
            f"takes {MOST_VALUES // channels} readings of {channels} channels",
            'Fit with "preset": "pooled", which takes any length.',
        )


def _scalar_views(schema: Schema) -> list[int]:
    """The widths of the scalars' views: one for each column, or for a few if they are many."""
    columns = [1] * schema.numbers + list(schema.categories)
    step = max(1, math.ceil(len(columns) / _SCALAR_VIEWS))
    return [sum(columns[first : first + step]) for first in range(0, len(columns), step)]


def _taken(signals: Signals, rows: list[int]) -> Signals:
    sizes = signals.sizes
    values = [signals.read(row, 0, sizes[row]).clone() for row in rows]
    some = PaddedSignals(nn.utils.rnn.pad_sequence(values, batch_first=True), signals.lengths[rows])
    # Summed again here, a constant channel's mean would round by how much padding it has.
    some.mean, some.spread = signals.mean[rows], signals.spread[rows]
    return some
