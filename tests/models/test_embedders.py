from dataclasses import replace

import pytest
import torch
from sklearn.metrics import adjusted_mutual_info_score
from torch import distributions

from pg_automl.common.errors import InvalidParameter
from pg_automl.common.schema import Head, Schema, SignalShape
from pg_automl.models.batch import Batch, PaddedSignals
from pg_automl.models.mixture import Mixture
from pg_automl.models.registry import family_named
from tests.support.families import build, train

LENGTH = 21
WINDOWS = Schema(1000, signal=SignalShape(2, LENGTH, LENGTH, LENGTH), embeds=True)
LABELLED = replace(WINDOWS, heads=(Head("kind", "class", 3), Head("size", "number")))
SMALL = {"units_conv": 12, "units_lstm": 8, "units_dense": 24, "steps": 4, "encoding": 4}


def batch_of(windows, **fields):
    rows, length, _ = windows.shape
    signal = PaddedSignals(windows, torch.full((rows,), length))
    return Batch(torch.zeros(rows, 0), torch.zeros(rows, 0).long(), signal, **fields)


def waves(rows):
    """Three kinds of wave at random phases, with their kinds and what follows."""
    kinds = torch.randint(3, (rows, 1, 1))
    angles = 0.3 * torch.arange(2.0 * LENGTH)[:, None] + 6.3 * torch.rand(rows, 1, 1)
    values = 0.5 * angles.sin() + (kinds - 1) * torch.tensor([1.0, -1.0])
    windows, following = (values + 0.05 * torch.randn_like(values)).chunk(2, 1)
    targets = torch.cat([kinds[:, 0], windows[:, 0, :1]], 1)
    return batch_of(windows, following=following, targets=targets)


def ready(family, schema=WINDOWS, **params):
    network = build(family, schema, **SMALL | params)
    with torch.no_grad():
        network.initialise(lambda: [waves(100), waves(100)])
    return network


def trained(network, steps=250):
    return train(network, lambda step: network.loss(waves(32), step / 20), steps)


@pytest.mark.parametrize("family", ["seq_autoencoder", "gmvae"])
@pytest.mark.parametrize(("length", "merge"), [(1, "concat"), (5, "sum"), (21, "mul"), (64, "ave")])
def test_a_window_is_embedded_the_same_in_any_batch_and_after_reloading(family, length, merge):
    schema = replace(WINDOWS, signal=SignalShape(2, length, length, length))
    params = SMALL | {"bidirectional_merge": merge, "dropout": 0.3}
    network, windows = build(family, schema, **params), torch.randn(5, length, 2)
    assert all(network.loss(batch_of(rows), 1).isfinite() for rows in (windows, windows[:1]))
    outputs = network.eval()(batch_of(windows))
    assert outputs.shape == (5, 1 + network.encoding + network.clusters)
    with torch.device("meta"):
        reloaded = build(family, schema, **params)
    reloaded.load_state_dict(network.state_dict(), assign=True)
    torch.testing.assert_close(reloaded.eval()(batch_of(windows[:1])), outputs[:1])


def test_reconstruction_error_singles_out_corrupted_windows():
    network = trained(ready("seq_autoencoder"))
    clean = waves(100).signal.padded()
    corrupted = clean.clone()
    corrupted[:, 8:12, 0] += 2
    errors = [network(batch_of(windows))[:, 0] for windows in (clean, corrupted)]
    assert errors[0].mean() < 0.03
    assert errors[0].max() < errors[1].min()


@pytest.mark.parametrize("loss", ["elbo", "mmd", "elbo+mmd"])
def test_gmvae_finds_the_kinds_without_labels(loss):
    network = trained(ready("gmvae", n_components=3, loss=loss))
    batch = waves(300)
    probabilities = network(batch)[:, -3:].detach()
    torch.testing.assert_close(probabilities.sum(1), torch.ones(300))
    assert adjusted_mutual_info_score(batch.targets[:, 0].long(), probabilities.argmax(1)) > 0.9


