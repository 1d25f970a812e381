"""Made-up rows that look like a table's own, for a teacher to label.

A student needs far more rows than a table may have. Each is one row with some columns of a
similar row, as in Bucila, Caruana and Niculescu-Mizil, "Model Compression", KDD 2006.
"""

from __future__ import annotations

import torch
from torch import Tensor

from pg_automl.data.features.records import RawInputs
from pg_automl.inference.pipeline import Pipeline
from pg_automl.inference.understanding.features import FeatureMap, rows_of

_CANDIDATES = 16
"""A row's partner is the nearest of so many random rows, which keeps columns' relations."""
_MOST_SWAPPED = 0.5
"""A row takes up to this share of its partner's columns. With more, they would change roles."""
_NOISE = 0.5
"""Of the gap between a row's number and its partner's, so that it suits any column."""
_ODD_SHARE = 0.05
"""Of the rows. Each has a NULL, or a category that is unknown or that the table may lack."""


def mixed_rows(
    pipeline: Pipeline, rows: RawInputs, count: int, random: torch.Generator
) -> RawInputs:
    """Return `count` of `rows`, taken in turn, each mixed with another of them."""
    features = FeatureMap(pipeline.encoder)
    order = torch.randperm(len(rows.scalars), generator=random)
    own = rows_of(rows, order[torch.arange(count) % len(order)])
    others = rows_of(rows, _near_rows(pipeline, own, rows, random))
    shares = _MOST_SWAPPED * torch.rand(count, 1, generator=random)
    kept = torch.rand(count, len(features.names), generator=random) >= shares
    return features.mixed(kept, own, _moved(pipeline, own, others, random))


def with_odd_values(pipeline: Pipeline, rows: RawInputs, random: torch.Generator) -> RawInputs:
    """Return the rows, a few with one value that new rows may have although these have not."""
    features = FeatureMap(pipeline.encoder)
    count = len(rows.scalars)
    chance = _ODD_SHARE / max(len(features.names), 1)
    kept = torch.rand(count, len(features.names), generator=random) >= chance
    sizes = torch.tensor(pipeline.encoder.schema.categories)
    codes = (torch.rand(rows.categories.shape, generator=random) * sizes).long()
    is_known = torch.rand(rows.categories.shape, generator=random) < 0.5
    odd = rows._replace(
        scalars=torch.full_like(rows.scalars, torch.nan),
        categories=codes * is_known,
        vectors=torch.full_like(rows.vectors, torch.nan),
    )
    return features.mixed(kept, rows, odd)


def _moved(
    pipeline: Pipeline, rows: RawInputs, partners: RawInputs, random: torch.Generator
) -> RawInputs:
    """Return the partners, half of them with numbers that are near theirs and not the same."""
    items = pipeline.encoder.in_field("scalars")
    is_number = torch.tensor([item.kind == "number" for item in items], dtype=torch.bool)
    is_moved = is_number & (torch.rand(len(rows.scalars), 1, generator=random) < 0.5)
    noise = _NOISE * torch.randn(rows.scalars.shape, generator=random)
    moved = partners.scalars + noise * (partners.scalars - rows.scalars)
    return partners._replace(scalars=moved.where(is_moved & moved.isfinite(), partners.scalars))


def _near_rows(
    pipeline: Pipeline, rows: RawInputs, others: RawInputs, random: torch.Generator
) -> Tensor:
    """Return a place in `others` for each of `rows`."""
    own = pipeline.preprocessor.numbers(rows.scalars, rows.vectors)
    theirs = pipeline.preprocessor.numbers(others.scalars, others.vectors)
    candidates = torch.randint(len(theirs), (_CANDIDATES, len(own)), generator=random)
    distances = [
        (own - theirs[places]).abs().sum(1) + (rows.categories != others.categories[places]).sum(1)
        for places in candidates
    ]
    return candidates[torch.stack(distances).argmin(0), torch.arange(len(own))]
