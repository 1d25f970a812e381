"""A Keras model with its weights gives here what it gives in Keras 3."""

import json
import os

import numpy as np
import pytest
import torch

from pg_automl.common.schema import Head, Schema
from pg_automl.hyperparameters.metrics import metric_named
from pg_automl.models.batch import Batch
from pg_automl.models.keras import Keras, signature
from pg_automl.scoring import functions
from pg_automl.training.optimizers import make_optimizer

os.environ["KERAS_BACKEND"] = "torch"
import keras
from keras import layers as L

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")

LINKS = {"identity": lambda x: x, "softmax": lambda x: x.softmax(1), "sigmoid": torch.sigmoid}
ROWS = 5


def twin(model, inputs):
    """Our network for `model`, after giving both the same random weights, and their batch."""
    random = np.random.default_rng(0)
    model.set_weights(
        [
            random.uniform(0.5 if "variance" in weight.name else -0.6, 0.6, weight.shape)
            for weight in model.weights
        ]
    )
    params = Keras().resolve(json.loads(model.to_json()))
    shapes = tuple(x.shape[1:] for x in inputs)
    heads = tuple(Head("y", "array", width) for width in signature(params, shapes).outputs)
    network = Keras().build(params, Schema(ROWS, heads, tensors=shapes))
    flat = np.concatenate([np.zeros(0), *(weight.ravel() for weight in model.get_weights())])
    network.load_flat(torch.from_numpy(flat).float())
    empty = torch.zeros(ROWS, 0)
    return network, Batch(empty, empty.long(), tensors=tuple(map(torch.from_numpy, inputs))), heads


def assert_agrees(model, *inputs, training=False):
    network, batch, heads = twin(model, inputs)
    ours = network.train(training)(batch).split([head.width for head in heads], 1)
    theirs = model(inputs[0] if len(inputs) == 1 else list(inputs), training=training)
    theirs = keras.tree.flatten(theirs)
    for output, link, expected in zip(ours, network.links, theirs, strict=True):
        torch.testing.assert_close(LINKS[link](output), expected.flatten(1), atol=1e-5, rtol=0)
    return network


def rows(*shape):
    return np.random.default_rng(shape).normal(size=(ROWS, *shape)).astype("float32")


FIRST = {"data_format": "channels_first"}
VECTOR, SEQUENCE, IMAGE = (6,), (11, 4), (9, 8, 4)
CASES = [
    (VECTOR, L.Dense, {"units": 3}),
    (SEQUENCE, L.Dense, {"units": 3, "use_bias": False, "activation": "softmax"}),
    (SEQUENCE, L.Conv1D, {"filters": 3, "kernel_size": 3, "activation": "relu"}),
    (SEQUENCE, L.Conv1D, {"filters": 3, "kernel_size": 4, "padding": "same", "strides": 2}),
    (SEQUENCE, L.Conv1D, {"filters": 3, "kernel_size": 3, "padding": "causal", "dilation_rate": 2}),
    (SEQUENCE, L.Conv1D, {"filters": 6, "kernel_size": 2, "groups": 2, "padding": "same"}),
    (IMAGE, L.Conv2D, {"filters": 3, "kernel_size": (3, 2), "strides": (1, 2)}),
    (IMAGE, L.Conv2D, {"filters": 3, "kernel_size": 3, "padding": "same", "strides": 2}),
    (IMAGE, L.Conv2D, {"filters": 3, "kernel_size": 2, "padding": "same", "dilation_rate": 3}),
    (IMAGE, L.Conv2D, {"filters": 3, "kernel_size": 2, **FIRST}),
    (SEQUENCE, L.MaxPooling1D, {"pool_size": 2}),
    (SEQUENCE, L.MaxPooling1D, {"pool_size": 4, "strides": 3, "padding": "same"}),
    (IMAGE, L.MaxPooling2D, {"pool_size": (2, 3)}),
    (IMAGE, L.MaxPooling2D, {"pool_size": 3, "strides": 2, "padding": "same"}),
    (SEQUENCE, L.AveragePooling1D, {"pool_size": 3, "strides": 2}),
    (SEQUENCE, L.AveragePooling1D, {"pool_size": 3, "strides": 1, "padding": "same"}),
    (IMAGE, L.AveragePooling2D, {"pool_size": 2, "padding": "same"}),
    (IMAGE, L.AveragePooling2D, {"pool_size": 2, **FIRST}),
    (SEQUENCE, L.GlobalMaxPooling1D, {}),
    (SEQUENCE, L.GlobalAveragePooling1D, {"keepdims": True}),
    (IMAGE, L.GlobalMaxPooling2D, FIRST),
    (IMAGE, L.GlobalAveragePooling2D, {}),
    (SEQUENCE, L.ZeroPadding1D, {"padding": (1, 2)}),
    (IMAGE, L.ZeroPadding2D, {"padding": ((1, 2), (0, 3))}),
    (VECTOR, L.BatchNormalization, {}),
    (IMAGE, L.BatchNormalization, {"axis": 1, "scale": False, "epsilon": 0.1}),
    (SEQUENCE, L.LayerNormalization, {}),
    (IMAGE, L.LayerNormalization, {"axis": [1, 3], "center": False}),
    (VECTOR, L.Dropout, {"rate": 0.5, "seed": 3}),
    (SEQUENCE, L.SpatialDropout1D, {"rate": 0.5}),
    (IMAGE, L.SpatialDropout2D, {"rate": 0.5}),
    (IMAGE, L.Flatten, {}),
    (IMAGE, L.Flatten, FIRST),
    (IMAGE, L.Reshape, {"target_shape": (-1, 6)}),
    (VECTOR, L.Rescaling, {"scale": 0.5, "offset": -1}),
    (VECTOR, L.ReLU, {}),
    (VECTOR, L.ReLU, {"max_value": 0.9, "negative_slope": 0.1, "threshold": 0.2}),
    (VECTOR, L.LeakyReLU, {"negative_slope": 0.1}),
    (VECTOR, L.ELU, {"alpha": 0.7}),
    (VECTOR, L.Softmax, {}),
    (SEQUENCE, L.Softmax, {"axis": 1}),
    (SEQUENCE, L.SimpleRNN, {"units": 3}),
    (SEQUENCE, L.LSTM, {"units": 3}),
    (SEQUENCE, L.LSTM, {"units": 3, "use_bias": False, "return_sequences": True}),
    (SEQUENCE, L.LSTM, {"units": 3, "recurrent_activation": "hard_sigmoid", "go_backwards": True}),
    (SEQUENCE, L.GRU, {"units": 3, "dropout": 0.2, "recurrent_dropout": 0.2}),
    (SEQUENCE, L.GRU, {"units": 3, "reset_after": False, "activation": "relu"}),
    (SEQUENCE, L.GRU, {"units": 3, "go_backwards": True, "return_sequences": True}),
]


