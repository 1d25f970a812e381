"""A sandbox whose server has the real pg_cron."""

import contextlib

import pytest

from pg_automl.admin import debian, provision
from pg_automl.admin.sandbox import Sandbox
from pg_automl.common.errors import AutomlError
from tests.support.sandboxes import open_folder


@contextlib.contextmanager
def cron_sandbox(database="automl"):
    """Skips the test where pg_cron cannot be had. Its extension can be created in `database`."""
    if not debian.available():
        pytest.skip("pg_cron is fetched with apt")
    try:
        with_cron = provision.from_debian(extensions=["cron"])
    except AutomlError as error:
        pytest.skip(f"pg_cron cannot be had: {error.message}")
    with open_folder() as folder:
        settings = {
            "fsync": "off",
            "shared_preload_libraries": "pg_cron",
            "cron.database_name": database,
            "cron.host": str(folder / "run"),
        }
        sandbox = Sandbox(folder, with_cron.pg_config, settings)
        try:
            yield sandbox.up(segments=1)
        finally:
            sandbox.down()
