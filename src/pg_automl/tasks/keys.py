"""The columns of an output table that say which row of the source each row is of."""

from __future__ import annotations

import json

import numpy as np

from pg_automl.common.layout import Column, distinct_names
from pg_automl.data.columns import Integers
from pg_automl.data.decoding import NULL_INTEGER
from pg_automl.data.spool import Spool
from pg_automl.inference.formatting import Output, id_output, time_output
from pg_automl.tasks.streams.timeline import is_timed, times_of


def with_keys(spool: Spool, rows: np.ndarray, outputs: list[Output]) -> list[Output]:
    """Put what tells some ascending rows apart ahead of their `outputs`: their series and time,
    or their id, or else their number."""
    time = spool.layout.time
    if time:
        keys = key_outputs(spool, "series", rows) + _time_outputs(spool, time, rows)
        names = {key.name for key in keys}
        keys += [key for key in key_outputs(spool, "id", rows) if key.name not in names]
    elif spool.layout.id:
        keys = key_outputs(spool, "id", rows)
    else:
        name = distinct_names([*(output.name for output in outputs), "row_number"])[-1]
        keys = [id_output(Column(name, "integer", "bigint"), rows + 1)]
    return keys + outputs


def key_outputs(spool: Spool, slot: str, rows: np.ndarray) -> list[Output]:
    """Return an output for each column of a key, if the rows have that key."""
    key = spool.layout.slots().get(slot)
    if key is None:
        return []
    ids = ids_of(spool, rows, slot)
    if not key.parts:
        return [id_output(key, ids)]
    parsed = json.loads(f"[{','.join(map(str, ids))}]")
    return [id_output(part, [row[index] for row in parsed]) for index, part in enumerate(key.parts)]


def ids_of(spool: Spool, rows: np.ndarray, slot: str = "id") -> np.ndarray | list[str | None]:
    """Return the ids of some rows, as an array where they are all whole numbers."""
    if not len(rows):
        return []
    ids = spool.columns[slot]
    first = int(rows.min())
    stop = int(rows.max()) + 1
    if isinstance(ids, Integers):
        values = ids.disk.read(first, stop)
        if NULL_INTEGER not in values:
            return values[rows - first]
    texts = ids.texts(first, stop)
    return [texts[row] for row in (rows - first).tolist()]


def _time_outputs(spool: Spool, time: Column, rows: np.ndarray) -> list[Output]:
    if time.kind == "integer":
        return key_outputs(spool, "time", rows)
    times = np.empty(0)
    if len(rows):
        times = times_of(spool.columns["time"], int(rows[0]), int(rows[-1]) + 1)[rows - rows[0]]
    return [time_output(time, times, is_timed(times))]
