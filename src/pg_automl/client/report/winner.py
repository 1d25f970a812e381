"""The report's opening: how good the winner is, what drives it, and where it is wrong."""

from __future__ import annotations

import collections
import functools
import json
from collections.abc import Mapping, Sequence
from typing import Any
from xml.etree.ElementTree import Element

from pg_automl.client.database import ClientConnection
from pg_automl.client.report import charts, outcomes
from pg_automl.client.report.markup import Child, section, table, tag
from pg_automl.client.report.series import SeriesSection
from pg_automl.client.report.sources import StreamLayout, located, names_in, spoken, unavailable
from pg_automl.client.search import Search
from pg_automl.client.wording import brief
from pg_automl.common import checksum, serial
from pg_automl.common.errors import AutomlError, BadData, counted
from pg_automl.common.findings import CurvePoint, FeatureImportance, Findings
from pg_automl.common.headline import headline, metric_in_words
from pg_automl.common.time_steps import Stream
from pg_automl.hyperparameters.metrics import direction

_MOST_PLOTS = 12
"""These fill a grid of three or four columns."""
_MOST_FEATURES = 12
"""Further bars are nearly always too short to see."""
_MOST_CLASSES = 40
"""A larger matrix is wider than the page."""
_WORST_ROWS = 8
"""The table is then about as tall as the plots beside it."""
_TOP_SHARE = 0.1
"""Lift is usually quoted for the top tenth of the rows."""
_SECOND_FIGURES = ("accuracy", "auc", "balanced_accuracy", "rmse", "mae", "wape", "r2")
"""The first two of these that a model has stand beside its headline."""
_MEANINGS = {
    "accuracy": "share of rows right",
    "balanced_accuracy": "share of rows right, each class counting alike",
    "f1_macro": "precision and recall, over the classes",
    "auc": "how well it ranks; 1 is perfect",
    "log_loss": "of its probabilities; lower is better",
    "rmse": "root mean squared error",
    "mae": "mean absolute error",
    "mase": "mean error, over seasonal naive's in the past",
    "wape": "all errors, as a share of all actual values",
    "concordance": "share of pairs in the right order",
    "brier": "squared error of its risks; lower is better",
    "r2": "share of the variance explained",
}


