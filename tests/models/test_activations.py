import math

import pytest
import torch
from scipy import special
from torch import nn
from torch.func import functional_call

from pg_automl.common.errors import InvalidParameter
from pg_automl.models.activations import ACTIVATIONS, activation, activation_parameter

# Kinks and jumps lie at multiples of a half, and move a little with the parameters.
POINTS = torch.tensor([-7.3, -3.4, -1.7, -0.8, -0.2, 0.3, 0.7, 1.4, 2.6, 6.2], dtype=torch.float64)
A, B = 0.9, 1.3
DEFINITIONS = {
    "softexp": lambda x: (math.exp(A * x) - 1) / A + A,
    "pbessel": lambda x: A * special.j0(B * x) + (1 - A) * special.j1(B * x),
    "bmu": lambda x: (
        -1 / abs(x) if x <= -1 else x - 2 if x >= 1 else 0.3130353 - 2.0261193 / math.cosh(x)
    ),
    "leaky_prequ": lambda x: B * x if x <= 0 else A * x * x + B * x,
    "isru": lambda x: x / math.sqrt(1 + A * x * x),
    "isrlu": lambda x: x if x >= 0 else x / math.sqrt(1 + A * x * x),
    "sinusoid": lambda x: A * math.sin(B * x),
    "modulo": lambda x: x % A,
    "triwave": lambda x: 2 * A / math.pi * math.asin(math.sin(2 * math.pi * x / B)),
    "gaussian": lambda x: A * math.exp(-x * x / (2 * B * B)),
}


def with_values(name, **values):
    module = activation(name).double().eval()
    with torch.no_grad():
        for key, parameter in module.named_parameters():
            parameter.fill_(values.get(key, 0.25))
    return module


def check_gradients(module, points):
    names = [name for name, _ in module.named_parameters()]

    def function(x, *values):
        return functional_call(module, dict(zip(names, values, strict=True)), (x,))

    inputs = (points.clone().requires_grad_(), *module.parameters())
    assert torch.autograd.gradcheck(function, inputs)


@pytest.mark.parametrize("name", DEFINITIONS)
def test_values_follow_the_definition(name):
    expected = [DEFINITIONS[name](x) for x in POINTS.tolist()]
    assert with_values(name, a=A, b=B)(POINTS).tolist() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_gradients_match_finite_differences(name):
    check_gradients(activation(name).double().eval(), POINTS)
    check_gradients(with_values(name, a=A, b=B), POINTS)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_finite_on_large_inputs_and_at_kinks(name):
    module = activation(name)
    x = torch.tensor([-1e4, -100.0, -1.0, 0.0, 1.0, 100.0, 1e4], requires_grad=True)
    y = module(x)
    gradients = torch.autograd.grad(y.sum(), [x, *module.parameters()])
    assert all(tensor.isfinite().all() for tensor in (y, *gradients))


def test_softexp_starts_as_the_identity_and_learns_from_there():
    module = activation("softexp").double()
    y = module(POINTS)
    assert torch.equal(y, POINTS)
    y.sum().backward()
    assert module.a.grad.item() == pytest.approx((1 + POINTS**2 / 2).sum().item())


def test_softexp_is_logarithmic_for_negative_a():
    module = with_values("softexp", a=-0.1)
    assert torch.allclose(module(POINTS), -torch.log(1 + 0.1 * (POINTS - 0.1)) / -0.1)
    check_gradients(module, POINTS)


@pytest.mark.parametrize("a", [-2.0, -0.01, 0.01, 2.0])
def test_softexp_stays_finite_and_monotonic_outside_its_domain(a):
    module = with_values("softexp", a=a).float()
    x = torch.linspace(-500, 500, 2001, requires_grad=True)
    y = module(x)
    y.sum().backward()
    assert all(tensor.isfinite().all() for tensor in (y, x.grad, module.a.grad))
    assert (y.diff() >= 0).all()


@pytest.mark.parametrize("name", ["pbessel", "bmu", "isrlu", "leaky_prequ"])
def test_smooth_where_the_pieces_join(name):
    check_gradients(activation(name).double(), torch.tensor([0.0], dtype=torch.float64))


def test_every_elementwise_activation_of_torch_has_a_name():
    others = {"GLU", "MultiheadAttention", "Softmin", "Softmax", "Softmax2d", "LogSoftmax"}
    for name in set(nn.modules.activation.__all__) - others:
        assert isinstance(activation(name), getattr(nn, name))


def test_names_ignore_case_and_underscores():
    parameter = activation_parameter("ReLU")
    assert parameter.check("activation", None) == "relu"
    assert parameter.check("activation", "leaky_relu") == "leakyrelu"
    assert parameter.check("activation", "Leaky_PReQU") == "leaky_prequ"


def test_a_misspelt_name_gets_the_nearest():
    with pytest.raises(InvalidParameter, match="pbesel") as caught:
        activation("pbesel")
    assert "pbessel" in caught.value.hint


def test_softmax_is_refused():
    with pytest.raises(InvalidParameter, match="element by element"):
        activation("Softmax")


class SideBySide(nn.ModuleList):
    def forward(self, x):
        return torch.stack([module(x) for module in self])


def test_all_export_to_onnx():
    runtime = pytest.importorskip("onnxruntime")
    pytest.importorskip("onnxscript")
    modules = [with_values(name, a=A, b=B) for name in ACTIVATIONS]
    modules += [with_values("softexp", a=a) for a in (0, -0.1)]
    network, x = SideBySide(modules).float().eval(), POINTS.float()
    exported = torch.onnx.export(network, (x,), verbose=False).model_proto.SerializeToString()
    (found,) = runtime.InferenceSession(exported).run(None, {"x": x.numpy()})
    torch.testing.assert_close(torch.from_numpy(found), network(x), rtol=1e-4, atol=1e-5)
