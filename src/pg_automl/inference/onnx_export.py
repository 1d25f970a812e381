"""A model as an ONNX graph that takes its table's columns as they are, and gives predictions."""

from __future__ import annotations

import json
import warnings
from typing import Any

import onnx
import torch
from onnx import TensorProto, helper
from onnxscript import opset18 as op
from torch import Tensor, nn

from pg_automl import __version__
from pg_automl.common.errors import AutomlError, NotSupported
from pg_automl.common.families import FAMILIES
from pg_automl.common.kinds import Field
from pg_automl.common.layout import distinct_names
from pg_automl.common.signature import SIGNAL
from pg_automl.data.encoder import Input
from pg_automl.data.features.records import RawInputs
from pg_automl.data.values.matching import Vocabulary
from pg_automl.inference.onnx_forests import ML_DOMAIN, write_forests
from pg_automl.inference.pipeline import Pipeline
from pg_automl.models.registry import family_named

_ROWS = 3
"""Of the example that is traced: torch takes a size of 0 or 1 for a constant."""
_PRIVATE = "pg_automl/"
_ML_VERSION = 3
"""A version of ai.onnx.ml that has both TreeEnsembleRegressor and LabelEncoder."""


class _Columns(nn.Module):
    """A `Pipeline` that takes a tensor for each column, then any signal and its lengths."""

    def __init__(self, pipeline: Pipeline) -> None:
        super().__init__()
        self.pipeline = pipeline
        self.signal = pipeline.encoder.signal
        self.items = [item for item in pipeline.encoder.inputs if item.field != "signal"]
        self.fields = pipeline.encoder.fields
        self.windowed = bool(self.signal and self.signal.window_size)

    def example(self) -> list[Tensor]:
        tensors = [torch.zeros(_ROWS, *item.shape, dtype=_dtype(item)) for item in self.items]
        if self.signal and self.signal.shape:
            # Long enough that no stage of any network is left with a single step.
            steps = self.signal.window_size or max(self.signal.shape.longest, 4099)
            dtype = self.pipeline.preprocessor.readings.dtype
            tensors.append(torch.zeros(_ROWS, steps, len(self.signal.channels), dtype=dtype))
            tensors += [] if self.windowed else [torch.full((_ROWS,), steps)]
        return tensors

    def forward(self, tensors: list[Tensor]) -> tuple[Tensor, ...]:
        rows = tensors[0].shape[0]

        def joined(field: Field) -> Tensor:
            dtype = getattr(torch, self.fields[field][0].replace("int32", "int64"))
            pairs = zip(self.items, tensors, strict=False)
            parts = [x.reshape(rows, i.size).to(dtype) for i, x in pairs if i.field == field]
            return torch.cat(parts, 1) if parts else torch.zeros(rows, 0, dtype=dtype)

        signal = list(tensors[len(self.items) :])
        if self.windowed:
            signal.append(torch.full((rows,), signal[0].shape[1]))
        inputs = RawInputs(
            joined("scalars"), joined("codes"), joined("vectors"), joined("image"), *signal
        )
        predictions = self.pipeline(inputs)
        classes = [self.pipeline.classes(predictions)] if self.pipeline.signature.labels else []
        return *self.pipeline.named(predictions).values(), *classes


def to_onnx(pipeline: Pipeline) -> bytes:
    if pipeline.encoder.stream:
        raise NotSupported("a model of a stream cannot be exported to ONNX")
    for member in pipeline.model.card.members:
        family = family_named(member.architecture.family).name
        if not FAMILIES[family].onnx:
            raise NotSupported(f"family {family} cannot be exported to ONNX")
    columns = _Columns(pipeline).eval()
    model = _traced(columns)
    write_forests(model)
    graph = model.graph
    inputs = [item.label for item in columns.items] + [SIGNAL, "lengths"]
    outputs = list(pipeline.named(torch.zeros(1, _width(pipeline))))
    classifies = bool(pipeline.signature.labels)
    if classifies:
        outputs.append("label")
    names = distinct_names([*inputs[: len(graph.input)], *outputs])
    _rename(graph, names[:-1] if classifies else names)
    for item, value in zip(columns.items, graph.input, strict=False):
        if item.field == "codes":
            vocabulary = Vocabulary(item.name, item.categories)
            _take_text(graph, value, vocabulary.respellings(item.state.get("spellings", ())))
    if classifies:
        _give_label(graph, names[-1], pipeline.signature.outputs)
    model.opset_import.append(helper.make_opsetid(ML_DOMAIN, _ML_VERSION))
    model.producer_name = "pg_automl"
    model.producer_version = __version__
    facts: dict[str, Any] = {"classes": pipeline.signature.outputs} if classifies else {}
    decision = pipeline.model.card.decision
    if decision.threshold is not None:
        facts["threshold"] = {
            pipeline.signature.outputs[decision.positive or 0]: decision.threshold
        }
    facts |= {"channels": columns.signal.channels} if columns.signal else {}
    related = pipeline.signature.related
    if related:
        facts["computed_features"] = [feature.name for feature in related.features]
        model.doc_string = "It reads no table: computed_features are inputs that the caller gives."
    helper.set_model_props(model, {name: json.dumps(value) for name, value in facts.items()})
    for node in graph.node:
        del node.metadata_props[:]  # stack traces, with this host's paths
    onnx.checker.check_model(model)
    return bytes(model.SerializeToString())


