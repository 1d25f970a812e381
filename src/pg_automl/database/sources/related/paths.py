"""From routes to paths: each with its times, its label and the columns that it may read."""

from __future__ import annotations

import itertools
from collections import Counter
from dataclasses import dataclass, replace

from pg_automl.common.errors import InvalidParameter, WrongType
from pg_automl.common.related import Join, JoinPath, Operand
from pg_automl.database.interface import Table
from pg_automl.database.relation import Attribute
from pg_automl.database.sources.related import times
from pg_automl.database.sources.related.links import related_argument
from pg_automl.database.sources.related.listing import Listing
from pg_automl.database.sources.related.routes import MOST_JOINS, Answers, Hop, Route, Walk
from pg_automl.database.sources.related.tables import Tables, lasting_schema, spelt

_MOST_PATHS = 40
"""Each costs a query. The nearest are kept."""


@dataclass(frozen=True)
class FoundPath:
    path: JoinPath
    table: Table
    """That of its end."""
    columns: tuple[Attribute, ...]
    """Those that features may be made of."""
    keys: frozenset[str]
    """Those of them that name rows of other tables."""


class _Unreadable(Exception):
    """A row's time is where the caller may not read it."""


class PathFinder:
    def __init__(
        self,
        tables: Tables,
        source: Table,
        listing: Listing,
        answers: Answers,
        time: Operand | None,
    ) -> None:
        self._tables = tables
        self._source = source
        self._listing = listing
        self._answers = answers
        self._time = time
        self._doubts: dict[Table, list[Attribute]] = {}
        """The tables that have several times, none of which the caller has chosen."""
        self.walk = Walk(tables, source, listing, answers)
        self.left_out: dict[str, str] = {}
        """Tables and columns, each with the reason."""

    def find(self) -> list[FoundPath]:
        kept: list[tuple[Route, tuple[Join, ...]]] = []
        for route in self.walk.routes():
            table = route[-1].table
            if all(hop.up for hop in route) and not self._columns(route):
                continue
            if len(kept) == _MOST_PATHS:
                if all(other[-1].table != table for other, _ in kept):
                    self.walk.skipped.setdefault(table, f"{_MOST_PATHS} tables are nearer")
                continue
            try:
                joins = self._joins(route)
            except _Unreadable:
                self.walk.skipped.setdefault(table, "no privilege on its time")
                continue
            if self._counts_answers(route, JoinPath("", joins)):
                self.walk.skipped.setdefault(table, "the target is computed from it")
            else:
                kept.append((route, joins))
        self._settle_doubts()
        skipped = self.walk.skipped.items()
        self.left_out |= {self._tables.name(table): why for table, why in skipped if why}
        labels = _labels([route for route, _ in kept])
        found = []
        for label, (route, joins) in zip(labels, kept, strict=True):
            table = route[-1].table
            columns = self._columns(route)
            found.append(FoundPath(JoinPath(label, joins), table, columns, self._keys_of(table)))
        return found

    def _counts_answers(self, route: Route, path: JoinPath) -> bool:
        """Tell whether it reads every row of a child whose mere presence may be the target."""
        tables = {table for table, _ in self._answers.inputs} - self._answers.known.keys()
        return not path.is_timed and any(not hop.up and hop.table in tables for hop in route)

    def _joins(self, route: Route) -> tuple[Join, ...]:
        joins: list[Join] = []
        start = 0
        for place, hop in enumerate(route):
            join = _join(hop, start)
            among_children = any(each.role == "child" for each in joins)
            if hop.up:
                joins.append(replace(join, times=self._parent_times(hop.table, among_children)))
                start = len(joins)
                continue
            if joins and not among_children and _is_passed_through(joins[-1], join):
                join = _skipping(joins.pop(), join)
            is_timed = any(each.times for each in joins)
            own = self._child_time(hop.table)
            start = len(joins) + 1
            clocks = [] if own else self._clocks(hop.table, start, route[: place + 1])
            if not (own or clocks or is_timed or self._is_timeless(hop.table)):
                own = self._chosen(hop.table, times.lesser_times)
            joins += [replace(join, times=own), *clocks]
        return tuple(joins)

    def _clocks(self, table: Table, place: int, route: Route) -> list[Join]:
        """Join the other parents of a table with no time. No row is older than its parents.

        The table is the last of its path so far, at `place`.
        """
        risen = len(list(itertools.takewhile(lambda hop: hop.up, reversed(route))))
        if self._is_timeless(table) or risen == MOST_JOINS:
            return []
        found: list[Join] = []
        for link in self.walk.parents_of(table):
            if any(hop.link == link for hop in route) or link.parent == table:
                continue
            tables = self._tables
            if not (
                tables.may_read(table, link.columns)
                and tables.may_read(link.parent, link.parent_columns)
            ):
                if tables.has_dates(link.parent):
                    raise _Unreadable
                continue
            hop = Hop(link, up=True)
            own = self._own_time(link.parent)
            here = place + len(found) + 1
            further = [] if own else self._clocks(link.parent, here, (*route, hop))
            if own or further:
                found += [replace(_join(hop, place), role="clock", times=own), *further]
        return found

    def _child_time(self, table: Table) -> tuple[Operand, ...]:
        """A child may be far younger than its parents, so any time of its own comes first."""
        own = self._own_time(table)
        if own or self._is_timeless(table):
            return own
        self._refuse_disguised_time(table)
        dated = self._time and self._time.reading != "number"
        return self._chosen(table, times.change_times) if dated else ()

    def _own_time(self, table: Table) -> tuple[Operand, ...]:
        named = self._named_time(table)
        if named or self._is_timeless(table):
            return named
        relation = self._tables.relation(table)
        time = self._time
        is_shared = table in self._answers.known or (time and time.reading == "number")
        if time and is_shared and relation.has(time.column):
            return (self._checked(table, relation.attribute(time.column)),)
        return self._chosen(table, times.event_times)

    def _parent_times(self, table: Table, among_children: bool) -> tuple[Operand, ...]:
        """An example's own parents are read whatever their dates, which may lie ahead by design."""
        named = self._named_time(table)
        dated = self._time and self._time.reading != "number"
        if named or self._is_timeless(table) or not (among_children and dated):
            return named
        return tuple(self._checked(table, a) for a in times.event_times(self._tables, table))

    def _named_time(self, table: Table) -> tuple[Operand, ...]:
        names = [entry.time for entry in self._listing.of(table) if entry.time][:1]
        return tuple(self._checked(table, self._tables.relation(table).attribute(n)) for n in names)

    def _is_timeless(self, table: Table) -> bool:
        return any(entry.timeless for entry in self._listing.of(table))

    def _chosen(self, table: Table, lister: times.Lister) -> tuple[Operand, ...]:
        candidates = lister(self._tables, table)
        if len(candidates) > 1:
            self._doubts[table] = candidates
        return tuple(self._checked(table, attribute) for attribute in candidates[:1])

    def _checked(self, table: Table, attribute: Attribute) -> Operand:
        """Return a table's time, if it can be compared with the examples'."""
        if not attribute.readable:
            raise _Unreadable
        name = self._tables.name(table)
        own = times.clock_of(attribute, f"the time of {name},")
        if self._time is None:
            raise InvalidParameter(
                f'related needs time_col, since the rows of {name} have a time, "{own.column}"',
                "Name the column with the moment at which each example is predicted, or make"
                " examples with automl_examples. If that time says nothing of when a row was"
                f" known, pass {self._argument({table: 'NONE'})}.",
            )
        if (own.reading == "number") != (self._time.reading == "number"):
            raise WrongType(
                f'"{own.column}" of {name} is {attribute.type}, and cannot be compared with'
                f' time_col "{self._time.column}"',
                "Cast one of them in a view.",
            )
        return own

    def _refuse_disguised_time(self, table: Table) -> None:
        attribute = times.disguised_time(self._tables, table) if self._time else None
        if attribute:
            raise WrongType(
                f'"{attribute.name}" of {self._tables.name(table)} looks like a time, but is'
                f" {attribute.type}, so later rows could not be told from earlier ones",
                "Cast it in a view, and list that in related. If it is not when a row came to be,"
                f" pass {self._argument({table: 'NONE'})}.",
            )

    def _settle_doubts(self) -> None:
        if not self._doubts:
            return
        facts = [
            f"{self._tables.name(table)} ({', '.join(a.name for a in candidates)})"
            for table, candidates in self._doubts.items()
        ]
        firsts = {table: spelt(candidates[0].name) for table, candidates in self._doubts.items()}
        raise InvalidParameter(
            f"several columns could be the time of {' and of '.join(facts)}",
            f"Name the one that says when a row came to be, as in {self._argument(firsts)}.",
            "A row is not read before that time. Its other times are NULL until they have come.",
        )

    def _argument(self, chosen: dict[Table, str]) -> str:
        """Spell the caller's `related` with these times added."""
        entries = ["auto"] if self._listing.auto else []
        for entry in self._listing.tables:
            time = chosen.get(entry.table)
            entries.append(f"{entry.joined} AT {time}" if time else entry.text)
        unlisted = [table for table in chosen if not self._listing.of(table)]
        entries += [f"{self._tables.name(table)} AT {chosen[table]}" for table in unlisted]
        return related_argument(entries)

    def _columns(self, route: Route) -> tuple[Attribute, ...]:
        """List the columns of a route's end that describe its rows, and give no outcome away."""
        tables = self._tables
        table = route[-1].table
        lineage = tables.lineage(table)
        known = self._answers.known.get(table)
        is_own = len(route) == 1 and route[0].up and self._is_source(route[0])
        own_keys = self._keys_of(table)
        joining = {*route[-1].columns, *self.walk.pointers_of(table)}
        joining |= {a.name for a in lineage.primary_key if _is_serial_number(a, own_keys)}
        found = []
        for name, attribute in tables.relation(table).attributes.items():
            if name in joining or not attribute.readable or lineage.is_row_id(attribute):
                continue
            if (table, name) in self._listing.excluded or (known is not None and name not in known):
                continue
            if is_own and tables.shown_columns(self._source, table, [name]):
                continue
            if (table, name) in self._answers.inputs:
                self.left_out[f"{tables.name(table)}.{name}"] = "the target is computed from it"
            elif name in self._answers.targets and not self._is_listed_event(route):
                self.left_out[f"{tables.name(table)}.{name}"] = "named as the target is"
            elif not (self._time and times.is_overwritten(attribute)):
                found.append(attribute)
        return tuple(found)

    def _keys_of(self, table: Table) -> frozenset[str]:
        own = [link for link in self.walk.links if link.child == table]
        return frozenset(name for link in own for name in link.columns)

    def _is_source(self, hop: Hop) -> bool:
        """Tell whether a first hop leads to a table that the source is a view of, or to itself."""
        return self._tables.shown_columns(self._source, hop.table, hop.columns) == hop.start_columns

    def _is_listed_event(self, route: Route) -> bool:
        table = route[-1].table
        has_time = self._answers.time and self._tables.relation(table).has(self._answers.time)
        return bool(self._listing.of(table)) and not route[-1].up and not has_time


