"""What runs on a segment. A task reads blobs from its fit's folder there, and writes new ones."""

from __future__ import annotations

import contextlib
import gc
import importlib
import json
import logging
import math
import os
import socket
import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import psutil
import torch
from dask.utils import parse_bytes
from distributed import get_worker

from pg_automl import __version__
from pg_automl.common import serial
from pg_automl.common.errors import AutomlError, Corrupt, DiskFull
from pg_automl.data.dataset import Dataset, ShardCache
from pg_automl.data.shards import Manifest
from pg_automl.inference.model import Model
from pg_automl.scoring.functions import CustomFunctions
from pg_automl.search.plan import Plan
from pg_automl.service.cluster.gpus import fault_of
from pg_automl.service.cluster.memory import TORCH_BYTES, return_memory
from pg_automl.service.store import disk_full, remove_folder
from pg_automl.training.graphs import CaptureFailed, StepGraph
from pg_automl.training.loop import Loop, SliceResult, TimeSlice
from pg_automl.training.sampling import Memo

DEVICE_VARIABLE = "PG_AUTOML_DEVICE"
SHARERS_VARIABLE = "PG_AUTOML_DEVICE_SHARERS"
"""How many segments have that device."""
CACHE_VARIABLE = "PG_AUTOML_CACHE_SIZE"
DESCRIPTION = "description"
"""The file in a fit's folder that holds its manifest, plan and custom functions."""
HALT = "halt"
"""A file that ends the slices under way, on segments that share the service's folder."""
EAGER = "eager"
"""A file that says that the fit has spoilt a segment's GPU, and now trains without CUDA graphs."""
_COLLECTED_KIBIBYTES = 1024
"""After a slice whose models are larger than this in all, garbage is collected at once."""
_CROWDED_SHARE = 0.5
"""Above this share of its memory limit, a segment gives freed memory back after each slice."""
_NICENESS = 5
"""Training yields the CPU to the server and to predictions."""

log = logging.getLogger(__name__)


class Abandoned(Exception):
    """The fit's folder is gone, so nobody wants the result."""


@dataclass(frozen=True)
class Failure:
    """A task's exception, as a value."""

    text: str
    fatal: AutomlError | None = None
    """Set where the fault is the whole fit's, not this work's."""
    spoilt: bool = False
    """This process can no longer use its GPU, so the segment must be replaced."""


@dataclass
class Context:
    """What a segment keeps of one fit between its tasks."""

    dataset: Dataset
    plan: Plan | None
    functions: CustomFunctions
    models: dict[str, Model] = field(default_factory=dict)
    memo: Memo = field(default_factory=Memo)
    parked: Loop | None = None

    def check(self) -> bool:
        """Return whether the round is halted, or raise if the fit has gone."""
        if not self.dataset.folder.exists():
            raise Abandoned
        return (self.dataset.folder / HALT).exists()

    def model(self, name: str) -> Model:
        if name not in self.models:
            blob = (self.dataset.folder / name).read_bytes()
            self.models = {name: Model.load(blob).to(self.dataset.device)}
        return self.models[name]


_contexts: dict[Path, Context] = {}
_caches: dict[str, ShardCache] = {}
_crowded_bytes = math.inf
_working = threading.Lock()
"""Held by the running task. Short calls such as `forget` come on another thread."""


def greet(service_scratch: str) -> dict[str, Any]:
    """Get ready, and say what this segment is. Plain values, since versions may differ."""
    global _crowded_bytes
    worker = get_worker()
    shared = Path(service_scratch)
    device = os.environ.get(DEVICE_VARIABLE) or _own_device()
    if DEVICE_VARIABLE in os.environ and not _caches:
        os.nice(_NICENESS)  # our own process: let the server and predictions go first
    memory = worker.memory_manager.memory_limit or psutil.virtual_memory().total
    _crowded_bytes = _CROWDED_SHARE * memory
    _caches["cpu"] = ShardCache(_cache_budget(max(memory - TORCH_BYTES, 0)))
    if device.startswith("cuda"):
        memory = _claim_gpu(device, int(os.environ.get(SHARERS_VARIABLE, 1)))
        _caches[device] = ShardCache(_cache_budget(memory))
    importlib.import_module("pg_automl.training.compiled")  # a worker of ours already has
    warm_up(worker.state.nthreads)
    # The scratch folder's name is random, so whoever sees it shares the service's files.
    root = shared if os.access(shared, os.W_OK) else Path(worker.local_directory) / "pg_automl"
    if root != shared:
        for stale in root.glob("fit-*"):
            remove_folder(stale)
    return {
        "version": __version__,
        "host": socket.gethostname(),
        "pid": os.getpid(),
        "device": device,
        "description": torch.cuda.get_device_name(device) if device.startswith("cuda") else device,
        "memory": memory,
        "cache": _cache(device).budget,
        "root": str(root),
    }


def _own_device() -> str:
    """Choose for a worker of a Dask cluster that we did not start."""
    if not torch.cuda.is_available():
        return "cpu"
    fault = fault_of("cuda:0")
    if fault:
        log.warning("cuda:0 cannot run torch, so this segment uses the CPU: %s", fault)
    return "cpu" if fault else "cuda:0"


