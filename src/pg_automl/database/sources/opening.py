"""From a fit's arguments to its rows: an ordinary table, a packed one, or a snapshot."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

from pg_automl.common.errors import InvalidParameter, shown
from pg_automl.common.families import KERAS
from pg_automl.common.layout import Layout, Notice, Preparation
from pg_automl.database.interface import Database
from pg_automl.database.relation import Relation
from pg_automl.database.sources.aligning import aligned
from pg_automl.database.sources.packed import PackedRows, PackedTable
from pg_automl.database.sources.packing import Source, TableSource
from pg_automl.database.sources.related.choosing import FeatureChooser
from pg_automl.database.sources.related.horizon import outcome_gap
from pg_automl.database.sources.related.listing import own_exclusions, read_listing
from pg_automl.database.sources.related.scoring import enriched
from pg_automl.database.sources.roles import RoleArguments, training_layout
from pg_automl.database.sources.snapshot import Snapshot
from pg_automl.database.sources.time_columns import with_time
from pg_automl.hyperparameters.config import Architecture
from pg_automl.hyperparameters.parameters import Parameter
from pg_automl.protocol.fitting import ScreenFeatures
from pg_automl.tasks import task_named, task_of_fit
from pg_automl.tasks.task import Task, TaskArguments, event_mismatch

_COUNT = Parameter(int, low=1)


@dataclass(frozen=True)
class DataArguments(RoleArguments, TaskArguments):
    source_table: str | None = None
    validation_table: str | None = None
    validation_split: float | None = None
    task: str | None = None
    family: str | None = None
    pretrained: str | None = None
    monotone: Any = None
    related: str | None = None


@dataclass(frozen=True)
class SearchDefaults:
    """What a search of some data does, where the call does not say."""

    keep_models: int | None = 10
    """None keeps every one."""
    family_search: bool = True
    """The family chooses the budget, folds and ensemble. Otherwise the method's defaults hold."""


_PACKED_DEFAULTS = SearchDefaults(keep_models=None, family_search=False)
"""Whoever packs rows is working step by step, and gets only the steps that they ask for."""


@dataclass(frozen=True)
class TrainingData:
    source: Source
    preparation: Preparation
    defaults: SearchDefaults = SearchDefaults()


def open_source(
    db: Database,
    given: DataArguments,
    architectures: Sequence[Architecture] = (),
    trained: Layout | None = None,
    seed: int = 0,
    folds: int = 1,
    max_seconds: float | None = None,
) -> TrainingData:
    """`trained` is the layout of a model whose training goes on.

    The last three are the fit's. They say which rows choose features of related tables.
    """
    if architectures:
        if given.family is not None:
            raise InvalidParameter("give model_arch_table or family, not both")
        # One encoding serves them all, and Keras weights allow only their own.
        families = [architecture.family for architecture in architectures]
        given = replace(given, family=KERAS if KERAS in families else families[0])
    relation = Relation.named(db, given.source_table)
    task = task_of_fit(given.task, given.family and given.family.lower(), bool(given.event_col))
    task.check_arguments(given)
    if given.event_col and not task.takes_events:
        raise event_mismatch()
    how = _preparation(given, task)
    if PackedTable.recognises(db, relation):
        _refuse_with_packed(given, relation, "task")
        held = None
        if given.validation_table is not None:
            held = PackedTable(db, Relation.named(db, given.validation_table))
        share = None if held else how.validation_split or 0.0
        packed = PackedTable(db, relation)
        if trained:
            packed.layout = aligned(packed.layout, trained)
        rows = PackedRows(db, packed, held)
        return TrainingData(rows, replace(how, validation_split=share), _PACKED_DEFAULTS)
    if Snapshot.recognises(db, relation):
        _refuse_with_packed(given, relation, "validation_table")
        snapshot = Snapshot(db, relation.table)
        if task.derives_rows or task_named(snapshot.preparation.task).derives_rows:
            _refuse_with_packed(given, relation, "task")
        changes = {name: value for name, value in vars(how).items() if value is not None}
        defaults = _PACKED_DEFAULTS if snapshot.layout.packed else SearchDefaults()
        return TrainingData(snapshot, replace(snapshot.preparation, **changes), defaults)
    listing = None
    if given.related is not None:
        listing = read_listing(db, given.related, given.exclude)
        given = replace(given, exclude=own_exclusions(given.exclude))
    layout, signals = training_layout(db, relation, given, task, given.event_col)
    layout, how = with_time(db, relation, task, given, layout, how)
    notices: list[Notice] = []
    layout = task.roles(layout, how, notices)
    db.notify(*notices)
    if layout.time or task.derives_rows:  # the time or the task decides what is held out
        layout = replace(layout, keys=())
    if trained:
        layout = aligned(layout, trained)
    if layout.time and not task.derives_rows:
        how = replace(how, outcome_gap=outcome_gap(db, relation, layout.time))
    validation = None
    if given.validation_table is not None:
        validation = Relation.named(db, given.validation_table)
        layout = replace(layout, validation=True, group=None, keys=())
        if layout.id and not layout.readings and not validation.has(*layout.id.names):
            layout = replace(layout, id=None)
    if listing:
        _require_plain_rows(task, layout, how)
        chooser = FeatureChooser(db, relation, layout, listing)
        layout = chooser.choose(ScreenFeatures(how, seed, folds), max_seconds)
    if layout.related:
        relation = enriched(db, relation, layout.related)
        validation = validation and enriched(db, validation, layout.related)
    return TrainingData(TableSource(db, layout, relation, validation, signals), how)


