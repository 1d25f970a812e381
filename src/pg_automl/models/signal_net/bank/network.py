"""Fixed filters and spectra under a Gaussian process, with nothing to train."""

from __future__ import annotations

import math
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from pg_automl.common.errors import LimitExceeded
from pg_automl.common.schema import Head, Schema
from pg_automl.models.batch import Batch, PaddedSignals, Signals
from pg_automl.models.family import Network, Params, RowSample
from pg_automl.models.gaussian_process import regression
from pg_automl.models.gaussian_process.anchors import synthetic_anchors
from pg_automl.models.signal_net import inputs
from pg_automl.models.signal_net.bank.views import FILTER_VIEWS, Views
from pg_automl.models.signal_net.bank.whitener import Whitener

MOST_VALUES = 2**24
"""The bank takes each signal whole, so none may hold more numbers than this."""
MOST_ROWS = 4096
"""Their features are held at once, which takes about 100 MB."""
_MOST_ANCHORS = 1024
"""A regression costs the square of its anchors for each row."""
_MOST_DRAWN_ANCHORS = 256
"""For one head. They lie on a few dozen axes, so more would add little."""
_RELEVANCE_ROWS = 640
"""Each step of the likelihood costs the cube of this."""
_CALIBRATION_ROWS = 64
"""Enough to place each filter's threshold at a quantile of its responses."""
_GROUP_VALUES = 2**19
"""Signals are described in groups of this many numbers, which stay in the processor's cache."""
_SCALAR_VIEWS = 12
"""Each view has a matrix of distances, so further columns share one."""
_BLOCK_ROWS = 128
"""The kernel of this many rows takes about a tenth of a second."""
_FEWEST_HURRIED_ROWS = 48
"""A halted fit still describes this many rows, so that its model is better than a guess."""
_MOST_HURRIED_ROWS = 384
"""A halted fit solves for no more than this many, so that it ends soon."""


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


@dataclass(frozen=True)
class _Problem:
    """One head's regression."""

    features: Tensor
    """The features of all rows."""
    known: Tensor
    """The rows that have this target. `targets` and `weights` are of these alone."""
    targets: Tensor
    weights: Tensor
    relevance: Tensor
    noise: float

    def solve(self, anchors: Tensor, rows: RowSample) -> Generator[None, None, regression.Solution]:
        """Regress on the kernel with `anchors`. A halt leaves out the later rows."""
        anchors = anchors.double()
        relevance = self.relevance.double()
        # Filled in place: pieces kept between large temporaries would fragment the heap.
        among = anchors.new_empty(len(anchors), len(anchors))
        cross = anchors.new_empty(len(self.known), len(anchors))
        for block, part in zip(anchors.split(_BLOCK_ROWS), among.split(_BLOCK_ROWS), strict=True):
            part.copy_(regression.kernel(block, anchors, relevance))
            yield
        done = 0
        for block in self.known.split(_BLOCK_ROWS):
            if done >= _MOST_HURRIED_ROWS and rows.hurried:
                break
            features = self.features[block].double()
            cross[done : done + len(block)] = regression.kernel(features, anchors, relevance)
            done += len(block)
            yield
        del anchors  # the largest tensor here, and the regression needs the room
        weights = self.weights[:done] / self.weights[:done].mean()
        fit = yield from regression.ridge(
            cross[:done], among, self.targets[:done], weights, self.noise
        )
        return fit


