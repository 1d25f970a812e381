"""Greeting, status, and seeing and stopping fits."""

from __future__ import annotations

import os

from pg_automl import __version__
from pg_automl.core.errors import NotPermitted, WrongState
from pg_automl.core.wire import Message
from pg_automl.service.board import Entry
from pg_automl.service.session import Session, operation


@operation
def hello(session: Session, request: Message) -> Message:
    if request["version"] != __version__:
        raise WrongState(
            f"version mismatch: the caller has pg_automl {request['version']}, "
            f"and the service {__version__}",
            "Run `pg-automl upgrade` for this database, and restart the service.",
        )
    return Message()


@operation
def status(session: Session, request: Message) -> Message:
    shown = ("host", "device", "memory", "description", "pid")
    segments = [
        {
            "segment": link.name,
            "state": link.state,
            "received": link.received,
            **{name: link.facts.get(name) for name in shown},
        }
        for link in session.service.dispatcher.links()
    ]
    fits = len(session.service.board)
    return Message({"version": __version__, "pid": os.getpid(), "segments": segments, "fits": fits})


@operation
def bundle(session: Session, request: Message) -> Message:
    if session.uid != os.getuid():
        raise NotPermitted("only the service's own user may be issued a bundle")
    address, text = session.service.issue_bundle()
    return Message({"address": address}, [text.encode()])


@operation
def announce(session: Session, request: Message) -> Message:
    entry = Entry(request["database"], request["role"], request["model_table"], request["progress"])
    entry.connected = session.connected
    session.put(session.cleanup.enter_context(session.service.board.post(entry)))
    return Message()


@operation
def fits(session: Session, request: Message) -> Message:
    entries = session.service.board.visible(request["database"], request["role"])
    return Message({"fits": [{**e.progress, "model_table": e.model_table} for e in entries]})


@operation
def stop(session: Session, request: Message) -> Message:
    entries = session.service.board.visible(request["database"], request["role"])
    chosen = [entry for entry in entries if entry.model_table == request["model_table"]]
    for entry in chosen:
        entry.stop_requested = True
    return Message({"stopped": bool(chosen)})