def _traced(columns: _Columns) -> onnx.ModelProto:
    example = columns.example()
    sizes = [{0: "rows"} for _ in example]
    if columns.signal and not columns.windowed:
        sizes[-2][1] = "readings"
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            program = torch.onnx.export(
                columns,
                (example,),
                dynamic_shapes=([dict.fromkeys(size, torch.export.Dim.DYNAMIC) for size in sizes],),
                custom_translation_table={torch.ops.aten.asinh.default: _asinh},
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        if isinstance(error.__cause__, AutomlError):
            raise error.__cause__ from None
        families = {member.architecture.family for member in columns.pipeline.model.card.members}
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise NotSupported(
            f"this {', '.join(sorted(families))} model cannot be written as ONNX",
            "Export it as safetensors, or load it with the Python client.",
            cause[:300],
        ) from error
    assert program is not None
    model: onnx.ModelProto = program.model_proto
    del model.graph.value_info[:]
    for value, size in zip(model.graph.input, sizes, strict=True):
        for axis, name in size.items():
            value.type.tensor_type.shape.dim[axis].dim_param = name
    for value in model.graph.output:
        value.type.tensor_type.shape.dim[0].dim_param = "rows"
    return model


def _asinh(x: Any) -> Any:
    """onnxruntime has Asinh for float32 only, whose rounding a narrow bin would magnify."""
    unit: Any = op.Constant(value_float=1.0)
    size = op.Abs(x)
    one = op.CastLike(unit, x)
    return op.Mul(op.Sign(x), op.Log(op.Add(size, op.Sqrt(op.Add(op.Mul(size, size), one)))))


def _dtype(item: Input) -> torch.dtype:
    if item.field == "codes":
        return torch.int64
    return torch.float64 if item.field == "scalars" or item.wide else torch.float32


def _width(pipeline: Pipeline) -> int:
    network: Any = pipeline.model.networks[0]
    if pipeline.encoder.embeds:
        return int(1 + network.encoding + network.clusters)
    return len(pipeline.signature.outputs)


def _rename(graph: onnx.GraphProto, names: list[str]) -> None:
    """Name the inputs and outputs, and move all else out of the way of any column's name."""
    ends = [*graph.input, *graph.output]
    public = {"": ""} | {value.name: name for value, name in zip(ends, names, strict=False)}

    def rename(graph: onnx.GraphProto) -> None:
        for value in (*graph.input, *graph.output, *graph.initializer, *graph.value_info):
            value.name = public.get(value.name, _PRIVATE + value.name)
        for node in graph.node:
            for values in (node.input, node.output):
                values[:] = [public.get(name, _PRIVATE + name) for name in values]
            for attribute in node.attribute:
                if attribute.HasField("g"):
                    rename(attribute.g)

    rename(graph)


def _take_text(graph: onnx.GraphProto, value: Any, places: dict[str, int]) -> None:
    codes = f"{_PRIVATE}codes/{value.name}"
    for node in graph.node:
        node.input[:] = [codes if name == value.name else name for name in node.input]
    lookup = helper.make_node(
        "LabelEncoder",
        [value.name],
        [codes],
        domain=ML_DOMAIN,
        default_int64=0,
        keys_strings=list(places) or [""],  # it must have a key
        values_int64s=[place + 1 for place in places.values()] or [0],
    )
    graph.node.insert(0, lookup)
    value.type.tensor_type.elem_type = TensorProto.STRING


def _give_label(graph: onnx.GraphProto, name: str, classes: tuple[str, ...]) -> None:
    """The last output is each row's class as a number. Its text takes its place."""
    best = graph.output.pop().name
    lookup = helper.make_node(
        "LabelEncoder",
        [best],
        [name],
        domain=ML_DOMAIN,
        keys_int64s=list(range(len(classes))),
        values_strings=classes,
    )
    graph.node.append(lookup)
    graph.output.append(helper.make_tensor_value_info(name, TensorProto.STRING, ["rows"]))
