"""From arguments to a `Layout`: which column plays which role."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

from pg_automl.common.errors import InvalidParameter, WrongType, counted
from pg_automl.common.layout import Column, Layout, Notice, Readings
from pg_automl.database.interface import Database
from pg_automl.database.names import display, identifiers
from pg_automl.database.relation import Attribute, Relation
from pg_automl.database.sources.lineage import Lineage
from pg_automl.database.sources.pictures import holds_other_bytes
from pg_automl.database.sources.zone import session_zone
from pg_automl.tasks.task import Task

_NUMERIC = ("number", "integer")


@dataclass(frozen=True)
class SignalArguments:
    signal_table: str | None = None
    signal_key: str | None = None
    signal_order: str | None = None
    signal_channels: str | None = None


@dataclass(frozen=True)
class RoleArguments(SignalArguments):
    target: str | None = None
    features: str | None = None
    exclude: str | None = None
    id_col: str | None = None
    group_col: str | None = None
    weight_col: str | None = None


def training_layout(
    db: Database, source: Relation, given: RoleArguments, task: Task, event_col: str | None = None
) -> tuple[Layout, Relation | None]:
    """The layout, and the table of readings if there is one."""
    targets = source.listed("target", given.target)
    if not targets and task.predicts_targets:
        raise InvalidParameter("target is required", "Name the column to predict: target => '...'.")
    id_ = source.listed("id_col", given.id_col)
    never_features = id_
    lineage = Lineage(db, source)
    if not id_:
        id_ = _default_id(source, lineage, given)
        # The columns of a compound key, such as a shop and a day, also describe their row.
        never_features = [a for a in source.attributes.values() if a.name == "id"]
        never_features = id_ if len(id_) == 1 else never_features
        id_ = [] if set(id_) & set(targets) else id_
    group = source.single("group_col", given.group_col)
    weight = source.single("weight_col", given.weight_col)
    if weight:
        require_kind(weight, "weight_col", _NUMERIC, "a number")
    event = source.single("event_col", event_col)
    if event:
        require_kind(event, "event_col", ("boolean", *_NUMERIC), "a boolean")
    if event in targets:
        raise InvalidParameter("event_col and target must name different columns")
    outcomes = [*targets, event] if event else targets
    excluded = source.listed("exclude", given.exclude)
    if given.features is None:
        taken = {*outcomes, *excluded, *never_features, group, weight}
        features = _default_features(db, source, lineage, outcomes, taken)
    else:
        features = [a for a in source.listed("features", given.features) if a not in excluded]
    for feature in features:
        if feature in outcomes:
            raise InvalidParameter(f'"{feature.name}" is both a feature and a target')
        if feature.kind is None:
            raise WrongType(
                f'feature "{feature.name}" has type {feature.type}, which cannot be learnt from',
                "Cast or unpack it in a view.",
            )
    readings, signals = find_readings(db, given, id_, None)
    columns = [replace(a.column, foreign_key=lineage.is_foreign_key(a)) for a in features]
    instants = any(c.is_string or c.is_json or c.base == "timestamptz" for c in columns)
    layout = Layout(
        tuple(columns),
        tuple(_target(target, task) for target in targets),
        key_of(id_),
        _identifying(group) if group else None,
        weight.column if weight else None,
        readings,
        chosen=given.features is not None,
        zone=session_zone(db) if instants else None,
        ungrouped=given.group_col is not None and not group,
        event=replace(event.column, kind="boolean") if event else None,
    )
    if given.group_col is None:
        taken = {*features, *outcomes, weight, *(id_ if len(id_) == 1 else ())}
        layout = replace(layout, keys=_other_keys(source, lineage, taken))
    return layout, signals


def _other_keys(
    source: Relation, lineage: Lineage, taken: set[Attribute | None]
) -> tuple[Column, ...]:
    """List the keys that are no features. A model may know a customer by other columns too."""
    columns = [
        replace(_identifying(attribute), foreign_key=lineage.is_foreign_key(attribute))
        for attribute in source.attributes.values()
        if attribute not in taken and attribute.readable and not lineage.is_row_id(attribute)
        if attribute.kind in (*_NUMERIC, "text") or attribute.base == "uuid"
    ]
    return tuple(column for column in columns if column.is_key)


def prediction_layout(
    db: Database, source: Relation, trained: Layout, id_col: str | None, given: SignalArguments
) -> tuple[Layout, Relation | None]:
    """The model's own columns, found again by name. Targets and weights are left to the caller."""
    id_ = source.listed("id_col", id_col)
    # With readings, any other key would find those of other rows.
    if not id_ and trained.id and (trained.readings or source.has(*trained.id.names)):
        id_ = list(map(source.attribute, trained.id.names))
    id_ = id_ or _default_id(source, Lineage(db, source), given)
    if given.signal_table and not trained.readings:
        raise InvalidParameter("the model was not trained with a signal_table")
    if trained.readings and not given.signal_table:
        given = replace(given, signal_table=trained.readings.table)
    readings, signals = find_readings(db, given, id_, trained.readings)
    if signals and trained.readings and given.signal_table is trained.readings.table:
        db.notify(f"reading signals from {display(db, signals.table)}, as in training")
    return Layout(trained.features, id=key_of(id_), readings=readings), signals


