"""A pretend GPU. It computes on the CPU, but refuses tensors of mixed devices, notices when
the host would have to wait, and replays a captured graph without its Python.

It says nothing of speed or of CUDA's own kernels. torch cannot take a device back, so it is a
plugin for a pytest process of its own: `-p tests.support.pretend`.
"""

import contextlib
import warnings
from types import SimpleNamespace

import torch
from torch.utils._mode_utils import no_dispatch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import (
    _DummyBackendModule,
    _setup_privateuseone_for_python_backend,
)

aten = torch.ops.aten
_COPIES = {aten.copy_.default, aten._to_copy.default}
_INDEXING = {aten.index.Tensor, aten.index_put_.default, aten.index_put.default}
_INDEXING |= {aten._index_put_impl_.default}
_READS_VALUES = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}
_STREAM = SimpleNamespace(wait_stream=lambda other: None)


class OnDevice(torch.Tensor):
    """Its values hang on its storage, which is what `tensor.data = other` hands over."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def of(values):
        with torch.inference_mode(False):
            tensor = torch.Tensor._make_wrapper_subclass(
                OnDevice, values.shape, values.stride(), values.storage_offset(),
                dtype=values.dtype, device="pretend:0",
            )  # fmt: skip
        tensor.untyped_storage().values = values
        return tensor

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return _run(func, args, kwargs or {})

    def tolist(self):
        return self.cpu().tolist()

    def __repr__(self):
        return f"OnDevice({tuple(self.shape)})"


class Graph:
    def __init__(self):
        self.operations, self.overwritten = [], []

    def replay(self):
        with torch.inference_mode():
            for func, args, kwargs, results in self.operations:
                for old, new in zip(results, tree_leaves(func(*args, **kwargs)), strict=True):
                    if old is not None and old.data_ptr() != new.data_ptr():
                        old.copy_(new)


class Backend(_DummyBackendModule):
    """What `torch.cuda` is to a GPU."""

    mode, capturing = "default", None
    CUDAGraph = Graph
    Stream = current_stream = staticmethod(lambda: _STREAM)
    stream = staticmethod(contextlib.nullcontext)
    manual_seed = staticmethod(torch.default_generator.manual_seed)
    get_rng_state, set_rng_state = map(staticmethod, (torch.get_rng_state, torch.set_rng_state))

    def get_amp_supported_dtype(self):
        return [torch.bfloat16, torch.float16]

    def set_sync_debug_mode(self, mode):
        self.mode = mode

    @contextlib.contextmanager
    def graph(self, graph, **options):
        """A capture runs no kernel, so what these have written is put back."""
        self.capturing = graph
        try:
            yield
        finally:
            self.capturing = None
            with torch.inference_mode():
                for tensor, before in reversed(graph.overwritten):
                    tensor.copy_(before)

    def wait(self, func):
        if self.capturing:
            raise RuntimeError(f"{func} is not permitted when a stream is capturing")
        if self.mode == "warn":
            warnings.warn(f"called a synchronizing operation: {func}", stacklevel=2)


backend = Backend()


def _run(func, args, kwargs):
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    there = any(isinstance(tensor, OnDevice) for tensor in tensors)
    asked = kwargs.get("device")
    lands_there = there if asked is None else asked.type == "pretend"
    if not (there or lands_there):
        return func(*args, **kwargs)
    if torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), "CompositeImplicitAutograd"):
        with _Factories():
            return func.decompose(*args, **kwargs)
    _inspect(func, args, kwargs, tensors, lands_there)
    if torch.Tag.inplace_view in func.tags:  # its own shape must change with that of its values
        with no_dispatch():
            func(*args, **kwargs)
    given = {id(_values(tensor)): tensor for tensor in tensors}
    args, kwargs = tree_map_only(OnDevice, _values, (args, kwargs))
    kwargs = kwargs | {"device": torch.device("cpu")} if asked is not None else kwargs
    if func is aten._to_copy.default:
        kwargs = kwargs | {"non_blocking": False}
    if graph := backend.capturing:
        graph.overwritten += [(tensor, tensor.clone()) for tensor in _written(func, args, kwargs)]
    result = func(*args, **kwargs)
    if graph:
        graph.operations.append((func, args, kwargs, tree_leaves(result)))

    def placed(values):
        if func._schema.is_mutable and id(values) in given:
            return given[id(values)]
        return OnDevice.of(values) if lands_there else values

    return tree_map_only(torch.Tensor, placed, result)


def _inspect(func, args, kwargs, tensors, lands_there):
    """As on CUDA, a host tensor may only be copied, be an index, or be a single number."""
    host = [tensor for tensor in tensors if not isinstance(tensor, OnDevice)]
    if func in _COPIES:
        lands_there = isinstance(args[0], OnDevice) if func is aten.copy_.default else lands_there
        patient = kwargs.get("non_blocking") or args[2:] == (True,)
        waits = not lands_there or (host and not patient)
    elif func in _INDEXING and isinstance(args[0], OnDevice):
        indices = [index for index in args[1] if index is not None]
        waits = any(not isinstance(i, OnDevice) or i.dtype == torch.bool for i in indices)
        if any(value.ndim and not isinstance(value, OnDevice) for value in args[2:3]):
            raise RuntimeError(f"{func} was given values that are on the host")
    elif any(tensor.ndim for tensor in host) or not all(
        isinstance(tensor, OnDevice) for tensor in _written(func, args, kwargs)
    ):
        raise RuntimeError(f"{func} was given tensors on both the host and the device")
    else:
        waits = _READS_VALUES & set(func.tags) or func is aten._linalg_check_errors.default
    if waits:
        backend.wait(func)


def _written(func, args, kwargs):
    named = dict(zip((a.name for a in func._schema.arguments), args, strict=False)) | kwargs
    written = (a.name for a in func._schema.arguments if a.alias_info and a.alias_info.is_write)
    return [t for name in written for t in tree_leaves(named.get(name)) if t is not None]


def _values(tensor):
    return tensor.untyped_storage().values if isinstance(tensor, OnDevice) else tensor


class _Factories(TorchDispatchMode):
    """Catches the calls that have no tensor on the device yet."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        return _run(func, args, kwargs or {})


def _lstm_cell(inputs, hidden, cell, *biases):
    """With `_gru_cell`: what torch calls on any device but the CPU."""
    biases = sum(bias for bias in biases if bias is not None)
    enter, forget, new, out = (inputs + hidden + biases).chunk(4, 1)
    cell = forget.sigmoid() * cell + enter.sigmoid() * new.tanh()
    return out.sigmoid() * cell.tanh(), cell, cell


def _gru_cell(inputs, hidden, state, input_bias=None, hidden_bias=None):
    if input_bias is not None:
        inputs, hidden = inputs + input_bias, hidden + hidden_bias
    reset, update, _ = (inputs + hidden).sigmoid().chunk(3, 1)
    new = (inputs.chunk(3, 1)[2] + reset * hidden.chunk(3, 1)[2]).tanh()
    return new + update * (state - new), new


_setup_privateuseone_for_python_backend("pretend", backend)
_kernels = torch.library.Library("aten", "IMPL")
_kernels.impl("_thnn_fused_lstm_cell", _lstm_cell, "AutogradPrivateUse1")
_kernels.impl("_thnn_fused_gru_cell", _gru_cell, "AutogradPrivateUse1")
_library = torch.library.Library("_", "IMPL")
_library.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
torch._C._set_only_lift_cpu_tensors(True)  # so that `torch.tensor(device=...)` is seen as a copy
torch.autograd.set_multithreading_enabled(False)
_Factories().__enter__()
