"""Predicts from a row's likeness to stored rows, with a learnt relevance for each column."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from pg_automl.common.schema import Schema
from pg_automl.models.batch import Batch
from pg_automl.models.family import Params, RowSample, Solvable
from pg_automl.models.signal_net.bank import process
from pg_automl.models.tabular import OneHot, gathered

_QUANTILES = 16
_MOST_RANK_FEATURES, _MOST_FLAGS, _MOST_VIEWS = 128, 128, 64
_RELEVANCE_ROWS = 448
_LEAST_WIDTH = 0.01
_VALUE_SHARE = 0.1


class ProcessNetwork(Solvable):
    """A number is compared by its value and by its rank, cut into `pieces` consecutive ranges.

    With several pieces, distance grows like the gap in rank and not its square, which lets the
    function bend sharply.
    """

    most_rows = 4096
    knots: Tensor
    scale: Tensor
    anchors: Tensor
    coefficients: Tensor
    intercept: Tensor

    def __init__(self, params: Params, schema: Schema) -> None:
        super().__init__()
        self.schema, self._freedom = schema, params["selectivity"]
        self.pieces = next((n for n in (8, 4, 2) if n * schema.numbers <= _MOST_RANK_FEATURES), 1)
        self.one_hot = OneHot(min(sum(schema.categories), _MOST_FLAGS))
        features = schema.numbers * (self.pieces + 1) + len(self.one_hot.codes)
        anchors = min(params["anchors"], schema.rows)
        self.register_buffer("knots", torch.zeros(schema.numbers, _QUANTILES + 1))
        self.register_buffer("scale", torch.zeros(features))
        self.register_buffer("anchors", torch.zeros(anchors, features))
        self.register_buffer("coefficients", torch.zeros(anchors, schema.outputs))
        self.register_buffer("intercept", torch.zeros(schema.outputs))

    def forward(self, batch: Batch) -> Tensor:
        return Processes([self])(batch)[0]

    def solve(self, rows: RowSample) -> Iterator[None]:
        device, head = self.scale.device, self.schema.heads[0]
        numbers, categories, targets, weights = yield from gathered(rows)
        self.cpu()
        places = torch.linspace(0, len(numbers) - 1, _QUANTILES + 1).round().long()
        self.knots.copy_(numbers.sort(0).values[places].T)
        if self.schema.categories:
            self.one_hot.place(categories, self.schema.categories)
        features = Processes([self]).features(numbers, categories)[0]
        wanted = targets
        if head.kind == "class":
            wanted = functional.one_hot(targets[:, 0].long(), head.width).float()
        noise = yield from self._weigh_columns(features, wanted)
        features = features.double() * self.scale
        count = min(len(self.anchors), len(features))
        self.anchors[:count] = features[:count]
        anchors, ones = self.anchors[:count].double(), torch.ones_like(features[0])
        likeness = (-process.distances(features, anchors, ones)).exp()
        among = (-process.distances(anchors, anchors, ones)).exp()
        # Targets that the same rows have share one regression.
        patterns, pattern_of = (~wanted.isnan()).unique(dim=1, return_inverse=True)
        for index, known in enumerate(patterns.T & (weights > 0)):
            if not known.any():
                continue
            own = pattern_of == index
            fit = yield from process.ridge(
                likeness[known], among, wanted[known][:, own], weights[known], noise
            )
            factor = 1.0
            if head.kind == "class":
                factor = process.sharpness(fit.left_out, targets[known, 0].long(), weights[known])
            self.coefficients[:count, own] = factor * fit.coefficients
            self.intercept[own] = factor * fit.intercept
        self.to(device)

    def _weigh_columns(self, features: Tensor, targets: Tensor) -> Generator[None, None, float]:
        """Sets `scale`, and returns the noise."""
        count = self.schema.numbers
        of_numbers = torch.arange(count).repeat_interleave(self.pieces + 1)
        columns = torch.cat([of_numbers, count + self.one_hot.columns]).unique(return_inverse=True)
        views = columns[1] * min(len(columns[0]), _MOST_VIEWS) // len(columns[0])
        variances = features.var(0, correction=0)
        shares = torch.ones_like(variances)
        grouped = variances[: len(of_numbers)].view(count, self.pieces + 1)
        ranks = (1 - _VALUE_SHARE) / grouped[:, 1:].sum(1, keepdim=True).clamp(min=0.01)
        value = _VALUE_SHARE / grouped[:, :1].clamp(min=0.01)
        shares[: len(of_numbers)] = (
            torch.cat([value, ranks.expand(-1, self.pieces)], 1).flatten() / 2
        )
        some, targets = features[:_RELEVANCE_ROWS], targets[:_RELEVANCE_ROWS]
        apart = torch.empty(int(views.max()) + 1, len(some), len(some))
        for view, distances in enumerate(apart):
            own = some[:, views == view]
            distances.copy_(process.distances(own, own, shares[views == view]))
        targets = torch.where(targets.isnan(), targets.nanmean(0).nan_to_num(), targets)
        prior = torch.ones(len(apart))
        relevances, noise = yield from process.relevances(apart, targets, prior, self._freedom)
        self.scale.copy_((shares * relevances[views]).sqrt())
        return noise


class Processes:
    """Networks of one shape. Their coefficients are large and cancel, so it works in float64, and
    therefore on the CPU."""

    def __init__(self, networks: Sequence[ProcessNetwork]) -> None:
        def stacked(name: str) -> Tensor:
            return torch.stack([network.get_buffer(name) for network in networks]).cpu()

        self._count, self._pieces = len(networks), networks[0].pieces
        knots = stacked("knots")[:, None]
        self._middles = (knots[..., 1:] + knots[..., :-1]) / 2
        self._widths = (knots[..., 1:] - knots[..., :-1]).clamp(min=_LEAST_WIDTH)
        self._columns, self._codes = stacked("one_hot.columns"), stacked("one_hot.codes")
        self._scale, anchors = stacked("scale")[:, None].double(), stacked("anchors").double()
        self._anchors, self._squares = anchors.mT, anchors.square().sum(2)[:, None]
        self._coefficients = stacked("coefficients").double()
        self._intercept = stacked("intercept")[:, None].double()

    def __call__(self, batch: Batch) -> Tensor:
        features = self.features(batch.numbers.cpu(), batch.categories.cpu()).double() * self._scale
        squares = features.square().sum(2, keepdim=True) + self._squares
        likeness = (2 * features @ self._anchors - squares).exp()
        return (likeness @ self._coefficients + self._intercept).to(batch.numbers)

    def features(self, numbers: Tensor, categories: Tensor) -> Tensor:
        """(networks, rows, features), before `scale`."""
        found = []
        if numbers.shape[1]:
            values = numbers[None, :, :, None]
            steps = ((values - self._middles) / self._widths).clamp(-0.5, 0.5)
            ranks = steps.unflatten(3, (self._pieces, -1)).mean(4)
            found.append(torch.cat([values.expand(self._count, -1, -1, 1), ranks], 3).flatten(2))
        if categories.shape[1]:
            flags = categories[:, self._columns] == self._codes
            found.append(flags.transpose(0, 1).float())
        return torch.cat(found, 2)
