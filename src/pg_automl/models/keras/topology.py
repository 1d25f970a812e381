"""Which layer is called on what, read from any of Keras's JSON formats.

Nested models are unfolded. Values are numbered: the inputs first, then each call's result.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from pg_automl.common.errors import InvalidParameter, shown
from pg_automl.common.limits import check_limit
from pg_automl.models.keras.catalogue import check_kind
from pg_automl.models.keras.layer import Shape
from pg_automl.models.keras.options import Options, class_and_config

MAX_CALLS = 2_000
"""Of layers and nested models, so that sharing cannot multiply a small document."""
MAX_DEPTH = 8
"""The JSON is anyone's, and each level of nesting is a recursion."""
MAX_RANK = 8
"""No supported layer needs more dimensions."""
_MODELS = ("Sequential", "Functional", "Model")
_EXPORT = "Pass the text that Keras's model.to_json() returns."

Reference = tuple[str, int, int]
"""A layer's name, one of its calls, and one of that call's results."""


@dataclass(eq=False)
class Entry:
    """A layer or a model."""

    kind: str
    name: str
    config: Mapping[str, Any]
    trainable: bool
    nodes: Any = None
    members: list[Entry] = field(default_factory=list)

    def leaves(self) -> Iterator[Entry]:
        if self.kind not in (*_MODELS, "InputLayer"):
            yield self
        for member in self.members:
            yield from member.leaves()


@dataclass(frozen=True)
class InputNode:
    shape: Shape | None
    """None when the JSON does not say."""
    whole: bool
    """Its type is an integer one, so Keras drops fractions."""


class Topology:
    def __init__(self, document: Any) -> None:
        if not isinstance(document, Mapping) or document.get("class_name") not in _MODELS:
            raise InvalidParameter(
                f"not a Sequential or functional Keras model: {shown(document)}", _EXPORT
            )
        self.keras2 = str(document.get("keras_version", "")).startswith(("1.", "2."))
        self._entries = self._calls = 0
        model = self._read(document, True, 0)
        self.layers = list(model.leaves())
        """In the order of their weights."""
        self.inputs = [_input(entry) for entry in _input_entries(model)]
        self.calls: list[tuple[Entry, list[int]]] = []
        self.outputs = self._call(model, list(range(len(self.inputs))))

    def _read(self, item: Any, trainable: bool, depth: int) -> Entry:
        self._entries += 1
        check_limit("the number of Keras layers", self._entries, MAX_CALLS)
        check_limit("the nesting of Keras models", depth, MAX_DEPTH)
        kind, config = class_and_config("a Keras layer", item)
        if kind == "Sequential" and isinstance(config, list):  # before Keras 2.2.3
            config = {"layers": config}
        outer = item if isinstance(item, Mapping) else {}
        options = Options(f"Keras layer {shown(kind)}", config)
        name = str(outer.get("name") or options.get("name", kind.lower()))
        trainable = trainable and options.flag("trainable", True)
        entry = Entry(kind, name, config, trainable, outer.get("inbound_nodes"))
        if kind in _MODELS:
            members = options.get("layers")
            if not members or not isinstance(members, list):
                raise InvalidParameter(f"Keras model {shown(name)} has no layers", _EXPORT)
            entry.members = [self._read(member, trainable, depth + 1) for member in members]
        elif kind != "InputLayer":
            check_kind(kind, name)
        return entry

    def _call(self, entry: Entry, values: list[int]) -> list[int]:
        self._calls += 1
        check_limit("the number of calls of Keras layers", self._calls, MAX_CALLS)
        if entry.kind == "Sequential":
            for member in entry.members:
                values = self._call(member, values)
            return values
        if entry.kind in _MODELS:
            return self._call_functional(entry, values)
        if entry.kind == "InputLayer":
            return values
        self.calls.append((entry, values))
        return [len(self.inputs) + len(self.calls) - 1]

    def _call_functional(self, model: Entry, values: list[int]) -> list[int]:
        inputs = _input_entries(model)
        if len(inputs) != len(values):
            raise InvalidParameter(
                f"Keras model {shown(model.name)} takes {len(inputs)} inputs, not {len(values)}"
            )
        known: dict[Reference, int] = {
            (entry.name, 0, 0): value for entry, value in zip(inputs, values, strict=True)
        }
        waiting = [
            (member, index, _references(node, member.name))
            for member in model.members
            for index, node in enumerate(_nodes(member), self._first_node(member))
        ]
        while waiting:
            blocked = []
            for member, index, needs in waiting:
                if not all(need in known for need in needs):
                    blocked.append((member, index, needs))
                    continue
                for place, value in enumerate(self._call(member, [known[need] for need in needs])):
                    known[member.name, index, place] = value
            if len(blocked) == len(waiting):
                member, _, needs = blocked[0]
                raise _dangling(f"layer {shown(member.name)}", needs, known)
            waiting = blocked
        outputs = _references(model.config.get("output_layers"), model.name)
        if not self.keras2:  # Keras 3 counts a functional model's own call here, and only here
            nested = {member.name for member in model.members if member.kind in _MODELS[1:]}
            outputs = [(name, index - (name in nested), place) for name, index, place in outputs]
        if not all(output in known for output in outputs):
            raise _dangling(f"the output of {shown(model.name)}", outputs, known)
        return [known[output] for output in outputs]

    def _first_node(self, member: Entry) -> int:
        """In Keras 2, a nested model's call 0 is the one on its own inputs, if it has them."""
        if not self.keras2 or member.kind not in _MODELS:
            return 0
        return int(_input(_input_entries(member)[0]).shape is not None)


