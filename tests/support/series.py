"""Series in memory, for forecasters and for the tasks on streams."""

from dataclasses import replace
from unittest import mock

import numpy as np
import torch

from pg_automl.common.layout import Column, Layout, Preparation
from pg_automl.common.time_steps import STEP_PARTS
from pg_automl.data import shards
from pg_automl.data.dataset import Dataset, ShardCache
from pg_automl.data.spool import Spool
from pg_automl.hyperparameters.config import Architecture
from pg_automl.models.history import ROW, SeriesHistory
from pg_automl.models.readings import ScaledReadings
from pg_automl.search.plan import Plan
from pg_automl.tasks import task_named
from pg_automl.tasks.workflow import FitInputs, workflow_of
from tests.support.training import LocalSegments, Rig, config, packed


def seasonal(steps, season=12, level=100.0, trend=0.2, noise=1.0, seed=0):
    """A trend times a season, with noise."""
    times = np.arange(steps)
    pattern = 1 + 0.2 * np.sin(2 * np.pi * times / season)
    return (level + trend * times) * pattern + np.random.default_rng(seed).normal(0, noise, steps)


def history_of(values, window, horizon, season=1, held_from=None):
    """A row for every origin that has a whole window and a whole horizon."""
    origins = np.arange(window - 1, len(values) - horizon)
    held = np.arange(len(values)) >= (held_from or len(values))
    rows = np.zeros(len(origins), ROW)
    rows["origin"] = origins
    rows["time"] = origins
    rows["step"] = 1
    rows["held"] = held[origins + 1]
    rows["usual_scale"] = 1
    return SeriesHistory(np.asarray(values, float), held, rows, window, horizon, season)


def stream_spool(folder, times, series, features=None, targets=None):
    """Columns are dicts of sequences."""
    roles = [features or {}, targets or {}, {"series": series, "time": times}]
    columns = [[Column(name, packed(values)[0]) for name, values in role.items()] for role in roles]
    layout = Layout(tuple(columns[0]), tuple(columns[1]), series=columns[2][0], time=columns[2][1])
    _, encodings, buffers = zip(*(packed(v) for role in roles for v in role.values()), strict=True)
    spool = Spool(layout, folder / "spool")
    spool.append("rows", len(times), encodings, buffers)
    return spool


class StreamRig(Rig):
    """A `Rig` whose rows are those that a task derives from a stream."""

    def __init__(self, folder, times, series, targets, shard_bytes, **how):
        spool = stream_spool(folder, times, series, targets=targets)
        how = Preparation(**how)
        self.workflow = workflow_of(task_named(how.task))
        self.preparer = self.workflow.prepare(FitInputs(spool, how, 0, LocalSegments(folder)))
        self.preparer.describe(folds=1)
        with mock.patch.object(shards, "SHARD_BYTES", shard_bytes):
            self.manifest = self.preparer.write(folder, lambda: None)
        self.plan = Plan(0, spool.layout, how)
        self.dataset = Dataset(self.manifest, folder, torch.device("cpu"), ShardCache(1 << 30))

    def trial(self, family, **params):
        self.plan = replace(self.plan, architectures=(Architecture(family, None, params),))
        (run,) = self.train([config()], 1)
        return run


def scaled_readings(values, steps=None, groups=None):
    """(readings, channels) of one stretch, a step apart unless `steps` says otherwise."""
    places = np.arange(len(values))
    line = (places if steps is None else steps) * STEP_PARTS
    groups = np.zeros(len(values), int) if groups is None else groups
    return ScaledReadings(values, groups, line, places + 1, places < 0, STEP_PARTS // 2, places)
