"""What is searched, and for how long, when the caller does not say."""

from __future__ import annotations

from dataclasses import replace

from pg_automl.common.errors import InvalidParameter
from pg_automl.common.schema import Schema
from pg_automl.models.family import Grids, Params
from pg_automl.models.signal_net.bank.network import MOST_VALUES
from pg_automl.models.signal_net.inputs import shape_of
from pg_automl.models.signal_net.parameters import DEFAULTS
from pg_automl.models.signal_net.pooled import default_kernel, is_long

_CLASSIC_ACTIVATIONS = ["tanh", "silu", "softplus", "softexp", "pbessel"]
_BANK_SHARE = 20
"""High, so that the bank's few configurations are all drawn, and early."""
_BANK_TYPICAL_VALUES = 2**17
"""Beyond this many numbers in a signal, the bank's few places see too little of it."""
_BANK_KERNELS = [9, 5, 15]
_ROWS_PER_ITERATION = 700
"""An iteration on few rows takes several epochs, so that it learns enough to be ranked."""
_PORTFOLIO_ROWS_PER_ITERATION = 450
"""Fewer, since such a search trains each network on five folds."""
_MOST_EPOCHS = 15
"""In one iteration. More would only learn a handful of rows by heart."""
_MIXES = [0.0, 0.3, 0.45, 0.6]
_MOST_CHANNELS_MIXED = 32
"""Blending takes time and memory as the square of the channels."""
_FEW_ROWS = 200
"""Below this, a bank has too few rows to tell close kernel sizes apart."""
_MANY_ROWS = 1000
"""From here on each bank is dear, and networks take larger batches."""


def arms(schema: Schema, given: Params) -> list[Grids]:
    forms = _forms(given)
    if len(given.get("preset", ())) > 1:
        # The caller's presets would cross every arm, so no form's own choices can be offered.
        return [Grids({}, _adamw(1e-4, 1e-2), _pooled(schema).fit)]
    if given:
        return [{"pooled": _pooled, "bank": _bank, "classic": _classic}[forms[0]](schema)]
    if not _bank_suits(schema):
        return [_pooled(schema)]
    banks = replace(_bank(schema), share=_BANK_SHARE, closed_form=True)
    return [_pooled(schema), banks]


def portfolio(schema: Schema) -> list[Grids]:
    """Banks first: each takes a fraction of a network's time, and on few rows is as good."""
    shape = shape_of(schema)
    pooled = _pooled(schema, _PORTFOLIO_ROWS_PER_ITERATION)
    banks = [{"preset": "bank", "bank_kernel_size": size} for size in _BANK_KERNELS]
    banks[1:] = [model | {"bank_filters": 256} for model in banks[1:]]
    networks: list[dict[str, object]] = [{"sample_scaling": False}, {"sample_scaling": True}]
    if not is_long(shape):
        networks[0] |= {"crop": 0.25}
        networks[1] |= {"crop": 0.5, "compressor_kernel_size": 2 * default_kernel(shape)}
        networks[1] |= {"mix": _MIXES[1]} if "mix" in pooled.model else {}
    optimizer = {"optimizer": "AdamW", "lr": 5e-3, "weight_decay": 0.02}
    compiling = {"optimizer_params_list": [optimizer], "lr_schedule": "trapezoid"}
    smoothing = {"label_smoothing": 0.1} if schema.classifies else {}
    first, second = (Grids(model, compiling | smoothing, pooled.fit) for model in networks)
    if not _bank_suits(schema):
        return [first, second]
    return [
        *(Grids(model, closed_form=True) for model in banks),
        first,
        replace(second, spare=True),
    ]


def exploration(schema: Schema) -> list[Grids]:
    pooled = _pooled(schema, _PORTFOLIO_ROWS_PER_ITERATION)
    if not _bank_suits(schema):
        return [pooled]
    banks = {"preset": "bank", "bank_kernel_size": [3, 7, 11, 21], "bank_selectivity": [0.1, 2.0]}
    return [pooled, Grids(banks, share=0.25, closed_form=True)]


