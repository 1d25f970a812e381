"""Other hosts: network namespaces on a bridge of our own."""

import os
import secrets
import shutil
import subprocess
import sys
import time

import pytest


def ip(command):
    subprocess.run(["ip", *command.split()], check=True, capture_output=True)


def wait_until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.1)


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
