"""`<out>_checkpoint`: the blobs that a durable search needs in order to carry on."""

from __future__ import annotations

from pg_automl.common.errors import Corrupt
from pg_automl.database.interface import Database, Table
from pg_automl.protocol.connection import Connection
from pg_automl.protocol.transfer import GetBlob, PutBlob

_PIECE_BYTES = 16 << 20
"""A blob is stored in pieces, so that a backend never holds a large one whole."""
_COLUMNS = {"name": "text", "piece": "integer", "content": "bytea NOT NULL"}


class Checkpoints:
    def __init__(self, db: Database, model: Table) -> None:
        self._db = db
        self._table = model.sibling("_checkpoint")
        self._stored = {row["name"] for row in db.query(f"SELECT DISTINCT name FROM {self._table}")}

    @staticmethod
    def create(db: Database, model: Table) -> None:
        comment = "pg_automl: the state of a durable search's survivors"
        db.create(model.sibling("_checkpoint"), _COLUMNS, comment, key=("name", "piece"))

    def upload(self, connection: Connection, needed: set[str]) -> None:
        missing = needed - self._stored
        if missing:
            raise Corrupt(f'"{self._table.name}" has lost {len(missing)} of its checkpoints')
        for row in self._db.stream(f"SELECT name, content FROM {self._table} ORDER BY name, piece"):
            connection.send(PutBlob(row["name"], row["content"]))

    def keep(self, connection: Connection, needed: set[str]) -> None:
        """Blobs never change, so each is written once."""
        stale = list(self._stored - needed)
        self._db.query(f"DELETE FROM {self._table} WHERE name = ANY ($1)", stale)
        for name in sorted(needed - self._stored):
            piece = 0
            size = _PIECE_BYTES
            while size == _PIECE_BYTES:
                content = connection.call(GetBlob(name, piece * size, size))
                self._db.query(
                    f"INSERT INTO {self._table} VALUES ($1, $2, $3)", name, piece, content
                )
                piece = piece + 1
                size = len(content)
        self._stored = set(needed)
