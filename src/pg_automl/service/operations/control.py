"""Greeting, status, and seeing and stopping fits."""

from __future__ import annotations

import os

from pg_automl import __version__
from pg_automl.common.errors import NotPermitted, WrongState
from pg_automl.protocol.control import (
    Bundle,
    FitProgress,
    GetStatus,
    Hello,
    IssueBundle,
    ListFits,
    RegisterFit,
    SegmentStatus,
    Status,
    StopFit,
)
from pg_automl.service.progress import RunningFit
from pg_automl.service.session import Session, handles


@handles(Hello)
def hello(session: Session, request: Hello) -> None:
    if request.version != __version__:
        raise WrongState(
            f"version mismatch: the caller has pg_automl {request.version}, "
            f"and the service {__version__}",
            "Run `pg-automl upgrade` for this database, and restart the service.",
        )


@handles(GetStatus)
def status(session: Session, request: GetStatus) -> Status:
    shown = ("host", "device", "memory", "description", "pid")
    segments = [
        SegmentStatus(proxy.name, proxy.state, proxy.received, *map(proxy.facts.get, shown))
        for proxy in session.service.dispatcher.proxies()
    ]
    return Status(__version__, os.getpid(), segments, len(session.service.fits))


@handles(IssueBundle)
def bundle(session: Session, request: IssueBundle) -> Bundle:
    if session.uid != os.getuid():
        raise NotPermitted("only the service's own user may be issued a bundle")
    address, text = session.service.issue_bundle()
    return Bundle(address, text.encode())


@handles(RegisterFit)
def register_fit(session: Session, request: RegisterFit) -> None:
    fit = RunningFit(request.owner, request.fit, session.connected)
    session.put(session.cleanup.enter_context(session.service.fits.register(fit)))


@handles(ListFits)
def list_fits(session: Session, request: ListFits) -> list[FitProgress]:
    return [fit.state for fit in session.service.fits.visible(request.scope)]


@handles(StopFit)
def stop_fit(session: Session, request: StopFit) -> bool:
    visible = session.service.fits.visible(request.scope)
    table = (request.schema, request.name)
    chosen = [fit for fit in visible if (fit.state.schema, fit.state.name) == table]
    for fit in chosen:
        fit.stop_requested = True
    return bool(chosen)
