"""One trial as Optuna with Lightning runs it, with no logger, checkpoint or progress bar."""

from __future__ import annotations

import logging
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader


@dataclass(frozen=True)
class Problem:
    network: Callable[[], nn.Module]
    loss: Callable[[Tensor, Tensor], Tensor]
    optimizer: Callable[..., torch.optim.Optimizer]
    training: DataLoader[Any]
    validation: DataLoader[Any]


def run_trial(problem: Problem, params: dict[str, Any], epochs: int) -> float:
    """Train at the learning rate and decay in `params`, and return the validation loss."""
    import lightning
    import optuna

    torch.set_flush_denormal(True)
    warnings.simplefilter("ignore")
    for name in ("lightning.pytorch", "optuna"):
        logging.getLogger(name).setLevel(logging.ERROR)

    class Trained(lightning.LightningModule):
        def __init__(self, rates: dict[str, float]) -> None:
            super().__init__()
            self.network = problem.network()
            self.rates = rates

        def training_step(self, batch: list[Tensor]) -> Tensor:
            return problem.loss(self.network(batch[0]), batch[1])

        def validation_step(self, batch: list[Tensor]) -> None:
            self.log("loss", self.training_step(batch))

        def configure_optimizers(self) -> torch.optim.Optimizer:
            return problem.optimizer(self.parameters(), **self.rates)

    def objective(trial: optuna.Trial) -> float:
        rates = {name: trial.suggest_float(name, 0, 1) for name in ("lr", "weight_decay")}
        trainer = lightning.Trainer(
            accelerator="cpu",
            max_epochs=epochs,
            check_val_every_n_epoch=epochs,
            num_sanity_val_steps=0,
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        trainer.fit(Trained(rates), problem.training, problem.validation)
        return trainer.callback_metrics["loss"].item()

    study = optuna.create_study()
    study.enqueue_trial(params)
    study.optimize(objective, n_trials=1)
    return study.best_value