@pytest.mark.parametrize(
    ("shape", "kind", "options"), CASES, ids=[kind.__name__ for _, kind, _ in CASES]
)
def test_layer(shape, kind, options):
    model = keras.Sequential([keras.Input(shape), kind(**options)])
    network = assert_agrees(model, rows(*shape))
    assert network.graph.output_shapes == [model.output_shape[1:]]


@pytest.mark.parametrize(
    "name",
    "linear relu relu6 leaky_relu elu celu selu gelu silu mish tanh hard_tanh sigmoid hard_sigmoid "  # noqa: SIM905
    "hard_silu log_sigmoid softmax log_softmax softplus softsign exponential".split(),
)
def test_activation(name):
    assert_agrees(keras.Sequential([keras.Input(VECTOR), L.Activation(name)]), rows(*VECTOR))


@pytest.mark.parametrize(
    "kind", [L.Add, L.Subtract, L.Multiply, L.Average, L.Maximum, L.Minimum, L.Concatenate]
)
def test_merge(kind):
    a, b = keras.Input(SEQUENCE), keras.Input((11, 2))
    assert_agrees(keras.Model([a, b], kind()([a, L.Dense(4)(b)])), rows(11, 4), rows(11, 2))


def test_a_merge_broadcasts_as_keras_does():
    a = keras.Input(IMAGE)
    assert_agrees(keras.Model(a, L.Multiply()([a, L.GlobalMaxPooling2D()(a)])), rows(*IMAGE))


@pytest.mark.parametrize("mode", ["concat", "sum", "ave", "mul"])
@pytest.mark.parametrize("kind", [L.LSTM, L.GRU])
def test_bidirectional(kind, mode):
    layers = [L.Bidirectional(kind(3, return_sequences=every), mode) for every in (True, False)]
    assert_agrees(keras.Sequential([keras.Input((None, 4)), *layers]), rows(*SEQUENCE))


def passing_masks(layer):
    """Keras 3.16 loses the mask after a recurrent layer unless it is told to keep it."""
    layer.supports_masking = True
    return layer


@pytest.mark.parametrize("mask_zero", [False, True])
@pytest.mark.parametrize(
    "layers",
    [
        list,
        lambda: [L.Dropout(0.1), L.LSTM(3)],
        lambda: [
            passing_masks(L.GRU(3, return_sequences=True)),
            L.Dense(2),
            L.GRU(2, go_backwards=True),
        ],
        lambda: [L.LSTM(3, return_sequences=True)],
        lambda: [L.Bidirectional(L.LSTM(3, return_sequences=True))],
        lambda: [L.Bidirectional(L.GRU(3))],
        lambda: [L.GlobalAveragePooling1D()],
        lambda: [L.Conv1D(2, 2), L.GlobalAveragePooling1D()],
    ],
)
def test_embedding(layers, mask_zero):
    codes = [[1, 2, 3, 4], [5, 6, 0, 0], [0, 0, 1, 2], [3, 0, 4, 0], [6, 0, 0, 0]]
    embedding = L.Embedding(7, 3, mask_zero=mask_zero)
    model = keras.Sequential([keras.Input((4,), dtype="int32"), embedding, *layers()])
    assert_agrees(model, np.array(codes, "float32"))


