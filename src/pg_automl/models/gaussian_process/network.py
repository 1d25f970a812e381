"""A Gaussian process on a table, with a learnt relevance for each column."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from pg_automl.common.schema import Schema
from pg_automl.models.batch import Batch
from pg_automl.models.family import Network, Params, RowSample
from pg_automl.models.gaussian_process import regression
from pg_automl.models.gaussian_process.anchors import synthetic_anchors
from pg_automl.models.tabular import OneHot, gathered

_QUANTILES = 16
"""The ranges of a number between which its rank is interpolated."""
_ROWS_PER_QUANTILE = 5
"""With fewer, a column's quantiles would be most of its values."""
_MOST_RANK_FEATURES = 128
"""Like the next, it bounds the width of an anchor."""
_MOST_FLAGS = 128
"""Rarer categories are taken to be alike."""
_MOST_VIEWS = 64
"""Each view has a matrix of distances, and further columns share one."""
_RELEVANCE_ROWS = 448
"""Each step of the likelihood costs the cube of this."""
_LEAST_WIDTH = 0.01
"""Tied quantiles make a steep ramp, and not a step that rounding could cross."""
_VALUE_SHARE = 0.1
"""The part of a number's distance that is in its value. The rest is in its rank."""


class ProcessNetwork(Network):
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
        self.schema = schema
        self._prior_variance = params["selectivity"]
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

    def learn(self, rows: RowSample) -> Iterator[None]:
        device = self.scale.device
        head = self.schema.heads[0]
        numbers, categories, targets, weights = yield from gathered(rows)
        self.cpu()
        if self.schema.numbers:
            self.knots.copy_(_quantiles(numbers))
        if self.schema.categories:
            self.one_hot.place(categories, self.schema.categories)
        features = Processes([self]).features(numbers, categories)[0]
        wanted = targets
        if head.kind == "class":
            wanted = functional.one_hot(targets[:, 0].long(), head.width).float()
        noise = yield from self._weigh_columns(features, wanted)
        features = features.double() * self.scale

        some = features[: len(self.anchors)]
        on_rows = yield from _regress(features, some, wanted, weights, noise)
        ones = torch.ones_like(self.scale)
        self.anchors.copy_(synthetic_anchors(some, ones, on_rows.coefficients, len(self.anchors)))
        fit = yield from _regress(features, self.anchors.double(), wanted, weights, noise)
        factor = 1.0
        if head.kind == "class":
            # The synthetic anchors know the targets, so no row is truly left out of their fit.
            known = weights > 0
            classes = targets[known, 0].long()
            factor = regression.logit_scale(on_rows.left_out[known], classes, weights[known])
        self.coefficients.copy_(factor * fit.coefficients)
        self.intercept.copy_(factor * fit.intercept)
        self.to(device)

    def _weigh_columns(self, features: Tensor, targets: Tensor) -> Generator[None, None, float]:
        """Set `scale`, and return the noise."""
        count = self.schema.numbers
        of_numbers = torch.arange(count).repeat_interleave(self.pieces + 1)
        sources = torch.cat([of_numbers, count + self.one_hot.columns])
        columns, column_of = sources.unique(return_inverse=True)
        views = column_of * min(len(columns), _MOST_VIEWS) // len(columns)
        variances = features.var(0, correction=0)
        shares = torch.ones_like(variances)
        grouped = variances[: len(of_numbers)].view(count, self.pieces + 1)
        ranks = (1 - _VALUE_SHARE) / grouped[:, 1:].sum(1, keepdim=True).clamp(min=0.01)
        value = _VALUE_SHARE / grouped[:, :1].clamp(min=0.01)
        shares[: len(of_numbers)] = (
            torch.cat([value, ranks.expand(-1, self.pieces)], 1).flatten() / 2
        )
        some = features[:_RELEVANCE_ROWS]
        targets = targets[:_RELEVANCE_ROWS]
        view_distances = torch.empty(int(views.max()) + 1, len(some), len(some))
        for view, distances in enumerate(view_distances):
            own = some[:, views == view]
            distances.copy_(regression.distances(own, own, shares[views == view]))
        targets = torch.where(targets.isnan(), targets.nanmean(0).nan_to_num(), targets)
        prior = torch.ones(len(view_distances))
        relevances, noise = yield from regression.relevances(
            view_distances, targets, prior, self._prior_variance
        )
        self.scale.copy_((shares * relevances[views]).sqrt())
        return noise


def _quantiles(numbers: Tensor) -> Tensor:
    """Return (columns, `_QUANTILES` + 1). Of few rows, fewer are taken and then interpolated."""
    count = min(_QUANTILES, max(len(numbers) // _ROWS_PER_QUANTILE, 1)) + 1
    places = torch.linspace(0, len(numbers) - 1, count).round().long()
    taken = numbers.sort(0).values[places].T
    return functional.interpolate(taken[None], _QUANTILES + 1, mode="linear", align_corners=True)[0]


def _regress(
    features: Tensor, anchors: Tensor, targets: Tensor, weights: Tensor, noise: float
) -> Generator[None, None, regression.Solution]:
    """Regress each target on the rows that have it. One that no row has is predicted as 0."""
    ones = torch.ones_like(features[0])
    cross = regression.kernel(features, anchors, ones)
    among = regression.kernel(anchors, anchors, ones)
    coefficients = torch.zeros(len(anchors), targets.shape[1])
    intercept = torch.zeros(targets.shape[1])
    left_out = torch.zeros_like(targets)
    # Targets that the same rows have share one regression.
    patterns, pattern_of = (~targets.isnan()).unique(dim=1, return_inverse=True)
    for index, known in enumerate(patterns.T & (weights > 0)):
        if not known.any():
            continue
        own = pattern_of == index
        fit = yield from regression.ridge(
            cross[known], among, targets[known][:, own], weights[known], noise
        )
        coefficients[:, own] = fit.coefficients
        intercept[own] = fit.intercept
        left_out[known[:, None] & own] = fit.left_out.flatten()
    return regression.Solution(coefficients, intercept, left_out)


class Processes:
    """Networks of one shape, which predict together.

    Their coefficients are large and cancel, so it works in float64, and therefore on the CPU.
    """

    def __init__(self, networks: Sequence[ProcessNetwork]) -> None:
        def stacked(name: str) -> Tensor:
            return torch.stack([network.get_buffer(name) for network in networks]).cpu()

        self._count = len(networks)
        self._pieces = networks[0].pieces
        knots = stacked("knots")[:, None]
        self._middles = (knots[..., 1:] + knots[..., :-1]) / 2
        self._widths = (knots[..., 1:] - knots[..., :-1]).clamp(min=_LEAST_WIDTH)
        self._columns = stacked("one_hot.columns")
        self._codes = stacked("one_hot.codes")
        self._scale = stacked("scale")[:, None].double()
        anchors = stacked("anchors").double()
        self._anchors = anchors.mT
        self._squares = anchors.square().sum(2)[:, None]
        self._coefficients = stacked("coefficients").double()
        self._intercept = stacked("intercept")[:, None].double()

    def __call__(self, batch: Batch) -> Tensor:
        features = self.features(batch.numbers.cpu(), batch.categories.cpu()).double() * self._scale
        squares = features.square().sum(2, keepdim=True) + self._squares
        kernel = (2 * features @ self._anchors - squares).exp()
        return (kernel @ self._coefficients + self._intercept).to(batch.numbers)

    def features(self, numbers: Tensor, categories: Tensor) -> Tensor:
        """Return (networks, rows, features), before `scale`."""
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
