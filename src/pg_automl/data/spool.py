"""A source's rows and readings, received chunk by chunk."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from pathlib import Path

from pg_automl.common.errors import ProtocolError, shown
from pg_automl.common.layout import Layout
from pg_automl.data.bytea import Blobs
from pg_automl.data.columns import BY_ENCODING, Numbers, PackedArrays, Spooled, Texts
from pg_automl.data.readings import ReadingsSpool
from pg_automl.protocol.wire import Buffer

DISTINCT_CATEGORIES = 200_000


class Spool:
    def __init__(
        self, layout: Layout, folder: Path, check: Callable[[], None] = lambda: None
    ) -> None:
        """`check` is called during long work on the rows, and raises to abandon it."""
        folder.mkdir()
        self.layout = layout
        self.folder = folder
        self.check = check
        self.rows = 0
        self.validation_rows = 0
        """They are the last of `rows`."""
        self.columns: dict[str, Spooled] = {}
        """By slot; empty until a row arrives."""
        self.keys: dict[tuple[str, tuple[str, ...], bool], Spooled] = {}
        """The columns that `features.keys` has made of JSON."""
        self._slots = layout.slots()
        self._readings: ReadingsSpool | None = None

    def append(
        self, part: str, rows: int, encodings: Sequence[str], buffers: Sequence[Buffer]
    ) -> None:
        if part == "readings":
            if self.rows:
                self.readings.append(rows, buffers)
            return
        slots = self._slots
        in_order = not self._readings and (part == "validation" or not self.validation_rows)
        if not in_order or not len(slots) == len(encodings) == len(buffers):
            raise ProtocolError("a chunk does not fit the layout of its source")
        for (slot, column), encoding, buffer in zip(slots.items(), encodings, buffers, strict=True):
            if slot not in self.columns and encoding == "blobs":
                self.columns[slot] = Blobs(column, self.folder / slot, self.name_of, self.check)
            elif slot not in self.columns:
                self.columns[slot] = spooled = BY_ENCODING[encoding](column, self.folder / slot)
                if isinstance(spooled, Texts) and slot.startswith(("feature", "key")):
                    spooled.capacity = DISTINCT_CATEGORIES
                if isinstance(spooled, PackedArrays) and slot.startswith("feature"):
                    spooled.factor = self.layout.divisor or 1.0
            spooled = self.columns[slot]
            if isinstance(spooled, Numbers) and encoding == "json":
                spooled.append_texts(buffer, rows)
            else:
                spooled.append(buffer, rows)
        self.rows += rows
        self.validation_rows += rows if part == "validation" else 0

    @property
    def readings(self) -> ReadingsSpool:
        if self._readings is None:
            if not self.layout.readings or "id" not in self.columns:
                raise ProtocolError("readings were sent for a source that has none")
            self._readings = ReadingsSpool(
                self.layout.readings,
                self.columns["id"],
                self.folder,
                self.name_of,
                first_validation_row=self.rows - self.validation_rows,
            )
        return self._readings

    @property
    def features(self) -> dict[str, Spooled]:
        return {c.name: c for slot, c in self.columns.items() if slot.startswith("feature")}

    @property
    def targets(self) -> list[Spooled]:
        return [column for slot, column in self.columns.items() if slot.startswith("target")]

    def name_of(self, row: int) -> str:
        """How a message refers to a row."""
        if "id" not in self.columns:
            return f"row {row + 1}"
        ids = self.columns["id"]
        text = ids.texts(row, row + 1)[0]
        if text is not None and ids.column.parts:
            return f"the row with ({ids.name}) = ({', '.join(map(shown, json.loads(text)))})"
        if text is not None and not isinstance(ids, Texts):
            return f"the row with {ids.name} = {text}"
        return f"the row with {ids.name} = {'NULL' if text is None else shown(text)}"
