"""The one generator of SQL for features from related tables.

It takes only typed descriptions. Names are quoted, texts and numbers are written as literals, and
all else is chosen from fixed lists, so a forged description can add no SQL of its own.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from pg_automl.common.errors import Corrupt
from pg_automl.common.related import CLOCKS, Join, JoinPath, Operand, Related, RelatedFeature
from pg_automl.database.interface import Table, quote

DIGITS = r"^\s*[-+]?([0-9]{1,25}([.][0-9]{0,25})?|[.][0-9]{1,25})\s*$"
"""A number in text. Python and PostgreSQL read this pattern alike."""
DAY = 86_400
_EDGE = "1e30"
"""A further number is pulled in to it, so that no product or sum of squares overflows."""
_TINY = "1e-30"
"""A smaller one is zero, since PostgreSQL refuses a product that underflows."""
_TENFOLD = "pg_catalog.unnest((SELECT ARRAY[1])) one"
"""It has one row, and the planner expects ten. Of a view's many rows it often expects only one, and
would then read a whole related table for each."""
_STATISTICS = {"min": "min", "max": "max", "spread": "stddev_pop"}


@dataclass(frozen=True)
class ExampleRows:
    """The rows to compute features for. Each expression is SQL of ours, about `rows` as `s`."""

    rows: str
    """What follows FROM."""
    keys: Mapping[str, str]
    """An expression for each of `Related.keys`."""
    time: str | None = None
    """An expression of the type of `Related.time`."""


def literal(text: str) -> str:
    if "\0" in text:
        raise Corrupt("a feature of a related table has an impossible text")
    escaped = text.replace("\\", "\\\\").replace("'", "''")
    return f"E'{escaped}'" if "\\" in text else f"'{escaped}'"


def features_query(
    related: Related, examples: ExampleRows, names: Sequence[str], passed: Mapping[str, str]
) -> str:
    """Return a row for each example, in their order.

    Its columns are those of `passed`, which are expressions as in `ExampleRows`, and then the
    features under `names`.
    """
    builder = _Builder(related, examples)
    results = [builder.passed(expression) for expression in passed.values()]
    by_path: dict[JoinPath, _PathRows] = {}
    for feature in related.features:
        path = feature.path
        if not path.has_many:
            result = builder.of_parent(path, feature.operands[0])
        else:
            if path not in by_path:
                by_path[path] = _PathRows(builder, path, f"r{len(by_path) + 1}")
            result = by_path[path].add(feature)
        is_key = feature.is_label and feature.operands[0].reading == "key"
        results.append(f"'#' || {result}" if is_key else result)  # or it would be read as a number
    named = zip(results, [*passed, *names], strict=True)
    listed = ", ".join(f"{result} AS {quote(name)}" for result, name in named)
    # Every group is some example's, so FULL adds no row. It rules out a nested loop, which the
    # planner would choose where it underestimates, and which is quadratic.
    joins = "".join(
        f"\nFULL JOIN ({rows.aggregated()}) {rows.alias} ON {rows.alias}.grp = e.{rows.group}"
        for rows in by_path.values()
    )
    return (
        f"{builder.head()}\nSELECT DISTINCT ON (e.n) {listed}\nFROM example e{joins}\nORDER BY e.n"
    )


def rows_query(
    related: Related, examples: ExampleRows, path: JoinPath, operands: Sequence[Operand]
) -> str:
    """Return the rows that a path's features read: `grp`, `age`, and the operands `v1`, `v2`..."""
    builder = _Builder(related, examples)
    if path.has_many:
        rows = _PathRows(builder, path, "r")
        for operand in operands:
            rows.value((operand,))
        body = rows.joined()
    else:
        values = [f"{builder.of_parent(path, o)} AS v{n}" for n, o in enumerate(operands, 1)]
        body = f"SELECT {', '.join(['e.n AS grp', 'NULL::float8 AS age', *values])} FROM example e"
    return f"{builder.head()}\n{body}"


def groups_query(related: Related, examples: ExampleRows, path: JoinPath) -> str:
    """Count the sets of rows that a path has to read. Examples of one key and time share a set."""
    builder = _Builder(related, examples)
    group = _PathRows(builder, path, "r").group
    return f"{builder.head()}\nSELECT COALESCE(pg_catalog.max({group}), 0) AS groups FROM example"


