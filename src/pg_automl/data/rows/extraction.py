"""Computing a fit's pretrained features: once for each row that counts, and within its budget.

This and fine-tuning run in the service, which holds the backbones for prediction too. So segments
need neither `transformers` nor the memory for it.
"""

from __future__ import annotations

import math
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from pg_automl.common import serial
from pg_automl.common.errors import InvalidParameter
from pg_automl.common.kinds import KINDS
from pg_automl.common.layout import Notice, Preparation
from pg_automl.data.bytea import Blobs
from pg_automl.data.columns import Arrays, DiskArray, Spooled, Texts
from pg_automl.data.encoder import Input
from pg_automl.data.kinds import kind_named, picture
from pg_automl.data.kinds.base import TrainingRows
from pg_automl.data.kinds.image import Image
from pg_automl.data.kinds.pretrained import SIDES, Extracted, Extraction, Pretrained
from pg_automl.data.probe import seeded_sample
from pg_automl.data.shards import SelectedRows
from pg_automl.data.spool import Spool
from pg_automl.data.values.outcomes import Outcomes
from pg_automl.models.pretrained.backbone import Backbone

_LEAST_ROWS = 50
"""So many are computed whatever the budget."""
_SAMPLE_ROWS = 100
"""Their pixels show the range of an image that is an array."""
_BLOCK_ROWS = 4096
"""Read or copied at once."""


@dataclass(frozen=True)
class Backbones:
    """Those of a fit, and the seconds that they may take."""

    by_name: Mapping[str, Backbone] = field(default_factory=dict)
    seconds: float = math.inf


class Extractor:
    """Puts features in the place of each column that a backbone reads."""

    def __init__(
        self, spool: Spool, how: Preparation, backbones: Backbones, rows: SelectedRows
    ) -> None:
        self._spool = spool
        self._most_rows = how.pretrained_rows
        self.deadline = time.monotonic() + backbones.seconds
        self.kinds = _kinds(spool, how, backbones, rows.index)
        self.sources = {slot: spool.columns[slot] for slot in self.kinds}
        self.seconds = 0.0
        """That the first extraction took."""

    def extract(
        self, rows: SelectedRows, strata: np.ndarray, seed: int, notices: list[Notice]
    ) -> SelectedRows:
        """Return the rows that there was time for: a sample, with the `strata` in proportion."""
        order = _in_proportion(strata, np.random.default_rng(seed))[: self._most_rows]
        started = time.monotonic()
        columns, done = self.columns(self.kinds, rows.index[order], self.deadline)
        self._spool.columns |= columns
        self.seconds = time.monotonic() - started
        if done < len(rows.index):
            text = (
                f"skipped {len(rows.index) - done:,} of the {len(rows.index):,} rows, since "
                "max_seconds left no time for their pretrained features"
            )
            notices.append(Notice(text, warning=True, left_out=True))
        return rows.at(np.sort(order[:done]))

    def columns(
        self, kinds: Mapping[str, Pretrained], index: np.ndarray, deadline: float = math.inf
    ) -> tuple[dict[str, Extracted], int]:
        """Return those rows' features by slot, and how many of the rows there was time for."""
        stores = {s: _Store(self._spool, f"{s} {k.extraction.digest}") for s, k in kinds.items()}
        streams = [kind.features(values_of(self.sources[s], index)) for s, kind in kinds.items()]
        done = 0
        for row, *found in zip(index.tolist(), *streams, strict=True):
            self._spool.check()
            for store, features in zip(stores.values(), found, strict=True):
                store.add(row, features)
            done += 1
            if done >= _LEAST_ROWS and time.monotonic() > deadline:
                break
        return {slot: store.in_order(kinds[slot]) for slot, store in stores.items()}, done


class _Store:
    """One column's features on disk, in the order in which they were computed."""

    def __init__(self, spool: Spool, name: str) -> None:
        self._path = spool.folder / name
        self._disk = DiskArray(self._path.with_suffix(".unordered"), np.float32)
        self._places = np.full(spool.rows, -1)
        self._count = 0

    def add(self, row: int, features: np.ndarray | None) -> None:
        if features is not None:
            self._disk.append(features)
            self._places[row] = self._count
            self._count = self._count + 1

    def in_order(self, kind: Pretrained) -> Extracted:
        column = Extracted(kind, self._path)
        matrix: Any = np.empty((0, 0))
        if self._count:
            matrix = np.memmap(self._disk.path, np.float32, "r").reshape(self._count, -1)
        for start in range(0, len(self._places), _BLOCK_ROWS):
            places = self._places[start : start + _BLOCK_ROWS]
            shapes = [matrix.shape[1:] if place >= 0 else () for place in places.tolist()]
            column.append_flat(shapes, matrix[places[places >= 0]])
        return column


