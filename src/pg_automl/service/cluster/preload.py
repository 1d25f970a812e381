"""What a segment loads before it connects, since a slow import would outlast `worker-ttl`.

On Linux the fork server imports this, so the kernel is compiled or loaded once for all segments.
"""

import importlib

import torch

for _name in (
    "pg_automl.service.cluster.segment",
    "pg_automl.training.compiled",
    "lightgbm",
    "sklearn.tree",
):
    importlib.import_module(_name)

torch.optim.SGD([torch.empty(0)])  # the first optimizer imports as much again as torch did
