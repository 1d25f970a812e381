"""Encoding other rows as a trained model does, so that its weights keep their meaning."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pg_automl.common.errors import BadData, InvalidParameter, shown
from pg_automl.common.layout import Layout, Notice, Preparation
from pg_automl.data.columns import Spooled
from pg_automl.data.encoder import Encoder, Input, SignalInput, Target
from pg_automl.data.kinds.vector import tensor_input
from pg_automl.data.targets.reading import UNSEEN, target_matrix

_HINT = "To transfer the weights to other data, give them to load_model."


def adopted(trained: Encoder, layout: Layout, how: Preparation, notices: list[Notice]) -> Encoder:
    """Return `trained`, once it is known to fit the rows of `layout`."""
    if any(item.kind == "pretrained" for item in trained.inputs):
        raise InvalidParameter("warm_start cannot continue a model that has a pretrained network")
    if layout.packed:
        trained = _for_packed(trained, layout)
    used = list(trained.columns)
    given = [column.name for column in layout.features]
    further = [name for name in given if name not in used]
    if further and not layout.chosen:
        text = f"left out, as in the earlier fit: {', '.join(further)}"
        notices.append(Notice(text, left_out=True))
        given = [name for name in given if name in used]
    if set(given) != set(used):
        raise _unlike("features", used, given)
    names = [target.name for target in trained.targets]
    given = [t.name for t in layout.targets]
    if names != given:
        raise _unlike("targets", names, given)
    from_table = trained.signal and not trained.in_field("signal")
    channels = list(trained.signal.channels) if trained.signal and from_table else []
    given = [channel.name for channel in layout.readings.channels] if layout.readings else []
    if channels != given:
        raise _unlike("signal_channels", channels, given)
    signal = trained.signal or SignalInput(())
    windows = {"window_size": signal.window_size, "window_step": signal.window_step}
    for argument, value in {"task": trained.task, **windows}.items():
        if getattr(how, argument) not in (None, value):
            raise _unlike(argument, [str(value)], [str(getattr(how, argument))])
    return trained


def check_targets(targets: tuple[Target, ...], columns: list[Spooled], rows: np.ndarray) -> None:
    """Refuse a new class, since a model can learn only what it can predict."""
    for target, column in zip(targets, columns, strict=True):
        if target.kind != "class":
            continue
        unseen = target_matrix((target,), [column], rows)[:, 0] == UNSEEN
        if unseen.any():
            codes, labels = column.labels()
            raise BadData(
                f'warm_start keeps the classes of the earlier fit, and "{column.name}" has the new '
                f"class {shown(labels[codes[rows[unseen.argmax()]]])}",
                _HINT,
            )


def differences(trained: Encoder, now: Encoder) -> list[str]:
    """Name what weights trained under one encoder would misread under another.

    A Keras model's packed inputs are matched by position, and have no learnt scaling.
    """
    if trained.tensors and now.tensors:
        return []
    pairs = list(zip(trained.inputs, now.inputs, strict=False))
    signals = [(trained.signal, now.signal)] if trained.signal and now.signal else []
    found = {
        "columns": any(a.label != b.label for a, b in pairs)
        or any(a.channels != b.channels for a, b in signals),
        "categories": any(a.categories != b.categories for a, b in pairs),
        "scaling": not all(_scaled_alike(a, b) for a, b in pairs)
        or not all(_scaled_alike(a, b) for a, b in signals),
        "words": any(a.state.get("bag") != b.state.get("bag") for a, b in pairs),
        "classes": [t.labels for t in trained.targets] != [t.labels for t in now.targets],
    }
    return [what for what, differs in found.items() if differs]


def _for_packed(trained: Encoder, layout: Layout) -> Encoder:
    """Adapt it to packed columns, which may have other names and another divisor."""
    if (len(layout.features), len(layout.targets)) != (len(trained.inputs), len(trained.targets)):
        return trained
    divisor = layout.divisor or 1
    inputs = []
    for own, item in zip(layout.features, trained.inputs, strict=True):
        if trained.tensors:
            item = tensor_input(item.name, item.shape, divisor)
        inputs.append(replace(item, name=own.name) if item.shape else item)
    pairs = zip(layout.targets, trained.targets, strict=True)
    targets = (replace(target, name=own.name) for own, target in pairs)
    return replace(trained, inputs=tuple(inputs), targets=tuple(targets))


def _scaled_alike(before: Input | SignalInput, now: Input | SignalInput) -> bool:
    """Say whether they are within a spread and a factor of two, as two samples would be."""
    if len(before.scale) != len(now.scale):
        return False
    shift = np.subtract(now.center, before.center) / before.scale
    stretch = np.log2(np.divide(now.scale, before.scale))
    return bool((np.abs([shift, stretch]) <= 1).all())


def _unlike(what: str, trained: list[str], given: list[str]) -> InvalidParameter:
    return InvalidParameter(
        f"warm_start needs the {what} of the earlier fit ({', '.join(trained) or 'none'}), "
        f"not {', '.join(given) or 'none'}",
        _HINT,
    )