def _dangling(who: str, needs: list[Reference], known: Mapping[Reference, int]) -> InvalidParameter:
    missing = next(need for need in needs if need not in known)
    return InvalidParameter(
        f"{who} reads {shown(list(missing))}, which no earlier layer produces",
        "A layer may not depend on itself, and return_state is not supported.",
    )


def _nodes(member: Entry) -> list[Any]:
    nodes = member.nodes or []
    if not isinstance(nodes, list):
        raise InvalidParameter(f"inbound_nodes of {shown(member.name)} must be a list", _EXPORT)
    check_limit("the number of calls of Keras layers", len(nodes), MAX_CALLS)
    return nodes


def _references(node: Any, owner: str) -> list[Reference]:
    found = list(_walk(node, owner, 0))
    if not found:
        raise InvalidParameter(f"{shown(owner)} lacks an input or an output", _EXPORT)
    check_limit(f"the number of connections of {shown(owner)}", len(found), MAX_CALLS)
    return found


def _walk(node: Any, owner: str, depth: int) -> Iterator[Reference]:
    check_limit(f"the nesting of the connections of {shown(owner)}", depth, MAX_DEPTH)
    if isinstance(node, Mapping):
        if node.get("class_name") == "__keras_tensor__" and isinstance(node.get("config"), Mapping):
            node = node["config"].get("keras_history")
        elif "args" in node:
            _check_arguments(node.get("kwargs"), owner)
            node = node["args"]
        else:
            node = [node[name] for name in sorted(node)]  # named tensors, in Keras's order
    if not isinstance(node, list):
        raise InvalidParameter(f"{shown(owner)} is connected to {shown(node)}", _EXPORT)
    if [type(part) for part in node[:3]] == [str, int, int]:
        _check_arguments(node[3] if len(node) > 3 else None, owner)
        yield node[0], node[1], node[2]
        return
    for part in node:
        yield from _walk(part, owner, depth + 1)


def _check_arguments(arguments: Any, owner: str) -> None:
    """Keras 3 records `training: false` and `mask: null` for every call that takes them."""
    Options(f"the call of layer {shown(owner)}", arguments or {}).finish()


def _input_entries(model: Entry) -> list[Entry]:
    """Return the layers whose configs describe the model's inputs."""
    if model.kind == "Sequential":
        first = model.members[0]
        if first.kind in _MODELS:
            return _input_entries(first)
        built = {"batch_input_shape": model.config.get("build_input_shape")}
        return [Entry(first.kind, first.name, built | dict(first.config), True)]
    by_name = {member.name: member for member in model.members}
    if len(by_name) < len(model.members):
        raise InvalidParameter(f"two layers of {shown(model.name)} have the same name", _EXPORT)
    names = [name for name, _, _ in _references(model.config.get("input_layers"), model.name)]
    for name in names:
        if name not in by_name or by_name[name].kind != "InputLayer":
            raise InvalidParameter(f"input {shown(name)} is not an InputLayer", _EXPORT)
    return [by_name[name] for name in names]


def _input(entry: Entry) -> InputNode:
    options = Options(f"input {shown(entry.name)}", entry.config)
    whole = entry.kind == "InputLayer" and "int" in str(options.get("dtype"))
    shape = options.get("batch_shape", options.get("batch_input_shape"))
    if shape is None:
        return InputNode(None, whole)
    if isinstance(shape, Mapping):
        shape = shape.get("items")
    if not (
        isinstance(shape, list)
        and 0 < len(shape) <= MAX_RANK + 1
        and all(size is None or (type(size) is int and size > 0) for size in shape)
    ):
        raise options.invalid(f"{shown(shape)} is not a batch shape such as [null, 4]")
    return InputNode(tuple(shape[1:]) or (1,), whole)
