"""The systemd unit that runs the service."""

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
