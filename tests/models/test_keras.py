"""Keras JSON without Keras: old formats, ordinary rows, and what is refused."""

import copy
import itertools

import pytest
import torch

from pg_automl.common.errors import AutomlError, BadData, InvalidParameter, LimitExceeded
from pg_automl.common.schema import Head, Schema, SignalShape
from pg_automl.models.batch import Batch, PaddedSignals
from pg_automl.models.family import Network
from pg_automl.models.keras import signature
from pg_automl.models.registry import family_named

KERAS = family_named("madlib_keras")
CLASSES = (Head("y", "class", 3),)


def layer(kind, **config):
    return {"class_name": kind, "config": config}


def sequential(shape, first, *rest):
    """As Keras 2.1.6 wrote it: the config is the list of layers."""
    first = layer(first["class_name"], batch_input_shape=[None, *shape], **first["config"])
    return {"class_name": "Sequential", "keras_version": "2.1.6", "config": [first, *rest]}


def node(kind, name, *sources, **config):
    inbound = [[[source, 0, 0, {}] for source in sources]] if sources else []
    return layer(kind, name=name, **config) | {"name": name, "inbound_nodes": inbound}


def functional(nodes, inputs, outputs):
    ends = {"input_layers": inputs, "output_layers": outputs}
    config = {key: [[name, 0, 0] for name in names] for key, names in ends.items()}
    return layer("Model", layers=nodes, **config) | {"keras_version": "2.2.4-tf"}


def build(params, heads=CLASSES, **shapes):
    return KERAS.build(KERAS.resolve(params), Schema(9, heads, **shapes))


def packed(*tensors):
    empty = torch.zeros(len(tensors[0]), 0)
    return Batch(empty, empty.long(), tensors=tensors)


SCALING = layer("VarianceScaling", distribution="uniform", scale=1.0, seed=7, mode="fan_avg")
SOFTMAX = layer("Dense", units=3, activation="softmax")
IRIS = sequential(
    [4], layer("Dense", units=2, activation="relu", kernel_initializer=SCALING), SOFTMAX
)
TWO_BY_TWO = functional(
    [
        node("InputLayer", "a", batch_input_shape=[None, 5, 2]),
        node("InputLayer", "b", batch_input_shape=[None, 3]),
        node("Conv1D", "conv", "a", filters=2, kernel_size=[2], kernel_initializer=SCALING),
        node("LSTM", "memory", "conv", units=2, kernel_regularizer=layer("L1L2", l2=0.1)),
        node("Concatenate", "both", "memory", "b", axis=-1),
        node("Dense", "y", "both", units=3, activation="softmax"),
        node("Dense", "z", "both", units=1),
    ],
    ["a", "b"],
    ["y", "z"],
)


def test_flat_weights_are_kernels_then_biases_and_the_softmax_is_left_out():
    network, flat, x = build(IRIS, tensors=((4,),)), torch.randn(19), torch.randn(6, 4)
    network.load_flat(flat)
    hidden = (x @ flat[:8].view(4, 2) + flat[8:10]).relu()
    torch.testing.assert_close(network(packed(x)), hidden @ flat[10:16].view(2, 3) + flat[16:])
    assert network.links == ("softmax",)


def test_flat_weights_must_fit():
    with pytest.raises(InvalidParameter, match="hold 20 values, and the model has 19"):
        build(IRIS, tensors=((4,),)).load_flat(torch.zeros(20))
    with pytest.raises(InvalidParameter, match="for Keras models only"):
        Network().load_flat(torch.zeros(20))


def test_only_a_seeded_initializer_repeats():
    one, two = (build(IRIS, tensors=((4,),)).graph.keras_weights() for _ in range(2))
    assert torch.equal(one[0], two[0]) and not torch.equal(one[2], two[2])


def test_keras_2_has_its_own_hard_sigmoid_and_gru():
    params = sequential([1], layer("Activation", activation="hard_sigmoid"))
    assert build(params, (), tensors=((1,),))(packed(torch.ones(1, 1))).item() == pytest.approx(0.7)
    gru = build(sequential([5, 2], layer("GRU", units=3)), tensors=((5, 2),))
    assert gru.graph.keras_weights()[2].shape == (9,)


def test_keras_2_numbers_the_calls_of_a_nested_model_from_one():
    nested = IRIS | {"name": "inner", "inbound_nodes": [[["a", 0, 0, {}]]]}
    params = functional([node("InputLayer", "a", batch_input_shape=[None, 4]), nested], "a", "a")
    params["config"]["output_layers"] = [["inner", 1, 0]]
    assert signature(params).outputs == (3,)


def test_signature():
    found = signature(TWO_BY_TWO)
    assert (found.inputs, found.outputs) == (((5, 2), (3,)), (3, 1))
    assert found.links == ("softmax", "identity")


def test_a_model_without_an_input_shape_takes_the_data_s():
    params = layer("Sequential", layers=[layer("Flatten"), SOFTMAX])
    assert build(params, tensors=((2, 5),))(packed(torch.ones(4, 2, 5))).shape == (4, 3)


def test_ordinary_rows_are_numbers_then_known_categories():
    network = build(sequential([4], layer("Flatten")), (), numbers=1, categories=(2, 3))
    outputs = network(Batch(torch.tensor([[0.5], [2.0]]), torch.tensor([[1, 2], [0, 1]])))
    assert outputs.tolist() == [[0.5, 1, 0, 1], [2, 0, 1, 0]]


