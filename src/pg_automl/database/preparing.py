"""What every fit does before its first trial: draw a seed, and hand its data to the service."""

from __future__ import annotations

from pg_automl.common.errors import Corrupt, ProtocolError
from pg_automl.database.interface import Database
from pg_automl.database.sources import packing
from pg_automl.database.sources.packing import Source
from pg_automl.database.sources.snapshot import Snapshot
from pg_automl.protocol.connection import Connection
from pg_automl.protocol.fitting import Prepare
from pg_automl.search.plan import Plan, Prepared, SearchOptions


def draw_seed(db: Database) -> int:
    """Draw from SQL's own generator, so that `setseed` is obeyed."""
    return int(db.value("SELECT pg_catalog.random()") * 2**31)


def prepare(
    connection: Connection, source: Source, plan: Plan, options: SearchOptions | None
) -> tuple[Plan, Prepared]:
    """Send the data. With `options`, the service completes the plan."""
    try:
        packing.send(connection, source)
        reply = connection.call(Prepare(plan, options))
    except ProtocolError as error:
        if isinstance(source, Snapshot):
            raise Corrupt("the packed data is damaged", detail=error.message) from None
        raise
    return reply.plan, reply.prepared
