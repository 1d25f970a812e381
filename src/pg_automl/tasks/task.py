"""What a task declares to the backend: its arguments, its columns and how its models are used."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from pg_automl.common.errors import InvalidParameter, WrongType
from pg_automl.common.layout import Column, Layout, Notice, Preparation
from pg_automl.tasks.compatibility import Contract, breaches

NUMERIC = ("number", "integer")


@dataclass(frozen=True)
class TaskArguments:
    """The arguments of `automl_fit` that only some tasks take."""

    time_col: str | None = None
    series_col: str | None = None
    time_step: str | None = None
    horizon: int | None = None
    window_size: int | None = None
    window_step: int | None = None
    event_col: str | None = None
    missing_steps: str | None = None
    holidays: str | None = None


class Task:
    """A kind of question that a model answers."""

    name: str | None = None
    """What `task =>` and a stored model call it. None leaves the choice to the target's values."""
    workflow: str
    """Its `workflow.Workflow`, as "module.Class" under this package. Only the service loads it."""
    implied_by: tuple[str, ...] = ()
    """The families that can do nothing else, so that naming one names the task."""
    predicts_targets = True
    """A fit needs a target, and so do the rows that a model is scored on."""
    target_kind: Literal["class", "number"] | None = None
    """How the targets are read. With None, their types and values decide."""
    takes_events = False
    """A target may be only a lower bound, and `event_col` says where."""
    derives_rows = False
    """Its members read rows that it computes from a whole table, and not the table's own."""
    runs_pretrained = False
    """A pretrained network is one of its members, and not a source of features."""
    averages = True
    """The predictions of several members can be averaged into an ensemble's."""
    common_metric = "mse"
    """Ranks trials whose losses differ, and so cannot be compared."""
    function = "automl_predict"
    """The SQL function that applies a model to a table."""
    row_answers: tuple[str, ...] = ()
    """What a model gives for one row, out of label, proba, value, interval, risk and explain."""
    explains_steps = False
    """`automl_explain` reads a series' history, since one row says too little."""
    row_functions: str | None = None
    """The SQL functions for one row, as a hint names them."""
    compiles = False
    """Its answer for a row is the members' own, so `automl_compile` can write it as SQL."""
    evaluation_options: tuple[str, ...] | None = ()
    """The options that `automl_evaluate` takes. None if it cannot score such a model."""
    evaluation_level: float | None = 0.9
    """Its default for the option `level`. With None, the model has its own."""
    purpose = "Predicts {targets} in {source}."
    """The first sentence of a report."""
    baseline: str | None = "a constant guess"
    """What its scores are compared with. None if the search's scores say nothing to a user."""
    headline = "rmse"
    """The measure that notices and reports lead with, unless the targets are classes."""

    def check_arguments(self, given: TaskArguments) -> None:
        """Refuse the arguments that do not suit the task."""
        if given.window_step is not None or (given.window_size is not None and not given.time_col):
            raise InvalidParameter(
                "window_size and window_step are for task => 'embedding'",
                "A stream takes window_size too, with time_col.",
            )
        self._check_forecast_arguments(given)

    def is_stream(self, layout: Layout, how: Preparation) -> bool:
        """Return whether a row is predicted from the earlier readings of its series too."""
        return False

    def roles(self, layout: Layout, how: Preparation, notices: list[Notice]) -> Layout:
        """Return the columns that the task reads, or refuse those that it cannot."""
        return layout

    def labels(self, columns: list[Column]) -> tuple[Column, ...]:
        """Of a task that predicts no target: return what an evaluation reads of those columns."""
        return ()

    def breaches(self, old: Contract, new: Contract) -> list[str]:
        """Return each way in which the readers of `old`, a model of this task, would fail or be
        misled if `new` took its place."""
        return breaches(old, new)

    def _check_forecast_arguments(self, given: TaskArguments) -> None:
        if given.horizon is not None:
            raise horizon_mismatch()
        for name in ("missing_steps", "holidays"):
            if getattr(given, name) is not None:
                raise InvalidParameter(f"{name} is for task => 'forecast'")


def horizon_mismatch() -> InvalidParameter:
    return InvalidParameter(
        "task => 'forecast' and horizon go together", "horizon is the steps to forecast."
    )


def event_mismatch() -> InvalidParameter:
    return InvalidParameter(
        "task => 'survival' and event_col go together",
        "event_col is false where the event has not happened yet. With it, leave task out.",
    )


def require_form(column: Column, role: str, forms: tuple[str, ...], wanted: str) -> None:
    """Refuse a column whose SQL type holds none of `forms`."""
    if column.kind not in forms:
        raise WrongType(f'{role} "{column.name}" must be {wanted}, not {column.type}')
