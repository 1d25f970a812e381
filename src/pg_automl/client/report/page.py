"""The report's sections, and the page that holds them."""

from __future__ import annotations

from importlib import resources
from typing import Any
from xml.etree.ElementTree import Element

from pg_automl import __version__
from pg_automl.client.database import ClientConnection
from pg_automl.client.report import charts
from pg_automl.client.report.markup import Child, document, section, table, tag
from pg_automl.client.report.sources import spoken
from pg_automl.client.report.winner import WinnerSections, left_out
from pg_automl.client.search import Search
from pg_automl.client.wording import brief, duration, varying
from pg_automl.common.errors import AutomlError, counted
from pg_automl.common.headline import metric_in_words
from pg_automl.database.lifecycle.fits import used_its_time
from pg_automl.hyperparameters.metrics import direction
from pg_automl.search.schedule import diagonals, hyperband_schedule
from pg_automl.tasks import task_named

_LEADERS = 8
"""The leaderboard then fits a screen."""
_MOST_DRAWN = 500
"""More curves would only cover each other, and make the page large."""
_MOST_PLOTS = 12
"""These fill a grid of three or four columns."""
_MOST_FAILURES = 50
"""Further failures nearly always repeat these."""
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
"""The page holds users' text, so it may run and load nothing."""
_ROLES = {"completed": "completed", "failed": "failed", "diverged": "failed"}


def write(db: ClientConnection, model: str, rows: str | None = None) -> str:
    """`rows` names a table with known targets, to set the winner's predictions against."""
    page = _Page(db, model, rows)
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
        *page.opening(),
        page.search_header(),
        tag("div.pair", page.curves(), tag("div.stack", page.ensemble(), page.importance())),
        page.brackets(),
        page.parameters(),
        page.leaderboard(),
        page.failures(),
        page.footer(),
    )
    return document(tag("html", head, tag("body", *sections), lang="en"))


