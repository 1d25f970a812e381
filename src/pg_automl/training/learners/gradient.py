"""Runs of one shape, trained in step on the same batches. A single model is a cohort of one."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from pg_automl.common.seeds import derive
from pg_automl.data.dataset import Dataset
from pg_automl.data.shards import Manifest
from pg_automl.hyperparameters.metrics import custom_function
from pg_automl.hyperparameters.optimizers import searches_lines
from pg_automl.models import blobs, whole_batch
from pg_automl.models.batch import Batch
from pg_automl.models.building import check_size, outline
from pg_automl.models.family import Embedder, Stack
from pg_automl.models.registry import family_named
from pg_automl.models.signal_net.classic import Classic
from pg_automl.scoring.class_weights import balanced_draw
from pg_automl.scoring.losses import Criterion
from pg_automl.scoring.postprocessor import Postprocessor
from pg_automl.search.jobs import Job
from pg_automl.search.plan import Plan
from pg_automl.training import phases
from pg_automl.training.gradient_run import GradientRun
from pg_automl.training.graphs import StepGraph, can_capture
from pg_automl.training.kernel.coverage import covers
from pg_automl.training.learners.base import MULTIPLY_ADD_SECONDS, Cost, Learner
from pg_automl.training.optimizers import CohortAdam
from pg_automl.training.phases import Phase
from pg_automl.training.recipes.freezing import freeze
from pg_automl.training.recipes.registry import RECIPES
from pg_automl.training.run import ActiveRun
from pg_automl.training.sampling import Memo

if TYPE_CHECKING:
    from pg_automl.training.compiled import CompiledSteps

_STEP_SECONDS = 150e-6
"""Python's time for any step. With the next three it only sizes a cohort's work."""
_RUN_STEP_SECONDS = 25e-6
"""What each run adds to a step."""
_KERNEL_STEP_SECONDS = 10e-6
"""In place of both, for each run that the kernel trains."""
_KERNEL_ITERATION_SECONDS = 1e-3
"""What the runs share where the kernel trains them: shuffling, and scoring."""
_KERNEL_MULTIPLY_ADD_SECONDS = 6e-11
"""The kernel's time for each multiply-add of a forward pass, with those of the backward pass."""
_READ_SECONDS = 1e-9
"""For gathering one value of a batch."""
_GPU_MULTIPLY_ADD_SECONDS = 1e-12
"""A GPU is taken to be a hundred times as quick as a core."""
_WEIGHT_COPIES = 6
"""A run holds its weights, two gradients, two moments and its best weights."""
_FLOAT32_BYTES = 4
_UPDATE_MULTIPLY_ADDS = 10
"""A step's work on each weight, whatever the batch's size, is taken to be this much."""
_ACTIVATIONS_PER_ROOT = 4
"""A dense network of n weights keeps about this many times sqrt(n) values for each row."""
_ROW_ALIGNMENT = 16
"""So that a run's arithmetic does not depend on its place in the cohort."""