class _Builder:
    """Gathers the common table `example`: each example with its keys and its parents' values."""

    def __init__(self, related: Related, examples: ExampleRows) -> None:
        self.related = related
        self._examples = examples
        self._source: dict[str, str] = {}
        """With `_columns`: the name that each expression has been given."""
        self._columns: dict[str, str] = {}
        self._parents: dict[tuple[Join, ...], str] = {}
        self._joins: list[str] = []

    def head(self) -> str:
        """Return the WITH clause. The source is read once, since it may differ each time."""
        own = [f"{expression} AS {name}" for expression, name in self._source.items()]
        own = ["pg_catalog.row_number() OVER () AS n", *own]
        columns = [
            "x.n",
            *(f"{expression} AS {name}" for expression, name in self._columns.items()),
        ]
        return (
            f"WITH example AS MATERIALIZED (SELECT {', '.join(columns)}"
            f"\n  FROM (SELECT {', '.join(own)} FROM {self._examples.rows} s, {_TENFOLD}) x"
            f"{''.join(self._joins)})"
        )

    def passed(self, expression: str) -> str:
        return f"e.{self._column(self._of_source(expression))}"

    def of_parent(self, path: JoinPath, operand: Operand) -> str:
        now = self._now() if operand.reading in CLOCKS else None
        return f"e.{self._column(_value(self.related, self._alias(path.joins), operand, now))}"

    def group_of(self, before: tuple[Join, ...], join: Join) -> tuple[str, list[str], str | None]:
        """Name the columns with the number of an example's group, its keys for `join`, its time."""
        keys = self._keys(before, join)
        now = self._now()
        ordered = ", ".join([*keys, now] if now else keys)
        group = self._column(f"pg_catalog.dense_rank() OVER (ORDER BY {ordered})")
        return group, list(map(self._column, keys)), now and self._column(now)

    def _now(self) -> str | None:
        time = self._examples.time
        return self._of_source(time) if time and self.related.time else None

    def _keys(self, before: tuple[Join, ...], join: Join) -> list[str]:
        if join.start == 0:
            return [self._of_source(self._examples.keys[name]) for name in join.start_columns]
        return _columns(self._alias(before[: join.start]), join.start_columns)

    def _alias(self, joins: tuple[Join, ...]) -> str:
        """Join a chain of parents, once however many paths start with it."""
        if joins not in self._parents:
            join = joins[-1]
            keys = self._keys(joins, join)
            alias = self._parents[joins] = f"p{len(self._parents) + 1}"
            conditions = _matches(alias, join, keys)
            if join.times:
                conditions.append(_exists_by(self.related, alias, join, self._now() or "NULL"))
            self._joins.append(
                f"\n  LEFT JOIN {_table(join)} {alias} ON {' AND '.join(conditions)}"
            )
        return self._parents[joins]

    def _of_source(self, expression: str) -> str:
        return f"x.{self._source.setdefault(expression, f's{len(self._source) + 1}')}"

    def _column(self, expression: str) -> str:
        return self._columns.setdefault(expression, f"c{len(self._columns) + 1}")


