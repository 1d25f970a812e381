"""Telling whether a model's predictions are spread as they were when it was trained."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from pg_automl.data.encoder import Encoder
from pg_automl.inference.understanding.drift import change_of_number, check_summaries, verdict
from pg_automl.inference.understanding.measures import Measure
from pg_automl.inference.understanding.summaries import Summary, histogram, summary_of_numbers
from pg_automl.protocol.understanding import FeatureDrift

_MOST_OUTPUTS = 50
"""Each is a histogram in the model's header. A shift among more shows in these too."""


def summarise_predictions(encoder: Encoder, predictions: np.ndarray) -> tuple[Summary, ...]:
    return tuple(map(summary_of_numbers, _measures(encoder, predictions)))


def prediction_drift(
    name: str,
    encoder: Encoder,
    references: Sequence[tuple[Summary, ...]],
    blocks: Iterable[np.ndarray],
    significance: float,
    least_distance: float,
) -> FeatureDrift:
    """Compare blocks of predictions with whichever of the `references` is nearest.

    A model is surer of the rows that it has learnt than of new ones. So it stores both spreads,
    and only predictions that are unlike both have drifted.
    """
    measures = _measures(encoder, np.empty((0, encoder.schema.outputs)))
    counts = []
    for summaries in references:
        check_summaries(summaries, measures)
        counts.append([np.zeros(len(summary.counts), np.int64) for summary in summaries])
    for block in blocks:
        for at, measure in enumerate(_measures(encoder, block)):
            for summaries, own in zip(references, counts, strict=True):
                own[at] += histogram(measure.values, summaries[at].edges)
    verdicts = []
    for summaries, own in zip(references, counts, strict=True):
        changes = [
            change_of_number(measure, None, summary, now)
            for measure, summary, now in zip(measures, summaries, own, strict=True)
        ]
        verdicts.append(verdict(name, changes, significance, least_distance))
    return min(verdicts, key=lambda found: (found.drifted, found.distance))


def _measures(encoder: Encoder, predictions: np.ndarray) -> list[Measure]:
    measures = []
    start = 0
    for target in encoder.targets:
        is_class = target.kind == "class"
        for at, part in enumerate(target.parts):
            if is_class and len(target.parts) == 2 and at == 0:
                continue  # the second class's probability says it all
            subject = f'the probability of "{part}"' if is_class else f"the predicted {part}"
            measures.append(Measure(part, part, subject, predictions[:, start + at].astype(float)))
        start += len(target.parts)
    return measures[:_MOST_OUTPUTS]