class Cohort(Learner):
    runs: Sequence[GradientRun]
    uses_gpu = True
    data_parallel = True
    uses_kernel = True
    """On a CPU, the compiled kernel does all that it covers."""

    def __init__(self, plan: Plan, jobs: Sequence[Job], dataset: Dataset, memo: Memo) -> None:
        self._plan = plan
        self._dataset = dataset
        self._memo = memo
        self.runs = [GradientRun(plan, job, dataset) for job in jobs]
        first = self.runs[0]
        self._device = dataset.device
        self.settings = first.settings
        architecture = plan.architecture(first.job.config)
        family = family_named(architecture.family)
        stacked = family.stack_type(family.resolve(architecture.params), dataset.schema)
        if self.settings["freeze"]:
            stacked = None  # a stacked form expects every weight in the buffer
            for run in self.runs:
                freeze(run.network, self.settings["freeze"])
        weights, gradients = self._flatten()
        self.settled = not weights
        networks = [run.network for run in self.runs]
        self._stack = (stacked if stacked and weights else Stack)(networks, weights)
        if self._stack.batched:
            self._leaves = [weight.requires_grad_() for weight in weights.values()]
            self._leaf_gradients = list(gradients.values())
        else:
            self._leaves = [net.get_parameter(name) for net in networks for name in weights]
            self._leaf_gradients = [
                by_run[run] for run in range(len(jobs)) for by_run in gradients.values()
            ]
        postprocessor = Postprocessor(
            dataset.manifest.encoder, first.network, self.settings["loss"]
        ).to(self._device, torch.float32)
        settings = [run.settings for run in self.runs]
        self._criterion = Criterion(postprocessor, settings, dataset.manifest, self._device)
        self._ones = torch.ones(len(jobs), device=self._device)
        self._penalised = first.network.penalty() is not None
        self._wants_losses = searches_lines(self.settings["optimizer"])
        self._compiled: CompiledSteps | None = None
        if self.uses_kernel and self._device.type == "cpu" and self.settings["amp"] == "off":
            self._use_kernel()
        self._on_gradient = [hook for run in self.runs for hook in run.on_gradient]
        self._adam: CohortAdam | None = None
        self.graphs: dict[int, StepGraph] = {}
        """The captured CUDA graph of a step, by the number of rows in its batch."""

    @classmethod
    def cost(cls, plan: Plan, job: Job, manifest: Manifest, gpus: bool) -> Cost:
        architecture = plan.architecture(job.config)
        schema = manifest.encoder.schema
        family = family_named(architecture.family)
        settings = job.config.settings()
        params = family.resolve(architecture.params)
        member = outline(architecture, schema)
        size = member.size()
        check_size(size)
        phases.check_length(manifest, job.split, settings)
        rows = min(phases.batch_size(settings), schema.rows)
        run_values = _WEIGHT_COPIES * size + _ACTIVATIONS_PER_ROOT * rows * math.sqrt(size)
        run_bytes = _FLOAT32_BYTES * run_values + 1  # never zero, since it is a divisor
        stacks = family.stack_type(params, schema) is not None
        stacks = stacks and not searches_lines(settings["optimizer"])
        steps = phases.epoch_steps(manifest, job.split, settings) * settings["epochs"]
        work = rows * (family.cost(params, schema) or size) + _UPDATE_MULTIPLY_ADDS * size
        widest = max(int(plan.cohort_bytes // run_bytes), 1) if stacks else 1
        reading = steps * rows * schema.row_values * _READ_SECONDS
        if not gpus and covers(member, settings, manifest.encoder):
            step = _KERNEL_STEP_SECONDS + work * _KERNEL_MULTIPLY_ADD_SECONDS
            return Cost(widest, _KERNEL_ITERATION_SECONDS + reading, steps * step)
        work *= _GPU_MULTIPLY_ADD_SECONDS if gpus else MULTIPLY_ADD_SECONDS
        return Cost(widest, steps * _STEP_SECONDS + reading, steps * (_RUN_STEP_SECONDS + work))

    @classmethod
    def iteration(
        cls,
        manifest: Manifest,
        job: Job,
        settings: Mapping[str, Any],
        clock: int,
        frequency: int | None,
    ) -> list[Phase]:
        return phases.iteration(manifest, job, settings, clock, frequency)

    @classmethod
    def reads(cls, manifest: Manifest, job: Job) -> range:
        """Return the first shard if the run is new, since `start` initialises from it."""
        return range(0 if job.state.checkpoint else 1)

    @torch.no_grad()
    def start(self, run: ActiveRun) -> Iterator[None]:
        assert isinstance(run, GradientRun)
        job = run.job
        dataset = self._dataset
        if job.initial:
            stored = blobs.unpack("set of weights", (dataset.folder / job.initial).read_bytes())
            run.network.inherit(stored["weights"])
            return
        # A part that follows from the rows alone, such as bins, is worked out once for all runs.
        key, part = run.network.initialised() or (None, None)
        known = self._memo.get((key, job.split))
        if part is not None and known:
            part.load_state_dict(known)
            return
        shard = dataset.shard(0)
        size = dataset.scoring_batch
        torch.default_generator.manual_seed(derive(self._plan.seed, "initialise", job.key, job.run))
        batches = functools.partial(shard.batches, shard.training(job.split), size)
        yield from run.network.initialise(batches) or ()
        if part is not None:
            found = {name: value.clone() for name, value in part.state_dict().items()}
            self._memo.put((key, job.split), found, sum(value.nbytes for value in found.values()))

    def train(self, phase: Phase, clock: int, step: int) -> Iterator[int]:
        if self.settled:
            for run in self.runs:
                run.steps += len(phase.steps)
            return
        assert phase.shard is not None
        shard = self._dataset.shard(phase.shard)
        settings = self.settings
        size = phases.batch_size(settings)
        path = (clock, phase.epoch, phase.shard)
        units = shard.training(self.runs[0].job.split)
        random = np.random.default_rng(derive(self._plan.seed, "batches", *path))
        if settings["balanced_sampling"]:
            units = balanced_draw(random, units, shard.targets(units))
        elif settings["shuffle"]:
            units = random.permutation(units)
        noise = derive(self._plan.seed, "noise", *path)
        steps = phase.steps[step:]
        units = units[steps.start * size : steps.stop * size]
        if self._compiled:
            progress = self._compiled.train(shard, units, size, noise + steps.start)
        else:
            progress = self._step_through(phase.shard, units, size, noise + steps.start)
        for taken in progress:
            if taken < len(steps):
                yield step + taken
        self._check_weights()

    def checkpoint(self, run: ActiveRun) -> dict[str, Any]:
        assert isinstance(run, GradientRun)
        return {"network": run.network.state_dict(), "optimizer": run.optimizer.state()}

    def restore(self, run: ActiveRun, checkpoint: dict[str, Any]) -> None:
        assert isinstance(run, GradientRun)
        run.network.load_state_dict(checkpoint["network"])
        run.optimizer.load(checkpoint["optimizer"])

    def predict(self, batch: Batch, places: np.ndarray) -> Tensor:
        return self._stack(batch)

    def step(self, batch: Batch, seed: int) -> None:
        """Take one step by autograd. `seed` fixes its noise, which all runs share."""
        adam = None if self._device.type == "cpu" else self._cohort_adam()
        if adam:
            self._step_together(adam, batch, seed)
        else:
            closure = functools.partial(self._backpropagate, batch, seed)
            closure()
            for run in self.runs:
                run.optimizer.step(run.rate(), closure)
        for run in self.runs:
            run.stepped()

    def _use_kernel(self) -> None:
        # Only here, since the service imports this module and has no use for the kernel.
        from pg_automl.training import compiled

        if covers(self.runs[0].network, self.settings, self._dataset.manifest.encoder):
            self._compiled = compiled.CompiledSteps(self.runs, self._dataset)
        for run in self.runs:
            if isinstance(run.network, Classic):
                run.network.long_convolution = compiled.compiled_convolution

    def _step_through(self, shard: int, units: np.ndarray, size: int, seed: int) -> Iterator[int]:
        """Train by autograd, and yield the number of steps taken after each."""
        for index, batch in enumerate(self._batches(shard, units, size)):
            self.step(batch, seed + index)
            yield index + 1

    def _batches(self, shard: int, units: np.ndarray, size: int) -> Iterator[Batch]:
        return self._dataset.shard(shard).batches(units, size, training=True)

    def _cohort_adam(self) -> CohortAdam | None:
        own: list[Any] = [run.optimizer for run in self.runs]
        if not self._adam or self._adam.own != own:  # a run that restarts has a new one
            self._adam = (
                CohortAdam(own, self._flat, self._gradient) if CohortAdam.suits(own) else None
            )
            self.graphs = {}
        return self._adam

    def _step_together(self, adam: CohortAdam, batch: Batch, seed: int) -> None:
        adam.prepare([run.rate() for run in self.runs])

        def step(rows: Batch, seed: int | None = None) -> None:
            self._backpropagate(rows, seed)
            adam.step()

        if not self._capturable():
            step(batch, seed)
            return
        if len(batch) not in self.graphs:
            scales = [run.loss_scale for run in self.runs if run.loss_scale is not None]
            seeding = functools.partial(reseed, self._device)
            self.graphs[len(batch)] = StepGraph(step, seeding, [*adam.state, *scales])
        self.graphs[len(batch)](batch, seed)

    def _capturable(self) -> bool:
        """Return whether a step can be replayed as a CUDA graph.

        A batched stack runs the same kernels at every step. A network's own Python, a signal's
        length or a custom loss may choose others.
        """
        custom = custom_function(self.settings["loss"] or "") is not None
        return self._stack.batched and not custom and can_capture(self._device)

    def _check_weights(self) -> None:
        """Find runs that have diverged. This waits for the device."""
        zeros = self._flat.mul(0).sum(1).tolist()  # NaN if a weight is not finite, and quick
        for run, zero in zip(self.runs, zeros, strict=True):
            if math.isnan(zero):
                run.diverge("the weights")

    def _backpropagate(self, batch: Batch, seed: int | None) -> Tensor:
        """Fill in the gradients, and return the losses if an optimizer may want them."""
        if seed is not None:
            reseed(self._device, seed)
        losses = self._differentiate(batch, seed)
        for hook in self._on_gradient:
            hook()
        return losses

    def _differentiate(self, batch: Batch, seed: int | None) -> Tensor:
        with self._precision():
            losses = self._losses(batch)
        rows = whole_batch.rows(len(batch))
        if rows != len(batch):
            losses = losses * (len(batch) / rows)
        scales = self._ones
        if self.runs[0].loss_scale is not None:
            scales = torch.stack([run.loss_scale for run in self.runs])  # type: ignore[misc]
        found = torch.autograd.grad(losses, self._leaves, scales, materialize_grads=True)
        for gradient, own in zip(self._leaf_gradients, found, strict=True):
            gradient.copy_(own)
        return losses

    def _losses(self, batch: Batch) -> Tensor:
        first = self.runs[0]
        if isinstance(first.network, Embedder):
            losses = self._stack.each(lambda _, n: n.loss(batch, first.epoch), self._device)
        else:
            losses = self._criterion(self._stack(batch).float(), batch)
        if self._penalised:
            losses = losses + torch.stack([run.network.penalty() for run in self.runs])  # type: ignore[misc]
        return losses.float()

    def _precision(self) -> contextlib.AbstractContextManager[Any]:
        if self.settings["amp"] == "off":
            return contextlib.nullcontext()
        return torch.autocast(
            self._device.type, getattr(torch, self.settings["amp"]), cache_enabled=False
        )

    def _flatten(self) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """Move all trainable weights into one buffer, so that an optimizer step is one kernel.

        Each run is given its row of the buffer, and then its recipes. Return views of the buffer
        and of its gradient by parameter name, each with the runs as its first dimension.
        """
        named = self.runs[0].network.named_parameters()
        shapes = {name: parameter.shape for name, parameter in named if parameter.requires_grad}
        size = sum(shape.numel() for shape in shapes.values())
        padded = math.ceil(size / _ROW_ALIGNMENT) * _ROW_ALIGNMENT
        self._flat = torch.zeros(len(self.runs), padded, device=self._device)
        self._gradient = gradient = torch.zeros_like(self._flat)
        weights = {}
        gradients = {}
        start = 0
        for name, shape in shapes.items():
            span = slice(start, start + shape.numel())
            weights[name] = self._flat[:, span].view(len(self.runs), *shape).detach()
            gradients[name] = gradient[:, span].view(len(self.runs), *shape)
            start = span.stop
            for view, run in zip(weights[name], self.runs, strict=True):
                parameter = run.network.get_parameter(name)
                parameter.data = view.copy_(parameter.detach())
        for index, run in enumerate(self.runs):
            run.attach(self._flat[index, :size], gradient[index, :size])
            run.adopt(RECIPES)
        return weights, gradients


def reseed(device: torch.device, seed: int) -> None:
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)
