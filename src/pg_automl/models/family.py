"""The contract between a family of models and the search.

A family builds members. A torch network is one kind of member: it draws its initial weights and
its noise (dropout, augmentation) from torch's global generator, which the loop seeds before every
build and every step. Every member must also build on the "meta" device, which is how its size is
checked before any memory is spent.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

import torch
from torch import Tensor, nn

from pg_automl.common.errors import Corrupt, InvalidParameter, choose
from pg_automl.common.schema import Schema
from pg_automl.hyperparameters.grids import Grids
from pg_automl.hyperparameters.parameters import Parameter, Registry, with_defaults
from pg_automl.models.batch import Batch
from pg_automl.models.checks import check_capabilities
from pg_automl.models.member import Member
from pg_automl.search.plan import PORTFOLIO_ITERATIONS as PORTFOLIO_ITERATIONS

Link = Literal["identity", "softmax", "sigmoid"]
Params = Mapping[str, Any]


class RowSample(ABC):
    """A bounded sample of a run's training rows, from all shards."""

    settings: Mapping[str, Any]
    """The run's compile and fit keys."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def batches(self) -> Iterator[Batch]:
        """Yield the same rows at every call, in an order that is not random."""

    @property
    def hurried(self) -> bool:
        """The fit is out of time, and wants whatever the rows seen so far give."""
        return False

    @property
    def class_weights(self) -> Sequence[float] | None:
        """Return a weight for each class, if the run has any. `Batch.weights` has none."""
        return None


class BatchMember(Member[RowSample, Batch, Tensor]):
    """Maps a `Batch` to (rows, outputs): the heads side by side, before their links."""

    links: tuple[Link, ...] | None = None
    """What turns each head's outputs into predictions. None: softmax for classes, else identity."""
    scaled_targets: bool = True
    """False when numbers are predicted in the target's own units."""
    scored_briefly: bool = False
    """Predicting costs as much as learning, so no more training rows are scored than held out."""
    most_rows: int
    """The size of the sample that `learn` is given."""
    expected_cost: float | None = None
    """What `Family.cost` says of it before it has learnt."""

    def cost(self) -> float:
        return self.expected_cost or self.size() or 1

    def move_to(self, device: torch.device) -> None:
        """Get ready for batches on `device`. One that works on the CPU has nothing to do."""

    def inherit(self, state: Mapping[str, Tensor]) -> None:
        """Compute just what the member with `state` does.

        That one has this one's shape, or is smaller in a way that `Family.growth` names.
        """
        self.load(state)

    def load_flat(self, values: Tensor) -> None:
        """Take every weight from `values`, which is in Keras's flat float32 layout."""
        raise InvalidParameter(
            "flat float32 weights are for Keras models only",
            "Give a trained model's model_weights, or the bytes of a safetensors file.",
        )


class Network(nn.Module, BatchMember):
    """A member that is a torch module. All that it needs to predict is in its `state_dict`."""

    def predict(self, inputs: Batch) -> Tensor:
        outputs: Tensor = self(inputs)
        return outputs

    def state(self) -> dict[str, Tensor]:
        return self.state_dict()

    def load(self, state: Mapping[str, Tensor]) -> None:
        self.check_state(state)
        self.load_state_dict(state)

    def size(self) -> int:
        return sum(tensor.numel() for tensor in (*self.parameters(), *self.buffers()))

    def move_to(self, device: torch.device) -> None:
        self.to(device)

    def check_state(self, state: Mapping[str, Tensor]) -> None:
        """Raise `Corrupt` unless `state` has this network's shapes. It needs no memory."""
        self.resize(state)
        wanted = {name: list(value.shape) for name, value in self.state_dict().items()}
        given = {name: list(value.shape) for name, value in state.items()}
        for name in wanted | given:
            if wanted.get(name) != given.get(name):
                raise Corrupt(
                    "the weights belong to another architecture",
                    detail=f'"{name}" has shape {given.get(name)}, not {wanted.get(name)}.',
                )

    def initialise(self, batches: Callable[[], Iterable[Batch]]) -> Iterator[None] | None:
        """Set weights from data, once, before the first step and without gradients.

        `batches()` yields the training rows of the first shard: a random sample of them, or all
        when they are few. If this can take over a tenth of a second, make it a generator.
        """
        return None

    def initialised(self) -> tuple[Hashable, nn.Module] | None:
        """Return a key, and the part that `initialise` sets, if that follows from the key and the
        rows alone.

        A segment then works it out once for all runs.
        """
        return None

    def penalty(self) -> Tensor | None:
        """Return a scalar that the architecture itself adds to the training loss."""
        return None

    def parts(self) -> dict[str, nn.Module]:
        """Return what can be frozen, by name."""
        return {name: part for name, part in self.named_modules() if name and [*part.parameters()]}

    def resize(self, weights: Mapping[str, Tensor]) -> None:
        """Take on the sizes of `weights`, where training decides them and not the parameters."""


class Embedder(Network):
    """A network with a loss of its own, trained on windows of a signal.

    Its outputs are the mean squared reconstruction error, then `encoding` numbers, then the
    probabilities of `clusters` clusters.
    """

    encoding: int
    clusters: int = 0

    def loss(self, batch: Batch, epoch: float) -> Tensor:
        """Return the scalar to minimise, after `epoch` epochs."""
        raise NotImplementedError