def test_an_image_has_its_channels_last():
    image = torch.randn(2, 3, 4, 5)
    network = build(sequential([4, 5, 3], layer("Flatten")), (), image=(3, 4, 5))
    outputs = network(Batch(torch.zeros(2, 0), torch.zeros(2, 0).long(), image=image))
    assert torch.equal(outputs, image.permute(0, 2, 3, 1).flatten(1))


def test_a_signal_is_padded_to_one_length_whatever_its_batch():
    heads = (*CLASSES, Head("z", "number"))
    network = build(TWO_BY_TWO, heads, numbers=3, signal=SignalShape(2, 2, 3, 4)).eval()

    def predict(*lengths):
        sizes = torch.tensor(lengths)
        values = (torch.arange(max(lengths)) < sizes[:, None])[..., None].repeat(1, 1, 2).float()
        numbers = torch.ones(len(sizes), 3)
        return network(Batch(numbers, numbers[:, :0].long(), PaddedSignals(values, sizes)))

    torch.testing.assert_close(predict(2)[0], predict(2, 5)[0])
    with pytest.raises(BadData, match="6 readings, and the model takes 5"):
        predict(6)


def test_one_sigmoid_serves_two_classes():
    params = sequential([1], layer("Activation", activation="sigmoid"))
    network, x = build(params, (Head("y", "class", 2),), tensors=((1,),)), torch.randn(5, 1)
    assert network.links == ("softmax",)
    torch.testing.assert_close(network(packed(x)).softmax(1)[:, 1:], x.sigmoid())


def test_mismatches_name_both_shapes():
    with pytest.raises(InvalidParameter, match=r"input shape \[4\] .* data's \[2, 2\]"):
        build(IRIS, tensors=((2, 2),))
    with pytest.raises(InvalidParameter, match=r"output shape \[3\] .* target's \[5\]"):
        build(IRIS, (Head("y", "class", 5),), tensors=((4,),))


def test_a_code_outside_an_embedding_is_named():
    params = sequential([1], layer("Embedding", input_dim=4, output_dim=3))
    with pytest.raises(BadData, match="from 0 to 3, not 4"):
        build(params, tensors=((1,),))(packed(torch.tensor([[4.0]])))


MASKED = layer("Embedding", input_dim=4, output_dim=3, mask_zero=True)


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ([layer("Attention")], "'Attention'.* not supported"),
        ([layer("Lambda", function="4wEAAAA=")], "Lambda, which holds Python code"),
        ([layer("LSTM", units=2, stateful=True)], "'stateful' is not supported"),
        ([layer("LSTM", units=2, return_state=True)], "'return_state' is not supported"),
        ([layer("Dense", units=2, kernel_constraint=layer("MaxNorm"))], "'kernel_constraint'"),
        ([layer("Dense", units=2, activity_regularizer="l2")], "'activity_regularizer'"),
        ([layer("Dense", units=2, activation="rleu")], "activation 'rleu'"),
        ([layer("Dense", units=2, kernel_initializer="os.system")], "'os.system' is not"),
        ([layer("Dense", units=2, dtype="float16")], "dtype 'float16'"),
        ([layer("Dense", units=0)], "units must be at least 1"),
        ([layer("Conv2D", filters=2, kernel_size=1)], r"3 dimensions, not of shape \(5, 2\)"),
        ([layer("MaxPooling1D", pool_size=6)], "larger than its input"),
        ([layer("Reshape", target_shape=[3, -1])], "cannot reshape"),
        ([MASKED, layer("BatchNormalization")], "masked sequence"),
    ],
)
def test_refusals(layers, message):
    with pytest.raises(AutomlError, match=message):
        KERAS.resolve(sequential([5, 2], *layers))


def test_a_cycle_is_refused():
    nodes = [node("InputLayer", "x"), node("Add", "a", "x", "b"), node("Add", "b", "x", "a")]
    with pytest.raises(InvalidParameter, match="no earlier layer produces"):
        KERAS.resolve(functional(nodes, "x", "b"))


def test_size_is_bounded_before_anything_is_allocated():
    with pytest.raises(LimitExceeded, match="number of weights"):
        KERAS.resolve(sequential([9000], *[layer("Dense", units=9000)] * 500))
    with pytest.raises(LimitExceeded, match="values that one row takes"):
        KERAS.resolve(sequential([5, 2], *[layer("ZeroPadding1D", padding=10**6)] * 9))
    doubling = IRIS
    for _ in range(7):
        calls = {"name": "inner", "inbound_nodes": [[["x", 0, 0, {}]]] * 20}
        doubling = functional([node("InputLayer", "x"), doubling | calls], "x", "x")
    with pytest.raises(LimitExceeded, match="calls of Keras layers"):
        KERAS.resolve(doubling)


def places(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from places(value[key], (*path, key))


def test_any_damage_to_the_json_is_accepted_or_clearly_refused():
    refused = 0
    wrong = [None, -1, 2**70, "x", [], [[]], {"a": 1}]
    for path, value in itertools.product(list(places(TWO_BY_TWO))[1:], wrong):
        params = holder = copy.deepcopy(TWO_BY_TWO)
        for key in path[:-1]:
            holder = holder[key]
        holder[path[-1]] = value
        try:
            KERAS.resolve(params)
        except AutomlError:
            refused += 1
    assert refused > 500