class _Page:
    def __init__(self, db: ClientConnection, model: str, rows: str | None) -> None:
        self._db = db
        self._model = model
        self.search = Search(db, model)
        self._summary = self.search.summary
        self._objective = self.search.objective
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
        self._sections = None
        self._task = task_named(self._summary["plan"]["preparation"]["task"])
        if self._winner and (self._summary["dependent_varname"] or self._task.derives_rows):
            self._sections = WinnerSections(db, model, self.search, self._winner, rows)

    def _origins_of(self, trial: dict[str, Any]) -> list[int]:
        parents = [other for other in self._all if other["mst_key"] in (trial["parents"] or ())]
        return [key for parent in parents for key in self._origins_of(parent)] or [trial["mst_key"]]

    def header(self) -> Element:
        summary = self._summary
        winner = self._winner
        targets = ", ".join(summary["dependent_varname"] or ())
        lead = self._task.purpose.format(targets=targets, source=spoken(summary["source_table"]))
        if summary["state"] not in ("finished", "stopped"):
            lead += f" The search is {summary['state']}."
        figures = self._sections.figures() if self._sections else []
        if not figures and winner and winner["score"] is not None and not self._task.derives_rows:
            caption = f"{self._side} {metric_in_words(self._objective)}"
            figures = [(brief(winner["score"], 3), caption, "")]
        cards = [
            _card(figure, caption, aside and tag("small", aside))
            for figure, caption, aside in figures
        ]
        found = self._sections and self._sections.headline
        verdict = None
        if found and found.doubt:
            verdict = tag("p.verdict", f"This model {found.doubt} {self._task.baseline}.")
        notes = (tag("p", summary[key]) for key in ("name", "description") if summary[key])
        title = tag("h1", self.search.name)
        return tag("header", title, *notes, tag("p", lead), verdict, tag("dl", *cards))

    def opening(self) -> list[Child]:
        """Answer what a user asks of the winner."""
        found = self._sections.opening() if self._sections else []
        return [*found, left_out(self._db, self._summary)]

    def search_header(self) -> Element:
        summary = self._summary
        winner = self._winner
        lead = ""
        if winner:
            keys = ", ".join(map(str, self._origins))
            won = (t["model_type"] for t in self._all if t["role"] == "winner")
            families = ", ".join(dict.fromkeys(won))
            made = {"refit": f", a refit of trial {keys}", "ensemble": f", an ensemble of {keys}"}
            kind = made.get(winner["kind"], "")
            lead = f"The winner is model {winner['mst_key']} ({families}){kind}."
        if used_its_time(summary):
            lead += " The search used all the time that it was given."
        elif summary["state"] == "stopped":
            lead += " The search was stopped before its end."
        failed = sum(trial["role"] == "failed" for trial in self._trials)
        trials = "trial" if len(self._trials) == 1 else "trials"
        figures = {trials + (f", {failed} failed" if failed else ""): f"{len(self._trials):,}"}
        figures["iterations"] = f"{sum(trial['iterations'] for trial in self._trials):,}"
        seconds = summary["bookkeeping"].get("progress", {}).get("seconds")
        if seconds:
            figures[f"on {counted(summary['segments'], 'segment')}"] = duration(seconds)
        cards = tag("dl", *(_card(figure, caption) for caption, figure in figures.items()))
        return tag("div", tag("h2.part", "The search"), lead and tag("p", lead), cards)

    def ensemble(self) -> Child:
        parts = sorted((t for t in self._all if t["weight"]), key=lambda trial: -trial["weight"])
        if len(parts) < 2:
            return None
        shares = [
            (f"{t['model_type']}, trial {self._origins_of(t)[0]}", t["weight"]) for t in parts
        ]
        note = "Each trial's share of the winner's prediction."
        return section("ensemble", "Ensemble", note, charts.bars(shares, note))

    def brackets(self) -> Child:
        plan = self._summary["plan"]
        drawn = [trial for trial in self._trials if trial["s"] is not None]
        if plan["method"] != "hyperband" or not drawn:
            return None
        schedule = hyperband_schedule(*(plan["search"][key] for key in ("R", "eta", "skip_last")))
        sweep = drawn[0]["sweep"]
        sweeps = max(trial["sweep"] for trial in drawn)
        trials = [trial for trial in drawn if trial["sweep"] == sweep]
        lengths = [diagonal[0].r_i for diagonal in diagonals(schedule)]
        note = "Each lane is a trial. The best of a round go on to the next, and train for longer."
        if sweeps > 1:
            note += f" This is sweep {sweep} of {sweeps}, which did best."
        picture = tag("div.scrolls.wide", charts.brackets(trials, lengths, self._objective))
        legend = _legend("winner", "promoted", "completed", "pruned", "failed")
        return section("brackets", "Brackets", note, picture, legend)

    def curves(self) -> Element:
        picture = charts.learning_curves(self._trials[:_MOST_DRAWN], self._objective)
        better = "Lower" if direction(self._objective) > 0 else "Higher"
        note = f"The {self._side} {self._objective} of {self._drawn()}. {better} is better."
        if picture is None:
            note = "Each trial was scored once." if self._scored else "No trial has a score yet."
            return section("curves", "Learning curves", note)
        legend = _legend("winner", "completed", "pruned")
        return section("curves", "Learning curves", note, picture, legend)

    def importance(self) -> Element:
        title = "Which parameters mattered"
        try:
            shares = self._db.call("automl_importance", {"model_table": self._model})
        except AutomlError as error:
            return section("importance", title, f"Not available: {error.message}.")
        if not shares:
            return section("importance", title, "No parameter can be judged yet.")
        note = "How much each parameter mattered to reaching the best scores."
        return section("importance", title, note, charts.bars(shares[:_MOST_PLOTS], note))

    def parameters(self) -> Child:
        family = self._scored[0]["model_type"] if self._scored else None
        trials = [t for t in self._scored if t["model_type"] == family][:_MOST_DRAWN]
        names = varying(trial["params"] for trial in trials)
        if not names:
            return None
        axis = charts.score_axis(self._objective, [trial["score"] for trial in trials])
        plots = (charts.against_parameter(trials, name, axis) for name in names[:_MOST_PLOTS])
        note = f"The last score of the {family} trials; pruned ones had less training."
        note += " A hollow dot lies beyond the axis."
        return section("parameters", "Score against each parameter", note, tag("div.grid", *plots))

    def leaderboard(self) -> Child:
        leaders = [t for t in self._all if t["is_best"] and t["kind"] != "trial"] + self._scored
        if not leaders:
            return None

        def row(trial: dict[str, Any]) -> Element:
            searched = trial["kind"] == "trial"
            kind = "tr.best" if trial["is_best"] else "tr"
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
        return section("leaderboard", "Leaderboard", None, listed)

    def failures(self) -> Element:
        failed = [trial for trial in self._all if trial["role"] == "failed"]
        if not failed:
            return section("failures", "Failures", "No trial failed or diverged.")

        def row(trial: dict[str, Any]) -> Element:
            settings = self._settings(trial)
            key = tag("td", str(trial["mst_key"]))
            status = tag("td", trial["status"])
            return tag(
                "tr", key, status, tag("td.prose", trial["error"]), tag("td.prose", settings)
            )

        note = f"{counted(len(failed), 'trial')} failed or diverged."
        if len(failed) > _MOST_FAILURES:
            note += f" These are the first {_MOST_FAILURES}."
        headings = ["mst_key", "status", "cause", "parameters"]
        listed = table(headings, map(row, failed[:_MOST_FAILURES]), numeric=(0,))
        return section("failures", "Failures", note, listed)

    def footer(self) -> Element:
        summary = self._summary
        began = (summary["start_training_time"] or "")[:16].replace("T", " ")
        method = f"{summary['automl_method']} ({summary['automl_params']})"
        parts = [method, f"random_state {summary['plan']['seed']}", began and f"started {began}"]
        return tag("footer", " · ".join(filter(None, [*parts, f"pg_automl {__version__}"])))

    def _settings(self, trial: dict[str, Any]) -> str:
        """List the parameters in which it differs from others of its family."""
        own = trial["params"]
        names = varying(t["params"] for t in self._trials if t["model_type"] == trial["model_type"])
        return ", ".join(f"{name} = {brief(own[name], 3)}" for name in names if name in own)

    def _drawn(self) -> str:
        return (
            "each trial" if len(self._scored) <= _MOST_DRAWN else f"the best {_MOST_DRAWN} trials"
        )


def _card(figure: str, *caption: Child) -> Element:
    return tag("div", tag("dt", *caption), tag("dd", figure))


def _legend(*roles: str) -> Element:
    words = {"winner": "in the winner", "failed": "failed or diverged"}
    return tag("ul.legend", *(tag(f"li.{role}", words.get(role, role)) for role in roles))
