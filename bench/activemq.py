"""Debian's ActiveMQ as tools/peer sets it up: tuned for speed, and syncing before it confirms."""

import os
import socket
import subprocess
import time

from tests.support.brokers import HOST, free_port
from tests.support.stompload import ROOT

START_TIMEOUT = 120


def first_confirm(port, timeout=START_TIMEOUT):
    """Keep trying one persistent STOMP send. Returns `time.monotonic()` at its receipt."""
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        try:
            with socket.create_connection((HOST, port), timeout) as sock:
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                sock.sendall(b"CONNECT\naccept-version:1.2\nhost:/\n\n\0")
                _read_until(sock, b"CONNECTED")
                sock.sendall(b"SEND\ndestination:/queue/probe\npersistent:true\nreceipt:1\n\nx\0")
                _read_until(sock, b"RECEIPT")
                return time.monotonic()
        except ConnectionError:
            time.sleep(0.002)
    raise TimeoutError(f"nothing on port {port} confirmed a send within {timeout}s")


def _read_until(sock, word):
    seen = b""
    while word not in seen:
        data = sock.recv(4096)
        if not data:
            raise ConnectionResetError
        seen += data


class ActiveMq:
    """Serving inside the `with`. `settings` are the PEER_ variables of tools/peer."""

    def __init__(self, directory, **settings):
        self.stomp_port, self.openwire_port = free_port(), free_port()
        self._directory = directory
        self._settings = settings

    def __enter__(self):
        log_path = self._directory / "peer.log"
        command = [ROOT / "tools" / "peer", "activemq", self._directory]
        started = time.monotonic()
        with log_path.open("ab") as log:
            self._process = subprocess.Popen(
                [*command, str(self.stomp_port), str(self.openwire_port)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=os.environ | self._settings,
            )
        try:
            self.cold_start = first_confirm(self.stomp_port) - started  # Seconds.
        except BaseException as error:
            self.__exit__()
            error.add_note(log_path.read_text(errors="replace")[-3000:])
            raise
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()

    @property
    def pid(self):
        return self._process.pid
