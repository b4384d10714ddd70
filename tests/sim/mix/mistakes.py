"""Faults to plant in the product, one at a time. Each takes a `patch`, such as monkeypatch's."""

from batonmq.core.identities import Identities
from batonmq.core.records import Copied, Removed
from batonmq.core.schedule import Schedule
from batonmq.core.state import State
from batonmq.core.transaction import Transaction
from batonmq.core.xa import Branches
from batonmq.ha.replication.master import Master
from batonmq.journal.directory.appender import Appender
from batonmq.journal.format import unpack_header
from batonmq.journal.sql.head import HeadWatch
from batonmq.journal.sql.writer import SqlWriter
from batonmq.network.memory import Memory
from batonmq.network.sending import Sender
from batonmq.server import housekeeping
from batonmq.server.connection import Connection
from batonmq.server.engine import Engine


def replies_before_the_commit(patch):
    cut = Engine._cut

    def cut_and_reply(self):
        cut(self)
        for outlet in self._sealed:
            if isinstance(outlet, Connection):
                outlet.release()

    patch(Engine, "_cut", cut_and_reply)


def does_not_sync(patch):
    patch(Appender, "_sync", lambda self: None)


def ignores_the_directorys_fence(patch):
    patch(Appender, "check_fence", lambda self: None)


def ignores_the_databases_fence(patch):
    async def as_if_written(self):
        end = unpack_header(self._unfinished).end
        return self._head._replace(written=end, confirmed=end)

    patch(SqlWriter, "_find_out", as_if_written)
    patch(HeadWatch, "note", lambda self, head: setattr(self, "seen", self.seen or head))


def confirms_without_its_standby(patch):
    patch(Master, "_obstacle_to_commit", lambda self, end: None)


def forgets_duplicate_ids(patch):
    patch(Identities, "__contains__", lambda self, identity: False)


def forgets_deliveries(patch):
    patch("batonmq.core.state.count_deliveries", lambda backlog, numbers: None)


def commits_the_acknowledgements_of_a_transaction_later(patch):
    apply = Transaction.apply

    def in_two_batches(self):
        later = Transaction(self.session)
        later.acks, self.acks = self.acks, []
        apply(self)
        self.session.broker.timers.after(0.05, lambda: apply(later))

    patch(Transaction, "apply", in_two_batches)


def frees_what_a_prepared_branch_holds(patch):
    patch(Branches, "resume", lambda self: None)


def frees_what_a_cursor_has_claimed(patch):
    patch("batonmq.core.claims.mark_taken", lambda backlog, numbers: None)


def keeps_schedules_in_memory(patch):
    hold = Schedule._hold

    def until_the_next_master(self, message, due, identity=None):
        message.persistent = False
        hold(self, message, due, identity)

    patch(Schedule, "_hold", until_the_next_master)


def _skip_in_replay(patch, kind):
    apply_batch, apply = State.apply_batch, State.apply

    def without(self, payload, position):
        self.apply = lambda record, *place: isinstance(record, kind) or apply(self, record, *place)
        apply_batch(self, payload, position)
        del self.apply

    patch(State, "apply_batch", without)


def does_not_follow_acknowledgements(patch):
    _skip_in_replay(patch, Removed)


def does_not_follow_compaction(patch):
    _skip_in_replay(patch, Copied)


def leaves_notes_out_of_checkpoints(patch):
    take_snapshot = housekeeping.take_snapshot

    def without_notes(state):
        notes, state.notes = state.notes, {}
        parts = take_snapshot(state)
        state.notes = notes
        return parts

    patch(housekeeping, "take_snapshot", without_notes)


def forgets_remote_durable_subscribers(patch):
    patch(Memory, "set_want", lambda *_, **__: None)


def requeues_what_is_in_doubt_on_a_bridge(patch):
    marked = Sender.marked

    def guess(sender, last_taken):
        for batch in list(sender.in_doubt):
            sender.settle(batch, None)
        marked(sender, last_taken)

    patch(Sender, "marked", guess)