class Bank(Network):
    """Each head has its own relevances, and its own stretch of the anchors."""

    most_rows = 2**19
    """Of which it chooses `MOST_ROWS` itself, and reads no other's signal."""
    scored_briefly = True
    anchors: Tensor
    relevance: Tensor
    coefficients: Tensor
    intercept: Tensor

    def __init__(self, params: Params, schema: Schema) -> None:
        super().__init__()
        self.schema = schema
        self._prior_variance = params["bank_selectivity"]
        self.views = Views(params, inputs.shape_of(schema))
        _check_length(self.views.shape.longest, self.views.shape.channels)
        self.scalar_widths = _scalar_views(schema)
        self.widths = [*self.views.widths.values(), *self.scalar_widths]
        features = sum(self.widths)
        anchors = sum(_anchor_counts(schema))
        self.scaler = Whitener(features, FILTER_VIEWS, self.views.filters)
        self.register_buffer("anchors", torch.zeros(anchors, features, dtype=torch.float16))
        self.register_buffer("relevance", torch.zeros(len(schema.heads), features))
        self.register_buffer("coefficients", torch.zeros(anchors, schema.outputs))
        self.register_buffer("intercept", torch.zeros(schema.outputs))

    def resize(self, weights: Mapping[str, Tensor]) -> None:
        """Make room for as many anchors as `weights` has, which may be any number."""
        if "anchors" not in weights or weights["anchors"].dim() != 2:
            return
        for name in ("anchors", "coefficients"):
            held = self.get_buffer(name)
            self.register_buffer(name, held.new_empty(len(weights["anchors"]), held.shape[1]))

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
            anchors = self.anchors.to(own)
            widths = [head.width for head in self.schema.heads]
            parts = self.coefficients.to(own).split(widths, dim=1)
            outputs = [
                regression.kernel(own, anchors, relevance) @ coefficients
                for relevance, coefficients in zip(self.relevance.to(own), parts, strict=True)
            ]
            return torch.cat(outputs, dim=1).to(features) + self.intercept

    def learn(self, rows: RowSample) -> Iterator[None]:
        chosen = yield from self._choose(rows)
        yield from self._calibrate(chosen)
        features, targets, weights = yield from self._describe(chosen, rows)
        yield from self.scaler.fit(features)
        features = features.half().cpu()
        if rows.class_weights:
            weights = weights * torch.tensor(rows.class_weights)[targets[:, 0].nan_to_num().long()]
        heads = self.schema.heads
        columns = targets.split([head.target_columns for head in heads], dim=1)
        counts = _anchor_counts(self.schema)
        for index, (head, target) in enumerate(zip(heads, columns, strict=True)):
            known = (~target.isnan().all(1) & (weights > 0)).nonzero()[:, 0]
            if not len(known):
                continue
            problem = yield from self._problem(head, features, known, target[known], weights[known])
            some = features[:_MOST_ANCHORS]
            on_rows = yield from problem.solve(some, rows)
            anchors = synthetic_anchors(
                some, problem.relevance, on_rows.coefficients, counts[index]
            ).half()
            fit = yield from problem.solve(anchors, rows)
            factor = 1.0
            if head.kind == "class":
                # The synthetic anchors know the targets, so no row is truly left out of their fit.
                scored = known[: len(on_rows.left_out)]
                classes = target[scored, 0].long()
                factor = regression.logit_scale(on_rows.left_out, classes, weights[scored])
            first_anchor = sum(counts[:index])
            first_output = sum(earlier.width for earlier in heads[:index])
            own_anchors = slice(first_anchor, first_anchor + counts[index])
            own_outputs = slice(first_output, first_output + head.width)
            self.relevance[index] = problem.relevance
            self.anchors[own_anchors] = anchors
            self.coefficients[own_anchors, own_outputs] = factor * fit.coefficients
            self.intercept[own_outputs] = factor * fit.intercept

    def _choose(self, rows: RowSample) -> Generator[None, None, list[_Chosen]]:
        order = torch.randperm(len(rows))[:MOST_ROWS].tolist()
        rank_of = {row: rank for rank, row in enumerate(order)}
        chosen = []
        first = 0
        for batch in rows.batches():
            assert batch.targets is not None
            own = [row for row in range(len(batch)) if first + row in rank_of]
            if own:
                ranks = [rank_of[first + row] for row in own]
                scalars = inputs.scalars(batch, self.schema)[own]
                targets = batch.targets[own].cpu()
                weights = torch.ones(len(own)) if batch.weights is None else batch.weights[own]
                signals = inputs.signals_of(batch)
                chosen.append(_Chosen(signals, own, ranks, scalars, targets, weights.cpu()))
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
        """Return features, targets and weights in random order; the last two on the CPU."""
        targets = torch.cat([some.targets for some in chosen])
        weights = torch.cat([some.weights for some in chosen])
        order = torch.randperm(len(targets))
        places = order.argsort()
        features = self.relevance.new_empty(len(order), sum(self.widths))
        signal_width = sum(self.views.widths.values())
        groups = []
        first = 0
        for some in chosen:
            features[places[first : first + len(some.rows)], signal_width:] = some.scalars
            for group in self._groups(some.signals, some.rows):
                groups.append((places[first : first + len(group)], some.signals, group))
                first += len(group)
        # In random order too, so that a halt leaves a fair sample.
        done = torch.zeros(len(order), dtype=torch.bool)
        for place, signals, group in sorted(groups, key=lambda group: int(group[0].min())):
            if rows.hurried and done.sum() >= _FEWEST_HURRIED_ROWS:
                break
            features[place, :signal_width] = self.views(_taken(signals, group))
            done[place] = True
            yield
        if rows.hurried:
            kept = done.nonzero()[:_MOST_HURRIED_ROWS, 0]
            features = features[kept]
            order = order[kept]
        return features, targets[order], weights[order]

    def _problem(
        self, head: Head, features: Tensor, known: Tensor, target: Tensor, weights: Tensor
    ) -> Generator[None, None, _Problem]:
        if head.kind == "class":
            wanted = functional.one_hot(target[:, 0].long(), head.width).float()
        else:
            wanted = torch.where(target.isnan(), target.nanmean(0).nan_to_num(), target)
        relevance, noise = yield from self._relevance(
            features[known[:_RELEVANCE_ROWS]].float(), wanted[:_RELEVANCE_ROWS]
        )
        return _Problem(features, known, wanted, weights, relevance, noise)

    def _relevance(
        self, features: Tensor, wanted: Tensor
    ) -> Generator[None, None, tuple[Tensor, float]]:
        """Return the relevance of each feature to these targets, and their noise."""
        views = features.split(self.widths, dim=1)
        # At these scales, two rows are 1 apart on average in every view that varies.
        scales = [0.5 / view.var(0, correction=0).sum().clamp(min=0.1) for view in views]
        view_distances = torch.empty(len(views), len(features), len(features))
        for distances, view, scale in zip(view_distances, views, scales, strict=True):
            distances.copy_(regression.distances(view, view, scale.expand(view.shape[1])))
            yield
        scalar_views = len(self.scalar_widths)
        prior = torch.tensor(
            [1.0] * len(self.views.widths) + [scalar_views**-0.5 for _ in range(scalar_views)]
        )
        by_view, noise = yield from regression.relevances(
            view_distances, wanted, prior, self._prior_variance
        )
        return (by_view * torch.stack(scales)).repeat_interleave(torch.tensor(self.widths)), noise

    def _groups(self, signals: Signals, rows: Sequence[int]) -> list[list[int]]:
        """Return `rows` a few at a time, so that the work stays in the cache."""
        longest = max(signals.sizes)
        channels = self.views.shape.channels
        _check_length(longest, channels)
        per_row = max(4 * longest * channels, len(self.views.places) * self.views.filters)
        step = max(1, _GROUP_VALUES // per_row)
        return [list(rows[first : first + step]) for first in range(0, len(rows), step)]


def bank_cost(params: Params, schema: Schema) -> float:
    shape = inputs.shape_of(schema)
    places = min(params["bank_places"], shape.longest)
    describing = 4 * params["bank_kernel_size"] * shape.channels * places
    comparing = FILTER_VIEWS * sum(_anchor_counts(schema))
    return float(params["bank_filters"] * (describing + comparing))


def _anchor_counts(schema: Schema) -> list[int]:
    """Return each head's number of anchors: the centre, one for each output, and those drawn."""
    drawn = min(schema.rows, _MOST_DRAWN_ANCHORS, _MOST_ANCHORS // len(schema.heads))
    return [1 + min(head.width, _MOST_ANCHORS) + drawn for head in schema.heads]


def _check_length(length: int, channels: int) -> None:
    if length * channels > MOST_VALUES:
        raise LimitExceeded(
            f"a signal of {length} readings is too long for the bank form of signal_net, which "
            f"takes {MOST_VALUES // channels} readings of {channels} channels",
            'Fit with "preset": "pooled", which takes any length.',
        )


def _scalar_views(schema: Schema) -> list[int]:
    """Return the widths of the scalars' views: one for each column, or for a few if many."""
    columns = [1] * schema.numbers + list(schema.categories)
    step = max(1, math.ceil(len(columns) / _SCALAR_VIEWS))
    return [sum(columns[first : first + step]) for first in range(0, len(columns), step)]


def _taken(signals: Signals, rows: list[int]) -> Signals:
    sizes = signals.sizes
    values = [signals.read(row, 0, sizes[row]).clone() for row in rows]
    some = PaddedSignals(nn.utils.rnn.pad_sequence(values, batch_first=True), signals.lengths[rows])
    # Summed again here, a constant channel's mean would round by how much padding it has.
    some.mean = signals.mean[rows]
    some.spread = signals.spread[rows]
    return some
