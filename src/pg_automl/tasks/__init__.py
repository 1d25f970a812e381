"""The tasks by name. Code outside this package asks a task what it needs, and never which it is.

The backend imports each folder's `task.py`, so those use only the standard library.
"""

from __future__ import annotations

import functools
import pkgutil

from pg_automl.common.errors import choose
from pg_automl.tasks.task import Task

TASKS = {
    "classification": "supervised.task.Classification",
    "regression": "supervised.task.Regression",
    "embedding": "embedding.task.Embedding",
    "forecast": "forecast.task.Forecast",
    "anomaly": "anomaly.task.Anomaly",
    "survival": "survival.task.Survival",
}
_UNNAMED = "supervised.task.Supervised"


@functools.lru_cache(maxsize=64)
def task_named(name: str | None) -> Task:
    """Return a task. With no name it is supervised learning, of whatever the target holds."""
    path = TASKS[choose("task", name, TASKS)] if name else _UNNAMED
    task: Task = pkgutil.resolve_name(f"{__name__}.{path}")()
    return task


def task_of_fit(name: str | None, family: str | None, has_events: bool = False) -> Task:
    """Return the task that a fit names, or else the one that its family or `event_col` implies."""
    if not name:
        for task in map(task_named, TASKS):
            if family in task.implied_by or (has_events and task.takes_events):
                return task
    return task_named(name)
