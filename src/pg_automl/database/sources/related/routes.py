"""Walking the keys from a fit's source: up to parents, down to children, and up again.

It never goes down a second time. That would lead to all the other orders of a product, which grow
with the square of the data.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field

from pg_automl.common.errors import InvalidParameter, NotPermitted
from pg_automl.database.interface import Table
from pg_automl.database.sources.related import links
from pg_automl.database.sources.related.listing import ListedTable, Listing
from pg_automl.database.sources.related.tables import SOURCE, TableLink, Tables
from pg_automl.database.sources.related.times import event_times

MOST_JOINS = 3
_MOST_WALKED = 5000
"""Routes. In a larger schema the nearest ones have long been found."""


@dataclass(frozen=True)
class Hop:
    link: TableLink
    up: bool

    @property
    def table(self) -> Table:
        return self.link.parent if self.up else self.link.child

    @property
    def columns(self) -> tuple[str, ...]:
        return self.link.parent_columns if self.up else self.link.columns

    @property
    def start_columns(self) -> tuple[str, ...]:
        return self.link.columns if self.up else self.link.parent_columns


Route = tuple[Hop, ...]


@dataclass(frozen=True)
class Answers:
    """Where the answers to a fit's question are, so that no feature reads them."""

    targets: tuple[str, ...] = ()
    time: str | None = None
    known: dict[Table, set[str]] = field(default_factory=dict)
    """For each table that holds the targets, the columns that the fit takes as features."""
    inputs: frozenset[tuple[Table, str]] = frozenset()
    """The columns that hold the targets, or that a view computes them from."""


