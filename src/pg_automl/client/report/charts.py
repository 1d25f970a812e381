"""The report's pictures."""

from __future__ import annotations

import itertools
import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from typing import Any
from xml.etree.ElementTree import Element

from pg_automl.client.report.axes import ChartAxis, Plot, Points
from pg_automl.client.report.markup import label, svg, tag
from pg_automl.client.wording import brief
from pg_automl.common.errors import counted
from pg_automl.common.findings import CalibrationBin, CurvePoint
from pg_automl.hyperparameters.metrics import direction

InfoRow = Mapping[str, Any]
"""A row of `_info`, with the `role` that colours it: winner, completed, pruned or failed."""

_LAYERS = ("failed", "pruned", "completed", "winner")
"""In the order of drawing, so that the winner lies on top."""
_MOST_CHOICES = 6
"""A number with more values than fit as labels gets a continuous axis."""
_BAR_CHARACTERS = 34
"""With a longer name, a phone would shrink the picture until it could not be read."""
_SHORTEST_BAR = 130
"""In pixels, of the longest bar. Beside long names the picture widens, and is scaled to fit."""
_HALF_PAGE = 480, 280
"""In pixels. Two such plots fit side by side."""
_GOLDEN = 0.618
"""Multiples of the golden ratio spread dots evenly, and alike on every run."""


def brackets(trials: Sequence[InfoRow], rounds: Sequence[int], objective: str) -> Element:
    """Draw a lane for each trial, as far as it went. `rounds` has each diagonal's length."""
    width = 1040
    left = 84
    gap = 6
    column = (width - left) / len(rounds)
    ends = list(itertools.accumulate(rounds))
    parts = [
        label("title", f"round {d + 1}: {counted(length, 'iteration')}", left + d * column, 12)
        for d, length in enumerate(rounds)
    ]
    top = 38.0
    first = max(trial["s"] for trial in trials)
    for s in sorted({trial["s"] for trial in trials}, reverse=True):
        members = [trial for trial in trials if trial["s"] == s]  # best first
        members.sort(key=lambda trial: -(trial["i"] or 0))
        lane = min(8.0, 130 / len(members))
        start = first - s
        parts.append(label("title", f"bracket {s}", 0, top + 8))
        for i in range(min(max(trial["i"] or 0 for trial in members) + 1, len(rounds) - start)):
            entrants = [trial for trial in members if (trial["i"] or 0) >= i]
            x = left + (start + i) * column
            trained = ends[start + i] - sum(rounds[:start])
            parts.append(label("start", counted(len(entrants), "trial"), x, top - 5))
            for place, trial in enumerate(entrants):
                promoted = (trial["i"] or 0) > i and trial["role"] != "winner"
                tip = f"trial {trial['mst_key']}: " + _standing(trial, objective, trained)
                kind = "promoted" if promoted else trial["role"]
                box = {"x": x, "y": top + place * lane, "width": column - gap}
                height = f"{lane * (0.75 if lane > 2 else 1):.2f}"
                parts.append(tag(f"rect.{kind}", tag("title", tip), **box, height=height))
        top += lane * len(members) + 28
    return svg(width, top - 22, "Who was promoted in each bracket", *parts)


def learning_curves(trials: Sequence[InfoRow], objective: str) -> Element | None:
    curves = [(trial, _curve(trial, objective)) for trial in trials]
    curves = [(trial, points) for trial, points in curves if points]
    if all(len(points) < 2 for _, points in curves):
        return None
    epochs = [epoch for _, points in curves for epoch, _ in points]
    scores = [score for _, points in curves for _, score in points]
    x = ChartAxis.around("epochs", epochs, log=max(epochs) > 12 * min(epochs))
    plot = Plot(x, score_axis(objective, scores), 560, 320)
    for trial, points in sorted(curves, key=lambda pair: _LAYERS.index(pair[0]["role"])):
        plot.line(trial["role"], points, _named(trial))
        plot.dot(trial["role"], *points[-1], _named(trial), 2.5)
    return plot.drawn()


