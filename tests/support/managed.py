"""A server with the restrictions of a managed one, and a network between it and its clients."""

import contextlib
import secrets
import signal
import socket
import subprocess
import threading

import psycopg
from psycopg.conninfo import make_conninfo

from pg_automl.admin import system
from tests.support.sandboxes import open_folder
from tests.support.searches import until

ROLE = "tenant"


class ManagedServer:
    """It has neither pg_automl nor PL/Python. Its role is no superuser, and logs in over TCP."""

    def __init__(self, sandbox, folder, settings):
        source, user = sandbox.installation, sandbox.server.user
        with system.readable_by_all():
            program = source.overlay(folder / "tree")
        for link in source.own_extensions(folder / "tree").glob("*plpython*"):
            link.unlink()
        user.own_folder(data := folder / "data")
        self._options = {"env": source.environment(), "cwd": "/", **user.switch()}
        access = ["-U", "postgres", "--auth-local=trust", "--auth-host=scram-sha-256"]
        initdb = [source.bindir / "initdb", "-D", data, "--no-sync", "-E", "UTF8", *access]
        system.run([*initdb, "--locale=C.UTF-8"], **self._options)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        fixed = {"port": self.port, "listen_addresses": "127.0.0.1", "fsync": "off", "jit": "off"}
        fixed["unix_socket_directories"] = data
        self._command = [word.removesuffix(":$system") for word in program] + ["-D", str(data)]
        self._command += [f"--{name}={value}" for name, value in (fixed | settings).items()]
        self._admin = make_conninfo(host=str(data), port=self.port, user="postgres")
        self._password = secrets.token_hex(8)
        self.start()
        self.administer(f"CREATE ROLE {ROLE} LOGIN PASSWORD '{self._password}'")

    def start(self):
        def accepts():
            with contextlib.suppress(psycopg.OperationalError):
                self.administer("SELECT")
                return True

        self._process = subprocess.Popen(self._command, stderr=subprocess.DEVNULL, **self._options)
        until(accepts)

    def stop(self):
        self._process.send_signal(signal.SIGINT)
        self._process.wait()

    def administer(self, statement):
        with psycopg.connect(self._admin, autocommit=True) as admin:
            admin.execute(statement)

    def new_database(self, options=""):
        """Its connection string."""
        name = f"db_{secrets.token_hex(4)}"
        self.administer(f"CREATE DATABASE {name} OWNER {ROLE} {options}")
        return f"postgresql://{ROLE}:{self._password}@127.0.0.1:{self.port}/{name}"


@contextlib.contextmanager
def managed_server(sandbox, **settings):
    """Made of the sandbox's PostgreSQL."""
    with open_folder() as folder:
        server = ManagedServer(sandbox, folder, settings)
        try:
            yield server
        finally:
            server.stop()


class Network:
    """Relays loopback connections to a port. It can drop them without the server's noticing."""

    def __init__(self, port):
        self._listener, self._to = socket.create_server(("127.0.0.1", 0)), ("127.0.0.1", port)
        self.port = self._listener.getsockname()[1]
        self._pairs = []
        self.cut_at = None
        """A connection is dropped, once, when its client sends these bytes."""
        self.sent = bytearray()
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        for client, _ in self._pairs:
            _hang_up(client)

    def close(self):
        for end in (self._listener, *(end for pair in self._pairs for end in pair)):
            _hang_up(end)
            end.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                try:
                    pair = client, socket.create_connection(self._to)
                except ConnectionRefusedError:  # the server is down
                    client.close()
                    continue
                self._pairs.append(pair)
                for end in pair:
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=self._relay, args=(*pair, True), daemon=True).start()
                threading.Thread(target=self._relay, args=(*pair[::-1], False), daemon=True).start()

    def _relay(self, source, target, outward):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                if outward and self.cut_at and self.cut_at in data:
                    self.cut_at = None
                    return _hang_up(source)
                if outward:
                    self.sent += data
                target.sendall(data)
        return None if outward else _hang_up(target)


def _hang_up(end):
    with contextlib.suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
