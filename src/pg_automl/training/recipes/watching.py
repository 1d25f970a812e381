"""Recipes that act at each check: stopping, the plateau schedule, the weights to keep."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pg_automl.common import serial
from pg_automl.hyperparameters.keys import monitored
from pg_automl.hyperparameters.metrics import direction
from pg_automl.search.jobs import Evaluation
from pg_automl.training.gradient_run import StepRecipe
from pg_automl.training.run import ActiveRun, Kept, Recipe

_PLATEAU_RATE = 0.1
"""As in Keras's ReduceLROnPlateau."""
_PLATEAU_EPOCHS = 10
"""As in Keras's ReduceLROnPlateau."""


class Watcher(Recipe):
    def __init__(self, run: ActiveRun) -> None:
        super().__init__(run)
        self._training, self._metric = monitored(self.settings["monitor"] or run.plan.objective)
        self._refit = run.job.split is None
        """A refit holds nothing out, and is already as long as suited its parent."""
        self.state["best"] = None

    def value(self, evaluation: Evaluation) -> float | None:
        """Return the monitored value, of which lower is better.

        It is None before `start_epoch`, and where the metric is undefined.
        """
        found = (evaluation.training if self._training else evaluation.held_out).get(self._metric)
        if found is None or evaluation.epoch <= self.settings["start_epoch"]:
            return None
        return direction(self._metric) * found

    def beats_best(self, value: float | None, by: float = 0.0) -> bool:
        best = self.state["best"]
        return best is None or (value is not None and value < best - by)


class EarlyStopping(Watcher):
    @staticmethod
    def applies(settings: Mapping[str, Any]) -> bool:
        return settings["patience"] is not None

    def on_evaluation(self, evaluation: Evaluation) -> None:
        value = self.value(evaluation)
        if self._refit or value is None:
            return
        if self.beats_best(value, self.settings["min_delta"]):
            self.state.update(best=value, waited=0)
            return
        self.state["waited"] += 1
        if self.state["waited"] >= self.settings["patience"]:
            self.run.end("stopped")


class Convergence(Recipe):
    """Stops when no weight has moved by more than `min_movement` between two evaluations."""

    @staticmethod
    def applies(settings: Mapping[str, Any]) -> bool:
        return settings["min_movement"] is not None

    def on_evaluation(self, evaluation: Evaluation) -> None:
        before = self.state.get("weights")
        now = self.run.flat_weights().to("cpu", copy=True)
        self.state["weights"] = now
        if before is None or evaluation.epoch <= self.settings["start_epoch"]:
            return
        if (
            len(now) == len(before)
            and ((now - before).abs() <= self.settings["min_movement"]).all()
        ):
            self.run.end("stopped")

    def on_restart(self) -> None:
        self.state.clear()


class Plateau(Watcher, StepRecipe):
    def __init__(self, run: ActiveRun) -> None:
        super().__init__(run)
        self.state["rate"] = 1.0

    @staticmethod
    def applies(settings: Mapping[str, Any]) -> bool:
        return bool(settings["lr_schedule"] == "plateau")

    def rate(self) -> float:
        return float(self.state["rate"])

    def on_evaluation(self, evaluation: Evaluation) -> None:
        run = self.run
        settings = self.settings
        value = self.value(evaluation)
        if value is None or evaluation.epoch < (settings["warmup_epochs"] or 0):
            return
        wait = (settings["decay_epochs"] or _PLATEAU_EPOCHS) * run.epoch_steps
        if self.beats_best(value, settings["min_delta"]):
            self.state.update(best=value, since=run.steps)
        elif run.steps - self.state["since"] >= wait:
            self.state["rate"] *= settings["decay_rate"] or _PLATEAU_RATE
            self.state["since"] = run.steps


class BestWeights(Watcher):
    """The best weights so far, to be stored in the end or restarted from; until the metric has a
    value, the latest.

    They are in the checkpoint and are offered again at every evaluation, since a stop in between
    may have kept other weights, which a run straight through would never have scored.
    """

    def __init__(self, run: ActiveRun) -> None:
        super().__init__(run)
        self._restoring = self.settings["restore_best"] and not self._refit
        self.state["progressed"] = False

    @staticmethod
    def applies(settings: Mapping[str, Any]) -> bool:
        return bool(settings["restore_best"] or settings["restart_on_nan"])

    def keeps(self, evaluation: Evaluation) -> bool:
        return not self._restoring or self.beats_best(self.value(evaluation))

    def on_evaluation(self, evaluation: Evaluation) -> None:
        value = self.value(evaluation)
        if self.beats_best(value):
            kept = self.run.kept
            assert kept
            self.state.update(weights=kept.weights, held_out=kept.held_out)
            self.state.update(evaluation=serial.dump(evaluation), best=value, progressed=True)
        elif self._restoring:
            self._offer()

    def recovers(self) -> bool:
        if not self.settings["restart_on_nan"] or "weights" not in self.state:
            return False
        self._offer()
        if self.state["progressed"]:
            self.state["progressed"] = False
            self.run.restart(self.state["weights"])
        else:
            self.run.end("stopped")
        return True

    def _offer(self) -> None:
        evaluation = serial.load(Evaluation, self.state["evaluation"])
        self.run.kept = Kept(evaluation, self.state["weights"], self.state.get("held_out"))


class RecentWeights(Recipe):
    """They match the end of the run's history one for one, and travel with its kept weights."""

    def __init__(self, run: ActiveRun) -> None:
        super().__init__(run)
        self.state["recent"] = run.recent

    @staticmethod
    def applies(settings: Mapping[str, Any]) -> bool:
        return bool(settings["keep_checkpoints"])

    def load(self, state: dict[str, Any]) -> None:
        self.run.recent[:] = state["recent"]

    def on_evaluation(self, evaluation: Evaluation) -> None:
        self.run.recent.append(self.run.snapshot())
        del self.run.recent[: -self.settings["keep_checkpoints"]]
