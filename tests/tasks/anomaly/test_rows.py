"""What a detector takes for normal, in this process."""

import numpy as np

from pg_automl.common.layout import Preparation
from tests.support.series import stream_spool
from tests.support.training import preparer_of


def test_a_channel_that_has_only_drifted_may_drift_on(tmp_path):
    """Its latest readings lie beyond all the training ones, and are normal all the same."""
    random = np.random.default_rng(0)
    times = np.arange(500.0)
    channels = {"warming": times / 50 + random.normal(0, 0.1, 500), "hum": random.normal(size=500)}
    spool = stream_spool(tmp_path, times, ["pump"] * 500, channels)
    scores = preparer_of(spool, Preparation("anomaly")).facts["scores"][:, 0]
    assert (scores[-50:] > np.quantile(scores[:-100], 0.99)).mean() < 0.1
