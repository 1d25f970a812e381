"""What each family of models can do. Every other module asks this table.

`tests/models/test_conformance.py` trains each family on all that it claims here.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

KERAS = "madlib_keras"
DETECTOR = "detector"
AUTO = "auto"
"""No family, but all those that suit the data."""

Goal = Literal["classes", "numbers", "lifetimes", "embedding"]
"""What a member learns. A task sets its members one of these."""
InputKind = Literal["columns", "signal", "image", "tensors", "history", "windows"]
"""Numbers and categories; readings of any length; pixels; the unscaled arrays of a packed table;
the past of a series that is forecast; and the latest readings of one that is watched."""


@dataclass(frozen=True)
class Capabilities:
    location: str
    """The family's class, as "module:Class" under `pg_automl.models`."""
    learns: tuple[Goal, ...] = ("classes", "numbers")
    reads: tuple[InputKind, ...] = ("columns",)
    needs: InputKind | None = None
    """The input that it cannot do without."""
    gpu: bool = True
    """Some of its forms train on a GPU. All others are left to the CPU segments."""
    onnx: bool = True
    """Its members can be exported to ONNX."""
    traceable: bool = False
    """On a plain table its steps depend on shapes alone, so one trace serves for every row."""
    monotone: bool = False
    """Its members keep to `Schema.monotone`, for any row."""

    @property
    def reads_tables(self) -> bool:
        """Whether plain columns are enough for it."""
        return "columns" in self.reads and self.needs is None


def forecaster(location: str) -> Capabilities:
    """Return the row of a family in `models/forecasters/`, all of which can do the same."""
    return Capabilities(
        f"forecasters.{location}", ("numbers",), ("history",), "history", gpu=False, onnx=False
    )


_ARRAYS: tuple[InputKind, ...] = ("columns", "image", "tensors")
_ANYTHING: tuple[InputKind, ...] = ("columns", "signal", "image", "tensors")
_SIGNALS: tuple[InputKind, ...] = ("columns", "signal")
_TARGETS: tuple[Goal, ...] = ("classes", "numbers", "lifetimes")

FAMILIES: dict[str, Capabilities] = {
    "baseline": forecaster("baseline:Baseline"),
    DETECTOR: Capabilities(
        "detectors.family:Detectors", ("classes",), ("windows",), "windows", gpu=False, onnx=False
    ),
    "linear": Capabilities(
        "linear.family:Linear", _TARGETS, reads=_ARRAYS, gpu=False, traceable=True, monotone=True
    ),
    "trees": Capabilities(
        "trees.family:BoostedForests", _TARGETS, gpu=False, traceable=True, monotone=True
    ),
    "rate_trees": forecaster("rate_trees:RateTrees"),
    "mlp": Capabilities("mlp.family:Mlp", _TARGETS, reads=_ARRAYS, traceable=True),
    "gaussian_process": Capabilities(
        "gaussian_process.family:GaussianProcess", gpu=False, traceable=True
    ),
    "intervals": Capabilities(
        "intervals.family:IntervalForests", reads=_SIGNALS, needs="signal", gpu=False
    ),
    "signal_net": Capabilities(
        "signal_net.family:SignalNet", _TARGETS, reads=_SIGNALS, needs="signal"
    ),
    "cnn": Capabilities("cnn:Cnn", _TARGETS, reads=_ARRAYS, needs="image"),
    "seq_autoencoder": Capabilities(
        "seq_autoencoder:SeqAutoencoder", ("embedding",), ("signal",), needs="signal"
    ),
    "gmvae": Capabilities("gmvae:Gmvae", ("embedding",), ("signal",), needs="signal"),
    "module": Capabilities("module:Module", reads=_ANYTHING),
    KERAS: Capabilities("keras.family:Keras", reads=_ANYTHING),
}
"""An `auto` search starts with the first that suits the data, so the cheap ones come first."""


def families_that_read(kind: InputKind) -> list[str]:
    return [name for name, able in FAMILIES.items() if kind in able.reads]


def families_that_need(kind: InputKind) -> list[str]:
    return [name for name, able in FAMILIES.items() if able.needs == kind]
