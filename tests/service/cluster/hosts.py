"""Other hosts: network namespaces on a bridge of our own."""

import functools
import os
import secrets
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.searches import until

wait_until = functools.partial(until, seconds=300)


def ip(command):
    subprocess.run(["ip", *command.split()], check=True, capture_output=True)


def in_a_group(pid):
    """Whether a segment has the threads of a process group."""
    try:
        return any("gloo" in name.read_text() for name in Path(f"/proc/{pid}/task").glob("*/comm"))
    except OSError:  # a thread has just ended
        return in_a_group(pid)


class Network:
    def __init__(self, stack):
        if os.geteuid() or not shutil.which("ip"):
            pytest.skip("network namespaces need root and iproute2")
        self._stack, self._name, self._hosts = stack, f"pga{secrets.token_hex(3)}", 0
        self._prefix = f"198.18.{secrets.randbelow(256)}"  # reserved for testing
        try:
            ip(f"link add {self._name} type bridge")
        except subprocess.CalledProcessError as error:
            pytest.skip(f"cannot make a bridge: {error.stderr}")
        stack.callback(ip, f"link del {self._name}")
        self.address = f"{self._prefix}.1"
        ip(f"addr add {self.address}/24 dev {self._name}")
        ip(f"link set {self._name} up")

    def run(self, arguments, stdin, hidden, **environment):
        """Start `pg-automl` on a new host that cannot see the folder `hidden`.

        `stdin` becomes the file `hidden/given`.
        """
        self._hosts += 1
        host = f"{self._name}h{self._hosts}"
        ip(f"netns add {host}")
        self._stack.callback(ip, f"netns del {host}")
        ip(f"link add {host} master {self._name} up type veth peer name eth0 netns {host}")
        ip(f"-n {host} addr add {self._prefix}.{1 + self._hosts}/24 dev eth0")
        ip(f"-n {host} link set eth0 up")
        ip(f"-n {host} link set lo up")
        script = f'hostname {host} && mount -t tmpfs none "$0" && cat > "$0/given" && exec "$@"'
        command = ["ip", "netns", "exec", host, "unshare", "--uts", "sh", "-c", script, hidden]
        command += [sys.executable, "-m", "pg_automl.admin", *arguments]
        process = subprocess.Popen(command, stdin=subprocess.PIPE, env=os.environ | environment)
        self._stack.callback(stop, process)
        with process.stdin:
            process.stdin.write(stdin)
        process.host = host
        return process


def stop(process):
    process.terminate()
    try:
        process.wait(30)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
