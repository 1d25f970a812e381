"""A stored model behind its preprocessing: for single rows, for Python and for export."""

from __future__ import annotations

from typing import Self

import torch
from torch import Tensor, nn

from pg_automl.common.errors import NotSupported
from pg_automl.common.signature import Feature, Signature
from pg_automl.data.features.records import RawInputs, RecordReader
from pg_automl.data.preprocessor import Preprocessor
from pg_automl.data.values.windows import RESOLUTION
from pg_automl.inference.model import Model
from pg_automl.models.batch import Batch, PaddedSignals
from pg_automl.models.family import Embedder


class Pipeline(nn.Module):
    """Maps `RawInputs` to (rows, outputs): probabilities, or numbers in their own units."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model
        self.encoder = model.encoder
        self.preprocessor = Preprocessor(model.encoder)
        self._has_windows = any(item.kind == "window" for item in model.encoder.inputs)
        self.reader = RecordReader(model.encoder, model.card.layout)
        outputs = tuple(part for target in self.encoder.targets for part in target.parts)
        single = self.encoder.classifies and len(self.encoder.targets) == 1
        labels = self.encoder.targets[0].labels if single else ()
        self.signature = Signature(
            self.encoder.task, self.reader.features, outputs, labels, model.card.layout.related
        )
        if self.encoder.derived:
            layout = model.card.layout
            features = (
                Feature(c, "category" if c.kind == "text" else "number") for c in layout.features
            )
            outputs = tuple(target.name for target in layout.targets)
            self.signature = Signature(self.encoder.task, tuple(features), outputs)
        self.eval()

    @classmethod
    def load(cls, blob: bytes) -> Self:
        model = Model.load(blob)
        if model.encoder.derived:
            raise NotSupported(
                f"a model for task '{model.encoder.task}' runs only on a table",
                "Apply it with its SQL function, or with the client's method of that name.",
            )
        return cls(model)

    def forward(self, inputs: RawInputs) -> Tensor:
        scaling = self.preprocessor
        batch = Batch(
            scaling.numbers(inputs.scalars, inputs.vectors),
            inputs.categories,
            image=scaling.images(inputs.image),
            tensors=scaling.tensors(inputs.vectors),
        )
        if inputs.signal is not None and inputs.lengths is not None:
            batch.signal = _RawSignals(inputs.signal, inputs.lengths, scaling, self._has_windows)
        predictions: Tensor = self.model(batch)
        return predictions

    def named(self, predictions: Tensor) -> dict[str, Tensor]:
        """Return the columns of `forward`'s result, under the names that SQL gives them."""
        network = self.model.networks[0]
        targets = self.encoder.targets
        if isinstance(network, Embedder):
            code, clusters = predictions[:, 1:].split([network.encoding, network.clusters], dim=1)
            found = {"embedding": code, "reconstruction_error": predictions[:, 0]}
            return found | ({"cluster_probabilities": clusters} if network.clusters else {})
        if self.signature.labels:
            return {"probabilities": predictions}
        if self.encoder.schema.has_lifetimes:
            return {targets[0].name: predictions[:, 0]}
        parts = predictions.split([target.head.width for target in targets], dim=1)
        return {
            f"{target.name}_probabilities" if target.labels else target.name: (
                part if target.shape or target.labels else part[:, 0]
            )
            for target, part in zip(targets, parts, strict=True)
        }

    def classes(self, probabilities: Tensor) -> Tensor:
        """From `forward`'s result, each row's class as its place in `signature.labels`."""
        return self.model.card.decision.choose(probabilities)


class _RawSignals(PaddedSignals):
    """Filled, measured and scaled by a shard's arithmetic, so that even rounding agrees."""

    def __init__(
        self, values: Tensor, lengths: Tensor, scaling: Preprocessor, windows: bool
    ) -> None:
        values = scaling.readings(values)
        scaler = scaling.signal
        inside = (torch.arange(values.shape[1], device=values.device) < lengths[:, None])[..., None]
        if torch.compiler.is_exporting() or values.isnan().any():
            values = _without_gaps(values, inside)
        wide = values.double() * inside
        if windows:
            # A network divides by the spread, and that of a flat window is all rounding.
            divisor = lengths[:, None].double() * RESOLUTION
            mean = (wide * RESOLUTION).round().sum(1) / divisor
            squares = (wide * wide * RESOLUTION).round().sum(1) / divisor
            variance = (squares - mean * mean).clamp_min(0)
        else:
            mean = wide.sum(1) / lengths[:, None]
            variance = ((wide - mean[:, None]) * inside).square().sum(1) / lengths[:, None]
        self.mean = scaler.multiplying(mean.float())
        self.spread = variance.sqrt().float() / scaler.scale
        self._values = scaler.multiplying(values) * inside
        self.lengths = lengths


def _without_gaps(values: Tensor, inside: Tensor) -> Tensor:
    """A missing value repeats the one before it. ONNX has no running maximum, so this gathers."""
    known = ~values.isnan() & inside
    rank = known.long().cumsum(1)
    slots = nn.functional.pad(torch.full_like(values, torch.nan), (0, 0, 0, 1))
    return slots.scatter(1, rank * known, values).gather(1, rank.clamp(min=1))
