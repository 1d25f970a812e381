"""The report's sections, and the page that holds them."""

from __future__ import annotations

import collections
from importlib import resources
from typing import Any
from xml.etree.ElementTree import Element

from pg_automl import __version__
from pg_automl.client.database import ClientConnection
from pg_automl.client.report import charts, outcomes
from pg_automl.client.report.markup import Child, document, table, tag
from pg_automl.client.search import Search
from pg_automl.client.wording import brief, duration, varying
from pg_automl.common.errors import AutomlError, counted
from pg_automl.hyperparameters.metrics import CLASS_METRICS, NUMBER_METRICS, direction
from pg_automl.search.schedule import diagonals, hyperband_schedule

_LEADERS, _MOST_DRAWN, _MOST_PLOTS, _MOST_CLASSES, _MOST_FAILURES = 8, 500, 12, 40, 50
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_ROLES = {"completed": "completed", "failed": "failed", "diverged": "failed"}


def write(db: ClientConnection, model: str, rows: str | None = None) -> str:
    """`rows` names a table with known targets, to set the winner's predictions against."""
    page = _Page(db, model)
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"{page.search.name} · pg_automl"),
        tag("style", resources.files(__package__).joinpath("style.css").read_text("utf-8")),
    )
    sections = (
        page.header(),
        page.ensemble(),
        page.brackets(),
        tag("div.pair", page.curves(), page.predictions(rows)),
        tag("div.pair", page.parameters(), page.importance()),
        page.leaderboard(),
        page.failures(),
        page.footer(),
    )
    return document(tag("html", head, tag("body", *sections), lang="en"))


