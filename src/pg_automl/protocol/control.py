"""Requests about the service itself, and the fits under way."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from pg_automl.protocol.request import Request


@dataclass(frozen=True)
class Hello(Request[None]):
    """Opens every connection. Its form never changes, so any release can be refused clearly."""

    version: str


@dataclass(frozen=True)
class SegmentStatus:
    segment: str
    state: str
    received: int
    """Bytes of shards sent to it."""
    host: str | None
    device: str | None
    memory: int | None
    description: str | None
    pid: int | None


@dataclass(frozen=True)
class Status:
    version: str
    pid: int
    segments: list[SegmentStatus]
    fits: int


@dataclass(frozen=True)
class GetStatus(Request[Status]):
    pass


@dataclass(frozen=True)
class Bundle:
    address: str
    pem: bytes


@dataclass(frozen=True)
class IssueBundle(Request[Bundle]):
    """What another host needs in order to join."""


@dataclass(frozen=True)
class Scope:
    """Whose fits are meant."""

    database: str
    """Names the server too, since several may share a service."""
    role: int | None
    """None means everyone's, which a backend asks for only for a superuser."""


@dataclass(frozen=True)
class FitProgress:
    schema: str
    name: str
    progress: dict[str, Any]


@dataclass(frozen=True)
class RegisterFit(Request[None]):
    """List this connection's fit in `automl_progress`, and open it to `automl_stop`."""

    owner: Scope
    fit: FitProgress


@dataclass(frozen=True)
class ListFits(Request[list[FitProgress]]):
    scope: Scope


@dataclass(frozen=True)
class StopFit(Request[bool]):
    """The reply says whether there was such a fit."""

    scope: Scope
    schema: str
    name: str
