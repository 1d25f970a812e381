import sys
from dataclasses import replace

import pytest
import torch

from pg_automl.common.errors import InvalidParameter, NotPermitted, UndefinedObject
from pg_automl.common.schema import Head, Schema, SignalShape
from pg_automl.models import module
from pg_automl.models.batch import PaddedSignals
from pg_automl.models.registry import family_named
from tests.support.families import build, random_batch

TABLE = Schema(100, (Head("y", "class", 3),), numbers=4, categories=(5,))
SOURCE = """
from torch import nn

def table(in_features, num_classes, hiddenUnits=8):
    return nn.Sequential(nn.Linear(in_features, hiddenUnits), nn.Linear(hiddenUnits, num_classes))

def picture(in_features, out_features):
    return nn.Sequential(nn.Flatten(), nn.Linear(in_features, out_features))

class Waves(nn.Conv1d):
    def __init__(self, in_channels, outputs):
        super().__init__(in_channels, outputs, 3)

    def forward(self, x):
        return super().forward(x).mean(2), "auxiliary"

def number():
    return 7
"""


@pytest.fixture(autouse=True)
def package(tmp_path, monkeypatch):
    """An importable `plant`, installed with one entry point, and with some names on the list."""
    (tmp_path / "plant.py").write_text(SOURCE)
    information = tmp_path / "plant-1.dist-info"
    information.mkdir()
    (information / "METADATA").write_text("Name: plant\nVersion: 1\n")
    (information / "entry_points.txt").write_text("[pg_automl.modules]\nwaves = plant:Waves\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PG_AUTOML_MODULES", "plant:table, plant:picture,plant:number,plant:gone")
    module._installed.cache_clear()
    yield
    module._installed.cache_clear()
    sys.modules.pop("plant", None)


def test_sizes_come_from_the_data_and_other_arguments_from_the_keys():
    network = build("module", TABLE, Module="plant:table", hiddenUnits=5)
    assert network.module[0].weight.shape == (5, 4 + 8)
    assert network(random_batch(TABLE, 6)).shape == (6, 3)


def test_an_image_is_resized():
    schema = replace(TABLE, numbers=0, categories=(), image=(2, 5, 7))
    network = build("module", schema, module="plant:picture", resize=10)
    assert network.module[1].in_features == 200
    assert network(random_batch(schema, 6)).shape == (6, 3)


def waves(outputs):
    schema = replace(TABLE, numbers=0, categories=(), signal=SignalShape(2, 5, 7, 9))
    return build("module", schema, module="waves", outputs=outputs), random_batch(schema, 2)


def test_a_module_from_an_entry_point_never_sees_padding():
    network, batch = waves(3)
    values = torch.randn(2, 9, 2)
    values[0, 5:] = 0
    batch.signal = PaddedSignals(values, torch.tensor([5, 9]))
    torch.testing.assert_close(network(batch)[:1], network.module(values[:1, :5].mT)[0])


def test_the_wrong_number_of_outputs_is_explained():
    network, batch = waves(1000)
    batch.signal = PaddedSignals(torch.randn(2, 9, 2), torch.tensor([9, 9]))
    with pytest.raises(InvalidParameter, match=r"returned \(2, 1000\).*need \(2, 3\)"):
        network(batch)


@pytest.mark.parametrize("name", ["plant:Waves", "plant", "plant:table.__name__", ["plant:table"]])
def test_what_is_not_listed_is_not_imported(name):
    family = family_named("module")
    with pytest.raises(NotPermitted) as caught:
        family.resolve({"module": name})
    assert "--allow-module" in caught.value.hint
    with pytest.raises(NotPermitted):  # a stored model's keys may have skipped `resolve`
        family.build({"module": name, "resize": None}, TABLE)
    assert "plant" not in sys.modules


@pytest.mark.parametrize(
    ("params", "error", "message"),
    [
        ({}, InvalidParameter, "needs the name of a module"),
        ({"module": "plant:gone"}, UndefinedObject, "cannot be imported"),
        ({"module": "plant:number"}, InvalidParameter, "not a torch.nn.Module"),
        ({"module": "plant:table", "hidden": 3}, InvalidParameter, "no argument 'hidden'"),
        ({"module": "waves"}, InvalidParameter, "cannot be built.*outputs"),
    ],
)
def test_mistakes_are_named(params, error, message):
    with pytest.raises(error, match=message):
        build("module", TABLE, **params)


def test_two_kinds_of_input_are_refused():
    with pytest.raises(InvalidParameter, match="one input"):
        family_named("module").check(replace(TABLE, image=(1, 8, 8)))
