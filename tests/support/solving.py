"""Solving a closed-form network on batches in memory."""

import torch

from pg_automl.models.family import RowSample


class Rows(RowSample):
    hurried, class_weights = False, None

    def __init__(self, *batches, **attributes):
        self._batches = batches
        vars(self).update(attributes)

    def __len__(self):
        return sum(map(len, self._batches))

    def batches(self):
        return iter(self._batches)


def finished(generator):
    """What it returns."""
    try:
        while True:
            next(generator)
    except StopIteration as stop:
        return stop.value


@torch.no_grad()
def solve(network, *batches, **attributes):
    finished(network.learn(Rows(*batches, **attributes)))
