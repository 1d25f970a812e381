"""Searches that 0.1.0 left in the middle of a round, with both forms of its packed arrays."""

import pytest

from tests.database.durable.make_stored import FOLDER
from tests.support.searches import run, search, state
from tests.support.sql import rows, value


@pytest.mark.parametrize("family", ["mlp", "signal_net"])
@pytest.mark.parametrize("dump", sorted(FOLDER.glob("*.sql")), ids=lambda path: path.stem)
def test_stored_tables_predict_and_resume(db, dump, family):
    db.execute(dump.read_text())
    db.execute("SET search_path = stored, public")

    db.execute(f"SELECT automl_predict('{family}', 'samples', 'now')")
    query = "SELECT id, y, probabilities FROM {} ORDER BY id"
    recorded = rows(db, query.format(f"{family}_predicted"))
    assert len(recorded) == 24
    assert rows(db, query.format("now")) == [
        (row.id, row.y, pytest.approx(row.probabilities, abs=1e-5)) for row in recorded
    ]

    half = f"{family}_half"
    assert state(db, half) == "interrupted"
    assert value(db, f"SELECT count(*) FROM {half}_info WHERE status = 'running'")
    pruned = f"SELECT mst_key, score FROM {half}_info WHERE status = 'pruned'"
    decided = set(rows(db, pruned))
    last_key = value(db, f"SELECT max(mst_key) FROM {half}_info")
    run(db, half)
    assert state(db, half) is None
    assert set() < decided < set(rows(db, pruned))
    # It sweeps again. The scores follow the machine's rounding and the release's, but not the work.
    for query in (
        "SELECT params FROM {}_info WHERE mst_key > %s ORDER BY mst_key",
        "SELECT s, i, status, iterations FROM {}_info WHERE mst_key > %s ORDER BY 1, 2",
    ):
        assert rows(db, query.format(half), last_key) == rows(db, query.format(family), 0)
    assert value(db, f"SELECT automl_predict('{half}', 'samples', 'resumed')") == 24

    again = search(db, source=f"{half}_data", target=None, model_params_grid=None, run=False)
    assert again.trials == 5
