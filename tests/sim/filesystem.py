"""A file system in memory that knows what has been synced.

A store must survive all of this. At a power failure, each unsynced sector, change of length and
directory entry is kept or lost on its own. A failed sync loses its writes, though reads show them
until the cache is dropped and the next sync succeeds. Synced bytes never change: that is damage,
which tests/unit/test_store_damage.py covers.
"""

import errno
import itertools
import os

SECTOR = 512
BLOCK = 4096


def error(code):
    return OSError(code, os.strerror(code))


class Content:
    """Bytes, and then zeros up to `length`."""

    def __init__(self, data=b"", length=0):
        self.data = bytearray(data)
        self.length = length

    def copy(self):
        return Content(self.data, self.length)

    def read(self, offset, size):
        size = max(0, min(size, self.length - offset))
        return bytes(self.data[offset : offset + size]).ljust(size, b"\0")

    def change(self, offset, data):
        """With no data, set the length."""
        if data is None:
            del self.data[offset:]
            self.length = offset
        else:
            self.data += bytes(max(0, offset - len(self.data)))
            self.data[offset : offset + len(data)] = data
            self.length = max(self.length, offset + len(data))


class File:
    def __init__(self, number):
        self.number = number
        self.cached = Content()
        self.durable = Content()
        self.unsynced = []
        self.failed_syncs = 0
        self.locks = {}  # Whether it is shared, for each handle that has one.
        self.waiters = []

    def change(self, offset, data):
        self.cached.change(offset, data)
        self.unsynced.append((offset, data))

    def sync(self):
        for change in self.unsynced:
            self.durable.change(*change)
        self.unsynced = []

    def fail_sync(self):
        self.unsynced = []
        self.failed_syncs += 1

    def drop_cache(self):
        if self.failed_syncs:
            self.cached = self.durable.copy()
            for change in self.unsynced:
                self.cached.change(*change)

    def lose_power(self, survives):
        for offset, data in self.unsynced:
            if data is None:
                if survives():
                    self.durable.change(offset, None)
                continue
            cuts = [offset, *range(offset // SECTOR * SECTOR + SECTOR, offset + len(data), SECTOR)]
            for start, end in itertools.pairwise([*cuts, offset + len(data)]):
                if survives():
                    self.durable.change(start, data[start - offset : end - offset])
        self.cached, self.unsynced = self.durable.copy(), []

    def unlock(self, handle):
        if self.locks.pop(handle, None) is not None:
            waiters, self.waiters = self.waiters, []
            for wake in waiters:
                wake()


class Directory:
    def __init__(self, number):
        self.number = number
        self.entries = {}
        self.durable = {}
        self.unsynced = []

    def change(self, changes):
        """Set entries, or remove them with None, all at once."""
        _apply(self.entries, changes)
        self.unsynced.append(changes)

    def sync(self):
        self.durable, self.unsynced = dict(self.entries), []

    def lose_power(self, survives):
        for changes in self.unsynced:
            if survives():
                _apply(self.durable, changes)
        self.entries, self.unsynced = dict(self.durable), []


def _apply(entries, changes):
    for name, node in changes.items():
        if node is None:
            entries.pop(name, None)
        else:
            entries[name] = node


class FileSystem:
    def __init__(self, world, capacity=1 << 30):
        self.world = world
        self.capacity = capacity
        self.taken_by_others = 0
        self.disks = []  # One for each process that has it mounted.
        self._numbers = itertools.count(1)
        self.root = self.new(Directory)

    def new(self, kind):
        return kind(next(self._numbers))

    def find(self, path, start=None):
        node = start or self.root
        for name in path.split("/"):
            if name in ("", "."):
                continue
            if not isinstance(node, Directory):
                raise error(errno.ENOTDIR)
            if name not in node.entries:
                raise error(errno.ENOENT)
            node = node.entries[name]
        return node

    def files(self, path="/"):
        """Each file below `path`, by its own path."""
        found = {}
        for name, node in self.find(path).entries.items():
            below = f"{path.rstrip('/')}/{name}"
            found |= self.files(below) if isinstance(node, Directory) else {below: node}
        return found

    def remove(self, path):
        """As an operator would."""
        directory, name = os.path.split(path)
        self.find(directory).change({name: None})

    def used(self, path="/"):
        return sum(blocks(file.cached.length) for file in set(self.files(path).values()))

    def free(self):
        return max(0, self.capacity - self.taken_by_others - self.used())

    def fill(self, leaving=0):
        self.world.tell(f"the disk is filled, but for {leaving} bytes")
        self.taken_by_others += max(0, self.free() - leaving)

    def make_room(self):
        self.world.tell("the disk is cleared")
        self.taken_by_others = 0

    def lose_power(self):
        """Kills every process that uses this file system."""
        self.world.tell("the power fails")
        disks, self.disks = self.disks, []
        for disk in disks:
            disk.process.kill()
        chance = self.world.random.choice((0, 0.5, 0.9))
        nodes = [self.root]
        for node in nodes:
            node.lose_power(lambda: self.world.random.random() < chance)
            if isinstance(node, Directory):
                nodes += node.entries.values()


def blocks(size):
    return -(-size // BLOCK) * BLOCK