def terms(network, batch, epoch=100):
    torch.manual_seed(1)
    return {name: term.item() for name, term in network.eval().terms(batch, epoch).items()}


def test_warm_ups_raise_their_terms_in_a_straight_line():
    network, batch = ready("gmvae", loss="elbo+mmd", kl_warmup=4, mmd_warmup=8), waves(16)
    start, early, full = (terms(network, batch, epoch) for epoch in (0, 2, 8))
    assert start["kl"] == start["mmd"] == 0 and full["kl"] > 0 and full["mmd"] > 0
    assert early["kl"] == pytest.approx(full["kl"] / 2)
    assert early["mmd"] == pytest.approx(full["mmd"] / 4)


def test_the_monte_carlo_divergence_nears_the_exact_one():
    network, batch = ready("gmvae", n_components=1, montecarlo_kl=1024).eval(), waves(8)
    mean, spread = network.posterior(batch.signal.padded())
    posterior = distributions.MultivariateNormal(mean, scale_tril=spread.diag_embed())
    prior = distributions.MultivariateNormal(
        network.prior.means[0], scale_tril=network.prior.whiteners[0].inverse().tril()
    )
    exact = distributions.kl_divergence(posterior, prior).mean().item()
    assert terms(network, batch)["kl"] * LENGTH == pytest.approx(exact, rel=0.03)


def test_the_overlap_penalty_parts_the_components():
    def overlap(weight):
        network = trained(ready("gmvae", n_components=8, overlap_weight=weight), 60)
        return 1 - network(waves(300))[:, -8:].square().sum(1).mean().item()

    assert overlap(1.0) < overlap(0.0) / 2


def test_the_heads_learn_the_next_window_and_the_targets():
    network = trained(ready("gmvae", LABELLED, next_weight=1, target_weight=1))
    found = terms(network, waves(200))
    assert found["next"] < 0.08 and found["target"] < 0.08


def test_what_is_missing_or_weightless_adds_nothing():
    network, batch = ready("gmvae", LABELLED, next_weight=1, target_weight=1), waves(8)
    batch.following[:4], batch.targets[:4] = torch.nan, torch.nan
    network.loss(batch, 1).backward()
    assert all(weight.grad.isfinite().all() for weight in network.parameters())
    found = terms(network, replace(batch, weights=(torch.arange(8) < 4).float()))
    assert found["next"] == found["target"] == 0 < found["reconstruction"]


def test_a_diverged_gmvae_gives_nan_rather_than_raising():
    network = ready("gmvae", loss="elbo+mmd")
    assert network.loss(batch_of(torch.full((4, LENGTH, 2), torch.nan)), 1).isnan()


def test_the_mixture_recovers_its_source_and_samples_from_it():
    torch.manual_seed(0)
    slanted = torch.randn(3000, 2) @ torch.tensor([[1.0, 1.0], [0.0, 0.3]])
    points = torch.cat([slanted, torch.randn(1000, 2) + torch.tensor([8.0, 0.0])])
    mixture = Mixture(2, 2)
    mixture.fit(points)
    assert sorted(mixture.shares.tolist()) == pytest.approx([0.25, 0.75], abs=0.01)
    torch.testing.assert_close(mixture.sample(20_000).T.cov(), points.T.cov(), rtol=0.05, atol=0.1)


@pytest.mark.parametrize(
    ("schema", "remedy"),
    [
        (replace(WINDOWS, embeds=False), "signal_net"),
        (replace(WINDOWS, signal=None), "signal_table"),
        (replace(WINDOWS, signal=SignalShape(2, 5, 7, 9)), "window_size"),
    ],
)
def test_unsuitable_data_is_refused_with_a_remedy(schema, remedy):
    with pytest.raises(InvalidParameter) as caught:
        family_named("gmvae").check(schema)
    assert remedy in caught.value.hint


def test_a_target_head_needs_a_target():
    with pytest.raises(InvalidParameter, match="no target"):
        build("gmvae", WINDOWS, target_weight=1)
