"""A fit's related features: many are tried on a sample, and the few that help are kept."""

from __future__ import annotations

import json
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace

from pg_automl.common.errors import InvalidParameter, counted
from pg_automl.common.layout import Column, Layout, Notice, distinct_names
from pg_automl.common.related import MOST_FEATURES, Join, Related, RelatedFeature
from pg_automl.database.interface import READING_SETTINGS, Database, Table, quote
from pg_automl.database.relation import Relation
from pg_automl.database.sources import packing
from pg_automl.database.sources.packing import TableSource
from pg_automl.database.sources.related import links, query, times
from pg_automl.database.sources.related.advice import advice
from pg_automl.database.sources.related.candidates import candidates, windows_of
from pg_automl.database.sources.related.listing import Listing
from pg_automl.database.sources.related.paths import FoundPath, PathFinder
from pg_automl.database.sources.related.profiles import PathProfile, profile
from pg_automl.database.sources.related.routes import Answers
from pg_automl.database.sources.related.sampling import ExampleSampler
from pg_automl.database.sources.related.scoring import Enriched, column_of, examples_in
from pg_automl.database.sources.related.tables import SOURCE, Tables, lasting_schema
from pg_automl.protocol.fitting import ScreenFeatures

_MOST_SAMPLED = 12_000
_FEWEST_SAMPLED = 1500
"""Examples. With fewer, chance would choose the features."""
_SAMPLE_SECONDS = 15
_SAMPLE_SHARE = 0.25
"""The sample is sized to take about so long, or this share of `max_seconds` if that is less."""
_WORK_PER_SECOND = 20_000_000
"""Related rows times the aggregates of them. It is counted, so that a seeded fit never varies."""
_ROW_WORK = 50
"""Joining and sorting a row takes as long as so many aggregates."""
_LEAST_ALLOWED_ROWS = 20_000_000
_ROWS_PER_ROW = 20
"""A path may read each row of its table so many times over all examples, or else the former."""
_MOST_COMPARED = 30
"""Times what is allowed. Beyond that, even finding the rows of a short window takes too long."""
_FEW_VALUES = 30
"""A key with no more values names a kind of thing, such as a region, and not an entity. So few
times teach nothing of the calendar."""


@dataclass(frozen=True)
class _Offer:
    """A path's candidates, and what they cost."""

    features: list[RelatedFeature]
    rows_each: float


