"""Rows and blobs on their way in and out."""

from __future__ import annotations

from pg_automl.data.spool import Spool
from pg_automl.protocol.transfer import BeginSource, Chunk, GetBlob, PutBlob
from pg_automl.service.session import Session, handles


@handles(BeginSource)
def source(session: Session, request: BeginSource) -> None:
    session.put(Spool(request.layout, session.store.folder / "spool", session.check))


@handles(Chunk)
def chunk(session: Session, request: Chunk) -> None:
    spool = session.get(Spool)
    spool.append(request.part, request.rows, request.encodings, request.buffers)


@handles(PutBlob)
def put_blob(session: Session, request: PutBlob) -> None:
    with session.store.path(request.name).open("ab") as file:
        file.write(request.piece)


@handles(GetBlob)
def get_blob(session: Session, request: GetBlob) -> bytes:
    with session.store.path(request.name).open("rb") as file:
        file.seek(request.offset)
        return file.read(request.size)
