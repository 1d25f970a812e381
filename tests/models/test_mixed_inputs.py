"""An image or a signal with plain columns: the target needs all three of its parts."""

import numpy as np
import pytest

from tests.support import routes
from tests.support.pictures import create_bars
from tests.support.sql import evaluate, fit

ONE = {"automl_method": "hyperopt", "automl_params": "num_configs=1, num_iterations=3"}
STILL = {"width": 8, "shift": 0, "rotate": 0, "zoom": 0, "flip": False}
WAVE = "ARRAY(SELECT 3 * y * sin(t + id) FROM generate_series(1, 40 + id % 5) t)"


@pytest.mark.parametrize(
    ("part", "family", "keys"),
    [
        ("photo", "cnn", STILL),
        (WAVE, "signal_net", {"preset": "pooled"}),
        (WAVE, "signal_net", {"preset": "bank"}),
        (WAVE, "intervals", {"most_quantiles": 100, "max_features": 0.5}),
    ],
    ids=["cnn", "pooled", "bank", "intervals"],
)
def test_each_part_is_used(db, part, family, keys):
    create_bars(db, count=400)
    db.execute(
        f"CREATE TABLE mixed AS SELECT id, {part} AS part, x, side,"
        " y + 0.8 * x + 0.45 * (side = 'a')::int AS y FROM bars"
    )
    db.execute("CREATE VIEW known AS SELECT * FROM mixed WHERE id >= 60")
    db.execute("CREATE VIEW unseen AS SELECT * FROM mixed WHERE id < 60")
    fit(db, "known", family=family, model_params_grid=keys, **ONE)
    assert evaluate(db, source="unseen")["r2"] > 0.8  # any two parts explain two thirds
    expected = routes.bulk(db, "m", "unseen")
    for route in (routes.row_wise, routes.client):
        np.testing.assert_allclose(route(db, "m", "unseen"), expected, atol=1e-4)