class _PathRows:
    """The rows that one path gives each group of examples, and the aggregates of them."""

    def __init__(self, builder: _Builder, path: JoinPath, alias: str) -> None:
        self.alias = alias
        self._related = builder.related
        self._path = path
        self._first = len(path.leading) + 1
        """The place of the first child."""
        self.group, self._keys, now = builder.group_of(path.leading, path.joins[self._first - 1])
        self._now = now
        self._values: dict[tuple[Operand, ...], str] = {}
        self._features: list[RelatedFeature] = []
        self._results: list[str] = []

    def add(self, feature: RelatedFeature) -> str:
        """Return what stands for the feature in the outer query."""
        self._features.append(feature)
        self._results.append(self._aggregate(feature))
        result = f"{self.alias}.a{len(self._results)}"
        if feature.aggregate not in ("count", "sum", "distinct"):
            return result
        if not self._path.is_timed:
            return f"COALESCE({result}, 0)"
        return f"CASE WHEN e.{self._now} IS NOT NULL THEN COALESCE({result}, 0) END"

    def value(self, operands: tuple[Operand, ...]) -> str:
        return self._values.setdefault(operands, f"v{len(self._values) + 1}")

    def aggregated(self) -> str:
        results = ",\n    ".join(f"{sql} AS a{n}" for n, sql in enumerate(self._results, 1))
        return f"SELECT grp,\n    {results}\n  FROM ({self.joined()}\n  ORDER BY 1) r GROUP BY grp"

    def joined(self) -> str:
        """Return a row for each group and each related row that it may see."""
        now = "g.now" if self._now else None
        tables, conditions = self._tables()
        listed = ["g.grp"]
        ages = [_age(self._related, alias, time, "g.now") for alias, time in self._times()]
        age = ages[0] if ages else "NULL::float8"
        if len(ages) > 1:
            age = f"LEAST({', '.join(ages)})"
        listed.append(f"{age} AS age")
        if any(feature.latest for feature in self._features):
            listed.append(
                f"pg_catalog.dense_rank() OVER (PARTITION BY g.grp ORDER BY {age}) AS nth"
            )
        if len(ages) > 1 or any(join.role == "clock" for join in self._path.joins):
            conditions += [f"{age} IS NOT NULL"] if ages else []
        conditions += self._youngest()
        for operands, name in self._values.items():
            factors = [_value(self._related, f"t{self._path.end}", o, now) for o in operands]
            listed.append(f"{' * '.join(factors)} AS {name}")
        own = [f"{self.group} AS grp", *(f"{key} AS k{n}" for n, key in enumerate(self._keys, 1))]
        own += [f"{self._now} AS now"] if self._now else []
        return (
            f"SELECT {', '.join(listed)}"
            f"\n  FROM (SELECT DISTINCT ON ({self.group}) {', '.join(own)} FROM example) g"
            f"{''.join(tables)}\n  WHERE {' AND '.join(conditions) or 'true'}"
        )

    def _tables(self) -> tuple[list[str], list[str]]:
        """Return the joins from the first child on, and the conditions that hide later rows."""
        tables = []
        conditions = []
        for place, join in list(enumerate(self._path.joins, 1))[self._first - 1 :]:
            alias = f"t{place}"
            keys = _columns(f"t{join.start}", join.start_columns)
            if place == self._first:
                keys = [f"g.k{number}" for number in range(1, len(keys) + 1)]
            kind = "LEFT JOIN" if join.role == "clock" else "JOIN"
            matches = " AND ".join(_matches(alias, join, keys))
            tables.append(f"\n  {kind} {_table(join)} {alias} ON {matches}")
            if join.times and join.role == "parent":
                conditions.append(_exists_by(self._related, alias, join, "g.now"))
            elif join.times:
                reasons = [_has_happened(self._related, alias, t, "g.now") for t in join.times]
                if join.role == "clock":
                    reasons += [f"{key} IS NULL" for key in keys]
                conditions.append(_any(reasons))
        return tables, conditions

    def _times(self) -> list[tuple[str, Operand]]:
        """List the times of which the latest is a row's own."""
        places = enumerate(self._path.joins, 1)
        return [
            (f"t{n}", time) for n, join in places if join.role != "parent" for time in join.times
        ]

    def _youngest(self) -> list[str]:
        """Return a condition that spares reading rows which are too old for every window."""
        windows = [feature.window or 0 for feature in self._features]
        if not windows or not all(windows):
            return []
        reasons = []
        for alias, time in self._times():
            span = repr(float(max(windows)))
            if time.reading != "number":
                span = f"pg_catalog.make_interval(secs => {span})"
            until = _until(self._related, time, "g.now")
            reasons.append(f"{alias}.{quote(time.column)} >= {until} - {span}")
        return [_any(reasons)]

    def _aggregate(self, feature: RelatedFeature) -> str:
        limits = [f"age < {float(feature.window)!r}"] if feature.window else []
        limits += [f"nth <= {int(feature.latest)}"] if feature.latest else []

        def call(function: str, argument: str, *more: str) -> str:
            wanted = " AND ".join([*limits, *more])
            return (
                f"pg_catalog.{function}({argument}){f' FILTER (WHERE {wanted})' if wanted else ''}"
            )

        count = call("count", "*")
        unit = _unit(self._related)
        value = self.value(feature.operands) if feature.operands else ""
        match feature.aggregate:
            case "count":
                return f"{count}::float8"
            case "since_first":
                return f"{call('max', 'age')} / {unit}"
            case "since_latest":
                return f"{call('min', 'age')} / {unit}"
            case "gap":
                span = f"({call('max', 'age')} - {call('min', 'age')})"
                return f"{span} / {unit} / NULLIF({count} - 1, 0)"
            case "distinct":
                return f"{call('count', f'DISTINCT {value}')}::float8"
            case "share":
                equal = f"{value} = {literal(feature.category or '')}"
                if feature.operands[0].reading not in ("category", "key"):
                    equal += "::float8"
                return f"{call('count', '*', equal)}::float8 / NULLIF({count}, 0)"
            case "missing":
                return f"1 - {call('count', value)}::float8 / NULLIF({count}, 0)"
            case "sum":
                return call("sum", value)
            case "value" if feature.is_label:
                return call("min", value)
            case "value" | "mean":  # it shares its sum and its count with the other features
                return f"{call('sum', value)} / NULLIF({call('count', value)}, 0)"
        return call(_STATISTICS[feature.aggregate], value)