def against_parameter(trials: Sequence[InfoRow], name: str, scores: ChartAxis) -> Element:
    trials = [trial for trial in trials if name in trial["params"]]
    values = [trial["params"][name] for trial in trials]
    numeric = all(type(value) in (int, float) for value in values)
    if numeric and len(set(values)) > _MOST_CHOICES:
        # Values drawn evenly in their logarithm crowd the low end of a linear axis.
        log = min(values) > 0 and statistics.median(values) < 0.4 * (min(values) + max(values))
        axis = ChartAxis.around(name, values, log and max(values) > 5 * min(values))
        places = values
    else:
        texts = [brief(value, 3) for value in values]
        names = sorted(set(texts), key=lambda text: values[texts.index(text)] if numeric else text)
        axis = ChartAxis.of_choices(name, names)
        places = [names.index(t) + (n * _GOLDEN % 1 - 0.5) / 2 for n, t in enumerate(texts)]
    plot = Plot(axis, scores, 280, 200)
    for trial, x in sorted(
        zip(trials, places, strict=True), key=lambda pair: _LAYERS.index(pair[0]["role"])
    ):
        tip = f"{_named(trial)}, {name} = {brief(trial['params'][name])}"
        plot.dot(trial["role"], x, trial["score"], tip, 4.0 if trial["role"] == "winner" else 3.0)
    return plot.drawn()


