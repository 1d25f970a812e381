"""`gpu_configuration`."""

from __future__ import annotations

from pg_automl.common.errors import choose
from pg_automl.database.handlers.control import segments
from pg_automl.database.interface import Database
from pg_automl.database.names import new_table


def gpu_configuration(db: Database, output_table: str | None, source: str | None) -> None:
    """Either source gives the same answer: the GPUs that the segments hold."""
    db.require_writable("gpu_configuration")
    output = new_table(db, output_table)
    choose("source", source or "tensorflow", ("tensorflow", "nvidia"))
    found = {
        (segment["host"], f"{segment['device']}: {segment['description']}")
        for segment in segments(db)
        if segment["device"] not in (None, "cpu")
    }
    db.create(output, {"hostname": "text", "gpu_descr": "text"})
    db.insert(output, [{"hostname": host, "gpu_descr": gpu} for host, gpu in sorted(found)])