class _Page:
    def __init__(self, db: ClientConnection, model: str) -> None:
        self._db, self._model, self.search = db, model, Search(db, model)
        self._summary, self._objective = self.search.summary, self.search.objective
        sign = direction(self._objective)
        self._all = sorted(
            self.search.trials(),
            key=lambda t: (not t["is_best"], t["score"] is None, sign * (t["score"] or 0)),
        )
        self._winner = next((trial for trial in self._all if trial["is_best"]), None)
        self._origins = self._origins_of(self._winner) if self._winner else []
        for trial in self._all:
            won = trial["mst_key"] in self._origins or trial["is_best"]
            trial["role"] = "winner" if won else _ROLES.get(trial["status"], "pruned")
        self._trials = [trial for trial in self._all if trial["kind"] == "trial"]
        self._scored = [trial for trial in self._trials if trial["score"] is not None]
        self._varying = varying(trial["params"] for trial in self._trials)
        self._mixed = len({trial["model_type"] for trial in self._trials}) > 1
        self._validated = bool(self._winner and self._winner["metrics"]["validation"])
        self._side = "held-out" if self._validated else "training"

    def _origins_of(self, trial: dict[str, Any]) -> list[int]:
        parents = [other for other in self._all if other["mst_key"] in (trial["parents"] or ())]
        return [key for parent in parents for key in self._origins_of(parent)] or [trial["mst_key"]]

    def header(self) -> Element:
        summary, winner = self._summary, self._winner
        targets = ", ".join(summary["dependent_varname"] or ())
        purpose = f"Predicts {targets} in" if targets else "Embeds the signals of"
        lead = f"{purpose} {summary['source_table']}. "
        figures = {}
        if winner:
            keys = ", ".join(map(str, self._origins))
            won = (t["model_type"] for t in self._all if t["role"] == "winner")
            families = ", ".join(dict.fromkeys(won))
            made = {"refit": f", a refit of trial {keys}", "ensemble": f", an ensemble of {keys}"}
            lead += f"The winner is model {winner['mst_key']} ({families})"
            lead += f"{made.get(winner['kind'], '')}."
            scores = winner["metrics"]["validation"] or winner["metrics"]["training"] or {}
            names = [name for name in (*CLASS_METRICS, *NUMBER_METRICS) if name in scores]
            for name in [self._objective, *names[:2]]:
                figures[f"{self._side} {name}"] = brief(scores.get(name))
        if summary["state"] != "finished":
            lead += f" The search is {summary['state']}."
        failed = sum(trial["role"] == "failed" for trial in self._trials)
        figures["trials" + f", {failed} failed" * bool(failed)] = f"{len(self._trials):,}"
        figures["iterations"] = f"{sum(trial['iterations'] for trial in self._trials):,}"
        if seconds := summary["bookkeeping"].get("progress", {}).get("seconds"):
            figures[f"on {counted(summary['segments'], 'segment')}"] = duration(seconds)
        cards = (tag("div", tag("dt", name), tag("dd", text)) for name, text in figures.items())
        notes = (tag("p", summary[key]) for key in ("name", "description") if summary[key])
        return tag("header", tag("h1", self.search.name), *notes, tag("p", lead), tag("dl", *cards))

    def ensemble(self) -> Child:
        parts = sorted((t for t in self._all if t["weight"]), key=lambda trial: -trial["weight"])
        if len(parts) < 2:
            return None
        shares = [(f"{t['model_type']}, model {t['mst_key']}", t["weight"]) for t in parts]
        note = "Each model's share of the winner's prediction."
        return _section("ensemble", "Ensemble", note, charts.bars(shares, note))

    def brackets(self) -> Child:
        plan = self._summary["plan"]
        drawn = [trial for trial in self._trials if trial["s"] is not None]
        if plan["method"] != "hyperband" or not drawn:
            return None
        schedule = hyperband_schedule(*(plan["search"][key] for key in ("R", "eta", "skip_last")))
        sweep, sweeps = drawn[0]["sweep"], max(trial["sweep"] for trial in drawn)
        trials = [trial for trial in drawn if trial["sweep"] == sweep]
        lengths = [diagonal[0].r_i for diagonal in diagonals(schedule)]
        note = "Each lane is a trial. The best of a round go on to the next, and train for longer."
        note += f" This is sweep {sweep} of {sweeps}, which did best." * (sweeps > 1)
        picture = tag("div.scrolls.wide", charts.brackets(trials, lengths, self._objective))
        legend = _legend("winner", "promoted", "completed", "pruned", "failed")
        return _section("brackets", "Brackets", note, picture, legend)

    def curves(self) -> Element:
        picture = charts.learning_curves(self._trials[:_MOST_DRAWN], self._objective)
        better = "Lower" if direction(self._objective) > 0 else "Higher"
        note = f"The {self._side} {self._objective} of {self._drawn()}. {better} is better."
        if picture is None:
            return _section("curves", "Learning curves", "No trial has a score yet.")
        legend = _legend("winner", "completed", "pruned")
        return _section("curves", "Learning curves", note, picture, legend)

    def importance(self) -> Element:
        try:
            shares = self._db.call("automl_importance", {"model_table": self._model})
        except AutomlError as error:
            return _section("importance", "Importance", f"Not available: {error.message}.")
        if not shares:
            return _section("importance", "Importance", "No parameter can be judged yet.")
        note = "How much each parameter mattered to reaching the best scores."
        return _section("importance", "Importance", note, charts.bars(shares[:_MOST_PLOTS], note))

    def parameters(self) -> Child:
        family = self._scored[0]["model_type"] if self._scored else None
        trials = [t for t in self._scored if t["model_type"] == family][:_MOST_DRAWN]
        names = varying(trial["params"] for trial in trials)
        if not names:
            return None
        axis = charts.score_axis(self._objective, [trial["score"] for trial in trials])
        plots = (charts.against_parameter(trials, name, axis) for name in names)
        note = f"The last score of the {family} trials; pruned ones had less training."
        note += " A hollow dot lies beyond the axis."
        return _section("parameters", "Score against each parameter", note, tag("div.grid", *plots))

    def predictions(self, rows: str | None) -> Child:
        summary = self._summary
        if not self._winner or summary["plan"]["preparation"]["task"] == "embedding":
            return None
        classes = next((v for key, v in summary.items() if key.endswith("_class_values")), None)
        title = "Confusion matrix" if summary["num_classes"] else "Predicted against actual"
        counts = self._winner["metrics"]["confusion"]
        if counts and classes and len(counts) == len(classes) and rows is None:
            note = f"The {self._side} rows, as they were scored in the search."
            note += " The winner has since been refitted on all rows." * any(
                trial["kind"] == "refit" for trial in self._all
            )
            picture = charts.confusion(counts, [brief(name) or "NULL" for name in classes])
            return _section("predictions", title, note, picture)
        source = rows or summary["validation_table"] or summary["source_table"]
        try:
            found = outcomes.sample(
                self._db, self.search, self._model, source, bool(summary["num_classes"])
            )
        except AutomlError as error:
            if rows is not None:
                raise
            note = f"Not available from {source}: {error.message}. Name other rows with --table."
            return _section("predictions", title, note)
        share = "All" if found.rows >= found.total else f"A sample of {found.rows:,} of the"
        note = f"{share} {counted(found.total, 'row')} of {source} that have a target."
        if rows is None:
            note += " The search has seen these rows, so new ones will do worse."
        pictures = [
            _tallied(pairs) if summary["num_classes"] else charts.predicted_against_actual(n, pairs)
            for n, pairs in list(found.pairs.items())[:_MOST_PLOTS]
        ]
        return _section("predictions", title, note, tag("div.grid", *pictures))

    def leaderboard(self) -> Child:
        leaders = [t for t in self._all if t["is_best"] and t["kind"] != "trial"] + self._scored
        if not leaders:
            return None

        def row(trial: dict[str, Any]) -> Element:
            searched, kind = trial["kind"] == "trial", "tr.best" if trial["is_best"] else "tr"
            cells = [str(trial["mst_key"]), brief(trial["score"]), str(trial["iterations"] or "")]
            cells.append(trial["status"] if searched else trial["kind"])
            params = trial["params"] if trial["kind"] != "ensemble" else {}
            if self._mixed:  # unlike families share no parameters
                cells.append("" if trial["kind"] == "ensemble" else trial["model_type"])
                settings = tag("td.prose", self._settings(trial) if params else "")
                return tag(kind, *(tag("td", cell) for cell in cells), settings)
            cells += [brief(params.get(name), 3) for name in self._varying]
            return tag(kind, *(tag("td", c) for c in cells))

        headings = ["mst_key", self._objective, "iterations", "status"]
        headings += ["family", "parameters"] if self._mixed else self._varying
        listed = table(headings, map(row, leaders[:_LEADERS]), numeric=(0, 1, 2))
        return _section("leaderboard", "Leaderboard", None, listed)

    def failures(self) -> Element:
        failed = [trial for trial in self._all if trial["role"] == "failed"]
        if not failed:
            return _section("failures", "Failures", "No trial failed or diverged.")

        def row(trial: dict[str, Any]) -> Element:
            settings = self._settings(trial)
            key, status = tag("td", str(trial["mst_key"])), tag("td", trial["status"])
            return tag(
                "tr", key, status, tag("td.prose", trial["error"]), tag("td.prose", settings)
            )

        note = f"{counted(len(failed), 'trial')} failed or diverged."
        note += f" These are the first {_MOST_FAILURES}." * (len(failed) > _MOST_FAILURES)
        headings = ["mst_key", "status", "cause", "parameters"]
        listed = table(headings, map(row, failed[:_MOST_FAILURES]), numeric=(0,))
        return _section("failures", "Failures", note, listed)

    def footer(self) -> Element:
        summary = self._summary
        began = (summary["start_training_time"] or "")[:16].replace("T", " ")
        method = f"{summary['automl_method']} ({summary['automl_params']})"
        parts = [method, f"random_state {summary['plan']['seed']}", began and f"started {began}"]
        return tag("footer", " · ".join(filter(None, [*parts, f"pg_automl {__version__}"])))

    def _settings(self, trial: dict[str, Any]) -> str:
        """Those in which it differs from others of its family."""
        own = trial["params"]
        names = varying(t["params"] for t in self._trials if t["model_type"] == trial["model_type"])
        return ", ".join(f"{name} = {brief(own[name], 3)}" for name in names if name in own)

    def _drawn(self) -> str:
        return (
            "each trial" if len(self._scored) <= _MOST_DRAWN else f"the best {_MOST_DRAWN} trials"
        )


def _tallied(pairs: list[tuple[str, str]]) -> Element:
    """Past `_MOST_CLASSES`, the rarest classes share a last row and column."""
    seen = collections.Counter(name for pair in pairs for name in pair)
    names = sorted(name for name, _ in seen.most_common(_MOST_CLASSES))
    places = {name: index for index, name in enumerate(names)}
    names += ["(others)"] * (len(seen) > len(names))
    counts = [[0.0] * len(names) for _ in names]
    for actual, predicted in pairs:
        counts[places.get(actual, -1)][places.get(predicted, -1)] += 1
    return charts.confusion(counts, names)


def _section(name: str, title: str, note: str | None, *content: Child) -> Element:
    return tag("section", tag("h2", title), tag("p", note) if note else None, *content, id=name)


def _legend(*roles: str) -> Element:
    words = {"winner": "in the winner", "failed": "failed or diverged"}
    return tag("ul.legend", *(tag(f"li.{role}", words.get(role, role)) for role in roles))
