"""Short ways to fit and use models of streams."""

import contextlib
import itertools

from tests.support import sql
from tests.support.sql import call, rows

_numbers = itertools.count()


def fit(db, source, out, **arguments):
    """A seeded search of one cheap family, unless the arguments say otherwise."""
    defaults = {"series_col": "machine", "time_col": "ts", "family": "linear", "random_state": 0}
    return call(db, "automl_fit", source, out, **defaults | arguments)[0]


def applied(db, function, model, query, **arguments):
    """The rows that a function writes for those of a query, in the order of their first columns."""
    source, output = (f"{name}_{next(_numbers)}" for name in ("source", "output"))
    db.execute(f"CREATE TABLE {source} AS {query}")
    call(db, function, model, source, output, **arguments)
    return rows(db, f"SELECT * FROM {output} ORDER BY 1, 2")


@contextlib.contextmanager
def refused(db, sqlstate, *texts):
    """Inside a transaction, which goes on."""
    with sql.refused(db, sqlstate, *texts), db.transaction():
        yield
