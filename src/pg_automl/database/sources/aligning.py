"""Putting a source's columns in the order of those that a model was trained on."""

from __future__ import annotations

from dataclasses import replace

from pg_automl.common.layout import Column, Layout


def aligned(layout: Layout, trained: Layout) -> Layout:
    """Match columns by name. Ordinary ones are then read as in training, whatever their types."""
    retyped = not (layout.packed or trained.packed)
    features = _in_order(layout.features, trained.features, retyped)
    targets = _in_order(layout.targets, trained.targets, retyped)
    readings = layout.readings
    if readings and trained.readings:
        channels = _in_order(readings.channels, trained.readings.channels, retyped)
        readings = replace(readings, channels=channels)
    return replace(layout, features=features, targets=targets, readings=readings)


def _in_order(
    columns: tuple[Column, ...], trained: tuple[Column, ...], retyped: bool
) -> tuple[Column, ...]:
    """Further columns come last. If one is missing, all stay as they are."""
    others = {column.name: column for column in columns}
    if not all(column.name in others for column in trained):
        return columns
    own = [others.pop(column.name) for column in trained]
    return (*(trained if retyped else own), *others.values())
