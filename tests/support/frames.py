"""Data frames read as a forecast reads its tables, with no server."""

import json
import tempfile
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from pg_automl.common.layout import Column, Layout, Preparation, Zone
from pg_automl.common.time_steps import DAY
from pg_automl.data.spool import Spool
from pg_automl.tasks.forecast.continuations import continuations
from pg_automl.tasks.forecast.reading import training_series
from tests.support.training import array_send

POSTGRES_EPOCH = 10_957 * DAY


def zone_named(name):
    """Its offsets from 2015 to 2030, as `session_zone` gives them."""
    hours = pd.date_range("2015", "2030", freq="h", tz="UTC").as_unit("s")
    offsets = hours.tz_convert(name).tz_localize(None).asi8 - hours.asi8
    changes = np.flatnonzero(np.diff(offsets)) + 1
    first = int(datetime(2015, 1, 1, tzinfo=ZoneInfo(name)).utcoffset().total_seconds())
    return Zone(name, tuple(hours.asi8[changes].tolist()), (first, *offsets[changes].tolist()))


def packed_column(values):
    if values.dtype.kind == "M":
        base = "timestamptz" if values.dt.tz else "timestamp"
        times = values.array.as_unit("us").asi8 - POSTGRES_EPOCH
        return Column(values.name, "time", base=base), "integers", array_send(times, 1114, ">i8")
    if values.dtype.kind == "i" and values.name == "t":
        return Column("t", "integer", base="int8"), "integers", array_send(values, 20, ">i8")
    if values.dtype.kind in "bif":
        return Column(values.name, "number"), "numbers", array_send(values.astype(float))
    texts = [text if isinstance(text, str) else None for text in values]
    return Column(values.name, "text"), "json", json.dumps(texts).encode()


class Frames:
    """A frame has the time `t`, the target `y`, perhaps the series `s`, and then features."""

    def __init__(self, folder):
        self.folder = folder
        self.zone = None
        self.notices = []

    def spool(self, frame, future=None):
        features = [name for name in frame if name not in ("s", "t", "y")]
        names = [*features, "y", *(["s"] if "s" in frame else []), "t"]
        columns = {name: packed_column(frame[name])[0] for name in names}
        layout = Layout(
            tuple(columns[name] for name in features),
            (columns["y"],),
            series=columns.get("s"),
            time=columns["t"],
            zone=self.zone,
        )
        spool = Spool(layout, Path(tempfile.mkdtemp(dir=self.folder)) / "spool")
        parts = {"rows": frame}
        if future is not None:
            parts["validation"] = future.assign(y=np.nan)
        for part, rows in parts.items():
            _, encodings, buffers = zip(*(packed_column(rows[name]) for name in names), strict=True)
            spool.append(part, len(rows), encodings, buffers)
        return spool

    def fit(self, frame, horizon=3, **how):
        """Return the series that a fit reads, and keep its stream."""
        how = Preparation("forecast", horizon=horizon, **how)
        series, stream = training_series(self.spool(frame), how, None, self.notices)
        self.stream = replace(stream, window=14)
        return series

    def continued(self, frame, future=None):
        spool = self.spool(frame, future)
        return continuations(spool, self.stream, self.stream.horizon, self.notices)

    def times_ahead(self, frame, future=None):
        """Return, for each series, the times that get a forecast: as text, if they are dates."""
        ahead = self.continued(frame, future)
        grid = ahead.series.grid
        times = grid.times(ahead.origins, np.arange(1, self.stream.horizon + 1))
        found = [own[wanted].tolist() for own, wanted in zip(times, ahead.wanted, strict=True)]
        if frame.t.dtype.kind != "M":
            return found
        zone = frame.t.dt.tz
        moments = [pd.to_datetime(own, unit="us", utc=True).tz_convert(zone) for own in found]
        return [[f"{time:%F %R}".removesuffix(" 00:00") for time in own] for own in moments]

    def said(self, text):
        return any(text in notice.text for notice in self.notices)
