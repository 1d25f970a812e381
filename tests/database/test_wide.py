"""The cost of a table follows its cells, however they are divided into columns."""

from types import SimpleNamespace

from pg_automl.database.sources.packing import _by_page
from tests.support.sql import rows


def test_a_wide_table_travels_in_few_chunks_of_bounded_size(db):
    """Each column of each chunk has a cost, so few rows in a chunk make that cost quadratic."""
    columns = ", ".join(f"1::real AS c{index}" for index in range(1500))
    db.execute(f"CREATE TABLE full_rows AS SELECT {columns} FROM generate_series(1, 1000)")
    db.execute("CREATE TABLE null_rows (LIKE full_rows)")
    db.execute("INSERT INTO null_rows (c0) SELECT generate_series(1, 5000)")

    def chunks(name):
        oid = rows(db, "SELECT %s::regclass::oid::int8", name)[0][0]
        query = _by_page("SELECT count(*) AS rows", SimpleNamespace(oid=oid, table=name), 1500)
        return [chunk.rows for chunk in rows(db, query)]

    assert chunks("full_rows") == [1000]
    assert sum(chunks("null_rows")) == 5000
    assert max(chunks("null_rows")) < 2000
