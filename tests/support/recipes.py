"""Small problems for the recipes, and a stock PyTorch loop to hold them against."""

import numpy as np
import torch

from pg_automl.hyperparameters.keys import COMPILE, FIT
from pg_automl.hyperparameters.optimizers import OPTIMIZERS
from pg_automl.models import blobs
from tests.support.training import Rig, config

SMALL = {"depth": 1, "width": 8}
LINEAR = {"depth": 0}
RECIPES = {
    **{name: {"optimizer": {"name": name, "lr": 0.02}} for name in OPTIMIZERS},
    "LBFGS": {"optimizer": {"name": "LBFGS", "max_iter": 3}, "batch_size": None, "l2": 0.01},
    "penalties": {"l1": 0.01, "l2": 0.01},
    "clipping": {"clip_norm": 0.1, "clip_value": 0.02},
    "one_cycle": {"lr_schedule": "one_cycle"},
    "cosine": {"lr_schedule": "cosine", "warmup_epochs": 0.5},
    "exponential": {"lr_schedule": "exponential", "decay_epochs": 0.5, "staircase": True},
    "plateau": {"lr_schedule": "plateau", "decay_epochs": 1, "decay_rate": 0.5, "min_delta": 1},
    "average": {"ema_decay": 0.8},
    "float16": {"amp": "float16"},
    "smoothing": {"label_smoothing": 0.1},
    "class_weight": {"class_weight": "balanced"},
    "balanced_sampling": {"balanced_sampling": True},
    "mini_epochs": {"mini_epochs": 3},
    "cap": {"max_validation_rows": 7},
    "patience": {"patience": 1, "min_delta": 1, "start_epoch": 1, "monitor": "auc"},
    "convergence": {"min_movement": 10, "start_epoch": 2},
    # So fast that the loss leaps about, and a stop often finds weights that beat the best.
    "restore_best": {"restore_best": True, "optimizer": {"name": "Adam", "lr": 0.4}},
    "freeze": {"freeze": ["hidden"]},
    "recent": {"keep_checkpoints": 2},
    "restart": {"restart_on_nan": True, "optimizer": {"name": "SGD", "lr": 0.1}},
}


def configured(keys):
    keys = {"optimizer": {"name": "Adam", "lr": 0.02}, "batch_size": 20} | keys
    compiled, fit = ({k: v for k, v in keys.items() if k in group} for group in (COMPILE, FIT))
    return config(model=SMALL | {"dropout": 0.1}, compile=compiled, fit=fit)


def classes_rig(folder, rows=200, noise=0.0, **options):
    """Three classes, of which "a" is much the commonest."""
    random = np.random.default_rng(0)
    x = random.normal(size=(rows, 6))
    scores = x[:, :3] + [1.0, 0, -0.5] + noise * random.normal(size=(rows, 3))
    return Rig(folder, {"x": x}, {"y": np.array(["a", "b", "c"])[scores.argmax(1)]}, **options)


def numbers_rig(folder, rows=200, **options):
    random = np.random.default_rng(0)
    x = random.normal(size=(rows, 6))
    y = x @ [3, -2, 1, 0, 0, 0] + random.normal(size=rows)
    return Rig(folder, {"x": x}, {"y": y}, **options)


def whole(rig, side="training"):
    """The rows of a one-shard rig as one batch, scaled as the network sees them."""
    shard = rig.dataset.shard(0)
    return next(shard.batches(getattr(shard, side)(0), 10**6))


def stored(rig, run):
    """The kept weights, and the recent ones beside them."""
    return blobs.unpack("weights", (rig.dataset.folder / run.state.weights).read_bytes())


def in_order(optimizer="Adam", *, compile=None, fit=None, **arguments):
    """A configuration that `StockLoop` can follow."""
    fit = {"shuffle": False, **(fit or {})}
    return config(optimizer, model=SMALL, compile=compile, fit=fit, **arguments)


class StockLoop:
    """The first trial's network in plain torch, from the same initial weights."""

    def __init__(self, rig, weights=None):
        self.rig = rig
        weights = weights or rig.weights(rig.train([in_order("SGD", lr=0)], 1)[0])
        layers = torch.nn.Linear(6, 8), torch.nn.Linear(8, len(weights["output.bias"]))
        self.net = torch.nn.Sequential(layers[0], torch.nn.ReLU(), layers[1])
        names = [
            f"{layer}.{kind}" for layer in ("hidden.0", "output") for kind in ("weight", "bias")
        ]
        self._names = dict(zip(names, self.net.state_dict(), strict=True))
        self.net.load_state_dict({own: weights[name] for name, own in self._names.items()})

    def batches(self, epochs):
        shard = self.rig.dataset.shard(0)
        for _ in range(epochs):
            yield from shard.batches(shard.training(0), 32)

    def loss(self, batch, **options):
        labels = batch.targets[:, 0].long()
        return torch.nn.functional.cross_entropy(self.net(batch.numbers), labels, **options)

    def train(self, optimizers, epochs, loss=None, before_step=None, after_step=None):
        for batch in self.batches(epochs):
            self.net.zero_grad()
            (loss or self.loss)(batch).backward()
            for action in (before_step, *(each.step for each in optimizers), after_step):
                if action:
                    action()

    def assert_matches(self, run, net=None, atol=2e-5):
        state = (net or self.net).state_dict()
        expected = {name: state[own] for name, own in self._names.items()}
        torch.testing.assert_close(self.rig.weights(run), expected, rtol=1e-3, atol=atol)
