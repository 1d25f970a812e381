"""Backbones against transformers' own loading, and what they refuse."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers

from pg_automl.common.errors import AutomlError, Corrupt, NotPermitted, NotSupported
from pg_automl.models.pretrained.backbone import Backbone
from pg_automl.models.pretrained.hub import Hub
from tests.support.backbones import DINO, MINILM, RESNET, tiny_dino
from tests.support.pictures import bar


def fetch(name):
    return Hub([name]).fetch(name, lambda: None)


def assert_alike(found, expected):
    """Our weights are rounded to float16."""
    assert np.linalg.norm(found - expected.numpy()) < 0.02 * np.linalg.norm(found)


@pytest.mark.parametrize("name", [DINO, RESNET])
@torch.no_grad()
def test_an_image_has_the_features_that_transformers_gives(name):
    pixels = np.asarray(bar(0.4, 112, 112), np.float32)
    scaled = (pixels / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    output = transformers.AutoModel.from_pretrained(name)(
        torch.tensor(scaled).float().permute(2, 0, 1)[None]
    )
    expected = output.pooler_output.ravel()  # for DINOv2, our first half
    assert_alike(fetch(name).features(pixels)[: len(expected)], expected)


@torch.no_grad()
def test_a_text_has_the_features_that_transformers_gives():
    tokenizer = transformers.AutoTokenizer.from_pretrained(MINILM)
    network, backbone = transformers.AutoModel.from_pretrained(MINILM), fetch(MINILM)
    for text in ("The Café's crème brûlée was UNBELIEVABLE!", "東京 🙂\t[SEP]", "so long " * 900):
        tokens = tokenizer(text, truncation=True, max_length=256, return_tensors="pt")
        assert_alike(backbone.features(text), network(**tokens).last_hidden_state[0].mean(0))


def test_only_an_allowed_name_is_fetched(tmp_path):
    with pytest.raises(NotPermitted):
        Hub([DINO]).fetch(tiny_dino(tmp_path), lambda: None)


def test_pickled_weights_are_never_read(tmp_path):
    name = tiny_dino(tmp_path)
    (tmp_path / "model.safetensors").rename(tmp_path / "pytorch_model.bin")
    with pytest.raises(NotSupported, match=r"it has no model\.safetensors"):
        fetch(name)


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"auto_map": {"AutoModel": "own.Model"}}, "code of its own"),
        ({"model_type": "gpt2"}, "gpt2"),
    ],
)
def test_other_code_and_types_are_refused(tmp_path, change, problem):
    name, config = tiny_dino(tmp_path), tmp_path / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(NotSupported, match=problem):
        fetch(name)


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"attn_implementation": "some/kernel"}, "attn_implementation"),
        ({"hidden_act": "xielu"}, "hidden_act"),
        ({"num_hidden_layers": 10**6}, "at most 48"),
        ({"patch_size": 1}, "at least 8"),
        ({"hidden_size": 2048, "num_hidden_layers": 48}, "too few weights"),  # would take 10 GB
        ({"hidden_size": 8}, "damaged"),
    ],
)
def test_a_stored_configuration_is_not_taken_on_trust(tmp_path, change, problem):
    honest = fetch(tiny_dino(tmp_path))
    with pytest.raises(AutomlError) as caught:
        Backbone(replace(honest.card, config=honest.card.config | change), honest.weights).ready()
    assert problem in f"{caught.value} {caught.value.detail}"


def test_a_stored_type_or_missing_weight_is_refused(tmp_path):
    honest = fetch(tiny_dino(tmp_path))
    with pytest.raises(Corrupt, match="cannot be of the type"):
        Backbone(replace(honest.card, model_type="timm_wrapper"), honest.weights)
    renamed = {name.replace("cls_token", "other"): t for name, t in honest.weights.items()}
    with pytest.raises(Corrupt, match="damaged"):
        Backbone(honest.card, renamed).ready()