class WinnerSections:
    def __init__(
        self,
        db: ClientConnection,
        model: str,
        search: Search,
        winner: Mapping[str, Any],
        rows: str | None,
    ) -> None:
        """`rows` names a table with known targets, to set the winner's predictions against."""
        self._db = db
        self._model = model
        self._search = search
        self._rows = rows
        self._summary = search.summary
        self._metrics = winner["metrics"]
        self._classifies = bool(self._summary["num_classes"])
        self._source = rows or self._summary["validation_table"] or self._summary["source_table"]
        self.findings, self._card = _stored(db, search)
        self._decision = self._card.get("decision") or {}
        self._stream = StreamLayout(self._summary["plan"])
        task = self._stream.task
        self._guess = task.baseline or ""
        objective = search.objective
        self.headline = headline(self.findings, objective, task.headline, direction(objective))

    def figures(self) -> list[tuple[str, str, str]]:
        """Return the page's first figures, each with its caption and what to compare it with."""
        # A detector that has no labels is scored on planted faults, which say little of real ones.
        if self.headline is None or not self._summary["dependent_varname"]:
            return []
        findings = self.findings

        def figure(metric: str) -> tuple[str, str, str]:
            guess = brief(findings.baseline.get(metric), 3)
            caption = f"held-out {metric_in_words(metric)}"
            return (
                brief(findings.scores[metric], 3),
                caption,
                guess and f"{self._guess} has {guess}",
            )

        figures = [figure(self.headline.metric)]
        if findings.sought is not None and findings.confusion:
            name = self._subject
            top = _top(findings.curve)
            if top and top.lift is not None:
                caption = f"lift in the top {top.share:.0%} of rows"
                figures.append(
                    (
                        f"{top.lift:.1f}×",
                        caption,
                        f"they hold {top.recall:.0%} of those with {name}",
                    )
                )
            actual = findings.confusion[findings.sought]
            found = f"{actual[findings.sought]:,.0f} of {sum(actual):,.0f}"
            figures.append((found, f"rows with {name} found", "a lower threshold finds more"))
            return figures
        others = (name for name in _SECOND_FIGURES if name != self.headline.metric)
        return [*figures, *map(figure, (name for name in others if name in findings.scores))][:3]

    def opening(self) -> list[Child]:
        task = self._stream.task
        pictures = None
        series = SeriesSection(self._db, self._model, self._summary["plan"])
        stored = self._card.get("encoder", {}).get("stream")
        named = self._rows is not None
        if task.function == "automl_forecast":
            if stored:
                pictures = tag(
                    "div", *series.forecasts(self._source, named, serial.load(Stream, stored))
                )
        elif self._stream.is_stream or task.derives_rows:
            pictures = series.section(self._source, named)
        if task.baseline is None:
            return [pictures]
        if task.derives_rows:
            known_ahead = self.drivers() if self.findings.importance else None
            return [tag("div.even", self.quality(), known_ahead), pictures]
        if task.takes_events:  # a target that is only a lower bound gives a row no error
            wrong = tag("div.even", self.risks())
        else:
            wrong = tag("div.even", self.predictions(), self.calibration(), self.worst_rows())
        good = tag("div.even", self.quality(), self.drivers())
        return [good, self.ranking(), pictures, tag("h2.part", "Where it is wrong"), wrong]

    def quality(self) -> Element:
        findings = self.findings
        parts = list[Child]()
        if findings.rows:
            note = f"On {counted(findings.rows, 'held-out row')}."
            note += " The search chose by these rows, so new ones may do a little worse."
            parts.append(self._scores("metric", findings.scores, findings.baseline))
        else:
            note = "The fit stored no held-out scores."
            if self._rows is None:
                note += " Name new rows with --table."
        if self._rows:
            try:
                with self._db.rolled_back():
                    parts.append(self._scores(f"on {spoken(self._rows)}", *self._evaluated()))
            except BadData as error:  # such as a forecast's table with no later rows
                note += f" On {spoken(self._rows)}, {error.message}."
        return section("quality", "How good it is", note + self._threshold(), *parts)

    def _scores(self, heading: str, own: dict[str, float], guessed: dict[str, float]) -> Element:
        def row(name: str) -> Element:
            meaning = tag("small", _MEANINGS.get(name, "the objective"))
            cells = (tag("td", brief(scores.get(name), 3)) for scores in (own, guessed))
            return tag("tr", tag("td", metric_in_words(name), meaning), *cells)

        first = self.headline.metric if self.headline else self.findings.metric
        names = [name for name in dict.fromkeys([first, *_MEANINGS]) if name in own]
        return table([heading, "this model", self._guess], map(row, names), numeric=(1, 2))

    def ranking(self) -> Child:
        """Show, for two classes, what acting on the likeliest rows would gain."""
        sought = self.findings.sought
        if sought is None:
            return None
        curve = self.findings.curve
        rows = "held-out rows"
        if self._rows:
            tables = {"model_table": self._model, "source_table": self._rows}
            label = self._card["encoder"]["targets"][0]["labels"][sought]
            options = json.dumps({"class": label}, ensure_ascii=False)
            found = self._db.call("automl_curve", tables | {"options": options})
            curve = tuple(CurvePoint(*row) for row in found)
            rows = f"rows of {spoken(self._rows)}"
        top = _top(curve)
        if top is None or top.lift is None or len(curve) < 2:
            return None
        name = self._subject
        gain = (
            f"The {top.share:.0%} of {rows} with the highest probability hold {top.recall:.0%} of"
            f" those with {name}. That is {top.lift:.1f} times what a random choice would hold."
        )
        trade = (
            f"Each dot is a threshold. From a probability of {brief(top.threshold, 2)},"
            f" {top.precision:.0%} of the rows have {name}. The dashed lines are a random choice."
        )
        return tag(
            "div.even",
            section("lift", "Lift", gain, charts.lift(name, curve)),
            section(
                "recall", "Precision and recall", trade, charts.precision_and_recall(name, curve)
            ),
        )

    @property
    def _subject(self) -> str:
        """Name the sought class with its column, since "true" alone says little."""
        return (
            f"{self._summary['dependent_varname'][0]} = {self._classes[self.findings.sought or 0]}"
        )

    def drivers(self) -> Element:
        title = "What drives it"
        findings = self.findings
        features = findings.importance
        rows = counted(findings.importance_rows, "held-out row")
        derived = (
            self._stream.task.derives_rows
        )  # its members' errors are in each series' own scale
        metric = "the scaled error" if derived else metric_in_words(findings.metric)
        if not features and self._rows:
            tables = {"model_table": self._model, "source_table": self._rows}
            found = self._db.call("automl_feature_importance", tables)
            features = tuple(FeatureImportance(*row) for row in found)
            metric = "the score"
            rows = f"the rows of {spoken(self._rows)}"
        known = [(f.feature, f.importance) for f in features if f.importance is not None]
        if not known:
            return section("drivers", title, "The fit did not measure it. Name rows with --table.")
        note = f"How much worse {metric} gets when a column is shuffled, on {rows}."
        if len(known) > _MOST_FEATURES:
            note += f" These are the first {_MOST_FEATURES} of {len(known):,}."
        picture = charts.bars(known[:_MOST_FEATURES], note, lambda loss: brief(loss, 3))
        return section("drivers", title, note, picture)

    def predictions(self) -> Element:
        title = "Confusion matrix" if self._classifies else "Predicted against actual"
        counts = self.findings.confusion or self._metrics["confusion"]
        classes = self._classes
        if counts and len(counts) == len(classes) and self._rows is None:
            note = "The training rows."
            if self._metrics["validation"]:
                note = "The held-out rows, each predicted by models that had not trained on it."
            return section("predictions", title, note, charts.confusion(counts, classes))
        found, note = self._outcomes
        pictures = [
            _tallied(pairs) if self._classifies else charts.predicted_against_actual(name, pairs)
            for name, pairs in list(found.pairs.items() if found else ())[:_MOST_PLOTS]
        ]
        return section("predictions", title, note, tag("div.grid", *pictures))

    def calibration(self) -> Child:
        bins = self.findings.calibration
        if len(bins) < 2:
            return None
        note = f"Held-out rows in {len(bins)} equal groups, by "
        if not self._classifies:
            name = self._summary["dependent_varname"][0]
            note += "their prediction: the mean error, and the range of eight in ten."
            return section("residuals", "Residuals", note, charts.residuals(name, bins))
        subject = "the likeliest class"
        if self.findings.sought is not None:
            subject = self._subject
        elif len(self._classes) == 2:
            positive = self._decision.get("positive")
            subject = self._classes[1 if positive is None else positive]
        note += "probability. On the dashed line, a probability means what it says."
        return section("calibration", "Calibration", note, charts.calibration(subject, bins))

    def risks(self) -> Child:
        bins = self.findings.calibration
        if len(bins) < 2:
            return None
        note = (
            f"Held-out rows in {len(bins)} equal groups, by their risk within the time that half "
            "of the events took, against Kaplan and Meier's estimate. On the dashed line, a risk "
            "means what it says."
        )
        return section("calibration", "Calibration", note, charts.calibration("the event", bins))

    def worst_rows(self) -> Element:
        found, note = self._outcomes
        if not found or not found.mistakes:
            right = " None is wrong." + (
                " Name new rows with --table." if self._rows is None else ""
            )
            return section("worst", "Worst rows", note + right if found else note)
        last = "confidence" if self._classifies else "error"
        headings = [*found.key, "actual", "predicted", last]
        rows = (
            tag("tr", *(tag("td", brief(cell)) for cell in (*map(str, key), *values)))
            for key, *values in found.mistakes[:_WORST_ROWS]
        )
        numeric = range(len(headings) - (1 if self._classifies else 3), len(headings))
        lead = "The surest mistakes" if self._classifies else "The largest errors"
        note = f"{lead} in {self._summary['dependent_varname'][0]}. {note}"
        return section("worst", "Worst rows", note, table(headings, rows, numeric))

    @functools.cached_property
    def _outcomes(self) -> tuple[outcomes.Comparison | None, str]:
        """Return them with a note that says which rows they are of, or why there are none."""
        source = self._source
        labels = [name for name in self._class_values if isinstance(name, str)]
        try:
            found = outcomes.sample(
                self._db, self._search, self._model, source, self._classifies, labels
            )
        except AutomlError as error:
            if self._rows is not None:
                raise
            return None, unavailable(source, error)
        share = "All" if found.rows >= found.total else f"A sample of {found.rows:,} of the"
        note = f"{share} {counted(found.total, 'row')} of {spoken(source)} that have a target."
        if self._rows is None:
            note += " The search has seen these rows, so new ones will do worse."
        return found, note

    @property
    def _class_values(self) -> list[Any]:
        listed = (v for key, v in self._summary.items() if key.endswith("_class_values"))
        return next(listed, None) or []

    @property
    def _classes(self) -> list[str]:
        return [brief(name) or "NULL" for name in self._class_values]

    def _threshold(self) -> str:
        threshold = self._decision.get("threshold")
        if threshold is not None:
            name = self._classes[self._decision["positive"]]
            return f" The model predicts {name} from a probability of {threshold:g}."
        return " The model gives rare classes more weight." if self._decision.get("weights") else ""

    def _evaluated(self) -> tuple[dict[str, float], dict[str, float]]:
        """Return the winner's scores on the table that was named, and the constant guess's."""
        tables = {"model_table": self._model, "source_table": self._rows}
        found = {
            metric if part is None else f"{metric}:{part}": value
            for metric, part, value in self._db.call("automl_evaluate", tables)
        }
        guessed = (name for name in found if name.startswith("baseline_"))
        return found, {name.removeprefix("baseline_"): found[name] for name in guessed}


