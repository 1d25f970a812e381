"""Networks and batches for testing a family without the training loop."""

from dataclasses import dataclass

import torch

from pg_automl.common.schema import Head, Schema
from pg_automl.models.batch import Batch
from pg_automl.models.family import RowSample
from pg_automl.models.registry import family_named


def build(family, schema, seed=0, **params):
    chosen = family_named(family)
    chosen.check(schema)
    torch.manual_seed(seed)
    return chosen.build(chosen.resolve(params), schema)


@dataclass
class OneBatch(RowSample):
    batch: Batch
    class_weights: list | None = None

    def __len__(self):
        return len(self.batch)

    def batches(self):
        yield self.batch


def solved(family, schema, batch, class_weights=None, **params):
    network = build(family, schema, **params)
    for _ in torch.no_grad()(network.learn)(OneBatch(batch, class_weights)):
        pass
    return network.eval()


def table(numbers, targets, codes=None, weights=None, classes=0):
    numbers = torch.tensor(numbers).float()
    targets = torch.tensor(targets).float().reshape(len(numbers), -1)
    codes = torch.zeros(len(numbers), 0).long() if codes is None else torch.tensor(codes)
    weights = None if weights is None else torch.tensor(weights).float()
    head = Head("y", "class", classes) if classes else Head("y", "number", targets.shape[1])
    counts = (codes.amax(0) + 1).tolist()
    schema = Schema(len(numbers), (head,), numbers.shape[1], tuple(counts))
    return schema, Batch(numbers, codes, targets=targets, weights=weights)


def random_batch(schema, rows):
    codes = [torch.randint(count, (rows, 1)) for count in schema.categories]
    return Batch(
        numbers=torch.randn(rows, schema.numbers),
        categories=torch.cat([torch.zeros(rows, 0, dtype=torch.int64), *codes], 1),
        image=torch.randn(rows, *schema.image) if schema.image else None,
        tensors=tuple(torch.randn(rows, *shape) for shape in schema.tensors),
    )


def first_row(batch):
    image = None if batch.image is None else batch.image[:1]
    tensors = tuple(tensor[:1] for tensor in batch.tensors)
    return Batch(batch.numbers[:1], batch.categories[:1], image=image, tensors=tensors)


def train(network, loss, steps, lr=1e-2):
    """Minimise `loss(step)` with Adam, and return the network in evaluation mode."""
    optimizer = torch.optim.Adam(network.parameters(), lr)
    network.train()
    for step in range(steps):
        optimizer.zero_grad()
        loss(step).backward()
        optimizer.step()
    return network.eval()
