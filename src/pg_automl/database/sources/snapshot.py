"""`<out>_data`: a source's chunks kept in a table, so that a search can outlive changes to it."""

from __future__ import annotations

import json
import zlib
from collections.abc import Iterator
from dataclasses import dataclass

from pg_automl.common import serial
from pg_automl.common.errors import Corrupt
from pg_automl.common.formats import FORMAT_VERSION, check_format
from pg_automl.common.layout import Encoding, Layout, Part, Preparation
from pg_automl.database.interface import Database, Row, Table
from pg_automl.database.relation import Relation
from pg_automl.database.sources.packing import Source
from pg_automl.migrations.plan import migrate_snapshot
from pg_automl.migrations.tables import migrate_chunk
from pg_automl.protocol import wire
from pg_automl.protocol.transfer import Chunk

_COLUMNS = {"chunk": "integer PRIMARY KEY", "header": "jsonb NOT NULL", "content": "bytea"}


@dataclass(frozen=True)
class _ChunkHeader:
    part: Part
    rows: int
    encodings: list[Encoding]
    sizes: list[int]
    checksum: int
    """The CRC-32 of its content."""


class Recording:
    """A source that writes each chunk to a new table as it passes. Chunk 0 holds the layout."""

    def __init__(
        self, db: Database, source: Source, preparation: Preparation, table: Table
    ) -> None:
        self._db = db
        self._source = source
        self._table = table
        self.layout = source.layout
        db.create(table, _COLUMNS, "pg_automl: the packed data of a durable search")
        header = {"layout": serial.dump(self.layout), "preparation": serial.dump(preparation)}
        db.insert(table, [{"chunk": 0, "header": header | {"format_version": FORMAT_VERSION}}])

    def chunks(self) -> Iterator[Chunk]:
        for number, chunk in enumerate(self._source.chunks(), start=1):
            sizes = [len(buffer) for buffer in chunk.buffers]
            content = b"".join(chunk.buffers)
            header = _ChunkHeader(
                chunk.part, chunk.rows, chunk.encodings, sizes, zlib.crc32(content)
            )
            insert = f"INSERT INTO {self._table} VALUES ($1, $2::jsonb, $3)"
            self._db.query(insert, number, json.dumps(vars(header)), content)
            yield chunk


class Snapshot:
    """A source that replays the chunks of a `Recording`, and checks each one."""

    def __init__(self, db: Database, table: Table) -> None:
        self._db = db
        self._table = table
        header = self._parse_header(db.value(f"SELECT header FROM {table} WHERE chunk = 0"))
        check_format("packed snapshot", header.get("format_version"))
        self._version: int = header["format_version"]
        migrate_snapshot(header, self._version)
        self.layout = serial.load(Layout, header.get("layout"))
        self.preparation = serial.load(Preparation, header.get("preparation"))

    @staticmethod
    def recognises(db: Database, relation: Relation) -> bool:
        """Return whether the relation is a snapshot.

        Its first row is read too, since an ordinary table may have the same columns.
        """
        columns = [(column.name, column.base) for column in relation.attributes.values()]
        if columns != list(zip(_COLUMNS, ("int4", "jsonb", "bytea"), strict=True)):
            return False
        first = f"SELECT FROM {relation.table} WHERE chunk = 0 AND header -> 'layout' IS NOT NULL"
        return bool(db.query(first))

    def chunks(self) -> Iterator[Chunk]:
        query = f"SELECT * FROM {self._table} WHERE chunk > 0 ORDER BY chunk"
        for expected, row in enumerate(self._db.stream(query), start=1):
            if row["chunk"] != expected:
                raise Corrupt(f'"{self._table.name}" has lost chunk {expected}')
            header = self._parse_header(row["header"])
            content = row["content"]
            migrate_chunk(header, content, self._version)
            chunk = serial.load(_ChunkHeader, header)
            # The service makes room for the rows that a chunk claims, so each must have a byte.
            if not isinstance(content, bytes) or not 0 < chunk.rows <= len(content):
                raise Corrupt(f'chunk {expected} of "{self._table.name}" does not hold its rows')
            if chunk.checksum != zlib.crc32(content):
                raise Corrupt(f'chunk {expected} of "{self._table.name}" is damaged')
            yield Chunk(chunk.part, chunk.rows, chunk.encodings, wire.split(content, chunk.sizes))

    def _parse_header(self, text: object) -> Row:
        header = serial.parse(f'"{self._table.name}"', text)
        if not isinstance(header, dict):
            raise Corrupt(f'"{self._table.name}" has lost a header')
        return header