def _top(curve: Sequence[CurvePoint]) -> CurvePoint | None:
    return min(curve, key=lambda point: abs(point.share - _TOP_SHARE), default=None)


def _stored(db: ClientConnection, search: Search) -> tuple[Findings, dict[str, Any]]:
    """Read the winner's findings and card from its header alone: the rest can be 400 MB."""
    length = " + ".join(f"pg_catalog.get_byte(w, {at}) * {256**at}" for at in range(4))
    nothing = Findings(search.objective)
    try:
        ((header,),) = db.query(
            f"SELECT pg_catalog.substr(w, 9, {length})"
            f" FROM (SELECT model_weights AS w FROM {search.table} WHERE is_best) winner"
        )
        stored = json.loads(json.loads(header)["__metadata__"][checksum.METADATA])
        profile = stored.get("profile")
        return serial.load(Findings, profile["findings"]) if profile else nothing, stored["card"]
    except (AutomlError, ValueError, LookupError, TypeError):  # its predictions will say why
        return nothing, {}


def left_out(db: ClientConnection, summary: Mapping[str, Any]) -> Element:
    """List what the fit said that it left out, and the source's other columns."""
    said = summary["bookkeeping"].get("left_out")
    items = [text.removeprefix("left out: ").removeprefix("skipped ") for text in said or ()]
    layout = summary["plan"]["layout"]
    named = (layout.get(role) for role in ("id", "group", "weight", "event", "series", "time"))
    used = {name for role in (*layout["targets"], *named) for name in names_in(role)}
    used |= set(summary["independent_varname"])
    others = [
        name
        for name in _columns(db, summary["source_table"])
        if name not in used and not any(f"{name} (" in text for text in items)
    ]
    if others and not layout["divisor"]:
        reason = "not among the features asked for" if said is not None else "no reason was stored"
        items.append(f"{', '.join(others)} ({reason})")
    columns = len(summary["independent_varname"])
    if StreamLayout(summary["plan"]).task.derives_rows:  # the targets' own past is read too
        columns += len(layout["targets"])
    note = f"The model learnt from {counted(columns, 'column')}"
    if not items:
        return section("left-out", "What was left out", f"{note}. Nothing was left out.")
    listed = tag("ul", *(tag("li", item) for item in items))
    return section("left-out", "What was left out", f"{note}. The fit left out:", listed)


def _columns(db: ClientConnection, table_name: str) -> list[str]:
    """Return no columns if the table has gone, or may not be read."""
    try:
        return db.columns(located(db, table_name))
    except AutomlError:
        return []


def _tallied(pairs: list[tuple[str, str]]) -> Element:
    """Draw a confusion matrix. Past `_MOST_CLASSES`, the rarest share a last row and column."""
    seen = collections.Counter(name for pair in pairs for name in pair)
    names = sorted(name for name, _ in seen.most_common(_MOST_CLASSES))
    places = {name: index for index, name in enumerate(names)}
    if len(seen) > len(names):
        names += ["(others)"]
    counts = [[0.0] * len(names) for _ in names]
    for actual, predicted in pairs:
        counts[places.get(actual, -1)][places.get(predicted, -1)] += 1
    return charts.confusion(counts, names)
