"""The layers by their Keras names."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from pg_automl.common.errors import NotSupported, shown
from pg_automl.models.keras import basic, normalization, recurrent, spatial
from pg_automl.models.keras.layer import Layer
from pg_automl.models.keras.options import Options

LAYERS: dict[str, Callable[[Options], Layer]] = {
    "Dense": basic.Dense,
    "Embedding": basic.EmbeddingLayer,
    "Softmax": basic.Softmax,
    **{kind: partial(basic.Elementwise, read=read) for kind, read in basic.ELEMENTWISE.items()},
    "Dropout": basic.Dropout,
    "Flatten": basic.Flatten,
    "Reshape": basic.Reshape,
    "Concatenate": basic.Concatenate,
    **{kind: partial(basic.Merge, kind=kind) for kind in basic.Merge.OPERATIONS},
    "BatchNormalization": normalization.BatchNormalization,
    "LayerNormalization": normalization.LayerNormalization,
    **recurrent.RECURRENT,
    "Bidirectional": recurrent.Bidirectional,
}
for _n in (1, 2):
    LAYERS |= {
        f"Conv{_n}D": partial(spatial.Conv, dimensions=_n),
        f"MaxPooling{_n}D": partial(spatial.Pooling, dimensions=_n, average=False),
        f"AveragePooling{_n}D": partial(spatial.Pooling, dimensions=_n, average=True),
        f"GlobalMaxPooling{_n}D": partial(spatial.GlobalPooling, dimensions=_n, average=False),
        f"GlobalAveragePooling{_n}D": partial(spatial.GlobalPooling, dimensions=_n, average=True),
        f"ZeroPadding{_n}D": partial(spatial.ZeroPadding, dimensions=_n),
        f"SpatialDropout{_n}D": partial(basic.SpatialDropout, dimensions=_n),
    }


def check_kind(kind: str, name: str) -> None:
    if kind == "Lambda":
        raise NotSupported(
            f"layer {shown(name)} is a Lambda, which holds Python code and is never run",
            "Replace it with built-in layers such as Rescaling, Activation or Reshape, "
            "or apply it to the data in SQL.",
        )
    if kind not in LAYERS:
        raise NotSupported(
            f"Keras layer {shown(kind)} (named {shown(name)}) is not supported",
            f"The supported layers are {', '.join(sorted(LAYERS))}.",
        )