class Stack:
    """The forward pass of a cohort: (members, rows, outputs).

    This one runs the members one by one; a family's own shares work among them. Every member gets
    the noise that it would draw alone, so a subclass draws noise once, in one member's shape.
    """

    batched = False
    """True when it reads `weights`, not the networks' own parameters."""

    def __init__(self, networks: Sequence[Any], weights: Mapping[str, Tensor]) -> None:
        self.networks = networks
        self.weights = weights
        """Each trainable parameter of all members, member first, sharing the networks' memory."""

    def __call__(self, batch: Batch) -> Tensor:
        return self.each(lambda _, network: network(batch), batch.numbers.device)

    def each(self, forward: Callable[[int, Any], Tensor], device: torch.device) -> Tensor:
        """`forward(index, network)` for every member, each from the same generator state."""
        if len(self.networks) == 1:
            return forward(0, self.networks[0])[None]
        generator: Any = torch if device.type == "cpu" else torch.get_device_module(device)
        state = generator.get_rng_state()
        outputs = []
        for index, network in enumerate(self.networks):
            generator.set_rng_state(state)
            outputs.append(forward(index, network))
        return torch.stack(outputs)


class Family(ABC):
    name: str
    """Its key in `common.families.FAMILIES`, which says what it can do."""
    parameters: Registry
    uses_optimizer = True
    """False when none of its forms learns by gradient descent."""
    gains_from_bagging = False
    """Its folds' models are small and unlike, so a default search keeps them all and does not
    refit."""

    def parameter(self, key: str) -> Parameter:
        """Return the definition of a model key, spelt in any letter case."""
        return self.parameters[choose(f"{self.name} parameter", key, self.parameters)]

    def resolve(self, params: Params) -> dict[str, Any]:
        """Return `params` checked, with every default filled in. Other methods take this form."""
        return with_defaults(f"{self.name} parameter", params, self.parameters)

    def check(self, schema: Schema) -> None:
        """Raise `InvalidParameter` if the family cannot learn from such data."""
        check_capabilities(self.name, schema)
        self.check_limits(schema)

    def check_limits(self, schema: Schema) -> None:  # noqa: B027
        """Raise `InvalidParameter` for data of a kind that the family claims, but cannot take."""

    def accepts(self, schema: Schema) -> bool:
        try:
            self.check(schema)
        except InvalidParameter:
            return False
        return True

    def check_settings(self, settings: Mapping[str, Any], schema: Schema) -> None:  # noqa: B027
        """Raise `InvalidParameter` if the family cannot honour these compile and fit keys."""

    @abstractmethod
    def space(self, schema: Schema, given: Params) -> Sequence[Grids]:
        """Return the default space.

        `given` maps each model key that the caller set to its choices (empty for a range); the
        caller's grids then override these, key by key.
        """

    def portfolio(self, schema: Schema) -> Sequence[Grids]:
        """Return what `family => 'auto'` tries first.

        They are single configurations that are good on most data, the best for its cost first. Each
        is fully trained after `PORTFOLIO_ITERATIONS`. A family with none for this data takes no
        part in such a search.
        """
        return ()

    def exploration(self, schema: Schema) -> Sequence[Grids]:
        """Where Hyperband looks after the portfolio, with iterations of the same size."""
        return self.space(schema, {})

    def search(self, schema: Schema) -> Mapping[str, Any]:
        """Defaults for `automl_params`, used when the caller sets no budget."""
        return {"R": 27}

    @abstractmethod
    def build(self, params: Params, schema: Schema) -> BatchMember:
        """Return a member that has learnt nothing yet."""

    def learner(self, params: Params) -> str:
        """Return what trains such a member, by its name in `training.learners`.

        "closed_form" calls the member's own `learn`. "gradient" takes a `Network`.
        """
        return "gradient"

    def optimizer_defaults(self, optimizer: str) -> Mapping[str, Any]:
        """Return arguments whose defaults differ from torch's."""
        return {}

    def stack_type(self, params: Params, schema: Schema) -> type[Stack] | None:
        """Return the stacked form, where stacking pays. None: such networks train alone."""
        return None

    def joint(self, members: Sequence[Any]) -> Callable[[Batch], Tensor]:
        """Return what predicts with several trained members at once: (members, rows, outputs).

        They may differ in their parameters. A family overrides this where one pass is quicker.
        """
        return lambda batch: torch.stack([member.predict(batch) for member in members])

    def most_rows(self, params: Params, schema: Schema) -> int | None:
        """Return the most training rows that it learns from, or None if it reads them all."""
        return None

    def reserved_share(self, params: Params, schema: Schema) -> float:
        """Return the share of an ensemble that such a member gets, whatever its score."""
        return 0.0

    def growth(self, params: Params) -> Mapping[str, tuple[str, int]]:
        """Return each way in which a trained network can grow: a key, and how much it rises."""
        return {}

    def cost(self, params: Params, schema: Schema) -> float | None:
        """Multiply-adds for one typical row, where the count of weights is a poor guide."""
        return None
