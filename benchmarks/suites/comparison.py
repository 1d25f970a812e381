"""The results side by side, as Markdown."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from statistics import fmean, geometric_mean

from suites.results import OURS, Results
from suites.scoring import error
from suites.sets import SIGNAL, TABLE, DataSet

NAMES = {
    "autogluon": "AutoGluon",
    "flaml": "FLAML",
    "catboost": "CatBoost",
    "minirocket": "MiniRocket",
}
TABLE_PEERS = ("autogluon", "flaml", "catboost")
ERRORS = {"rmse": "RMSE", "auc": "1 − AUC", "loss": "log loss", "accuracy": "1 − accuracy"}
PUBLISHED = {
    "HC2": "HIVE-COTE 2",
    "MR-Hydra": "MR-Hydra",
    "QUANT": "QUANT",
    "InceptionTime": "InceptionTime",
}

Column = list[float | None]


def markdown(sets: Sequence[DataSet], results: Results, published: bool) -> str:
    """`published` figures are for the test split, and say nothing about any other."""
    tables = [data for data in sets if data.kind == TABLE]
    signals = [data for data in sets if data.kind == SIGNAL]
    sections = {
        "Tables": _tables(tables, results),
        "Signals": _signals(signals, results, published),
        "Shares of the winning ensembles": _shares({"Tables": tables, "Signals": signals}, results),
    }
    return "\n\n".join(f"### {title}\n\n{body}" for title, body in sections.items() if body)


def _tables(sets: Sequence[DataSet], results: Results) -> str:
    if not sets:
        return ""
    errors = {
        who: [
            None if score is None else error(data.metric, score)
            for data, score in zip(sets, _scores(sets, results, who), strict=True)
        ]
        for who in (OURS, *TABLE_PEERS)
    }
    ratios = [list(map(_ratio, errors[OURS], errors[peer])) for peer in TABLE_PEERS]
    rows = [
        [
            f"`{data.name}`",
            ERRORS[data.metric],
            *(_significant(column[row]) for column in errors.values()),
            *(_fixed(column[row]) for column in ratios),
            _fit(data, results),
        ]
        for row, data in enumerate(sets)
    ]
    plain = [row for row, data in enumerate(sets) if data.plain]
    groups = {f"the {len(plain)} plain": plain} if 0 < len(plain) < len(sets) else {}
    for name, chosen in (groups | {f"all {len(sets)}": list(range(len(sets)))}).items():
        means = (_mean([column[row] for row in chosen], geometric_mean) for column in ratios)
        rows.append([f"Geometric mean, {name}", "", *[""] * len(errors), *means, ""])
    peers = [NAMES[peer] for peer in TABLE_PEERS]
    return _grid(["Set", "Error", OURS, *peers, *(f"Over {peer}" for peer in peers), "Fit"], rows)


def _signals(sets: Sequence[DataSet], results: Results, published: bool) -> str:
    if not sets:
        return ""
    columns = {
        OURS: _scores(sets, results, OURS),
        NAMES["minirocket"]: _scores(sets, results, "minirocket"),
    }
    if published:
        for key, name in PUBLISHED.items():
            columns[f"{name}, published"] = [data.meta["published"].get(key) for data in sets]
    rows = [
        [
            f"`{data.name}`",
            *(_fixed(column[row]) for column in columns.values()),
            _fit(data, results),
        ]
        for row, data in enumerate(sets)
    ]
    rows.append(["Mean accuracy", *(_mean(column, fmean) for column in columns.values()), ""])
    return _grid(["Set", *columns, "Fit"], rows)


def _shares(groups: dict[str, list[DataSet]], results: Results) -> str:
    rows = [row for kind, sets in groups.items() for row in _share_rows(kind, sets, results)]
    return _grid(["Sets", "Family", "Mean share", "Winners that hold it"], rows) if rows else ""


def _share_rows(kind: str, sets: Sequence[DataSet], results: Results) -> Iterator[list[str]]:
    records = (results.get(OURS, {}).get(data.name, {}) for data in sets)
    winners = [record["composition"] for record in records if "composition" in record]
    totals: Counter[str] = Counter()
    for winner in winners:
        totals.update(winner)
    for member, total in totals.most_common():
        holders = sum(member in winner for winner in winners)
        yield [kind, f"`{member}`", f"{total / len(winners):.0%}", f"{holders} of {len(winners)}"]


def _scores(sets: Sequence[DataSet], results: Results, who: str) -> Column:
    return [results.get(who, {}).get(data.name, {}).get("score") for data in sets]


def _ratio(ours: float | None, theirs: float | None) -> float | None:
    return ours / theirs if ours and theirs else None


def _mean(values: Column, average: Callable[[list[float]], float]) -> str:
    """Blank unless every set has a value, since a mean of fewer is not comparable."""
    known = [value for value in values if value is not None]
    return f"**{average(known):.3f}**" if len(known) == len(values) else ""


def _fit(data: DataSet, results: Results) -> str:
    record = results.get(OURS, {}).get(data.name)
    if record is None:
        return ""
    return "failed" if "error" in record else f"{record['seconds']:.0f} s"


def _fixed(value: float | None) -> str:
    return "" if value is None else f"{value:.3f}"


def _significant(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if value >= 1000 else f"{value:#.4g}"


def _grid(header: list[str], rows: list[list[str]]) -> str:
    alignment = "|".join(
        "---" if name in ("Set", "Sets", "Error", "Family") else "--:" for name in header
    )
    first, *rest = (f"| {' | '.join(row)} |" for row in (header, *rows))
    return "\n".join([first, f"|{alignment}|", *rest])
