"""The mathematics of lifetimes, against lifelines, scipy and autograd."""

import numpy as np
import pytest
import torch
from lifelines import KaplanMeierFitter
from lifelines.utils import concordance_index
from scipy import stats

from pg_automl.common.errors import BadData, Corrupt
from pg_automl.data.encoder import TimeScale
from pg_automl.data.targets.time_scale import LifetimeScaler, learn_time_scale
from pg_automl.data.values.censoring import kaplan_meier
from pg_automl.models.lifetimes import ScoreRanges, spread_of
from pg_automl.scoring import lifetimes
from pg_automl.scoring.metrics import merge


def sample(rows=400, step=None, seed=0):
    """Times, events and a prediction. A `step` rounds the times, so that many are tied."""
    random = np.random.default_rng(seed)
    predicted = np.exp(random.normal(size=rows))
    lives = 10 * predicted * random.weibull(2, rows)
    ends = random.uniform(0, 40, rows)
    if step:
        lives, ends, predicted = (np.floor(x / step) * step for x in (lives, ends, 5 * predicted))
    return np.minimum(lives, ends), (lives <= ends).astype(float), predicted


STEPS = pytest.mark.parametrize("step", [None, 1, 5])


@STEPS
def test_kaplan_meier_is_lifelines(step):
    times, events, _ = sample(step=step)
    weights = np.arange(len(times)) % 3 + 1
    distinct, surviving = kaplan_meier(times, events, weights)
    expected = KaplanMeierFitter().fit(times, events, weights=weights).predict(distinct)
    np.testing.assert_allclose(surviving, expected, atol=1e-12)


@STEPS
def test_concordance_is_lifelines(step):
    times, events, predicted = sample(step=step)
    weights = np.arange(len(times)) % 3
    found = lifetimes.concordance(times, events, predicted, weights.astype(float))
    expected = concordance_index(*(np.repeat(x, weights) for x in (times, predicted, events)))
    assert found == pytest.approx(expected, abs=1e-12)


def test_concordance_is_undefined_without_an_event():
    times, events, predicted = sample()
    assert np.isnan(lifetimes.concordance(times, 0 * events, predicted, np.ones(len(times))))


@STEPS
def test_brier_weighs_rows_by_lifelines_curve_of_censorings(step):
    times, events, predicted = sample(step=step)
    horizon = 10
    risks = np.exp(-predicted)
    # A censoring follows the events of its own time.
    followed = KaplanMeierFitter().fit(times + 1e-9 * (1 - events), 1 - events)
    failed = (times <= horizon) & (events > 0)
    errors = ((1 - risks[failed]) ** 2 / followed.predict(times[failed]).to_numpy()).sum()
    errors += (risks[times > horizon] ** 2).sum() / followed.predict(horizon + 1e-8)
    found = lifetimes.brier(times, events, np.ones(len(times)), np.array([horizon]), risks[None])
    assert found == pytest.approx(errors / len(times))


def test_brier_is_undefined_once_every_row_has_been_lost():
    times, events, ones = np.array([[1.0, 2.0], [1, 0], [1, 1]])
    assert np.isnan(lifetimes.brier(times, events, ones, np.array([3.0]), ones[None]))


def test_many_rows_give_way_to_a_fair_sample(monkeypatch):
    monkeypatch.setattr(lifetimes, "MOST_ROWS", 2000)
    times, events, predicted = sample(20_000)
    rows = torch.from_numpy(np.column_stack([np.ones(20_000), times, events, predicted]))
    sums = {}
    for part in rows[np.argsort(times)].split(500):
        merge(sums, {"lifetimes": [part]})
    weights, *kept = torch.cat(sums["lifetimes"]).numpy().T
    assert len(weights) <= 4000 and weights.sum() == pytest.approx(20_000)
    expected = lifetimes.concordance(times, events, predicted, np.ones(20_000))
    assert lifetimes.concordance(*kept, weights) == pytest.approx(expected, abs=0.02)


@STEPS
def test_outputs_of_zero_are_the_kaplan_meier_curve(step):
    times, events, _ = sample(2000, step)
    scaler = LifetimeScaler(learn_time_scale("t", times, events))
    curve = KaplanMeierFitter().fit(times, events)
    prediction = scaler.prediction(torch.zeros(1, 2, dtype=torch.float64))
    for within in (5, 10, 20, 30):
        risk = float(scaler.risks(prediction, within))
        assert risk == pytest.approx(1 - curve.predict(within), abs=0.006)
    assert float(prediction[0, 0]) == pytest.approx(curve.median_survival_time_, abs=step or 0.2)


@STEPS
def test_times_and_scores_map_to_each_other_beyond_the_knots_too(step):
    scaler = LifetimeScaler(learn_time_scale("t", *sample(step=step)[:2]))
    scores = torch.linspace(-7, 12, 200, dtype=torch.float64)
    times = scaler.time_of(scores)
    assert times[0] > 0 and (times.diff() > 0).all()
    torch.testing.assert_close(scaler.score_of(times), scores)


def test_an_interval_holds_a_time_that_many_rows_share():
    times = np.minimum(np.arange(1000) % 200, 125.0)
    scaler = LifetimeScaler(learn_time_scale("t", times, np.ones(1000)))
    outputs = torch.tensor([[-9.0, -2.0], [4.0, -2.0]], dtype=torch.float64)
    lower, upper = scaler.interval(scaler.prediction(outputs), 0.9)
    assert lower[0] == 0 and lower[1] <= 125 == upper[1]


def test_the_scale_holds_no_rows_own_time():
    times, events, _ = sample()
    assert not np.isin(learn_time_scale("t", times, events).times, times).any()


def test_a_scale_needs_events_and_must_rise():
    with pytest.raises(BadData, match='events at 1 value of "t"'):
        learn_time_scale("t", np.array([1.0, 1, 2]), np.array([1, 1, 0]))
    with pytest.raises(Corrupt):
        TimeScale((1.0, 1.0), (0.0, 1.0))


def test_the_likelihood_is_scipys_and_its_slopes_are_autograds():
    edges = (-1.0, 0.0, 2.0)
    targets = torch.tensor([[-3.0, 1], [0, 1], [0.5, 1], [4, 1], [0, 0], [-40, 0]]).double()
    ranges = ScoreRanges.of(targets, edges)
    outputs = torch.randn(2, 6, generator=torch.manual_seed(0)).double().requires_grad_()
    losses = ranges.losses(outputs[0], spread_of(outputs[1]))
    location, log_spread = outputs.detach().numpy()
    law = stats.logistic(location, np.exp(log_spread))
    lows = [-np.inf, -1, 0, 2, 0, -40]
    highs = [-1, 0, 2, np.inf, np.inf, np.inf]
    np.testing.assert_allclose(losses.detach(), -np.log(law.sf(lows) - law.sf(highs)), atol=1e-8)
    slopes, curvatures = ranges.derivatives(outputs.detach())
    torch.testing.assert_close(slopes, torch.autograd.grad(losses.sum(), outputs)[0])
    assert (curvatures > 0).all()