class FeatureChooser:
    def __init__(self, db: Database, source: Relation, layout: Layout, listing: Listing) -> None:
        self._db = db
        self._source = source
        self._layout = layout
        self._tables = Tables(db)
        time = None
        if layout.time:
            time = times.clock_of(source.attribute(layout.time.name), "time_col")
        self._finder = PathFinder(self._tables, source.table, listing, self._answers(), time)
        self._paths = self._finder.find()
        self._offers: list[_Offer] = []
        if not self._paths and not self._finder.left_out:
            raise self._nothing_related()
        own = [link for link in self._finder.walk.links if link.child == SOURCE]
        parents = [
            Join(lasting_schema(k.parent), k.parent.name, "parent", 0, k.columns, k.parent_columns)
            for k in own
        ]
        stored = (lasting_schema(source.table), source.table.name)
        self._blank = Related((), time, db.setting("TimeZone"), tuple(parents), stored)
        starts = [join for found in self._paths for join in found.path.joins if join.start == 0]
        keys = {name: f"s.{quote(name)}" for join in starts for name in join.start_columns}
        whole = replace(examples_in(db, source, self._blank), keys=keys)
        self._sampler = ExampleSampler(db, source, layout, whole)

    def choose(self, request: ScreenFeatures, max_seconds: float | None) -> Layout:
        """Return the fit's layout with the features that help."""
        db = self._db
        with db.connect() as connection:  # first, so that an outage is told at once
            tried = self.candidates()
            if tried.related is None:
                db.notify("no related table has anything to learn from")
                return tried
            size = _sample_size(self._offers, tried.related, max_seconds)
            examples = self._sampler.labelled(size)
            sample = Enriched(self._source, tried.related, examples)
            if tried.validation:  # its rows are not sent, and none of the source's is held out
                request = replace(request, how=replace(request.how, validation_split=0.0))
            screened = replace(tried, validation=False, readings=None, chosen=False)
            packing.send(connection, TableSource(db, screened, sample))
            kept = tried.related.only(connection.call(request))
        total = counted(len(tried.related.features), "feature")
        tables = dict.fromkeys(feature.path.label for feature in tried.related.features)
        db.notify(f"tried {total} of {', '.join(tables)}; kept {len(kept.features)}")
        db.notify(*advice(self._tables, kept, self._paths))
        return self._with_features(kept.features)

    def candidates(self) -> Layout:
        """Return the fit's layout with every feature that is worth trying."""
        with self._db.settings(READING_SETTINGS):
            self._offers = list(filter(None, map(self._offer, self._paths)))
        left_out = [f"{name} ({why})" for name, why in self._finder.left_out.items()]
        if left_out:
            self._db.notify(Notice(f"left out of related: {', '.join(left_out)}", left_out=True))
        return self._with_features(_interleaved(self._offers)) if self._offers else self._layout

    def _with_features(self, features: Sequence[RelatedFeature]) -> Layout:
        layout = self._layout
        unused = [] if layout.chosen else list(filter(self._only_places, layout.features))
        own = [column for column in layout.features if column not in unused]
        names = distinct_names([*self._source.attributes, *(f.name for f in features)])
        names = names[len(self._source.attributes) :]
        features = [replace(f, name=name) for f, name in zip(features, names, strict=True)]
        if not (layout.time or layout.group or layout.ungrouped):
            layout = replace(layout, keys=(*layout.keys, *(k for k in unused if k.is_key)))
        related = replace(self._blank, features=tuple(features)) if features else None
        return replace(layout, features=(*own, *map(column_of, features)), related=related)

    def _only_places(self, column: Column) -> bool:
        """Tell whether a column says only whose example it is, or which of a few dates."""
        if self._layout.time and column.name == self._layout.time.name:
            return self._sampler.has_few(quote(column.name), _FEW_VALUES)
        is_key = column.name in self._sampler.whole.keys and column.kind != "time"
        return is_key and not self._sampler.has_few(quote(column.name), _FEW_VALUES)

    def _answers(self) -> Answers:
        """Find the tables that the targets are stored in, or computed from."""
        source = self._source
        layout = self._layout
        lineage = self._tables.lineage(source.table)
        answering = filter(None, (*layout.targets, layout.event))
        targets = [source.attribute(column.name) for column in answering]
        inputs = {origin for target in targets for origin in lineage.stored_inputs(target)}
        holders = {table for table, _ in inputs}
        if layout.time:  # or they are events, of which those before the example are fair
            holders &= {t for t, _ in lineage.stored_inputs(source.attribute(layout.time.name))}
        holders |= {origin[0] for origin in map(lineage.stored_in, targets) if origin}
        known: dict[Table, set[str]] = {table: set() for table in holders}
        for column in layout.features:
            origin = lineage.stored_in(source.attribute(column.name))
            if origin and origin[0] in known:
                known[origin[0]].add(origin[1])
        time = layout.time.name if layout.time else None
        return Answers(tuple(target.name for target in targets), time, known, frozenset(inputs))

    def _offer(self, found: FoundPath) -> _Offer | None:
        seen = profile(self._db, self._blank, found, self._sampler.keys_only)
        if seen is None:
            self._finder.left_out.setdefault(found.path.label, "hardly any example has rows in it")
            return None
        numeric_time = bool(self._blank.time and self._blank.time.reading == "number")
        longest, share = self._affordable(found, seen, numeric_time)
        if not share:
            self._finder.left_out[found.path.label] = "too many rows for each example"
            return None
        features = candidates(found.path, seen, numeric_time, longest)
        return _Offer(features, seen.rows_each * share) if features else None

    def _affordable(
        self, found: FoundPath, seen: PathProfile, numeric_time: bool
    ) -> tuple[float | None, float]:
        """Return the longest window that keeps the work linear, and its share of the rows."""
        if self._sampler.count * seen.rows_each <= _LEAST_ALLOWED_ROWS or not found.path.has_many:
            return None, 1
        groups = self._db.value(query.groups_query(self._blank, self._sampler.whole, found.path))
        work = groups * seen.rows_each
        children = [Table(j.schema, j.table) for j in found.path.joins if j.role == "child"]
        allowed = max(_ROWS_PER_ROW * max(map(self._estimated_rows, children)), _LEAST_ALLOWED_ROWS)
        if work <= allowed:
            return None, 1
        windows = [(w, s) for w, s in windows_of(seen, numeric_time) if work * s <= allowed]
        if not windows or work > _MOST_COMPARED * allowed:
            return None, 0
        self._finder.left_out[f"older rows of {found.path.label}"] = "too many for each example"
        return windows[-1]

    def _estimated_rows(self, table: Table) -> float:
        plan = json.loads(self._db.value(f"EXPLAIN (FORMAT JSON) SELECT FROM {table}"))
        return float(plan[0]["Plan"]["Plan Rows"])

    def _nothing_related(self) -> InvalidParameter:
        source = self._source.table
        entries = links.likely_entries(self._tables, source) or ["orders(customer_id = id)"]
        return InvalidParameter(
            f"no foreign key leads from {self._tables.name(source)} to a table to learn from",
            f"List the tables with their joins, as in {links.related_argument(entries)}.",
        )


def _interleaved(offers: list[_Offer]) -> list[RelatedFeature]:
    """Take from each path in turn, so that one wide table does not crowd the others out.

    A path gets half as many for each join that it has beyond the first.
    """
    turns = [
        (place * 2 ** sum(j.role != "clock" for j in feature.path.joins), feature)
        for offer in offers
        for place, feature in enumerate(offer.features)
    ]
    turns.sort(key=operator.itemgetter(0))
    taken = {feature for _, feature in turns[:MOST_FEATURES]}
    return [feature for offer in offers for feature in offer.features if feature in taken]


def _sample_size(offers: list[_Offer], tried: Related, max_seconds: float | None) -> int:
    seconds = min(_SAMPLE_SECONDS, _SAMPLE_SHARE * (max_seconds or math.inf))
    paths = [feature.path for feature in tried.features]
    work = sum(o.rows_each * (paths.count(o.features[0].path) + _ROW_WORK) for o in offers)
    return int(min(max(seconds * _WORK_PER_SECOND / work, _FEWEST_SAMPLED), _MOST_SAMPLED))
