"""Images as a network takes them, and their augmentation."""

from __future__ import annotations

import math

import torch
from torch import Tensor, nn

from pg_automl.hyperparameters.parameters import Parameter
from pg_automl.models import whole_batch
from pg_automl.models.batch import Batch
from pg_automl.models.family import Params

AUGMENTATION = {
    "shift": Parameter(float, 0.0, low=0, high=0.5),
    "rotate": Parameter(float, 0.0, low=0, high=180),
    "zoom": Parameter(float, 0.0, low=0, high=0.5),
    "flip": Parameter(bool, False),
}


def images(batch: Batch) -> Tensor:
    """Return (rows, channels, height, width), for data that has an `image_shape`."""
    if batch.image is not None:
        return batch.image
    packed = batch.tensors[0].float()
    return packed[:, None] if packed.ndim == 3 else packed.permute(0, 3, 1, 2)


class Augment(nn.Module):
    """In training, moves, turns, zooms and mirrors each image at random."""

    def __init__(self, params: Params) -> None:
        super().__init__()
        self.shift = params["shift"]
        self.zoom = params["zoom"]
        self.flip = params["flip"]
        self.angle = math.radians(params["rotate"])

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and (self.shift or self.angle or self.zoom or self.flip)):
            return x
        draws = whole_batch.drawn(lambda rows: torch.rand(5, rows, device=x.device), len(x), dim=1)
        right, down, turn, zoom, mirror = 2 * draws - 1
        scale = 1 + self.zoom * zoom
        cos = scale * (self.angle * turn).cos()
        sin = scale * (self.angle * turn).sin()
        side = torch.where(mirror < 0, -1, 1) if self.flip else 1
        # The grid runs from -1 to 1 along both sides, whatever their lengths.
        aspect = x.shape[2] / x.shape[3]
        across = [side * cos, -side * sin * aspect, 2 * self.shift * right]
        along = [sin / aspect, cos, 2 * self.shift * down]
        matrices = torch.stack([*across, *along], 1).view(-1, 2, 3)
        grid = nn.functional.affine_grid(matrices, list(x.shape), align_corners=False)
        return nn.functional.grid_sample(x, grid, padding_mode="border", align_corners=False)
