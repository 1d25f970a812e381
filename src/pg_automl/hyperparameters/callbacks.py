"""The one Keras callback that a fit takes: `callbacks=[TensorBoard(log_dir='...')]`."""

from __future__ import annotations

import os
from typing import Any

from pg_automl.common.errors import InvalidParameter, NotSupported, shown
from pg_automl.hyperparameters.literals import Call, parse_assignments


def log_folder(callbacks: Any) -> str | None:
    """Return where the callback writes. The list may be quoted."""
    if isinstance(callbacks, str):
        callbacks = parse_assignments("callbacks", f"callbacks={callbacks}")["callbacks"]
    listed = callbacks if isinstance(callbacks, list) else [callbacks]
    for callback in listed:
        if not isinstance(callback, Call) or callback.name.rpartition(".")[2] != "TensorBoard":
            raise NotSupported(
                f"callback {shown(getattr(callback, 'name', callback))} is not supported",
                "Only TensorBoard is. Early stopping and schedules are fit and compile parameters.",
            )
    if len(listed) > 1:
        raise InvalidParameter(f"callbacks takes one TensorBoard, not {len(listed)}")
    if not listed:
        return None
    folder = listed[0].arguments.get("log_dir")
    if not isinstance(folder, str) or not os.path.isabs(folder):
        raise InvalidParameter(
            f"TensorBoard's log_dir must be an absolute path, not {shown(folder)}"
        )
    return folder


def written_callbacks(callbacks: Any) -> str | None:
    folder = log_folder(callbacks)
    return folder and f"[TensorBoard(log_dir={folder!r})]"
