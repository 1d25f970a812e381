"""Rows and blobs on their way in and out."""

from __future__ import annotations

from pg_automl.core import serial
from pg_automl.core.layout import Layout
from pg_automl.core.wire import Message
from pg_automl.data.spool import Spool
from pg_automl.service.operations.predicting import Opened
from pg_automl.service.session import Session, operation


@operation
def source(session: Session, request: Message) -> Message:
    layout = serial.load(Layout, request["layout"])
    spool = session.put(Spool(layout, session.store.folder / "spool"))
    if session.has(Opened):
        inputs = session.get(Opened).model.encoder.inputs
        spool.vocabularies = {item.name: item.categories for item in inputs}
    return Message()


@operation
def chunk(session: Session, request: Message) -> None:
    """Unanswered, so that the backend packs the next chunk while this one is decoded."""
    spool = session.get(Spool)
    spool.append(request["part"], request["rows"], request["encodings"], request.buffers)


@operation
def put_blob(session: Session, request: Message) -> None:
    """Append a piece to a blob."""
    with session.store.path(request["name"]).open("ab") as file:
        file.write(request.buffers[0])


@operation
def get_blob(session: Session, request: Message) -> Message:
    with session.store.path(request["name"]).open("rb") as file:
        file.seek(request["offset"])
        return Message({}, [file.read(request["size"])])