def _require_plain_rows(task: Task, layout: Layout, how: Preparation) -> None:
    if task.derives_rows or not task.predicts_targets:
        raise InvalidParameter(
            f"related cannot be given with task => '{task.name}'",
            "It is for classes, numbers and lifetimes.",
        )
    if task.is_stream(layout, how):
        raise InvalidParameter(
            "related cannot be given for a stream",
            "Leave series_col and window_size out: the keys say whose rows are whose.",
        )


def _refuse_with_packed(given: DataArguments, relation: Relation, other: str) -> None:
    roles = [field.name for field in fields(RoleArguments)]
    of_streams = ("time_col", "series_col", "horizon", "time_step", "missing_steps", "holidays")
    for name in (*roles, "related", *of_streams, "event_col", other):
        if getattr(given, name) is not None:
            raise InvalidParameter(
                f'{name} cannot be given with "{relation.table.name}"',
                "Packed data keeps the columns and the roles that it was made with.",
            )


def _preparation(given: DataArguments, task: Task) -> Preparation:
    family = given.family and given.family.lower()
    share = Parameter(float, low=0, high=0.99).check("validation_split", given.validation_split)
    if share is not None and given.validation_table is not None:
        raise InvalidParameter("give validation_table or validation_split, not both")
    size = _COUNT.check("window_size", given.window_size)
    step = _COUNT.check("window_step", given.window_step)
    return Preparation(
        task.name,
        family,
        share,
        size,
        step,
        pretrained=given.pretrained,
        monotone=_directions(given.monotone, task),
    )


def _directions(given: Any, task: Task) -> dict[str, int] | None:
    """Read the argument `monotone`. A 0 asks for nothing, as it does of LightGBM."""
    if given is None:
        return None
    example = 'For example: {"debt": 1, "income": -1}.'
    if task.derives_rows or not task.predicts_targets:
        raise InvalidParameter(f"task '{task.name}' takes no monotone")
    if not isinstance(given, dict):
        raise InvalidParameter(f"monotone must be a JSON object, not {shown(given)}", example)
    for name, direction in given.items():
        if isinstance(direction, bool) or direction not in (1, 0, -1):
            raise InvalidParameter(
                f"monotone gives {shown(name)} {shown(direction)}, where it takes 1 or -1", example
            )
    return {name: int(direction) for name, direction in given.items() if direction} or None