def find_readings(
    db: Database, given: SignalArguments, id_: list[Attribute], trained: Readings | None
) -> tuple[Readings | None, Relation | None]:
    if given.signal_table is None:
        for argument in ("signal_key", "signal_order", "signal_channels"):
            if getattr(given, argument) is not None:
                raise InvalidParameter(f"{argument} is given, but signal_table is not")
        return None, None
    table = Relation.named(db, given.signal_table)
    if not id_:
        raise InvalidParameter(
            "signal_table needs id_col", "Name the column that signal_key refers to."
        )
    key = table.listed("signal_key", given.signal_key)
    order = table.single("signal_order", given.signal_order)
    if trained:
        key = key or list(map(table.attribute, trained.key.names))
        order = order or table.attribute(trained.order.name)
    ids = ", ".join(f'"{attribute.name}"' for attribute in id_)
    if not key or order is None:
        raise InvalidParameter(
            f"signal_table needs {'signal_order' if key else 'signal_key'}",
            f"signal_key refers to {ids}, and signal_order orders the readings.",
        )
    if len(key) != len(id_):
        raise InvalidParameter(
            f"signal_key has {counted(len(key), 'column')}, and the id has {len(id_)}",
            f"List a column for each of {ids}, in that order.",
        )
    require_kind(order, "signal_order", (*_NUMERIC, "time"), "a number or a time")
    if trained:
        channels = [table.attribute(channel.name) for channel in trained.channels]
    elif given.signal_channels is not None:
        channels = table.listed("signal_channels", given.signal_channels)
    else:
        lineage = Lineage(db, table)
        others = [a for a in table.attributes.values() if a not in (*key, order)]
        others = [attribute for attribute in others if not lineage.is_row_id(attribute)]
        channels = [attribute for attribute in others if attribute.kind in _NUMERIC]
    if not channels:
        raise InvalidParameter(f'"{table.table.name}" has no numeric column to use as a channel')
    for channel in channels:
        require_kind(channel, "channel", (*_NUMERIC, "boolean"), "a number")
    columns = tuple(channel.column for channel in channels)
    stored = table.table
    if re.fullmatch(r"pg_temp_\d+", stored.schema):  # its number differs in each connection
        stored = replace(stored, schema="pg_temp")
    referring = _compound([attribute.column for attribute in key])
    return Readings(str(stored), referring, order.column, columns), table


def require_kind(attribute: Attribute, role: str, kinds: tuple[str, ...], wanted: str) -> None:
    if attribute.kind not in kinds:
        raise WrongType(f'{role} "{attribute.name}" must be {wanted}, not {attribute.type}')