def _is_serial_number(part_of_key: Attribute, foreign_keys: frozenset[str]) -> bool:
    """Tell whether it only numbers rows, as a line's number within its invoice does."""
    return part_of_key.kind == "integer" and part_of_key.name not in foreign_keys


def _join(hop: Hop, start: int) -> Join:
    table = hop.table
    return Join(
        lasting_schema(table),
        table.name,
        "parent" if hop.up else "child",
        start,
        hop.start_columns,
        hop.columns,
    )


def _is_passed_through(parent: Join, child: Join) -> bool:
    return not parent.times and set(child.start_columns) <= set(parent.columns)


def _skipping(parent: Join, child: Join) -> Join:
    """Join a child straight to the table before its parent, which has the same key."""
    before = dict(zip(parent.columns, parent.start_columns, strict=True))
    columns = tuple(before[name] for name in child.start_columns)
    return replace(child, start=parent.start, start_columns=columns)


def _labels(routes: list[Route]) -> list[str]:
    """Call each route by its last table, and add only as much as tells it from the others."""
    choices = [_spellings(route) for route in routes]
    labels: list[str] = []
    counts = [Counter(level) for level in zip(*choices, strict=True)]
    for route, own in zip(routes, choices, strict=True):
        unique = [label for label, count in zip(own, counts, strict=True) if count[label] == 1]
        rivals = [r for r in routes if r is not route and r[-1].table.name == own[0]]
        is_nearest = all(len(rival) > len(route) for rival in rivals)
        label = own[0] if is_nearest else (unique or own[-1:])[0]
        labels.append(label + "'" * labels.count(label))
    return labels


def _spellings(route: Route) -> list[str]:
    """Spell a route ever more fully."""
    hops = [hop for place, hop in enumerate(route) if place or len(route) == 1 or not hop.up]
    tables = [hop.table.name for hop in hops]
    keyed = [f"{hop.table.name} ({', '.join(hop.link.columns)})" for hop in hops]
    whole = [f"{h.table.schema}.{h.table.name} ({', '.join(h.link.columns)})" for h in route]
    ways = [
        f"{hop.table.name} ({'its' if hop.up else 'by'} {hop.link.columns[0]})" for hop in route
    ]
    return [tables[-1], *(" of ".join(reversed(parts)) for parts in (tables, keyed, ways, whole))]
