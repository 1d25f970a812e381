"""A cohort's steps, taken by the kernel."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence

import numpy as np
import torch

from pg_automl.data.dataset import Dataset, Shard
from pg_automl.models.batch import Batch
from pg_automl.models.mlp.network import MlpNetwork
from pg_automl.models.tabular import RowNorm, flat_numbers
from pg_automl.scoring.class_weights import class_weights
from pg_automl.scoring.losses import head_weights
from pg_automl.scoring.postprocessor import loss_of
from pg_automl.training.gradient_run import GradientRun
from pg_automl.training.kernel.coverage import ACTIVATIONS, LOSSES, NORMS
from pg_automl.training.kernel.records import (
    KernelAdam,
    KernelBatches,
    KernelLoss,
    KernelNetwork,
    KernelScratch,
    KernelWeights,
)
from pg_automl.training.kernel.steps import take_steps
from pg_automl.training.optimizers import FusedAdam
from pg_automl.training.recipes.averaging import Averaging

_STRETCH_MULTIPLY_ADDS = 4e8
"""The kernel cannot be interrupted, so the forward passes of one stretch of steps come to at most
this. That is a few hundredths of a second."""
_STEP_ROWS = 16
"""A step's work on the weights alone is about that on so many rows."""
_STRETCH_VALUES = 1 << 18
"""The rows and the noise of a stretch should stay in the processor's cache."""

_NOTHING = np.zeros(0, np.float32)
_NO_INDICES = np.zeros(0, np.int64)
_NO_STEPS = np.zeros(0)
_NO_ADAM = KernelAdam(_NOTHING, _NOTHING, 0.0, 0.0, 0.0, 0.0, False, _NOTHING)