def _kinds(
    spool: Spool, how: Preparation, backbones: Backbones, index: np.ndarray
) -> dict[str, Pretrained]:
    """Return, by slot, the kind of each column that some backbone reads."""
    source = index[index < spool.rows - spool.validation_rows]
    mask = np.zeros(spool.rows, bool)
    mask[source] = True
    no_targets = Outcomes((), source, np.empty((len(source), 0)), None, source, source)
    rows = TrainingRows(spool, replace(how, family=None), mask, [], no_targets)
    features = {slot: c for slot, c in spool.columns.items() if slot.startswith("feature")}
    kinds: dict[str, Pretrained] = {}
    for name, backbone in backbones.by_name.items():
        is_text = backbone.type.modality == "text"
        base = Extraction(name, backbone.digest)
        reader = _for_text if is_text else _for_image
        read = {slot: reader(base, column, rows) for slot, column in features.items()}
        found = {slot: item for slot, item in read.items() if item}
        if not found:
            wanted = "free text" if is_text else "images"
            raise InvalidParameter(f"{name} reads {wanted}, and no feature holds any")
        kinds |= {slot: Pretrained(item, features[slot].column) for slot, item in found.items()}
    return kinds


def _input(column: Spooled, extraction: Extraction) -> Input:
    return Input(column.name, "pretrained", state=serial.dump(extraction))


def _for_text(base: Extraction, column: Spooled, rows: TrainingRows) -> Input | None:
    if not isinstance(column, Texts):
        return None
    if next((name for name in KINDS if kind_named(name).recognises(column, rows)), None) != "text":
        return None
    return _input(column, base)


def _for_image(base: Extraction, column: Spooled, rows: TrainingRows) -> Input | None:
    if isinstance(column, Blobs):
        blobs = picture.training_blobs(column, rows)
        if picture.why_no_pictures(blobs):
            return None
        opened = (picture.opened(column.name, blob, 1) for blob in picture.sample_of(blobs))
        longest = np.median([max(found[1]) for found in opened if found])
        return _input(column, replace(base, side=_side(longest)))
    if not isinstance(column, Arrays) or not Image.recognises(column, rows):
        return None
    shape = max(column.shapes)
    channels, height, width = Input(column.name, "image", shape).image_shape
    if channels not in (1, 3, 4):
        raise InvalidParameter(
            f'{base.name} reads 1 or 3 channels, and "{column.name}" has {channels}'
        )
    filled = rows.outcomes.rows[np.diff(column.offsets)[rows.outcomes.rows] > 0]
    sample = np.concatenate(list(values_of(column, seeded_sample(filled, _SAMPLE_ROWS))), axis=None)
    sample[np.isinf(sample)] = np.nan
    black, white = np.nanquantile(sample, [0.001, 0.999]).tolist()
    white = white if white > black else max(float(np.nanmax(sample)), black + 1e-6)
    found = replace(base, side=_side(max(height, width)), shape=shape, black=black, white=white)
    return _input(column, found)


def _side(longest: Any) -> int:
    return SIDES[0] if longest <= SIDES[0] else SIDES[1]


def values_of(column: Spooled, index: np.ndarray) -> Iterator[Any]:
    """Yield some rows' values: arrays singly, since they may be large, and texts in blocks."""
    if isinstance(column, Arrays):
        yield from (column.values(row, row + 1)[0] for row in index.tolist())
        return
    for start in range(0, len(index), _BLOCK_ROWS):
        yield from column.at(index[start : start + _BLOCK_ROWS])


def _in_proportion(strata: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Shuffle so that a row of each stratum comes first, and the rest at each one's own rate."""
    order = random.permutation(len(strata))
    _, members, sizes = np.unique(strata[order], return_inverse=True, return_counts=True)
    ranks = np.argsort(np.argsort(members, kind="stable")) - (np.cumsum(sizes) - sizes)[members]
    return order[np.argsort(ranks / sizes[members], kind="stable")]
