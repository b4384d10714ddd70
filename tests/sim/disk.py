"""One process's way to a simulated file system. Anything can happen between two of its calls."""

import errno
import itertools
import os
from dataclasses import dataclass
from typing import NamedTuple

from greenlet import getcurrent

from tests.sim.filesystem import Directory, File, blocks, error
from tests.sim.threads import Worker

NEEDS_SPACE = ("create", "write", "allocate", "make_directory", "link", "rename")
READS = {"open", "lookup", "length", "names", "read", "space", "drop_cache"}


class Call(NamedTuple):
    name: str
    path: str

    def matches(self, names, path):
        return (names is None or self.name in names) and path in self.path


@dataclass(eq=False)
class Handle:
    node: File | Directory
    path: str
    failed_syncs: int = 0


@dataclass(eq=False)
class Trap:
    """Runs `action` just before a call. It may return an error number for that call to raise."""

    calls: tuple[str, ...] | None
    path: str
    action: object
    skip: int = 0
    sprung: Call | None = None


class SimDisk:
    def __init__(self, process, filesystem, *, hiccups=0.01, longest_hiccup=0.02):
        self.process = process
        self.filesystem = filesystem
        self.hiccups = hiccups  # The share of calls that take far longer.
        self.longest_hiccup = longest_hiccup
        self.unmounted = False  # Paths lead nowhere, while open handles go on working.
        self.broken = False  # Every call fails.
        self.changed = []  # The path of each change this process has made.
        self._world = process.world
        self._stalled = None
        self._waiting = []
        self._traps = []
        self._handles = {}
        self._numbers = itertools.count(3)
        self._threads = {}
        filesystem.disks.append(self)
        process.on_death.append(self._die)

    # Faults.

    def trap(self, action, calls=None, path="", skip=0):
        self._traps.append(Trap(calls, path, action, skip))
        return self._traps[-1]

    def stall(self, calls=None, path=""):
        self._world.tell(f"the disk of {self.process} hangs on {calls or 'every call'}")
        self._stalled = lambda call: call.matches(calls, path)

    def heal(self):
        if self._stalled or self.unmounted or self.broken:
            self._world.tell(f"the disk of {self.process} is back")
        self._stalled, self.unmounted, self.broken = None, False, False
        self._traps.clear()
        waiting, self._waiting = self._waiting, []
        for thread in waiting:
            self.process.soon(thread.resume)

    def lose_locks(self):
        """As an NFS server does to a client that it has not heard from."""
        for handle in self._handles.values():
            if isinstance(handle.node, File):
                handle.node.unlock(handle)

    @property
    def open_paths(self):
        return [handle.path for handle in self._handles.values()]

    # The `Disk` seam.

    def worker(self, name):
        return Worker(self.process, self._threads)

    def run(self, function):
        return self.worker("disk").run(function)

    def stop_idle_threads(self):
        pass

    def unique(self):
        return f"{self._world.random.getrandbits(128):032x}"

    def mount_of(self, path):
        return "sim", []

    def missing_mount(self, path):
        return None

    def is_writable(self, path):
        return True

    def space(self, folder):
        self._call("space", folder)
        return self.filesystem.free(), self.filesystem.capacity

    def open(self, folder, name, flags=os.O_RDONLY):
        path = self._call("create" if flags & os.O_CREAT else "open", folder, name)
        if flags & os.O_CREAT:
            directory, last = self._parent(folder, name)
            if last not in directory.entries:
                directory.change({last: self.filesystem.new(File)})
            elif flags & os.O_EXCL:
                raise error(errno.EEXIST)
        node = self._find(folder, name)
        if flags & os.O_DIRECTORY and not isinstance(node, Directory):
            raise error(errno.ENOTDIR)
        number = next(self._numbers)
        self._handles[number] = Handle(node, path, getattr(node, "failed_syncs", 0))
        return number

    def close(self, file):
        if self.process.alive:
            handle = self._handles.pop(file)
            if isinstance(handle.node, File):
                handle.node.unlock(handle)

    def inode(self, folder, name):
        self._call("lookup", folder, name)
        try:
            return self._find(folder, name).number
        except FileNotFoundError:
            return None

    def size(self, folder, name):
        self._call("lookup", folder, name)
        return self._find(folder, name).cached.length

    def length(self, file):
        return self._node("length", file).cached.length

    def names(self, directory):
        return list(self._node("names", directory).entries)

    def make_directory(self, folder, name):
        self._call("make_directory", folder, name)
        self._add(folder, name, self.filesystem.new(Directory))

    def link(self, folder, name, new_folder, new_name):
        self._call("link", new_folder, new_name)
        self._add(new_folder, new_name, self._find(folder, name))

    def rename(self, folder, name, new_name):
        self._call("rename", folder, new_name)
        node = self._find(folder, name)
        (old, old_name), (new, new_name) = (
            self._parent(folder, name),
            self._parent(folder, new_name),
        )
        if old is new:
            new.change({old_name: None, new_name: node})
        else:
            new.change({new_name: node})
            old.change({old_name: None})

    def remove(self, folder, name):
        self._call("remove", folder, name)
        self._find(folder, name)
        directory, last = self._parent(folder, name)
        directory.change({last: None})

    remove_directory = remove

    def read(self, file, offset, size):
        return self._node("read", file).cached.read(offset, size)

    def write(self, file, offset, pieces):
        data = b"".join(pieces)
        half = self._world.random.randrange(len(data) + 1)
        for start, end in ((0, half), (half, len(data))):  # Readers can come between the two.
            node = self._node("write", file)
            fits = min(end, self._room_in(node, offset + end) - offset)
            if fits > start:
                node.change(offset + start, data[start:fits])
            if fits < end:
                raise error(errno.ENOSPC)

    def truncate(self, file, size):
        self._node("truncate", file).change(size, None)

    def allocate(self, file, offset, size):
        node = self._node("allocate", file)
        fits = self._room_in(node, offset + size)
        node.change(max(fits, node.cached.length), None)
        if fits < offset + size:
            raise error(errno.ENOSPC)

    def sync(self, file):
        try:
            self._call("sync", file)
        except OSError:
            if self.process.alive:
                self._handles[file].node.fail_sync()
                self._handles[file].failed_syncs += 1
            raise
        handle = self._handles[file]
        if handle.failed_syncs != handle.node.failed_syncs:  # Linux tells each handle once.
            handle.failed_syncs = handle.node.failed_syncs
            raise error(errno.EIO)
        handle.node.sync()

    def sync_directory(self, directory):
        self._node("sync_directory", directory).sync()

    def drop_cache(self, file, offset):
        self._node("drop_cache", file).drop_cache()

    def lock(self, file, *, shared, wait=False):
        while True:
            node, handle = self._node("lock", file), self._handles[file]
            node.unlock(handle)
            if not node.locks or (shared and all(node.locks.values())):
                node.locks[handle] = shared
                return True
            if not wait:
                return False
            thread = getcurrent()
            node.waiters.append(lambda thread=thread: self.process.soon(thread.resume))
            thread.suspend()

    # How a call goes.

    def _node(self, name, file):
        self._call(name, file)
        return self._handles[file].node

    def _call(self, name, handle, below=""):
        """Let time pass, and faults strike. Returns the path concerned."""
        self._check_alive()
        path = self._handles[handle].path if handle is not None else ""
        path = f"{path}/{below}" if path and below else path or below
        if self._world.hurried and self._may_hurry(name):
            return path
        call, thread, failures = Call(name, path), getcurrent(), []

        def arrive():
            if self._traps:
                failures.extend(self._spring(call))
            if self.process.frozen:
                self.process.step(thread.resume)
            else:
                thread.resume()

        self._world.after(self._latency(name), arrive, self.process)
        thread.suspend()
        while self.process.alive and self._stalled and self._stalled(call):
            self._waiting.append(thread)
            thread.suspend()
        self._check_alive()
        self._world.trace(call.path)
        if self.broken or failures:
            raise error(failures[0] if failures else errno.ESTALE)
        if name in (*NEEDS_SPACE, "truncate", "remove"):
            self.changed.append(call.path)
        return call.path

    def _may_hurry(self, name):
        troubled = self._traps or self._stalled or self.broken
        return name in READS and not troubled and self._world.random.random() < 0.9

    def _spring(self, call):
        for trap in [trap for trap in self._traps if call.matches(trap.calls, trap.path)]:
            trap.skip -= 1
            if trap.skip < 0 and trap in self._traps:
                self._traps.remove(trap)
                trap.sprung = call
                self._world.tell(f"{self.process} is about to {call.name} {call.path}")
                if code := trap.action():
                    self._world.tell(f"... which fails with {errno.errorcode[code]}")
                    yield code

    def _latency(self, name):
        chance = self._world.random.random
        if chance() < self.hiccups:
            return chance() * self.longest_hiccup
        return chance() * (2e-3 if name.startswith("sync") else 1e-4)

    def _check_alive(self):
        if not self.process.alive:
            raise error(errno.EIO)

    def _die(self):
        self.lose_locks()
        self._handles.clear()
        for thread in list(self._threads):
            thread.resume()  # Every call now fails at once, so it runs to its end.

    def _find(self, folder, name):
        if folder is not None:
            return self.filesystem.find(name, self._handles[folder].node)
        if self.unmounted and name != "/":
            raise error(errno.ENOENT)
        return self.filesystem.find(name)

    def _parent(self, folder, name):
        directory, last = os.path.split(name)
        return self._find(folder, directory), last

    def _add(self, folder, name, node):
        directory, last = self._parent(folder, name)
        if last in directory.entries:
            raise error(errno.EEXIST)
        directory.change({last: node})

    def _room_in(self, node, wanted):
        """How long the file can become, up to `wanted`."""
        held = blocks(node.cached.length)
        return wanted if wanted <= held else min(wanted, held + self.filesystem.free())
