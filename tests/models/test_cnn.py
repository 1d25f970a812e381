from dataclasses import replace

import pytest
import torch
from torch import nn

from pg_automl.common.errors import InvalidParameter
from pg_automl.common.schema import Head, Schema
from pg_automl.models.images import AUGMENTATION, Augment
from pg_automl.models.registry import family_named
from tests.support.families import build, first_row, random_batch, train

GREY = Schema(500, (Head("y", "class", 2),), image=(1, 12, 12))
HEADS = (Head("kind", "class", 3), Head("size", "number", 2))


@pytest.mark.parametrize(
    ("schema", "params"),
    [
        (GREY, {}),
        (replace(GREY, image=(3, 37, 70)), {"block": "inception", "width": 6, "pool": "max"}),
        (replace(GREY, image=(2, 1, 2)), {"pool": "mean"}),
        (replace(GREY, heads=HEADS, numbers=3, categories=(5,)), {"norm": "group", "depth": 2}),
        (replace(GREY, image=None, tensors=((9, 8, 3),)), {"norm": "none", "activation": "isru"}),
    ],
    ids=["grey", "inception", "tiny", "side inputs", "packed"],
)
def test_trains_on_one_row_and_predicts_it_the_same_in_any_batch(schema, params):
    network = build("cnn", schema, **params, shift=0.1, rotate=10, flip=True, dropout=0.2)
    batch = random_batch(schema, 4)
    network(first_row(batch)).sum().backward()
    assert all(weight.grad.isfinite().all() for weight in network.parameters())
    outputs = network.eval()(batch)
    assert outputs.shape == (4, schema.outputs)
    torch.testing.assert_close(outputs[:1], network(first_row(batch)))
    with torch.device("meta"):
        assert all(weight.is_meta for weight in build("cnn", schema, **params).parameters())


@pytest.mark.parametrize("block", ["residual", "inception"])
def test_learns_what_needs_both_the_image_and_a_scalar(block):
    schema = replace(GREY, numbers=1)

    def example(rows):
        batch = random_batch(schema, rows)
        upright, flag = torch.rand(2, rows) < 0.5
        batch.image[upright, :, :, 5] += 4
        batch.image[~upright, :, 5, :] += 4
        batch.numbers = 2 * flag.float()[:, None] - 1
        return batch, (upright ^ flag).long()

    def loss(_):
        batch, labels = example(32)
        return nn.functional.cross_entropy(network(batch), labels)

    network = build("cnn", schema, block=block, width=8, shift=0.1)
    batch, labels = example(200)
    assert (train(network, loss, 150, lr=3e-3)(batch).argmax(1) == labels).float().mean() > 0.95


def augmented(images, **params):
    torch.manual_seed(0)
    return Augment({key: value.default for key, value in AUGMENTATION.items()} | params)(images)


def test_flip_mirrors_about_half_the_images():
    images = torch.randn(100, 1, 6, 8)
    changed = augmented(images, flip=True)
    same, mirrored = (
        (changed - other).abs().amax((1, 2, 3)) < 1e-4 for other in (images, images.flip(3))
    )
    assert (same ^ mirrored).all() and 30 < mirrored.sum() < 70


def test_rotation_keeps_a_disc_round_in_an_oblong_image():
    rows, columns = torch.arange(20.0) - 9.5, torch.arange(40.0) - 19.5
    disc = torch.exp(-(rows[:, None] ** 2 + columns**2) / 18).expand(8, 1, -1, -1)
    assert (augmented(disc, rotate=90) - disc).abs().max() < 0.05


def test_a_table_is_refused_with_the_family_that_reads_it():
    with pytest.raises(InvalidParameter, match="needs an image") as caught:
        family_named("cnn").check(replace(GREY, image=None, numbers=4))
    assert "mlp" in caught.value.hint


def test_the_portfolio_mirrors_colour_images_only_and_leaves_tables_alone():
    def flips(image):
        entries = family_named("cnn").portfolio(replace(GREY, image=image, numbers=1))
        return [entry.model.get("flip", False) for entry in entries]

    assert flips((3, 32, 32)) == [False, True, False, False]
    assert flips((1, 8, 8)) == [False, False]
    assert flips(None) == []
