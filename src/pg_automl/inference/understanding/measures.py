"""The numbers and codes by which rows are compared with the training rows."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pg_automl.data.encoder import Encoder, Input
from pg_automl.data.words.bag import Bag
from pg_automl.inference.understanding.features import FIELDS, EncodedRows, FeatureMap, spans

_MOST_PARTS = 8
"""A longer array is measured by mixtures of its numbers, so that a model stores little of it."""
_MIXTURES = 4
"""With the mean and the standard deviation, these show a change of level, slope or shape."""
_LARGEST = 1e150
"""This stands for infinity, and its square does not overflow."""
_PART_NAMES = {"image": "pixels", "picture": "pixels", "pretrained": "pretrained features"}


class Measure(NamedTuple):
    """One number or code for each row, which says something of a feature."""

    feature: str
    label: str
    """The feature, or the key within it."""
    subject: str
    """What a sentence about it is about, where that is not simply the column."""
    values: np.ndarray
    item: Input | None = None
    """The input, where the values are its own."""
    states: tuple[str, ...] = ()
    """What 0 and 1 mean, where they are its only values."""
    unit: float = 0.0
    """A change of less than this is never far, however steady the training rows were."""

    @property
    def is_category(self) -> bool:
        return self.values.dtype.kind != "f"


def measures_of(encoder: Encoder, rows: EncodedRows) -> list[Measure]:
    """Return the same measures in the same order for any rows of one encoder."""
    found: list[Measure] = []
    with np.errstate(over="ignore", invalid="ignore"):
        for field in FIELDS:
            for item, span in spans(encoder, field):
                found += _of_input(item, rows[field][:, span])
    if encoder.signal:
        levels = _bounded(rows["mean"]) + (encoder.signal.origin or 0)
        spreads = _bounded(rows["spread"])
        names = FeatureMap(encoder).names[-len(encoder.signal.channels) :]
        for at, (name, unit) in enumerate(zip(names, encoder.signal.scale, strict=True)):
            found.append(Measure(name, name, "its mean", levels[:, at], unit=unit))
            found.append(Measure(name, name, "its standard deviation", spreads[:, at], unit=unit))
    return found


def _bounded(values: np.ndarray) -> np.ndarray:
    return values.astype(np.float64).clip(-_LARGEST, _LARGEST)


def _of_input(item: Input, values: np.ndarray) -> Iterator[Measure]:
    subject = "" if item.label == item.name else item.label
    if item.field == "codes":
        yield Measure(item.name, item.label, subject, values[:, 0], item)
    elif item.kind in ("text", "tags"):
        yield from _of_terms(item, f"{subject}'s" if subject else "its", _bounded(values))
    elif item.size == 1:
        states = ("false", "true") if item.kind == "boolean" else ()
        yield Measure(item.name, item.label, subject, _bounded(values)[:, 0], item, states)
    else:
        whole = _PART_NAMES.get(item.kind, "numbers")
        for part, numbers in _parts(item, _bounded(values)):
            yield Measure(item.name, item.label, f"{part} of its {whole}", numbers)


def _of_terms(item: Input, owner: str, values: np.ndarray) -> Iterator[Measure]:
    """Measure free text or tags.

    What was learnt from the training rows makes those differ from all others, in their topics and
    in their scores' size. So only the scores' signs are compared.
    """

    def measure(subject: str, numbers: np.ndarray, states: tuple[str, ...] = ()) -> Measure:
        return Measure(item.name, item.label, f"{owner} {subject}", numbers, states=states)

    if item.kind == "text":
        yield measure("length", np.exp(values[:, 0]).round())
    else:
        yield measure("number of tags", np.expm1(values[:, 0]).round())
    for at, tag in enumerate(item.categories, start=1):
        yield measure(f'tag "{tag}"', values[:, at], ("absent", "present"))
    count = Bag.scores_in(item.state["bag"]) if "bag" in item.state else 0
    for at, scores in enumerate(values[:, 1 + len(item.categories) :].T[:count], start=1):
        subject = f"words' score for output {at}" if count > 1 else "words' score"
        yield measure(subject, np.heaviside(scores, 0), ("low", "high"))


def _parts(item: Input, values: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each number of a short array, or else some fixed mixtures of them, with its name."""
    if item.size <= _MOST_PARTS:
        yield from ((f"part {at + 1}", values[:, at]) for at in range(item.size))
        return
    if len(item.scale) == item.size:
        values = (values - item.center) / item.scale
    missing = np.where(np.isnan(values).all(1), np.nan, 0)
    values = np.nan_to_num(values)
    yield "the mean", values.mean(1) + missing
    yield "the standard deviation", values.std(1) + missing
    angles = np.pi * (np.arange(item.size) + 0.5) / item.size
    for wave in range(1, _MIXTURES + 1):
        yield f"mixture {wave}", (values * np.cos(wave * angles)).mean(1) + missing