def test_shared_layers_nested_models_and_several_outputs():
    inner_input = keras.Input((3,))
    inner = keras.Model(inner_input, L.BatchNormalization()(L.Dense(3)(inner_input)))
    tower = keras.Sequential([keras.Input(VECTOR), L.Dense(3, activation="tanh")])
    shared = L.Dense(3)
    a, b = keras.Input(VECTOR), keras.Input(VECTOR)
    left, right = shared(inner(shared(tower(a)))), inner(tower(b))
    classes = L.Dense(4, activation="softmax")(L.Concatenate()([left, right]))
    flag = L.Activation("sigmoid")(L.Dense(1)(classes))
    model = keras.Model([a, b], [classes, flag, right])
    network = assert_agrees(model, rows(6), rows(6) ** 2)
    assert network.links == ("softmax", "sigmoid", "identity")


@pytest.mark.parametrize("trainable", [True, False])
def test_batch_normalization_in_training(trainable):
    norm = L.BatchNormalization(momentum=0.8, trainable=trainable)
    model = keras.Sequential([keras.Input(IMAGE), norm])
    network = assert_agrees(model, rows(*IMAGE), training=True)
    for ours, theirs in zip(network.graph.keras_weights(), model.get_weights(), strict=True):
        np.testing.assert_allclose(ours.detach(), theirs, atol=1e-6)


def test_regularizers_and_frozen_layers():
    penalised = L.Dense(
        3, kernel_regularizer=keras.regularizers.L1L2(0.1, 0.2), bias_regularizer="l2"
    )
    frozen = L.Bidirectional(L.LSTM(2, kernel_regularizer="l1"))
    model = keras.Sequential([keras.Input(SEQUENCE), penalised, frozen, L.Dense(2)])
    frozen.trainable = False
    network = assert_agrees(model, rows(*SEQUENCE))
    torch.testing.assert_close(network.penalty(), sum(model.losses))
    trained = [weight.requires_grad for weight in network.graph.keras_weights()]
    assert trained == [weight.trainable for weight in model.weights]


@pytest.mark.parametrize(
    "initializer",
    [
        *("glorot_uniform", "glorot_normal", "he_uniform", "he_normal", "lecun_normal", "ones"),
        *("random_uniform", "random_normal", "truncated_normal", "orthogonal"),
        keras.initializers.Constant(0.3),
        keras.initializers.VarianceScaling(3.0, "fan_out", "untruncated_normal"),
    ],
)
def test_initializers_draw_from_the_same_distributions(initializer):
    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [keras.Input((5, 5, 40)), L.Conv2D(90, 3, kernel_initializer=initializer)]
    )
    schema = Schema(ROWS, tensors=((5, 5, 40),))
    ours = Keras().build(json.loads(model.to_json()), schema).graph.keras_weights()[0].detach()
    theirs, levels = model.get_weights()[0], [0.01, 0.25, 0.5, 0.75, 0.99]
    np.testing.assert_allclose(
        np.quantile(ours, levels), np.quantile(theirs, levels), atol=0.1 * theirs.std() + 1e-7
    )


@pytest.mark.parametrize(
    "name",
    [
        *("mean_absolute_percentage_error", "mean_squared_logarithmic_error", "kl_divergence"),
        *("poisson", "log_cosh", "hinge", "squared_hinge", "categorical_hinge"),
        *("binary_crossentropy", "binary_accuracy", "top_k_categorical_accuracy"),
    ],
)
def test_losses_and_metrics(name):
    generator = torch.Generator().manual_seed(0)
    predicted = (3 * torch.randn(40, 8, generator=generator)).softmax(1)
    actual = torch.eye(8)[torch.arange(40) % 8]
    oracle = getattr(keras.metrics, name, None) or keras.losses.get(name)
    expected = oracle(actual, predicted).reshape(40, -1).mean(1)
    torch.testing.assert_close(functions.call(metric_named(name), actual, predicted), expected)


@pytest.mark.parametrize(
    "name", ["SGD", "Adam", "AdamW", "RMSprop", "Adagrad", "Adadelta", "Adamax", "NAdam"]
)
def test_optimizers_have_keras_s_defaults(name):
    start, gradient = torch.tensor([1.0, -2.0]), torch.tensor([0.5, 3.0])
    ours, theirs = start.clone(), keras.Variable(start.clone())
    ours.grad = gradient.clone()
    spec = {"name": name, **Keras().optimizer_defaults(name)}
    if name == "NAdam":  # we keep the schedule of MADlib's Keras 2, which Keras 3 changed
        spec["momentum_decay"] = 1
    optimizer = make_optimizer(spec, ours, [ours.shape], None)
    oracle = keras.optimizers.get(name.lower())
    for _ in range(20):
        optimizer.step(1.0, None)
        oracle.apply([gradient], [theirs])
    torch.testing.assert_close(ours - start, theirs.value.detach() - start, rtol=0.02, atol=0)
