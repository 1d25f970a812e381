import pytest
import torch

from pg_automl.common.schema import Head
from pg_automl.models.batch import Batch
from pg_automl.models.bins import Bins

NUMBER, CLASS = Head("y", "number"), Head("y", "class", 3)


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def placed(numbers, targets, head=NUMBER, count=32):
    bins = Bins(count)
    batches = [
        Batch(x, torch.zeros(len(x), 0), targets=y[:, None].float())
        for x, y in zip(numbers.split(100), targets.split(100), strict=True)
    ]
    list(bins.place(batches, [head]))
    return bins


def unexplained(bins, numbers, targets):
    """The share of the targets' variance that a linear model of the bins leaves."""
    features, centred = bins(numbers).double(), (targets - targets.mean()).double()[:, None]
    fitted = features @ torch.linalg.lstsq(features, centred, driver="gelsd").solution
    return ((centred - fitted).var() / centred.var()).item()


def test_one_value_that_matters_is_singled_out():
    numbers = torch.randint(100, (5000, 2)) / 100
    peak = (numbers[:, 1] == 0.37).float()
    assert unexplained(placed(numbers, peak), numbers, peak) < 1e-6


def test_a_curve_is_followed_without_steps():
    numbers = torch.rand(2000, 1)
    curve = (9 * numbers[:, 0]).sin()
    bins = placed(numbers, curve)
    assert unexplained(bins, numbers, curve) < 0.02
    assert bins(torch.linspace(0, 1, 1001)[:, None]).diff(dim=0).max() < 0.5


def test_bins_go_to_the_column_that_tells_the_classes_apart():
    numbers = torch.randn(900, 5)
    classes = torch.bucketize(numbers[:, 3].contiguous(), torch.tensor([-0.5, 0.5])).float()
    classes[::10] = torch.nan
    bins = placed(numbers, classes, CLASS, count=3)
    assert bins.columns.tolist() == [3, 3, 3]
    assert bins.lines[0, 1:].tolist() == pytest.approx([-0.5, 0.5], abs=0.02)


@pytest.mark.parametrize(
    ("numbers", "targets"),
    [
        (torch.ones(50, 2), torch.arange(50.0)),
        (torch.arange(50.0)[:, None], torch.ones(50)),
        (torch.arange(50.0)[:, None], torch.full((50,), torch.nan)),
        (torch.ones(1, 2), torch.ones(1)),
    ],
    ids=["constant inputs", "constant target", "no target", "one row"],
)
def test_nothing_to_learn_gives_zeros(numbers, targets):
    assert not placed(numbers, targets)(numbers).any()
