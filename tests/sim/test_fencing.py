"""The shared directory keeps one history, and would not without any one of its rules."""

from contextlib import suppress

import pytest

from batonmq.journal.base import Damaged, Deposed
from batonmq.journal.directory import epochs, layout, reader, takeover
from batonmq.journal.directory.appender import Appender
from batonmq.journal.directory.folder import CREATE, Folder
from tests.sim.contest import run_contest
from tests.sim.disk import SimDisk
from tests.sim.ledger import Broken
from tests.sim.seeds import first_failure, seeds


@pytest.mark.parametrize("seed", seeds(40))
def test_rival_writers_lose_nothing_that_was_confirmed_or_followed(seed):
    assert run_contest(seed).promised


def no_sync(patch):
    patch(Appender, "_sync", lambda self: None)


def no_directory_sync(patch):
    sync_directory = Folder.sync_directory

    def all_but_segments(self, directory="."):
        if directory != layout.SEGMENTS:
            sync_directory(self, directory)

    patch(Folder, "sync_directory", all_but_segments)


def no_fence_check(patch):
    patch(Appender, "check_fence", lambda self: None)


def fence_check_before_the_write(patch):
    write, check_fence = Appender._write, Appender.check_fence
    patch(Appender, "_write", lambda self, batch: (check_fence(self), write(self, batch)))
    patch(Appender, "check_fence", lambda self: None)


def failed_sync_is_retried(patch):
    sync = Appender._sync

    def retrying(self):
        while self._disk.process.alive:
            with suppress(Deposed):
                return sync(self)
            self._deposed = None
        raise Deposed("dead")

    patch(Appender, "_sync", retrying)


def marker_is_not_exclusive(patch):
    patch(takeover, "CREATE_NEW", CREATE)


def tail_is_read_before_marking(patch):
    mark, find_end = takeover.mark, takeover.find_end

    def read_then_mark(store, space):
        store.early = {}
        with suppress(Damaged):
            seal = epochs.look(store).seal
            store.early[seal] = find_end(store, seal)
        return mark(store, space)

    patch(takeover, "mark", read_then_mark)
    patch(takeover, "find_end", lambda store, seal: store.early.get(seal) or find_end(store, seal))


def old_tail_is_not_synced(patch):
    patch(takeover, "_make_durable", lambda store, file: None)


def seal_does_not_extend_the_newest(patch):
    newest_seal = takeover.newest_seal

    def measured_again(store, before):
        seal = newest_seal(store, before)
        if not seal.ends:
            return seal
        *others, (epoch, _) = seal.ends
        end = takeover.find_end(store, epochs.Seal(epoch, tuple(others)))
        return epochs.Seal(seal.epoch, (*others, (epoch, end.position)))

    patch(takeover, "newest_seal", measured_again)


def old_markers_are_deleted(patch):
    tidy = takeover._tidy

    def tidy_markers_too(store, seal):
        tidy(store, seal)
        for epoch in range(seal.epoch):
            store.remove(layout.marker_name(epoch))

    patch(takeover, "_tidy", tidy_markers_too)
    # The check of a master's own marker would hide this, but only if it is deleted first.
    patch(Appender, "check_fence", lambda self: takeover.check_fence(self._store, self._epoch))


def absence_is_cached(patch):
    inode = SimDisk.inode

    def cached(self, folder, name):
        absent_at, now = vars(self).setdefault("absent_at", {}), self.process.world.now
        is_ours = any(path.endswith(name) for path in self.changed)
        if name.endswith(".begun") and not is_ours and now < absent_at.get(name, -1) + 0.1:
            return None
        if (found := inode(self, folder, name)) is None:
            absent_at[name] = now
        return found

    patch(SimDisk, "inode", cached)


def followers_read_beyond_what_is_confirmed(patch):
    def optimistic(store, view, after):
        with reader.Reader(store, view.seal) as source:
            header = source._find_after(after)
            file = header and source._file(header.position >> 32)
            batch = header and header.previous == after and file.load(header)
            return reader.Tail([batch] if batch else [], True, 0, None)

    patch("batonmq.journal.directory.journal.read_tail", optimistic)


@pytest.mark.parametrize(
    "fault",
    [
        no_sync,
        no_directory_sync,
        no_fence_check,
        fence_check_before_the_write,
        failed_sync_is_retried,
        marker_is_not_exclusive,
        tail_is_read_before_marking,
        old_tail_is_not_synced,
        seal_does_not_extend_the_newest,
        old_markers_are_deleted,
        absence_is_cached,
        followers_read_beyond_what_is_confirmed,
    ],
)
def test_the_simulation_notices_when_a_rule_is_dropped(fault, monkeypatch):
    fault(monkeypatch.setattr)
    seed, error = first_failure(run_contest, (Broken, Damaged))
    print(seed, error)

    monkeypatch.undo()
    run_contest(seed)