def _claim_gpu(device: str, sharers: int) -> int:
    """Keep this process to its share of the GPU's memory, and return that share in bytes."""
    torch.cuda.set_device(device)
    torch.cuda.set_per_process_memory_fraction(1 / sharers)
    # TF32 keeps 10 bits, so a convolution would differ from row-wise prediction's on the CPU.
    torch.backends.cudnn.allow_tf32 = False
    return torch.cuda.get_device_properties(device).total_memory // sharers


def warm_up(threads: int) -> None:
    """Pay for torch's lazy imports now, and not inside the first fit."""
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)
    layer = torch.nn.Linear(1, 1)
    layer(torch.ones(1)).backward(torch.ones(1))
    torch.optim.SGD(layer.parameters()).step()
    with torch.device("meta"):
        torch.nn.Embedding(1, 1)
    gc.freeze()  # or each full collection walks all of torch


def run(folder: str, device: str, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    """Run a task, and return its result or its `Failure`."""
    with _working:
        try:
            return _attempt(Path(folder), device, function, arguments)
        except Exception as error:
            failure = _failure(error, folder)
        if device.startswith("cuda") and not failure.spoilt:
            _free_gpu()
            failure = replace(failure, spoilt=fault_of(device) is not None)
        return failure


def _attempt(
    folder: Path, device: str, function: Callable[..., Any], arguments: tuple[Any, ...]
) -> Any:
    StepGraph.allowed = not (folder / EAGER).exists()
    context = _context(folder, device)
    with context.functions.available():
        return function(context, *arguments)


def _failure(error: Exception, folder: str) -> Failure:
    fatal = disk_full(error, f"segment {get_worker().name}")
    if isinstance(error, (Corrupt, DiskFull)):
        fatal = error
    if isinstance(error, AutomlError):
        return Failure(error.message, fatal)
    if not fatal and os.path.exists(folder):
        log.warning("a task failed", exc_info=error)
    text = f"{type(error).__name__}: {error}"[:2000]
    return Failure(text, fatal, spoilt=isinstance(error, CaptureFailed))


def _free_gpu() -> None:
    """Hand torch's cache back to the driver, for the GPU's other users."""
    gc.collect()
    with contextlib.suppress(RuntimeError):  # after a sticky error, every CUDA call fails
        torch.cuda.empty_cache()


def train(context: Context, time_slice: TimeSlice) -> SliceResult:
    assert context.plan
    loop = context.parked
    context.parked = None
    if loop and loop.slice.name == time_slice.name:
        result = loop.resume(time_slice)
    else:
        loop = Loop(context.plan, context.dataset, time_slice, context.check, context.memo)
        result = loop.run()
    context.parked = loop if result.parked else None
    del loop
    tidy_after(result)
    return result


def tidy_after(result: SliceResult, always: bool = False) -> None:
    if psutil.Process().memory_info().rss > _crowded_bytes:
        return_memory()  # Dask restarts a segment by its resident size, freed heap included
    elif (
        always
        or sum(update.state.kibibytes or 0 for update in result.updates) > _COLLECTED_KIBIBYTES
    ):
        gc.collect()  # members and recipes refer to each other, and their tensors would pile up


def put_piece(folder: str, name: str, offset: int, piece: bytes) -> Failure | None:
    try:
        Path(folder).mkdir(0o700, parents=True, exist_ok=True)
        with (Path(folder) / name).open("r+b" if offset else "wb") as file:
            file.seek(offset)
            file.write(piece)
    except OSError as error:
        return Failure(str(error), disk_full(error, f"the segment on {socket.gethostname()}"))
    return None


def get_piece(folder: str, name: str, offset: int, size: int) -> bytes:
    with (Path(folder) / name).open("rb") as file:
        file.seek(offset)
        return file.read(size)


def release(folder: str, names: list[str]) -> None:
    for name in names:
        (Path(folder) / name).unlink(missing_ok=True)


def forget(folder: str) -> None:
    remove_folder(Path(folder))
    _contexts.pop(Path(folder), None)
    for cache in _caches.values():
        cache.forget(Path(folder))
    return_memory()
    # A running task may be capturing a graph, during which the cache must not be emptied.
    if torch.cuda.is_initialized() and _working.acquire(blocking=False):
        try:
            _free_gpu()
        finally:
            _working.release()


def _context(folder: Path, device: str) -> Context:
    for gone in [other for other in list(_contexts) if not other.exists()]:
        forget(str(gone))
    if folder not in _contexts:
        stored = json.loads((folder / DESCRIPTION).read_bytes())
        manifest = serial.load(Manifest, stored["manifest"])
        dataset = Dataset(manifest, folder, torch.device(device), _cache(device))
        plan = stored["plan"] and Plan.load(stored["plan"])
        _contexts[folder] = Context(dataset, plan, CustomFunctions(stored["functions"]))
    return _contexts[folder]


def _cache(device: str) -> ShardCache:
    return _caches.get(device, _caches["cpu"])


def _cache_budget(memory: int) -> int:
    """Return half of what is free, leaving the rest to weights, activations and reading."""
    given = os.environ.get(CACHE_VARIABLE)
    return parse_bytes(given) if given else memory // 2