class Walk:
    def __init__(self, tables: Tables, source: Table, listing: Listing, answers: Answers) -> None:
        self._tables = tables
        self._source = source
        self._listing = listing
        self._answers = answers
        self.skipped: dict[Table, str] = {}
        """The tables that keys reach and the walk does not enter, each with the reason."""
        self.links = [*links.source_links(tables, source), *tables.foreign_keys]
        for entry in listing.tables:
            self._check(entry)
            if not any(link.child == entry.table for link in tables.foreign_keys):
                self.links += [k for k in tables.keys_under(entry.table) if k.parent != k.child]

    def routes(self) -> list[Route]:
        """Return the routes to the tables that are wanted, the shortest first."""
        listed = self._listing.tables
        for place, entry in enumerate(listed):
            is_reached = bool(self._to(entry, self._all())) or entry.table in self.skipped
            only_names_time = self._listing.auto and not entry.columns and self._is_linked(entry)
            if entry.other_columns or not (is_reached or only_names_time):
                self.links += links.listed_links(self._tables, self._source, entry, listed[:place])
        found = self._all()
        wanted = list(found) if self._listing.auto else []
        for entry in listed:
            own = self._to(entry, found)
            if not (own or entry.table in self.skipped or self._is_linked(entry)):
                name = self._tables.name(entry.table)
                raise InvalidParameter(f"{name} is not within {MOST_JOINS} joins of the source")
            direct = [r for r in own if all(h.up or self._listing.of(h.table) for h in r)]
            wanted += direct or [route for route in own if len(route) == len(own[0])]
        return sorted(dict.fromkeys(wanted), key=_length)

    def parents_of(self, table: Table) -> list[TableLink]:
        ups = [link for link in self.links if link.child == table and link.unique]
        return [link for link in ups if not self._points_at_latest(link)]

    def pointers_of(self, table: Table) -> set[str]:
        """Name the table's columns that move on with each new child."""
        own = [link for link in self.links if link.child == table]
        return {name for link in own if self._points_at_latest(link) for name in link.columns}

    def _is_linked(self, entry: ListedTable) -> bool:
        """Tell whether it is some table's parent. It may be listed only to settle its time."""
        return any(link.parent == entry.table and link.unique for link in self.links)

    def _to(self, entry: ListedTable, routes: list[Route]) -> list[Route]:
        ending = [route for route in routes if route[-1].table == entry.table]
        return [r for r in ending if not entry.columns or set(r[-1].columns) == set(entry.columns)]

    def _all(self) -> list[Route]:
        found: list[Route] = []
        level: list[Route] = [()]
        while level:
            longer = (onward for route in level for onward in self._onward(route))
            level = list(itertools.islice(longer, _MOST_WALKED - len(found)))
            found += level
        return found

    def _onward(self, route: Route) -> Iterator[Route]:
        here = route[-1].table if route else SOURCE
        hops = [Hop(link, up=True) for link in self.links if link.child == here and link.unique]
        has_risen_again = any(not a.up and b.up for a, b in itertools.pairwise(route))
        if not has_risen_again:
            hops += [Hop(link, up=False) for link in self.links if link.parent == here]
        used = {hop.link for hop in route}
        for hop in hops:
            onward = (*route, hop)
            is_new = hop.table != SOURCE and hop.link not in used
            if is_new and _length(onward) <= MOST_JOINS and self._may_take(route, hop):
                yield onward

    def _may_take(self, route: Route, hop: Hop) -> bool:
        tables = self._tables
        entries = self._listing.of(hop.table)
        joins = [set(entry.columns) for entry in entries]
        if not hop.up and joins and all(joins) and set(hop.columns) not in joins:
            return False
        if (hop.table, "*") in self._listing.excluded:
            return False
        if hop.up and len(route) == 1 and route[0].up and self._is_sources_own(route[0], hop):
            return False
        if route and not tables.may_read(route[-1].table, hop.start_columns):
            return False
        reason = self._why_not(hop, listed=bool(entries))
        if reason:
            self.skipped.setdefault(hop.table, reason)
        return reason is None and not self._points_at_latest(hop.link)

    def _why_not(self, hop: Hop, listed: bool) -> str | None:
        """Say why a table is not entered. An empty reason is not worth telling."""
        tables = self._tables
        table = hop.table
        if not tables.may_read(table, hop.columns):
            return "no privilege"
        if table in self._answers.known:
            if hop.up or listed or hop.link.parent == table:
                return None
            return "" if table == self._source else "it holds the target"
        if tables.is_output(table):
            return "written by pg_automl"
        if not (hop.up or listed) and self._holds_examples(table):
            return "it holds examples"
        return "no rows" if tables.is_empty(table) else None

    def _holds_examples(self, table: Table) -> bool:
        relation = self._tables.relation(table)
        answers = self._answers
        return relation.has("as_of") or bool(
            answers.time and relation.has(answers.time, *answers.targets)
        )

    def _is_sources_own(self, first: Hop, hop: Hop) -> bool:
        """Tell whether the source has this key of its own table, and so has followed it already."""
        return bool(self._tables.shown_columns(self._source, first.table, hop.start_columns))

    def _points_at_latest(self, link: TableLink) -> bool:
        """Tell whether it is like `customers.last_order_id`, which moves on with each new child."""
        tables = self._tables
        mutual = any((k.child, k.parent) == (link.parent, link.child) for k in tables.foreign_keys)
        child = link.child
        if child == SOURCE:
            stored = [k for k in tables.foreign_keys if k.parent == link.parent]
            return any(
                tables.shown_columns(self._source, key.child, key.columns) == link.columns
                and self._points_at_latest(key)
                for key in stored
            )
        if not mutual or child == link.parent:
            return False
        if not (tables.may_read(child, link.columns) and tables.may_read(link.parent)):
            return True
        return bool(event_times(tables, link.parent)) and not tables.repeats(child, link.columns)

    def _check(self, entry: ListedTable) -> None:
        name = self._tables.name(entry.table)
        if not self._tables.may_read(entry.table, [*entry.columns, *filter(None, [entry.time])]):
            raise NotPermitted(f"permission denied for table {name}")
        if self._tables.is_output(entry.table):
            raise InvalidParameter(
                f"{name} was written by pg_automl, and may give the outcomes away",
                "Leave it out of related.",
            )


def _length(route: Route) -> int:
    """Count a route's joins. Up to a parent and down to its child is one, by their common key."""
    return len(route) - any(a.up and not b.up for a, b in itertools.pairwise(route))
