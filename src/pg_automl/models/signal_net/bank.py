"""The bank form: fixed filters and spectra under a Gaussian process, with nothing to train."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from pg_automl.common.errors import LimitExceeded
from pg_automl.common.schema import Head, Schema
from pg_automl.models.batch import Batch, PaddedSignals, Signals
from pg_automl.models.family import Network, Params
from pg_automl.models.signal_net import inputs, process
from pg_automl.models.signal_net.views import FILTER_VIEWS, Views
from pg_automl.models.signal_net.whitener import Whitener

MOST_VALUES = 2**24
"""The bank takes each signal whole, so none may hold more numbers than this."""
MOST_ROWS = 4096
_MOST_ANCHORS = 1024
_RELEVANCE_ROWS = 640
_CALIBRATION_ROWS = 64
_GROUP_VALUES = 2**19
_SCALAR_VIEWS = 12


class Bank(Network):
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
                described = self._describe(signals, range(len(batch)))
            features = torch.cat([described, inputs.scalars(batch, self.schema)], dim=1)
            features, anchors = self.scaler(features), self.anchors.to(features.dtype)
            parts = self.coefficients.split([head.width for head in self.schema.heads], dim=1)
            outputs = [
                (-process.distances(features, anchors, relevance)).exp() @ coefficients
                for relevance, coefficients in zip(self.relevance, parts, strict=True)
            ]
            return torch.cat(outputs, dim=1) + self.intercept

    def initialise(self, batches: Callable[[], Iterable[Batch]]) -> None:
        count = sum(len(batch) for batch in batches())
        order = torch.randperm(count)[:MOST_ROWS].tolist()
        self.views.calibrate(
            [
                group
                for batch, rows in _chosen(batches(), order[:_CALIBRATION_ROWS])
                for group in self._groups(inputs.signals_of(batch), rows)
            ]
        )
        features, targets, weights = self._table(_chosen(batches(), order))
        self.scaler.fit(features)
        features = self.scaler(features).half().float().cpu()
        anchors = features[: len(self.anchors)]
        self.anchors[: len(anchors)] = anchors
        heads = self.schema.heads
        columns = targets.split([head.target_columns for head in heads], dim=1)
        first = 0
        for index, (head, target) in enumerate(zip(heads, columns, strict=True)):
            known = ~target.isnan().all(1) & (weights > 0)
            if known.any():
                relevance, fit = self._fit(
                    head, features[known], anchors, target[known], weights[known]
                )
                self.relevance[index] = relevance
                self.coefficients[: len(anchors), first : first + head.width] = fit.coefficients
                self.intercept[first : first + head.width] = fit.intercept
            first += head.width

    def _fit(
        self, head: Head, features: Tensor, anchors: Tensor, target: Tensor, weights: Tensor
    ) -> tuple[Tensor, process.Solution]:
        """The relevance of each feature to one head, and its regression."""
        if head.kind == "class":
            wanted = functional.one_hot(target[:, 0].long(), head.width).float()
        else:
            wanted = torch.where(target.isnan(), target.nanmean(0).nan_to_num(), target)
        views = features[:_RELEVANCE_ROWS].split(self.widths, dim=1)
        # At these scales, two rows are 1 apart on average in every view that varies.
        scales = [0.5 / view.var(0, correction=0).sum().clamp(min=0.1) for view in views]
        apart = [
            process.distances(view, view, scale.expand(view.shape[1]))
            for view, scale in zip(views, scales, strict=True)
        ]
        scalar_views = len(self.scalar_widths)
        prior = torch.tensor(
            [1.0] * len(self.views.widths) + [scalar_views**-0.5 for _ in range(scalar_views)]
        )
        by_view, noise = process.relevances(
            torch.stack(apart), wanted[:_RELEVANCE_ROWS], prior, self.freedom
        )
        relevance = (by_view * torch.stack(scales)).repeat_interleave(torch.tensor(self.widths))
        likeness, among = (
            (-process.distances(rows.double(), anchors.double(), relevance.double())).exp()
            for rows in (features, anchors)
        )
        fit = process.ridge(likeness, among, wanted, weights / weights.mean(), noise)
        if head.kind != "class":
            return relevance, fit
        factor = process.sharpness(fit.left_out, target[:, 0].long(), weights)
        return relevance, process.Solution(
            fit.coefficients * factor, fit.intercept * factor, fit.left_out
        )

    def _table(self, chosen: Iterable[tuple[Batch, list[int]]]) -> tuple[Tensor, Tensor, Tensor]:
        """Features, targets and weights in random order; the last two on the CPU."""
        features, targets, weights = [], [], []
        for batch, rows in chosen:
            assert batch.targets is not None
            described = self._describe(inputs.signals_of(batch), rows)
            features.append(torch.cat([described, inputs.scalars(batch, self.schema)[rows]], dim=1))
            targets.append(batch.targets[rows].cpu())
            given = batch.weights
            weights.append(torch.ones(len(rows)) if given is None else given[rows].cpu())
        order = torch.randperm(sum(map(len, targets)))
        return torch.cat(features)[order], torch.cat(targets)[order], torch.cat(weights)[order]

    def _describe(self, signals: Signals, rows: Sequence[int]) -> Tensor:
        return torch.cat([self.views(group) for group in self._groups(signals, rows)])

    def _groups(self, signals: Signals, rows: Sequence[int]) -> Iterator[Signals]:
        """`rows` a few at a time, so that the work stays in the cache."""
        sizes, channels = signals.sizes, self.views.shape.channels
        _check_length(max(sizes), channels)
        per_row = max(4 * max(sizes) * channels, len(self.views.places) * self.views.filters)
        step = max(1, _GROUP_VALUES // per_row)
        for first in range(0, len(rows), step):
            group = list(rows[first : first + step])
            values = [signals.read(row, 0, sizes[row]).clone() for row in group]
            padded = nn.utils.rnn.pad_sequence(values, batch_first=True)
            some = PaddedSignals(padded, signals.lengths[group])
            # Summed again here, a constant channel's mean would round by how much padding it has.
            some.mean, some.spread = signals.mean[group], signals.spread[group]
            yield some


def bank_cost(params: Params, schema: Schema) -> float:
    shape = inputs.shape_of(schema)
    places = min(params["bank_places"], shape.longest)
    return float(4 * params["bank_filters"] * params["bank_kernel_size"] * shape.channels * places)


def _check_length(length: int, channels: int) -> None:
    if length * channels > MOST_VALUES:
        raise LimitExceeded(
            f"a signal of {length} readings is too long for the bank form of signal_net, which "
            f"takes {MOST_VALUES // channels} readings of {channels} channels",
            'Solution with "preset": "pooled", which takes any length.',
        )


def _scalar_views(schema: Schema) -> list[int]:
    """The widths of the scalars' views: one for each column, or for a few if they are many."""
    columns = [1] * schema.numbers + list(schema.categories)
    step = max(1, math.ceil(len(columns) / _SCALAR_VIEWS))
    return [sum(columns[first : first + step]) for first in range(0, len(columns), step)]


def _chosen(batches: Iterable[Batch], rows: Iterable[int]) -> Iterator[tuple[Batch, list[int]]]:
    """The batches that hold any of `rows`, which count through them all, with their own rows."""
    wanted, first = set(rows), 0
    for batch in batches:
        if own := [row for row in range(len(batch)) if first + row in wanted]:
            yield batch, own
        first += len(batch)
