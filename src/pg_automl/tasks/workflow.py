"""The part of a task that computes, in the service: from rows to a search, and from a model on."""

from __future__ import annotations

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from torch import Tensor

from pg_automl.common.errors import AutomlError, Corrupt, WrongType
from pg_automl.common.layout import Notice, Preparation
from pg_automl.common.signature import Signature
from pg_automl.data.encoder import Encoder
from pg_automl.data.features.records import Record
from pg_automl.data.lessons import Segments
from pg_automl.data.preparing import Preparer
from pg_automl.data.rows.extraction import Backbones
from pg_automl.data.shards import Manifest
from pg_automl.data.spool import Spool
from pg_automl.inference.formatting import Output
from pg_automl.inference.model import Model, ModelCard
from pg_automl.inference.understanding.decision import Decision
from pg_automl.inference.understanding.profile import Profile
from pg_automl.protocol.predicting import Evaluate, MetricValue, Predict, PredictRow, RowPrediction
from pg_automl.protocol.understanding import Contribution, Curve, DrawCurve, ExplainStep
from pg_automl.scoring.metrics import Sums
from pg_automl.search.plan import SearchOptions
from pg_automl.tasks import task_named
from pg_automl.tasks.task import Task


class FitInputs(NamedTuple):
    spool: Spool
    how: Preparation
    seed: int
    segments: Segments
    trained: Encoder | None = None
    """That of a model whose training goes on."""
    backbones: Backbones | None = None


class HeldOutRows(NamedTuple):
    """A model's predictions for rows that it has not learnt from."""

    places: np.ndarray
    predictions: Tensor
    targets: Tensor
    weights: Tensor


class Calibrated(NamedTuple):
    card: ModelCard
    profile: Profile
    state: dict[str, Any]


class PredictedBlock(NamedTuple):
    """The members' combined predictions for some rows."""

    rows: np.ndarray
    """Ascending places among the rows that were written, which are mostly all of the spool's."""
    starts: np.ndarray
    """Where each window starts, if the rows' signals are cut into windows."""
    predictions: np.ndarray

    @staticmethod
    def empty(model: Model) -> PredictedBlock:
        none = np.empty(0, np.int64)
        return PredictedBlock(none, none, np.empty((0, model.outputs)))


class OpenedModel(Protocol):
    """A model and the rows that a caller has sent for it, as the service holds them."""

    model: Model
    notices: list[Notice]
    """What the caller is to be told of the rows."""

    @property
    def spool(self) -> Spool: ...

    @property
    def folder(self) -> Path:
        """Where shards are written."""

    @property
    def segments(self) -> Segments:
        """For computing rows, before there are any shards."""

    def require_allowed(self, pretrained: str) -> None:
        """Refuse a pretrained network that the administrator has not allowed."""

    def distribute(self, manifest: Manifest) -> None:
        """Hand some shards to the segments, for the two methods below."""

    def predictions(self, spool: Spool) -> Iterator[PredictedBlock]:
        """Yield the predictions for the shards, which hold rows of `spool`, in their order."""

    def score(
        self,
        wanted: Sequence[str],
        weighted: bool,
        decision: Decision,
        constant: Sequence[float],
        codes: np.ndarray | None,
    ) -> dict[int, Sums]:
        """Tally the shards' rows, by the `codes` of their places or else all under 0.

        Any `constant` takes the place of the model's predictions.
        """


Chunks = Iterator[tuple[int, list[Output]]]
"""Each has a count of rows, and their columns."""


class OutputTable(NamedTuple):
    empty: list[Output]
    """Its columns, with no rows."""
    chunks: Chunks


class Workflow(ABC):
    """An instance serves one fit, or one opened model."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.state: dict[str, Any] = {}
        """What all of a fit's models store beside their members, as JSON values and tensors."""

    @abstractmethod
    def prepare(self, inputs: FitInputs) -> Preparer:
        """Select and split the rows, and make of them what the members read."""

    def search_options(self, given: SearchOptions) -> SearchOptions:
        """Narrow the search by what `prepare` has found."""
        return given

    def calibrate(self, card: ModelCard, profile: Profile, held_out: HeldOutRows) -> Calibrated:
        """Add what a model's held-out predictions say: its scores, bands or thresholds."""
        return Calibrated(card, profile, self.state)

    def load(self, model: Model) -> None:  # noqa: B027
        """Read and check what `state` and `calibrate` stored."""

    def history(self, model: Model) -> int:
        """Return the steps of a stream that a row's answer depends on, its own among them."""
        assert model.encoder.stream
        # A missing reading is filled from the window before it.
        return 2 * model.encoder.stream.window

    def write_shards(self, opened: OpenedModel, since: float | None = None) -> Manifest:
        """Write the rows as they were sent, for a call that reads them one by one."""
        raise WrongType(
            f"this call cannot use a model for task '{self.task.name}'",
            f"Use {self.task.function}.",
        )

    @abstractmethod
    def predict(self, opened: OpenedModel, request: Predict) -> OutputTable:
        """Return the table that the task's SQL function writes."""

    def row_signature(self, model: Model) -> Signature | None:
        """Return what one row must hold, if `answer_row` and not the members take such a row."""
        return None

    def answer_row(self, model: Model, row: Record, request: PredictRow) -> RowPrediction:
        raise NotImplementedError

    def evaluate(self, opened: OpenedModel, request: Evaluate) -> list[MetricValue]:
        """Return the rows of `automl_evaluate`."""
        raise WrongType(f"a model for task '{self.task.name}' cannot be evaluated")

    def curve(self, opened: OpenedModel, request: DrawCurve) -> Curve:
        """Return the rows of `automl_curve`."""
        raise WrongType("a curve needs a model of one class target", "Use automl_evaluate.")

    def explain_step(self, opened: OpenedModel, request: ExplainStep) -> list[Contribution]:
        """Return the parts of what it predicts for one step ahead of a series."""
        raise WrongType(f"a model for task '{self.task.name}' has no steps ahead")


def workflow_of(task: Task) -> Workflow:
    workflow: Workflow = pkgutil.resolve_name(f"pg_automl.tasks.{task.workflow}")(task)
    return workflow


def open_workflow(model: Model) -> Workflow:
    """Return the workflow of the task that a stored model names, ready to use that model."""
    workflow = workflow_of(task_named(model.encoder.task))
    try:
        workflow.load(model)
    except AutomlError:
        raise
    except Exception as error:  # the state is anyone's bytes
        raise Corrupt("this model is damaged", detail=repr(error)[:200]) from None
    return workflow
