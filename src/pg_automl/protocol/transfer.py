"""Requests that move rows and blobs."""

from __future__ import annotations

from dataclasses import dataclass

from pg_automl.common.layout import Encoding, Layout, Part
from pg_automl.protocol.request import OneWay, Request


@dataclass(frozen=True)
class BeginSource(Request[None]):
    layout: Layout


@dataclass(frozen=True)
class Chunk(OneWay):
    """Some rows of the source, with a buffer for each column."""

    part: Part
    rows: int
    encodings: list[Encoding]
    buffers: list[bytes]


@dataclass(frozen=True)
class PutBlob(OneWay):
    """Append a piece to a blob."""

    name: str
    piece: bytes


@dataclass(frozen=True)
class GetBlob(Request[bytes]):
    name: str
    offset: int
    size: int
