"""Running `pg-automl` as a user would."""

import os
import subprocess
import sys

PG_AUTOML = [sys.executable, "-m", "pg_automl.admin"]


def start_cli(*arguments, **environment):
    """The running command, with its two output streams as one."""
    return subprocess.Popen(
        [*PG_AUTOML, *map(str, arguments)],
        env={**os.environ, **{name: str(value) for name, value in environment.items()}},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def cli(*arguments, status=0, **environment):
    """What the command printed. It must end with `status`, and never with a traceback."""
    with start_cli(*arguments, **environment) as process:
        output = process.communicate()[0]
    assert process.returncode == status, output
    assert "Traceback" not in output, output
    return output
