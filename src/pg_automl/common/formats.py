"""The version of what this release stores."""

from __future__ import annotations

from pg_automl.common.errors import Corrupt, NotSupported

FORMAT_VERSION = 3
"""The format of plans, output tables, packed snapshots, checkpoints and model blobs."""


def has_checksums(version: object) -> bool:
    """Tell whether the blobs of that format have one. It is checked before any migration."""
    return version != 1


def check_format(what: str, version: object) -> None:
    """Refuse what has no format, or that of a later release."""
    if type(version) is not int or version < 1:
        raise Corrupt(f"this {what} has no format version")
    if version > FORMAT_VERSION:
        raise NotSupported(
            f"this {what} has format {version}, and this release reads up to {FORMAT_VERSION}",
            "Upgrade pg_automl.",
        )
