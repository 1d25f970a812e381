"""The systemd units that run the service and the runner."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from pg_automl.admin import system
from pg_automl.common.errors import InvalidParameter

_UNIT = """\
[Unit]
Description=pg_automl training service
After=network.target

[Service]
Type=exec
# More options for `pg-automl serve`; set them with `systemctl edit`.
Environment=OPTIONS=
# Where pretrained networks are downloaded to; the account has no home.
Environment=HF_HOME=/var/lib/{folder}-service/huggingface
# Where the compiled training kernel is kept; the installed folder is read-only.
Environment=NUMBA_CACHE_DIR=/var/lib/{folder}-service/numba
ExecStart={command} $OPTIONS
Restart=on-failure
# The service stops its own segments, and replaces one that runs out of memory.
KillMode=mixed
OOMPolicy=continue

# An account of its own, in the server's group so that the server can reach the socket.
DynamicUser=yes
User=pg_automl
Group={group}
RuntimeDirectory={folder}
RuntimeDirectoryMode=0750
StateDirectory={folder}-service
StateDirectoryMode=0700
CacheDirectory={folder}-service
CacheDirectoryMode=0700

[Install]
WantedBy=multi-user.target
"""
_RUNNER_UNIT = """\
[Unit]
Description=pg_automl runner of background jobs
After=postgresql.service

[Service]
Type=exec
# More options for `pg-automl runner`; set them with `systemctl edit`.
Environment=OPTIONS=
ExecStart={command} $OPTIONS
Restart=on-failure

# The server's account, which gains nothing by logging in as a job's owner. It is not the
# service's, which reads what roles have stored.
User={user}
NoNewPrivileges=yes
ProtectSystem=strict

[Install]
WantedBy=multi-user.target
"""


def runner_file(unit_file: Path, database: str) -> Path:
    """Beside the service's unit, and one for each database."""
    name = re.sub(rb"\W", lambda other: b"-%02x" % other[0][0], database.encode()).decode()
    return unit_file.with_name(f"{unit_file.stem}-runner-{name}.service")


def runner_unit(dsn: str, server: system.Account) -> str:
    command = [sys.executable, "-m", "pg_automl.admin", "runner", "--dsn", dsn]
    return _RUNNER_UNIT.format(command=" ".join(map(_quoted, command)), user=server.name)


def unit(socket: Path, server: system.Account, allow_pretrained: Sequence[str] = ()) -> str:
    if not re.fullmatch(r"/run/[\w.-]+", str(socket.parent)):
        raise InvalidParameter(
            f"systemd creates socket folders directly under /run, and {socket.parent} is not one",
            "Add --socket /run/pg_automl/service.sock.",
        )
    folder = socket.parent.name
    command = [sys.executable, "-m", "pg_automl.admin", "serve", "--socket", str(socket)]
    command += ["--server-user", server.name, "--state", f"/var/lib/{folder}-service"]
    command += ["--scratch", f"/var/cache/{folder}-service"]
    command += [word for name in allow_pretrained for word in ("--allow-pretrained", name)]
    return _UNIT.format(command=" ".join(map(_quoted, command)), group=server.gid, folder=folder)


def _quoted(word: str) -> str:
    if re.fullmatch(r"[\w./-]+", word):
        return word
    return json.dumps(word, ensure_ascii=False).replace("%", "%%").replace("$", "$$")