class CompiledSteps:
    """Each run takes a stretch of steps in turn, on the same batches and noise as under autograd.

    Where a stretch ends changes no result.
    """

    def __init__(self, runs: Sequence[GradientRun], dataset: Dataset) -> None:
        network = runs[0].network
        assert isinstance(network, MlpNetwork)
        self._network = network
        self._runs = [_CompiledRun(run, dataset) for run in runs]
        self._drops = any(run.record.dropout for run in self._runs)
        self._weights = sum(len(run.weights) for run in runs)
        self._row_values = dataset.schema.row_values
        self._scratches: dict[int, KernelScratch] = {}

    def train(self, shard: Shard, units: np.ndarray, size: int, seed: int) -> Iterator[int]:
        """Train on `units` in batches of `size`, and yield the steps taken after each stretch.

        The first step's noise has `seed`, and each later one the next number.
        """
        taken = 0
        length = size * self._most_steps(min(size, len(units)))
        for stretch in shard.batches(units, length, training=True):
            for columns in _in_batches(stretch, size):
                steps, rows = columns[0].shape[:2]
                batches = KernelBatches._make([*columns, self._noise(steps, rows, seed + taken)])
                if rows not in self._scratches:
                    self._scratches[rows] = _scratch(self._network, rows)
                for run in self._runs:
                    run.train(batches, self._scratches[rows])
                taken += steps
            yield taken

    def _most_steps(self, rows: int) -> int:
        multiply_adds = self._weights * (rows + _STEP_ROWS)
        values = rows * self._row_values + len(self._network.hidden) * self._draws(rows)
        most = min(_STRETCH_MULTIPLY_ADDS // multiply_adds, _STRETCH_VALUES // max(values, 1))
        return max(int(most), 1)

    def _draws(self, rows: int) -> int:
        return self._network.draws(rows) if self._drops else 0

    def _noise(self, steps: int, rows: int, seed: int) -> np.ndarray:
        noise = torch.empty(steps, len(self._network.hidden), self._draws(rows))
        for step in range(steps if self._drops else 0):
            torch.default_generator.manual_seed(seed + step)
            noise[step].uniform_()
        return noise.numpy()


def _in_batches(stretch: Batch, size: int) -> Iterator[list[np.ndarray]]:
    """Yield the columns of the whole batches, and then those of a short last one."""
    assert stretch.targets is not None
    rows = len(stretch)
    weights = torch.ones(rows) if stretch.weights is None else stretch.weights
    tensors = flat_numbers(stretch), stretch.categories, stretch.targets, weights
    columns = [tensor.numpy() for tensor in tensors]
    steps, rest = divmod(rows, size)
    if steps:
        yield [column[: rows - rest].reshape(steps, size, *column.shape[1:]) for column in columns]
    if rest:
        yield [column[None, rows - rest :] for column in columns]


class _CompiledRun:
    def __init__(self, run: GradientRun, dataset: Dataset) -> None:
        network = run.network
        assert isinstance(network, MlpNetwork)
        network.eval()  # torch now only scores it, and need not change its mode each time
        self._run = run
        self._batch_norms = [norm for norm in network.norms if isinstance(norm, RowNorm)]
        self.record = _network_record(run, network, _shared_statistics(self._batch_norms))
        self._loss = _loss_record(run, dataset)

    def train(self, batches: KernelBatches, scratch: KernelScratch) -> None:
        optimizer = self._run.optimizer
        if isinstance(optimizer, FusedAdam) and optimizer.plain and not self._run.on_gradient:
            self._train_whole(optimizer, batches, scratch)
        else:
            self._train_by_step(batches, scratch)
        steps, rows = batches.weights.shape
        for norm in self._batch_norms if rows > 1 else ():
            assert norm.num_batches_tracked is not None
            norm.num_batches_tracked += steps

    def _train_whole(
        self, optimizer: FusedAdam, batches: KernelBatches, scratch: KernelScratch
    ) -> None:
        run = self._run
        averaging = run.recipes.get("averaging")
        rates = []
        shares = []
        for _ in range(len(batches.weights)):
            rates.append(optimizer.lr * run.rate())
            run.steps += 1
            if isinstance(averaging, Averaging):
                shares.append(averaging.share())
        options = optimizer.options
        adam = KernelAdam(
            optimizer.moments["mean"].numpy(),
            optimizer.moments["square"].numpy(),
            float(options["beta1"]),
            float(options["beta2"]),
            float(options["eps"]),
            float(options["weight_decay"]),
            optimizer.decoupled,
            averaging.state["average"].numpy() if averaging else _NOTHING,
        )
        schedule = np.array(rates, float), np.array(shares, float), optimizer.steps
        take_steps(self.record, self._loss, adam, batches, scratch, *schedule)
        optimizer.steps += len(rates)

    def _train_by_step(self, batches: KernelBatches, scratch: KernelScratch) -> None:
        """Have the kernel find each gradient, and leave the rest to the recipes and torch."""
        run = self._run
        for step in range(len(batches.weights)):
            batch = KernelBatches._make(array[step : step + 1] for array in batches)
            take_steps(self.record, self._loss, _NO_ADAM, batch, scratch, _NO_STEPS, _NO_STEPS, 0)
            for hook in run.on_gradient:
                hook()
            run.optimizer.step(run.rate(), None)
            run.stepped()


def _shared_statistics(norms: Sequence[RowNorm]) -> np.ndarray:
    """Move the norms' running statistics into one array, and return it."""
    width = norms[0].num_features if norms else 0
    statistics = torch.empty(len(norms), 2, width)
    for norm, (mean, variance) in zip(norms, statistics, strict=True):
        norm.running_mean = mean.copy_(norm.get_buffer("running_mean"))
        norm.running_var = variance.copy_(norm.get_buffer("running_var"))
    return statistics.numpy()


def _network_record(run: GradientRun, network: MlpNetwork, statistics: np.ndarray) -> KernelNetwork:
    spans = {}
    start = 0
    for name, parameter in network.named_parameters():
        spans[name] = (start, parameter.shape)
        start += parameter.numel()

    def view(flat: np.ndarray, name: str, dimensions: int) -> np.ndarray:
        first, shape = spans.get(name, (0, torch.Size([0] * dimensions)))
        return flat[first : first + shape.numel()].reshape(shape[:dimensions])

    def views(flat: np.ndarray) -> KernelWeights:
        own = functools.partial(view, flat)
        return KernelWeights(
            flat,
            own("scale", 1),
            own("categories.weight", 2),
            own("periodic.frequency", 2),
            own("periodic.phase", 2),
            own("periodic.mixture", 3),
        )

    def starts(linear: str, norm: str) -> list[int]:
        names = (f"{module}.{part}" for module in (linear, norm) for part in ("weight", "bias"))
        return [spans[name][0] if name in spans else 0 for name in names]

    layers = [starts(f"hidden.{index}", f"norms.{index}") for index in range(len(network.hidden))]
    params = network.params
    bins = network.bins
    return KernelNetwork(
        views(run.weights.numpy()),
        views(run.gradient.numpy()),
        np.array([*layers, starts("output", "")]),
        ACTIVATIONS.index(network.activation),
        NORMS.index(params["norm"]),
        statistics,
        float(network.dropout),
        params["sliding_dropout"],
        float(params["scale_rate"]),
        _NO_INDICES if bins is None else bins.columns.numpy(),
        _NOTHING.reshape(3, 0) if bins is None else bins.lines.numpy(),
        _NO_INDICES if network.categories is None else network.categories.offsets.numpy(),
    )


def _loss_record(run: GradientRun, dataset: Dataset) -> KernelLoss:
    settings = run.settings
    heads = dataset.schema.heads
    manifest = dataset.manifest
    by_class = []
    if settings["class_weight"]:
        by_class = class_weights(settings["class_weight"], manifest.encoder, manifest.class_counts)
    return KernelLoss(
        np.array([(LOSSES.index(loss_of(head, settings["loss"])), head.width) for head in heads]),
        np.array(head_weights(settings["loss_weights"], heads), np.float32),
        np.array(by_class, np.float32),
        float(settings["label_smoothing"]),
        np.array(heads[0].edges, np.float32),
    )


def _scratch(network: MlpNetwork, rows: int) -> KernelScratch:
    def empty(*shape: int) -> np.ndarray:
        return torch.empty(shape).numpy()  # torch aligns it for the widest vectors

    depth = len(network.hidden)
    width = network.width
    units, inputs = network.get_parameter("hidden.0.weight" if depth else "output.weight").shape
    periodic = network.periodic
    waves = (0, 0) if periodic is None else periodic.phase.shape[:2]
    embeddings = (part.features for part in (periodic, network.categories) if part is not None)
    embedded = max(embeddings, default=0)
    normed = 0 if network.params["norm"] == "none" else depth
    return KernelScratch(
        inputs=empty(inputs, rows),
        input_slopes=empty(embedded, rows),
        cosines=empty(*waves, rows),
        sines=empty(*waves, rows),
        scaled=empty(0 if network.scale is None else units, inputs),
        part=empty(units * embedded),
        hidden=empty(depth, width, rows),
        gates=empty(depth, width, rows),
        standardised=empty(normed, width, rows),
        inverse_spreads=empty(normed, max(width, rows)),
        slopes=empty(min(depth, 2), width, rows),
        outputs=empty(network.output.out_features, rows),
        by_row=empty(2, rows),
    )
