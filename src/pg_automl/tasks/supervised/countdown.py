"""Noticing a target of remaining life that is NULL for the machines that are still running."""

from __future__ import annotations

import numpy as np

from pg_automl.common.layout import Notice
from pg_automl.data.rows.selection import Selection
from pg_automl.data.spool import Spool
from pg_automl.data.targets.reading import has_target
from pg_automl.tasks.streams.timeline import Timeline

_FALLING_SHARE = 0.9
"""Of a countdown's changes. The others are repairs, after which it starts again."""
_FEWEST_CHANGES = 20
"""Fewer can all be falls by chance."""


def still_running_warnings(spool: Spool, timeline: Timeline, selection: Selection) -> list[Notice]:
    """Warn where the target counts down, and some series end without one.

    The selected rows are in the timeline's order.
    """
    target = selection.targets[0]
    if target.kind != "number" or len(selection.targets) > 1 or target.shape:
        return []
    lasts = timeline.timed & np.append(timeline.first[1:], True)
    running = int((~has_target(spool.targets, spool.rows)[timeline.order[lasts]]).sum())
    series = timeline.series[timeline.places(selection.rows.index)]
    changes = np.diff(selection.rows.targets[:, 0])[np.diff(series) == 0]
    changes = changes[changes != 0]
    if not running or len(changes) < _FEWEST_CHANGES or (changes < 0).mean() < _FALLING_SHARE:
        return []
    text = (
        f'"{target.name}" counts down, and is NULL at the end of {running:,} series. '
        "If those are still running, leaving them out makes lives look too short: give their "
        "rows the time until they were last seen, and pass event_col"
    )
    return [Notice(text, warning=True)]
