"""A server that brokers depend on, such as a database, as a process on the simulated network.

So a request may be held up, and still take effect long after its sender has given up on it.
"""

import asyncio
from functools import partial

from batonmq.journal.disk import settle

PORT = 1


class Service:
    """What it has stored survives its restarts."""

    def __init__(self, world, name):
        self.world, self.name = world, name
        self.clock_error = 0.0
        self.process = None
        self._traps = []
        self.heal()

    def __repr__(self):
        return self.name

    @property
    def now(self):
        return self.world.now + self.clock_error

    def heal(self):
        self._traps.clear()
        if self.process and self.process.alive:
            self.process.thaw()
        else:
            self.process = self.world.spawn(self.name)
            self.world.network.listen(self.process, asyncio.Protocol, (self.name, PORT))

    def trap(self, member, text, action):
        """Run `action` once a request of `member` that holds `text` is done, but not answered."""
        self._traps.append((member.name, text, action))

    async def dial(self):
        loop = asyncio.get_running_loop()
        return (await loop.create_connection(partial(Line, self), self.name, PORT))[1]

    def serve(self, pipe, text, work, reply):
        if pipe.is_closing():
            return
        result = error = None
        try:
            result = work()
        except Rejection as rejection:
            error = rejection.args[0]
        for trap in [t for t in self._traps if t[0] == pipe.peer.process.name and t[1] in text]:
            self._traps.remove(trap)
            self.world.tell(f"{self} is about to answer {trap[0]}: {text[:60]}")
            trap[2]()
        if not pipe.is_closing():
            self.world.network.carry(pipe, partial(settle, reply, result, error))


class Rejection(Exception):
    """Carries the error that the caller gets. Any other exception fails the simulation."""


class Line(asyncio.Protocol):
    """The caller's end of a connection, with one request at a time."""

    def __init__(self, service):
        self._service = service
        self._reply = None

    def connection_made(self, transport):
        self.pipe = transport

    def connection_lost(self, exc):
        if self._reply is not None:
            settle(self._reply, None, ConnectionResetError("the connection was reset"))

    async def ask(self, text, work):
        """`work` runs at the server."""
        if self.pipe.is_closing():
            raise ConnectionResetError("the connection was reset")
        self._reply = reply = self.pipe.process.loop.create_future()
        serve = partial(self._service.serve, self.pipe.peer, text, work, reply)
        self._service.world.network.carry(self.pipe, serve)
        return await reply

    def abort(self):
        self.pipe.abort()