def _default_features(
    db: Database,
    source: Relation,
    lineage: Lineage,
    targets: list[Attribute],
    taken: set[Attribute | None],
) -> list[Attribute]:
    if not any(attribute.readable for attribute in source.attributes.values()):
        db.query(f"SELECT FROM {source.table}")  # for PostgreSQL's own refusal
    features = []
    left_out = []
    for attribute in source.attributes.values():
        if attribute in taken:
            continue
        reason = _why_unusable(db, source, attribute) or _why_unfair(lineage, attribute, targets)
        if reason:
            left_out.append(f"{attribute.name} ({reason})")
        else:
            features.append(attribute)
    if left_out:
        db.notify(Notice(f"left out: {', '.join(left_out)}", left_out=True))
    for target in targets:
        _warn_if_determined(db, lineage, target, features)
    return features


def _why_unusable(db: Database, source: Relation, attribute: Attribute) -> str | None:
    if not attribute.readable:
        return "no privilege"
    if holds_other_bytes(db, source, attribute):
        return "no PNG or JPEG"
    return None if attribute.kind else f"type {attribute.type}"


def _why_unfair(lineage: Lineage, attribute: Attribute, targets: list[Attribute]) -> str | None:
    """Say why a model that learnt from the column would look better than it is."""
    if lineage.is_row_id(attribute):
        return "a key"
    for target in targets:
        if lineage.is_computed_from(attribute, target):
            return f"computed from {target.name}"
        inputs = lineage.generated_from(target)
        if len(inputs) != 1 or not lineage.is_computed_from(attribute, inputs[0]):
            continue
        has_other_parts = inputs[0].kind in ("document", "array")  # and those are fair to learn
        if not has_other_parts or lineage.is_computed_from(inputs[0], attribute):
            return f"{target.name} is generated from {inputs[0].name}"
    return None


def _warn_if_determined(
    db: Database, lineage: Lineage, target: Attribute, features: list[Attribute]
) -> None:
    """Of a delay's two dates, only the user knows which one comes too late to predict from."""
    inputs = lineage.generated_from(target)
    if inputs and set(inputs) <= set(features):
        names = ", ".join(f'"{name}"' for name in sorted(column.name for column in inputs))
        text = (
            f'target "{target.name}" is generated from the features {names}; '
            "exclude those that are not known when you predict"
        )
        db.notify(Notice(text, warning=True))


def _default_id(source: Relation, lineage: Lineage, given: SignalArguments) -> list[Attribute]:
    """Return the primary key, or else a column called id, or else a serial column."""
    key = lineage.primary_key
    row_ids = [a for a in source.attributes.values() if lineage.is_row_id(a)]
    if source.has("id"):
        row_ids = [source.attribute("id")]
    # A signal_key of one column cannot refer to a compound key.
    single = given.signal_key and len(identifiers("signal_key", given.signal_key, ",")) == 1
    if row_ids and (not key or (len(key) > 1 and single)):
        key = row_ids[:1]
    return key if all(attribute.readable for attribute in key) else []


def key_of(attributes: list[Attribute]) -> Column | None:
    return _compound(list(map(_identifying, attributes))) if attributes else None


def _compound(parts: list[Column]) -> Column:
    if len(parts) == 1:
        return parts[0]
    return Column(", ".join(part.name for part in parts), "text", parts=tuple(parts))


def _identifying(attribute: Attribute) -> Column:
    return replace(attribute.column, kind="integer" if attribute.kind == "integer" else "text")


def _target(attribute: Attribute, task: Task) -> Column:
    """A class travels as its text, unless it is a whole number."""
    if task.target_kind == "number":
        require_kind(attribute, "target", (*_NUMERIC, "array", "text"), "numeric for a regression")
    if attribute.kind == "array" and task.target_kind == "class":
        raise WrongType(f'target "{attribute.name}" is an array, and cannot be a class')
    if attribute.kind == "time" and task.target_kind != "class":
        raise WrongType(
            f'target "{attribute.name}" is a time',
            "Turn it into a number in a view, or pass task => 'classification'.",
        )
    if attribute.kind in ("array", "number") and task.target_kind != "class":
        return attribute.column
    return _identifying(attribute)
