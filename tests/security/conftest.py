import contextlib
import resource

import psutil
import pytest

from tests.support.sql import create_base

_BACKEND_ROOM, _SERVICE_ROOM, _CPU_SECONDS = 256 << 20, 512 << 20, 5


@pytest.fixture
def db(db):
    """With the table `base`."""
    create_base(db)
    return db


@pytest.fixture
def user(db, connect, new_role):
    """A connection with the documented grant and no more, in a backend whose memory is capped."""
    role, connection = new_role("automl_user"), connect()
    db.execute(f"GRANT CREATE ON SCHEMA public TO {role}; GRANT SELECT ON base TO {role}")
    cap = psutil.Process(connection.info.backend_pid).memory_info().vms + _BACKEND_ROOM
    limit = f"import resource; resource.setrlimit(resource.RLIMIT_AS, ({cap}, {cap}))"
    connection.execute(f"DO LANGUAGE plpython3u $${limit}$$")
    connection.execute(f"SET statement_timeout = '60s'; SET SESSION AUTHORIZATION {role}")
    return connection


@pytest.fixture
def cheaply(sandbox, user):
    """In its block the service's memory is capped too, and neither may spend much time."""
    if not hasattr(resource, "prlimit"):
        pytest.skip("needs Linux")
    service, backend = psutil.Process(sandbox.service_pid), psutil.Process(user.info.backend_pid)

    def spent():
        return sum(sum(process.cpu_times()[:2]) for process in (service, backend))

    @contextlib.contextmanager
    def capped():
        soft, hard = service.rlimit(psutil.RLIMIT_DATA)
        service.rlimit(psutil.RLIMIT_DATA, (service.memory_info().data + _SERVICE_ROOM, hard))
        before = spent()
        try:
            yield
        finally:
            service.rlimit(psutil.RLIMIT_DATA, (soft, hard))
        assert spent() - before < _CPU_SECONDS

    return capped