def score_axis(objective: str, scores: Sequence[float]) -> ChartAxis:
    """Span from the best score to the worst that is not so far off as to flatten the rest."""
    ordered = sorted(scores, key=lambda score: direction(objective) * score)
    best = ordered[0]
    typical = ordered[(len(ordered) - 1) * 3 // 4]
    if direction(objective) > 0 and 0 < best < typical / 5:
        return ChartAxis.around(objective, [s for s in ordered if s <= 10 * typical], log=True)
    near = [s for s in ordered if typical == best or abs(s - best) <= 3 * abs(typical - best)]
    return ChartAxis.around(objective, near)


def bars(
    shares: Sequence[tuple[str, float]],
    title: str,
    written: Callable[[float], str] = "{:.0%}".format,
) -> Element:
    longest = min(max(len(name) for name, _ in shares), _BAR_CHARACTERS)
    left = 14 + round(7.2 * longest)
    step = 26
    length = max(360 - left, _SHORTEST_BAR)
    most = max(0, *(share for _, share in shares)) or 1
    parts = []
    for index, (name, share) in enumerate(shares):
        y = 6 + index * step
        width = max(length * share / most, 1.0)
        parts.append(label("title.end", name, left - 10, y + 13, _BAR_CHARACTERS))
        parts.append(tag("rect.completed", x=left, y=y, width=width, height=18, rx=2))
        parts.append(label("start", written(share), left + width + 6, y + 13))
    return svg(left + length + 60, 6 + step * len(shares), title, *parts)


def confusion(counts: Sequence[Sequence[float]], classes: Sequence[str]) -> Element:
    """Shade by each actual class's share, so that a rare class shows as well as a common one."""
    cell = min(76, max(290 // len(classes), 26))
    longest = min(max(map(len, classes)), 18)
    slanted = longest * 6.5 > cell
    left = 34 + 7 * longest
    top = 34 + (5 * longest if slanted else 8)
    side = cell * len(classes)
    middle = top + side / 2
    parts = [
        label("title.middle", "predicted", left + side / 2, 11),
        label("title.middle", "actual", 11, middle, transform=f"rotate(-90 11 {middle})"),
    ]
    for row, (name, line) in enumerate(zip(classes, counts, strict=True)):
        along = left + (row + 0.5) * cell
        y = top + row * cell
        slant = {"transform": f"rotate(-45 {along} {top - 6})"} if slanted else {}
        parts.append(label("start" if slanted else "middle", name, along, top - 6, 18, **slant))
        parts.append(label("end", name, left - 7, y + cell / 2 + 4, 18))
        for column, count in enumerate(line):
            share = count / (sum(line) or 1)
            x = left + column * cell
            text = brief(float(count), 3)
            tip = tag("title", f"{name}, predicted as {classes[column]}: {text} ({share:.0%})")
            kind = "blank" if not count else "completed" if row == column else "failed"
            shade = f"{0.14 + 0.86 * share:.2f}" if count else 1
            box = {"x": x + 1, "y": y + 1, "width": cell - 2, "height": cell - 2, "rx": 3}
            parts.append(tag(f"rect.{kind}", tip, **box, fill_opacity=shade))
            if count:
                ink = "count.middle.inverse" if share > 0.6 else "count.middle"
                parts.append(label(ink, text, x + cell / 2, y + cell / 2 + 4))
    overhang = 4 * longest if slanted else 0
    return svg(left + side + overhang, top + side, "The confusion matrix", *parts)


def predicted_against_actual(name: str, pairs: Sequence[tuple[float, float]]) -> Element:
    values = [value for pair in pairs for value in pair]
    x = ChartAxis.around(f"actual {name}", values)
    y = ChartAxis.around(f"predicted {name}", values)
    plot = Plot(x, y, 336, 320)
    plot.line("ideal", [(x.low, x.low), (x.high, x.high)], "predicted = actual")
    for actual, predicted in pairs:
        tip = f"actual {brief(actual)}, predicted {brief(predicted)}"
        plot.dot("completed.faint", actual, predicted, tip, 2.5)
    return plot.drawn()


def calibration(subject: str, bins: Sequence[CalibrationBin]) -> Element:
    values = [value for one in bins for value in (one.predicted, one.actual)]
    x = ChartAxis.around(f"probability of {subject}", values)
    plot = Plot(x, ChartAxis.around("share of rows where it was so", values), 336, 320)
    plot.line("ideal", [(x.low, x.low), (x.high, x.high)], "calibrated")
    plot.line("completed", [(one.predicted, one.actual) for one in bins], subject)
    for one in bins:
        tip = f"{counted(one.rows, 'row')}: predicted {one.predicted:.1%}, actual {one.actual:.1%}"
        plot.dot("completed", one.predicted, one.actual, tip, 3.5)
    return plot.drawn()


def lift(subject: str, curve: Sequence[CurvePoint]) -> Element:
    x = ChartAxis.around("% of rows, the likeliest first", [0, 100])
    points = [(100 * point.share, point.lift or 0) for point in curve]
    plot = Plot(x, ChartAxis.around("lift", [0, 1, *(y for _, y in points)]), *_HALF_PAGE)
    plot.line("ideal", [(x.low, 1), (x.high, 1)], "rows picked at random")
    return _with_curve(plot, subject, curve, points)


def precision_and_recall(subject: str, curve: Sequence[CurvePoint]) -> Element:
    x = ChartAxis.around(f"recall of {subject}", [0, 1])
    plot = Plot(x, ChartAxis.around("precision", [0, 1]), *_HALF_PAGE)
    chance = curve[-1].precision
    plot.line("ideal", [(x.low, chance), (x.high, chance)], "rows picked at random")
    return _with_curve(plot, subject, curve, [(p.recall or 0, p.precision) for p in curve])


def _with_curve(plot: Plot, subject: str, curve: Sequence[CurvePoint], points: Points) -> Element:
    plot.line("completed", points, subject)
    for point, place in zip(curve, points, strict=True):
        tip = (
            f"threshold {brief(point.threshold, 3)}: {point.share:.0%} of rows, precision"
            f" {point.precision:.0%}, recall {point.recall or 0:.0%}, lift {point.lift or 0:.1f}"
        )
        plot.dot("completed", *place, tip, 2.0)
    return plot.drawn()


def residuals(name: str, bins: Sequence[CalibrationBin]) -> Element:
    x = ChartAxis.around(f"predicted {name}", [one.predicted for one in bins])
    errors = [e for one in bins for e in (one.low, one.high, one.actual - one.predicted)]
    plot = Plot(x, ChartAxis.around("actual less predicted", [0, *errors]), 336, 320)
    plot.line("ideal", [(x.low, 0), (x.high, 0)], "no error")
    for one in bins:
        mean = one.actual - one.predicted
        ends = f"{brief(one.low)} to {brief(one.high)}"
        tip = f"{counted(one.rows, 'row')} about {brief(one.predicted)}: {brief(mean)}, {ends}"
        plot.line("promoted.range", [(one.predicted, one.low), (one.predicted, one.high)], tip)
        plot.dot("completed", one.predicted, mean, tip, 3.5)
    return plot.drawn()


def _curve(trial: InfoRow, objective: str) -> list[tuple[float, float]]:
    history = trial["metrics"]["history"]
    scores = ((p["epoch"], (p["validation"] or p["training"]).get(objective)) for p in history)
    return [(epoch, score) for epoch, score in scores if score is not None and math.isfinite(score)]


def _standing(trial: InfoRow, objective: str, iterations: int) -> str:
    """Describe its score when it had trained for so many iterations."""
    history = trial["metrics"]["history"]
    if iterations > trial["iterations"] or not history:
        return str(trial["status"])
    clock = history[-1]["iteration"] - trial["iterations"] + iterations
    points = [point for point in history if point["iteration"] <= clock] or history
    return (
        f"{objective} {brief((points[-1]['validation'] or points[-1]['training']).get(objective))}"
    )


def _named(trial: InfoRow) -> str:
    return f"trial {trial['mst_key']} ({trial['status']}): {brief(trial['score']) or 'no score'}"
