"""What every request has in common. The other modules here declare them, by topic."""

from __future__ import annotations

import functools
import re
import typing
from typing import Any, Generic, TypeVar

Reply = TypeVar("Reply")


class Request(Generic[Reply]):
    """A dataclass of the request's fields. The type parameter is that of its reply.

    Both travel as JSON, but for their `bytes`, which travel raw.
    """

    @classmethod
    @functools.cache
    def op(cls) -> str:
        """Return its name on the wire."""
        return re.sub(r"(?<=.)([A-Z])", r"_\1", cls.__name__).lower()

    @classmethod
    @functools.cache
    def reply_type(cls) -> Any:
        return typing.get_args(vars(cls)["__orig_bases__"][0])[0]


class OneWay(Request[None]):
    """It gets no reply, so the client prepares the next while the service handles this one."""
