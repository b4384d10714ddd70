"""A TCP proxy on loopback that plays the faults of a network.

with Proxy(server_port) as proxy:           # Clients connect to `proxy.port`.
    proxy.cut()                             # Close every connection; new ones work.
    proxy.hold(); proxy.release()           # Nothing passes, then all of it does.
    proxy.drop()                            # Today's connections stay open but go silent for good.
    proxy.rate = 1e6                        # Bytes a second from each client.
    proxy.lose_reply_to(b"COMMIT").wait()   # The server gets the request; the client is cut off.
    proxy.stall(b"INSERT", last=5).wait()   # The request's last bytes wait for `release`.
"""

import contextlib
import socket
import threading
import time
from dataclasses import dataclass, field

HOST = "127.0.0.1"


@dataclass
class _Trap:
    marker: bytes
    stalled_bytes: int = 0
    sprung: threading.Event = field(default_factory=threading.Event)


class _Link:
    def __init__(self, client, server):
        self.client, self.server = client, server
        self.silent = False
        self.losing_reply = None

    def cut(self):
        for end in (self.client, self.server):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


class Proxy:
    def __init__(self, target_port):
        self.target = (HOST, target_port)
        self._listener = socket.create_server((HOST, 0))
        self.port = self._listener.getsockname()[1]
        self.requests = 0  # Reads from clients, which is round trips when requests are small.
        self.bytes_to_clients = 0
        self.rate = None
        self._links = set()
        self._lock = threading.Lock()
        self._trap = None
        self._flowing = threading.Event()
        self._flowing.set()
        self._unstalled = threading.Event()
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()
        self.release()

    def cut(self):
        for link in self._current_links():
            link.cut()

    def drop(self):
        for link in self._current_links():
            link.silent = True

    def hold(self):
        self._flowing.clear()

    def release(self):
        self._flowing.set()
        self._unstalled.set()

    def lose_reply_to(self, marker):
        """Cut the next connection that sends `marker`, as the server starts to answer."""
        self._trap = trap = _Trap(marker)
        return trap.sprung

    def stall(self, marker, last):
        """Keep back the `last` bytes of the next request with `marker`, and all that follows."""
        self._unstalled.clear()
        self._trap = trap = _Trap(marker, stalled_bytes=last)
        return trap.sprung

    def _current_links(self):
        with self._lock:
            return list(self._links)

    def _accept(self):
        while True:
            try:
                client, _ = self._listener.accept()
            except OSError:
                return
            threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client):
        with client, contextlib.suppress(OSError), socket.create_connection(self.target) as server:
            link = _Link(client, server)
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with self._lock:
                self._links.add(link)
            replies = threading.Thread(
                target=self._pump, args=(link, server, self._pass_reply), daemon=True
            )
            replies.start()
            self._pump(link, client, self._pass_request)
            replies.join()
            with self._lock:
                self._links.discard(link)

    def _pump(self, link, source, forward):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 18):
                self._flowing.wait()
                if not link.silent:
                    forward(link, data)
        self._flowing.wait()
        if not link.silent:
            link.cut()

    def _pass_request(self, link, data):
        with self._lock:
            self.requests += 1
            trap = self._trap if self._trap and self._trap.marker in data else None
            if trap:
                self._trap = None
        if trap and trap.stalled_bytes:
            link.server.sendall(data[: -trap.stalled_bytes])
            trap.sprung.set()
            self._unstalled.wait()
            data = data[-trap.stalled_bytes :]
        elif trap:
            link.losing_reply = trap
        if self.rate:
            time.sleep(len(data) / self.rate)
        link.server.sendall(data)

    def _pass_reply(self, link, data):
        if link.losing_reply:
            # The server's end stays open, so that it finishes what it was asked.
            link.silent = True
            link.client.shutdown(socket.SHUT_RDWR)
            link.losing_reply.sprung.set()
            return
        with self._lock:
            self.bytes_to_clients += len(data)
        link.client.sendall(data)
