"""Other local users reach neither the service nor Dask."""

import contextlib
import http.client
import os
import socket
import ssl

import psutil
import pytest

from pg_automl.common.errors import NotPermitted
from pg_automl.protocol.connection import Connection
from pg_automl.protocol.control import GetStatus, IssueBundle

STRANGER = 54321


@contextlib.contextmanager
def as_user(uid):
    os.seteuid(uid)
    try:
        yield
    finally:
        os.seteuid(0)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
def test_another_user_is_refused_by_the_folder_and_then_by_the_service(sandbox):
    path, folder = str(sandbox.socket), sandbox.socket.parent
    with as_user(STRANGER), pytest.raises(NotPermitted, match="may not enter"):
        Connection(path)
    mode = folder.stat().st_mode
    folder.chmod(0o711)
    try:
        with as_user(STRANGER), pytest.raises(NotPermitted, match=f"user with id {STRANGER}"):
            Connection(path)
    finally:
        folder.chmod(mode)
    with as_user(sandbox.server.user.uid), Connection(path) as server:
        assert server.call(GetStatus()).segments
        with pytest.raises(NotPermitted, match="bundle"):
            server.call(IssueBundle())


def test_scratch_and_keys_are_private(sandbox):
    for path in (*sandbox.home.glob("scratch/run-*"), sandbox.home / "state/authority.pem"):
        assert path.stat().st_mode & 0o077 == 0


def test_dask_is_on_loopback_wants_a_certificate_and_serves_no_page(sandbox):
    service = psutil.Process(sandbox.service_pid)
    addresses = {
        tuple(connection.laddr)
        for process in (service, *service.children(recursive=True))
        for connection in process.net_connections("inet")
        if connection.status == psutil.CONN_LISTEN
    }
    assert {host for host, _ in addresses} == {"127.0.0.1"}
    plain = {address for address in addresses if _status(address, "/") is not None}
    for address in plain:
        for page in ("/", "/health", "/metrics", "/info/main/logs.html", "/json/identity.json"):
            assert _status(address, page) == 404
    assert len(addresses - plain) >= 5  # the scheduler, and each segment with its supervisor
    anonymous = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    anonymous.check_hostname, anonymous.verify_mode = False, ssl.CERT_NONE
    for address in addresses - plain:
        with (
            socket.create_connection(address, 60) as raw,
            contextlib.suppress(ssl.SSLError, ConnectionError),
            anonymous.wrap_socket(raw) as peer,
        ):
            assert peer.recv(1) == b""  # Dask greets a peer that it accepts


def _status(address, page):
    with contextlib.closing(http.client.HTTPConnection(*address, timeout=60)) as client:
        try:
            client.request("GET", page)
            return client.getresponse().status
        except (ConnectionError, http.client.HTTPException):
            return None