def _table(join: Join) -> Table:
    return Table(join.schema, join.table)


def _columns(alias: str, names: Iterable[str]) -> list[str]:
    return [f"{alias}.{quote(name)}" for name in names]


def _matches(alias: str, join: Join, keys: list[str]) -> list[str]:
    return [f"{own} = {key}" for own, key in zip(_columns(alias, join.columns), keys, strict=True)]


def _any(conditions: list[str]) -> str:
    return f"({' OR '.join(conditions)})"


def _unit(related: Related) -> int:
    """Return what an age is divided by for a person to read it: times are given in days."""
    return 1 if related.time and related.time.reading == "number" else DAY


def _until(related: Related, time: Operand, now: str) -> str:
    """Return the latest value of a column that an example may see, in the column's own type.

    An event with only a date may have happened at the end of its day, so it counts from then.
    """
    own = related.time.reading if related.time else time.reading
    if own == time.reading:
        return now
    if "number" in (own, time.reading):
        raise Corrupt("a related table's time is a number, or its examples' time is, but not both")
    if own == "date":
        now = f"{now}::timestamp"
    if "timestamptz" in (own, time.reading):
        now = f"pg_catalog.timezone({literal(related.zone)}, {now})"
    return f"({now}::date - 1)" if time.reading == "date" else now


def _has_happened(related: Related, alias: str, time: Operand, now: str) -> str:
    column = f"{alias}.{quote(time.column)}"
    finite = "" if time.reading == "number" else f" AND {column} > '-infinity'"
    return f"{column} <= {_until(related, time, now)}{finite}"


def _exists_by(related: Related, alias: str, join: Join, now: str) -> str:
    """Return whether a parent has no time, or one that is not later than the example's."""
    columns = _columns(alias, (time.column for time in join.times))
    untimed = " AND ".join(f"{column} IS NULL" for column in columns)
    return _any([*(_has_happened(related, alias, time, now) for time in join.times), untimed])


def _age(related: Related, alias: str, time: Operand, now: str) -> str:
    column = f"{alias}.{quote(time.column)}"
    until = _until(related, time, now)
    if time.reading == "number":
        return f"({until}::float8 - {column}::float8)"
    return f"({_seconds(until)} - {_seconds(column)})"


def _seconds(value: str) -> str:
    return f"pg_catalog.date_part('epoch', {value})"


def _value(related: Related, alias: str, operand: Operand, now: str | None) -> str:
    """Return a column as text or float8. A time is its age, and NULL until it has come."""
    column = f"{alias}.{quote(operand.column)}"
    text = f"{column}::pg_catalog.text"
    match operand.reading:
        case "key":
            return f'{text} COLLATE "C"'
        case "category":
            return f"NULLIF(pg_catalog.lower(pg_catalog.btrim({text})) COLLATE \"C\", '')"
        case "digits":
            return f"CASE WHEN {text} ~ {literal(DIGITS)} THEN {text}::float8 END"
        case "integer":
            return f"{column}::float8"
        case "boolean":
            return f"{column}::bool::int4::float8"
        case "money":
            return f"{column}::numeric::float8"
        case "interval":
            return _within_edges(_seconds(column))
        case "real":
            return _within_edges(column)
    if now is None:
        return f"CASE WHEN pg_catalog.isfinite({column}) THEN {_seconds(column)} / {DAY} END"
    age = f"{_age(related, alias, operand, now)} / {_unit(related)}"
    return f"CASE WHEN {_has_happened(related, alias, operand, now)} THEN {age} END"


def _within_edges(number: str) -> str:
    """Return a float8, with NULL for NaN. PostgreSQL sorts NaN above all other numbers."""
    size = f"pg_catalog.abs({number})"
    return (
        f"CASE WHEN {size} < {_TINY} THEN 0 WHEN {size} < {_EDGE} THEN {number}::float8"
        f" WHEN {size}::text <> 'NaN' THEN pg_catalog.sign({number})::float8 * {_EDGE} END"
    )
