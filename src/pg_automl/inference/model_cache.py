"""The models that row-wise prediction has used lately."""

from __future__ import annotations

import hashlib
import threading
from collections import OrderedDict

from pg_automl.inference.row_model import RowModel
from pg_automl.protocol.wire import Buffer

_MOST_BYTES = 512_000_000
"""It counts blobs. A loaded model takes a few times its blob."""
_MOST_MODELS = 64
"""Each also holds a trace, however small its blob."""


class ModelCache:
    """Keyed by a digest that is computed here, so no caller can put its model under another's."""

    def __init__(self, most_bytes: int = _MOST_BYTES, most_models: int = _MOST_MODELS) -> None:
        self._most_bytes = most_bytes
        self._most_models = most_models
        self._held: OrderedDict[str, tuple[RowModel, int]] = OrderedDict()
        self._guard = threading.Lock()

    def get(self, digest: str) -> RowModel | None:
        with self._guard:
            if digest not in self._held:
                return None
            self._held.move_to_end(digest)
            return self._held[digest][0]

    def put(self, blob: Buffer) -> tuple[str, RowModel]:
        """Those longest unused make room, but the newest stays whatever its size."""
        digest = hashlib.sha256(blob).hexdigest()
        model = self.get(digest) or RowModel(bytes(blob))
        with self._guard:
            self._held[digest] = (model, len(blob))
            while len(self._held) > 1 and self._is_overfull():
                self._held.popitem(last=False)
        return digest, model

    def _is_overfull(self) -> bool:
        size = sum(size for _, size in self._held.values())
        return size > self._most_bytes or len(self._held) > self._most_models