def budget(schema: Schema) -> Params:
    shape = shape_of(schema)
    # Seconds of one core for an epoch, roughly: per row, and per number read.
    epoch = schema.rows * (5e-4 + 2e-9 * shape.median * shape.channels)
    if epoch > 10:
        return {"R": 3}
    if epoch > 2.5 or not _bank_suits(schema):
        return {"R": 9, "refit": epoch <= 2.5, "ensemble": 3}
    # A small hold-out ranks by luck, so the ensemble has room for every bank.
    return {"R": 9, "refit": True, "ensemble": len(_bank_kernels(schema))}


def _forms(given: Params) -> list[str]:
    """Return the forms that the caller's keys leave, most likely first."""
    keys = given.keys() - {"preset"}
    named = list(given.get("preset", ()))
    if named:
        unread = keys.difference(*(DEFAULTS[form] for form in named))
        if unread:
            key = min(unread)
            raise InvalidParameter(
                f"{key} has no meaning for preset {' or '.join(named)}",
                f"It belongs to preset {' and '.join(f for f in DEFAULTS if key in DEFAULTS[f])}.",
            )
        return named
    forms = [form for form in DEFAULTS if keys <= DEFAULTS[form].keys()]
    if forms:
        return forms
    raise InvalidParameter(
        f"no one form of signal_net has all of the keys {', '.join(sorted(keys))}",
        'List the forms to search, such as "preset": ["pooled", "classic"].',
    )


def _bank_suits(schema: Schema) -> bool:
    shape = shape_of(schema)
    return (
        shape.median * shape.channels <= _BANK_TYPICAL_VALUES
        and 4 * shape.longest * shape.channels <= MOST_VALUES
        and all(head.kind in ("class", "number") for head in schema.heads)
    )


def _adamw(low: float, high: float) -> Params:
    optimizer = {"optimizer": "AdamW", "lr": [low, high, "log"], "weight_decay": [1e-3, 0.1, "log"]}
    return {"optimizer_params_list": [optimizer], "lr_schedule": "trapezoid"}


def _pooled(schema: Schema, rows_per_iteration: int = _ROWS_PER_ITERATION) -> Grids:
    shape = shape_of(schema)
    compiling = _adamw(2e-3, 1e-2)
    model: dict[str, object] = {"sample_scaling": [False, True]}
    if is_long(shape):
        return Grids(model, compiling, {"batch_size": 8, "epochs": 1})
    kernel = default_kernel(shape)
    model |= {"compressor_kernel_size": [kernel, 2 * kernel], "crop": [0.0, 0.25, 0.5]}
    if 1 < shape.channels <= _MOST_CHANNELS_MIXED:
        model["mix"] = _MIXES
    epochs = min(_MOST_EPOCHS, max(1, round(rows_per_iteration / schema.rows)))
    many = schema.rows >= _MANY_ROWS
    if schema.classifies:
        # Unsmoothed, a network that happens to get a few held-out rows right outranks all others.
        compiling = {**compiling, "label_smoothing": [0.0, 0.1] if many else 0.1}
    return Grids(model, compiling, {"batch_size": 32 if many else 16, "epochs": epochs})


def _bank(schema: Schema) -> Grids:
    return Grids({"preset": "bank", "bank_kernel_size": _bank_kernels(schema)})


def _bank_kernels(schema: Schema) -> list[int]:
    if schema.rows < _FEW_ROWS:
        return [5, 7, 11, 15]
    return [5, 7, 9, 11, 15] if schema.rows < _MANY_ROWS else sorted(_BANK_KERNELS)


def _classic(schema: Schema) -> Grids:
    inner = ("compressor_act", "conv_act", "channel_combine_act", "param_ff_act", "ff_act")
    model = {
        "preset": "classic",
        **dict.fromkeys(inner, _CLASSIC_ACTIVATIONS),
        "conv_norm": [False, True],
        "param_ff_depth": [2, 4, 6, 8],
        "ff_depth": [2, 4, 6, 8],
        "param_ff_width": [16, 32, 48, 64],
        "ff_width": [256, 512, 768, 1024],
    }
    return Grids(model, _adamw(1e-5, 1e-3), {"batch_size": 1, "epochs": 1})
