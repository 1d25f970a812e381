"""The real data pipeline and training loop, in this process and without PostgreSQL.

rig = Rig(tmp_path, {"x": x}, {"y": y})
(run,) = rig.train([config(lr=0.01)], iterations=3)
run.state.kept.validation["loss"], run.history, rig.weights(run)
"""

import json
import struct
from dataclasses import dataclass, field, replace
from unittest import mock

import numpy as np
import torch

from pg_automl.common.layout import Column, Layout, Preparation
from pg_automl.data import shards as shard_module
from pg_automl.data.dataset import Dataset, ShardCache
from pg_automl.data.spool import Spool
from pg_automl.hyperparameters.config import Architecture, Config
from pg_automl.models import blobs
from pg_automl.search.jobs import Job, Position, RunState
from pg_automl.search.plan import Plan
from pg_automl.tasks import task_named
from pg_automl.tasks.workflow import FitInputs, workflow_of
from pg_automl.training.loop import Loop, TimeSlice


def array_send(values, oid=701, code=">f8"):
    """What PostgreSQL's function of that name gives."""
    values = np.asarray(values)
    cells = np.empty(values.size, [("size", ">i4"), ("value", code)])
    cells["size"], cells["value"] = np.dtype(code).itemsize, values.ravel()
    sides = [number for side in values.shape for number in (side, 1)]
    return struct.pack(f">iiI{len(sides)}i", values.ndim, 0, oid, *sides) + cells.tobytes()


def packed(values):
    """A column's kind, encoding and buffer. Strings are text, and sequences arrays."""
    if isinstance(values[0], str):
        return "text", "json", json.dumps(list(map(str, values))).encode()
    if np.ndim(values[0]):
        return "array", "arrays", b"".join(map(array_send, values))
    return "number", "numbers", array_send(values)


def spool_of(folder, features, targets, weights=None):
    """A target called `event` is the layout's event."""
    events = {name: values for name, values in targets.items() if name == "event"}
    targets = {name: values for name, values in targets.items() if name != "event"}
    roles = [features, targets, {} if weights is None else {"weight": weights}, events]
    columns = [[Column(name, packed(v)[0]) for name, v in role.items()] for role in roles]
    layout = Layout(tuple(columns[0]), tuple(columns[1]), weight=next(iter(columns[2]), None))
    layout = replace(layout, event=next(iter(columns[3]), None))
    everything = [values for role in roles for values in role.values()]
    _, encodings, buffers = zip(*map(packed, everything), strict=True)
    spool = Spool(layout, folder / "spool")
    spool.append("rows", len(everything[0]), list(encodings), buffers)
    return spool


class LocalSegments:
    """Runs a preparation's lessons here."""

    def __init__(self, folder):
        self._path = folder / "lesson"

    def learn(self, save, lessons):
        save(self._path)
        return [lesson(self._path, lambda: None) for lesson in lessons]


def preparer_of(spool, how, seed=0):
    workflow = workflow_of(task_named(how.task))
    return workflow.prepare(FitInputs(spool, how, seed, LocalSegments(spool.folder)))


def tones(rows, length=50):
    """Features and targets: noisy two-channel tones of two pitches."""
    random, pitch = np.random.default_rng(0), np.arange(rows) % 2
    phases = np.arange(length)[:, None] * (0.3 + 0.4 * pitch[:, None, None])
    signals = np.sin(phases + 7 * random.random((rows, 1, 2)))
    signals += 0.3 * random.normal(size=signals.shape)
    return {"signal": signals}, {"y": np.array(["low", "high"])[pitch]}


def config(optimizer="Adam", *, model=None, compile=None, fit=None, **arguments):
    spec = {"name": optimizer, **arguments}
    return Config(None, model or {}, {"optimizer": spec, **(compile or {})}, fit or {})


@dataclass
class Trained:
    job: Job
    history: list = field(default_factory=list)

    @property
    def state(self):
        return self.job.state


class Rig:
    def __init__(
        self, folder, features, targets, *, family="mlp", weights=None, task=None,
        validation_split=None, shard_bytes=None, device="cpu", cache=1 << 30, seed=0, **plan,
    ):  # fmt: skip
        """Columns are dicts of sequences. A small `shard_bytes` makes several shards."""
        folder.mkdir(exist_ok=True)
        spool = spool_of(folder, features, targets, weights)
        how = Preparation(task, family, validation_split)
        preparer = preparer_of(spool, how, seed)
        preparer.describe(folds=1)
        with mock.patch.object(shard_module, "SHARD_BYTES", shard_bytes or 32 << 20):
            self.manifest = preparer.write(folder, lambda: None)
        self.plan = Plan(seed, spool.layout, how, architectures=(Architecture(family),), **plan)
        self.dataset = Dataset(self.manifest, folder, torch.device(device), ShardCache(cache))

    def start(self, configs, max_iterations, first_key=1):
        return [
            Trained(Job(key, 0, each, 0, 0, max_iterations, 0, 0, RunState(Position())))
            for key, each in enumerate(configs, start=first_key)
        ]

    def train(self, configs, iterations, *, max_iterations=None, first_key=1, **options):
        """Train new runs as one cohort."""
        runs = self.start(configs, max_iterations or iterations, first_key)
        return self.advance(runs, iterations, **options)

    def advance(self, runs, iterations, *, seconds=1e9, hop=False, park=False):
        """Train a further round. `seconds=0` pauses at every step, `hop` at every shard,
        and `park` wherever the loop yields."""
        for run in runs:
            run.job = replace(run.job, start=run.job.stop, stop=run.job.stop + iterations)
        shard = 0
        while alive := [run for run in runs if run.job.outstanding]:
            shards = [shard] if hop else range(len(self.manifest.shards))
            shard = self.run_slice(alive, shards, seconds, park).shard
        return runs

    def run_slice(self, runs, shards, seconds=1e9, park=False):
        time_slice = TimeSlice(tuple(run.job for run in runs), shards, seconds)
        if park:
            report = self._parking(replace(time_slice, name="parked"))
        else:
            report = Loop(self.plan, self.dataset, time_slice, lambda: None).run()
        for run, update in zip(runs, report.updates, strict=True):
            run.job = replace(run.job, state=update.state)
            run.history += update.evaluations
        return report

    def _parking(self, time_slice):
        with mock.patch("pg_automl.training.loop._OVERRUN_SECONDS", -2e9):
            loop = Loop(self.plan, self.dataset, time_slice, lambda: None)
            report = loop.run()
            while report.parked:
                torch.manual_seed(0)  # as another fit's slice would
                report = loop.resume(time_slice)
        return report

    def held_out(self, run):
        blob = (self.dataset.folder / run.state.weights).read_bytes()
        return blobs.unpack("weights", blob)["held_out"]

    def weights(self, run):
        """The weights that would be stored."""
        blob = (self.dataset.folder / run.state.weights).read_bytes()
        return blobs.unpack("weights", blob)["weights"]
