"""TCP between simulated processes, behind `loop.create_server` and `loop.create_connection`."""

import asyncio
import errno
from functools import partial

from tests.sim.filesystem import error


class Network:
    def __init__(self, world):
        self.world = world
        self._servers = {}
        self._cuts = set()
        self._held_back = []

    def listen(self, process, factory, address):
        if address in self._servers:
            raise error(errno.EADDRINUSE)
        server = self._servers[address] = Server(self._servers, address, process, factory)
        process.on_death.append(server.close)
        return server

    async def connect(self, process, factory, address):
        await asyncio.sleep(self._latency())
        server = self._servers.get(address)
        while server and frozenset((process.name, server.process.name)) in self._cuts:
            await asyncio.sleep(0.1)
            server = self._servers.get(address)
        if server is None:
            raise error(errno.ECONNREFUSED)
        near, far = Pipe(self, process, address), Pipe(self, server.process, (process.name, 0))
        near.peer, far.peer = far, near
        server.process.soon(partial(server.accept, far))
        near.attach(factory())
        return near, near.protocol

    def cut(self, one, other):
        """Hold back all that passes between two processes, given by name, and close nothing."""
        self.world.tell(f"the network between {one} and {other} is cut")
        self._cuts.add(frozenset((one, other)))

    def heal(self):
        self._cuts.clear()
        held_back, self._held_back = self._held_back, []
        for arguments in held_back:
            self.carry(*arguments)

    def carry(self, pipe, action):
        """Run `action` at the far end of `pipe`, after all that went before."""
        if frozenset((pipe.process.name, pipe.peer.process.name)) in self._cuts:
            self._held_back.append((pipe, action))
        else:
            pipe.last_arrival = max(pipe.last_arrival, self.world.now + self._latency())
            self.world.at(pipe.last_arrival, action, pipe.peer.process)

    def _latency(self):
        return self.world.random.uniform(1e-4, 1e-3)


class Server:
    def __init__(self, servers, address, process, factory):
        self.process = process
        self._servers, self._address, self._factory = servers, address, factory

    @property
    def is_open(self):
        return self._servers.get(self._address) is self

    def accept(self, pipe):
        if self.is_open:
            pipe.attach(self._factory())
        else:
            pipe.abort()

    def close(self):
        if self.is_open:
            del self._servers[self._address]


class Pipe(asyncio.Transport):
    """One end of a connection. Its buffers have no limit."""

    def __init__(self, network, process, peer_address):
        super().__init__({"peername": peer_address})
        self.process = process
        self.peer = self.protocol = None
        self.last_arrival = 0.0
        self._network = network
        self._unread = []
        self._paused = self._closed = False
        process.on_death.append(self.abort)

    def attach(self, protocol):
        self.protocol = protocol
        protocol.connection_made(self)

    def write(self, data):
        if not self._closed:
            self._network.carry(self, partial(self.peer.arrive, bytes(data)))

    def write_eof(self):
        self._network.carry(self, partial(self.peer.arrive, None))

    def close(self):
        if not self._closed:
            self._closed = True
            self.write_eof()
            if self.protocol:
                self.process.loop.call_soon(self.protocol.connection_lost, None)

    abort = close

    def arrive(self, data):
        """None is the end of the stream."""
        self._unread.append(data)
        self._deliver()

    def _deliver(self):
        while self._unread and not self._paused and not self._closed:
            if (data := self._unread.pop(0)) is not None:
                self.protocol.data_received(data)
            elif not self.protocol.eof_received():
                self.close()

    def pause_reading(self):
        self._paused = True

    def resume_reading(self):
        self._paused = False
        self.process.soon(self._deliver)

    def is_closing(self):
        return self._closed

    def can_write_eof(self):
        return True

    def set_write_buffer_limits(self, high=None, low=None):
        pass

    def get_write_buffer_size(self):
        return 0
