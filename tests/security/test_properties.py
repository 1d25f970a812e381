"""The parsers and the wire: what was written is read back, and all else is refused in our words."""

import contextlib
import io
import json
import struct

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pg_automl.common import serial
from pg_automl.common.errors import InvalidParameter, LimitExceeded, NotSupported, ProtocolError
from pg_automl.common.limits import MAX_HEADER_BYTES, MAX_MESSAGE_BYTES
from pg_automl.hyperparameters import grids
from pg_automl.hyperparameters.keys import COMPILE, FIT
from pg_automl.hyperparameters.literals import parse_assignments, parse_literal, write_assignments
from pg_automl.hyperparameters.optimizers import OPTIMIZERS
from pg_automl.hyperparameters.space import Space
from pg_automl.protocol import wire
from pg_automl.search.policies import SEARCH_METHODS

seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=150,
    suppress_health_check=list(HealthCheck),
)
REFUSALS = (InvalidParameter, LimitExceeded, NotSupported)

texts = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=6)
numbers = st.integers(-(2**64), 2**64) | st.floats(allow_nan=False, allow_infinity=False)
scalars = st.none() | st.booleans() | numbers | texts
values = st.recursive(
    scalars, lambda s: st.lists(s, max_size=3) | st.dictionaries(texts, s, max_size=3), max_leaves=6
)
_PIECES = [
    *"{}[](),:='\"\\ \n-+._",
    "1",
    "e9",
    "1e999",
    "True",
    "R",
    "Adam",
    "\\N{",
    "\\ud800",
    "٣",
]
soup = st.lists(st.sampled_from(_PIECES), max_size=12).map("".join)
plausible = st.sampled_from([0, 1, 2, 0.5, 1e-3, 1e-320, 1e299, "mse", "Adam", "SGD(lr=1)", "off"])
ranges = st.tuples(plausible, plausible, st.sampled_from(["linear", "log", "log_near_one"]))
grid_values = plausible | ranges.map(list) | st.lists(plausible, max_size=3) | values


def grid_of(keys):
    return st.dictionaries(st.sampled_from(sorted(keys)), grid_values, max_size=2)


@seeded
@given(values)
def test_json_and_python_literals_are_read_back(value):
    for text in (json.dumps(value), json.dumps(value, ensure_ascii=False, indent=1), repr(value)):
        assert repr(parse_literal("grid", text)) == repr(value)


@seeded
@given(st.dictionaries(st.sampled_from(["R", "eta", "_x", "é"]), values))
def test_assignments_are_read_back(assigned):
    assert parse_assignments("params", write_assignments(assigned)) == assigned


@settings(seeded, max_examples=500)
@given(soup | texts)
def test_any_text_is_read_or_refused(text):
    with contextlib.suppress(*REFUSALS):
        json.dumps(parse_literal("grid", text), allow_nan=False, ensure_ascii=False).encode()
    with contextlib.suppress(*REFUSALS):
        assert isinstance(parse_assignments("params", text), dict)


@settings(seeded, max_examples=400)
@given(
    st.one_of(
        grid_of(COMPILE).map(lambda grid: grids.Grids(compile=grid)),
        grid_of(FIT).map(lambda grid: grids.Grids(fit=grid)),
        grid_of(["optimizer", *OPTIMIZERS["AdamW"]]).map(
            lambda entry: grids.Grids(compile={grids.OPTIMIZER_LIST: [entry]})
        ),
    )
)
def test_any_grid_is_refused_or_gives_configurations_that_can_be_stored(given_grids):
    try:
        space = Space(tuple(grids.arms(given_grids, grids.Grids())))
    except REFUSALS:
        return
    assert serial.load(Space, json.loads(json.dumps(serial.dump(space), allow_nan=False))) == space
    for config in space.sample(3, seed=0):
        if config.fit.get("initial_epoch", 0) >= config.fit.get("epochs", 1):
            with pytest.raises(InvalidParameter, match="initial_epoch"):
                config.settings()  # the one rule that spans two keys
        else:
            assert config.settings()["epochs"] >= 1


@seeded
@given(st.sampled_from(sorted(SEARCH_METHODS)), st.data())
def test_search_parameters_are_refused_or_resolved_once_and_for_all(method, data):
    policy = SEARCH_METHODS[method]
    try:
        resolved = policy.resolve(data.draw(grid_of(policy.parameters)))
    except REFUSALS:
        return
    assert policy.resolve(resolved) == resolved


def decode(frame):
    stream = io.BytesIO(frame)

    def read(size):
        assert size <= MAX_MESSAGE_BYTES
        if len(data := stream.read(size)) < size:
            raise EOFError
        return data

    return wire.decode(read), stream.read()


messages = st.builds(
    wire.Message, st.dictionaries(texts, values, max_size=3), st.lists(st.binary(), max_size=3)
)


@seeded
@given(messages, st.binary())
def test_a_message_is_read_back_and_no_further(message, following):
    assert decode(b"".join(wire.encode(message)) + following) == (message, following)


@seeded
@given(messages, st.data())
def test_a_damaged_frame_is_read_or_refused(message, data):
    frame = bytearray(b"".join(wire.encode(message)))
    with pytest.raises(EOFError):
        decode(frame[: data.draw(st.integers(0, len(frame) - 1))])
    frame[data.draw(st.integers(0, len(frame) - 1))] = data.draw(st.integers(0, 255))
    with contextlib.suppress(ProtocolError, LimitExceeded, EOFError):
        assert isinstance(decode(frame)[0].fields, dict)


def prefix(header_size, payload_size):
    return struct.pack("!4sHIQ", b"PGAM", wire.PROTOCOL_VERSION, header_size, payload_size)


@seeded
@given(values | st.fixed_dictionaries({"fields": values, "sizes": values}))
def test_any_header_is_read_or_refused(header):
    text = json.dumps(header).encode()
    with contextlib.suppress(ProtocolError):
        assert not any(decode(prefix(len(text), 0) + text)[0].buffers)


@pytest.mark.parametrize("sizes", [(MAX_HEADER_BYTES + 1, 0), (2, MAX_MESSAGE_BYTES + 1)])
def test_too_large_a_message_is_refused_on_its_prefix(sizes):
    with pytest.raises(LimitExceeded, match="size of a message"):
        decode(prefix(*sizes))
