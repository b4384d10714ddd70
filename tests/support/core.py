"""The core alone, driven as the engine drives it, over a journal kept in a list."""

from batonmq.config.schema import Config
from batonmq.core.access import ANONYMOUS
from batonmq.core.broker import Broker
from batonmq.core.consumer import ConsumerOptions
from batonmq.core.log import Log
from batonmq.core.state import State
from batonmq.model.destination import parse_destination
from batonmq.model.message import BodyKind, Message
from batonmq.model.position import BATCH_HEADER_SIZE, ORIGIN


class Client:
    def __init__(self, core, client_id=None):
        self.core = core
        self.congested = False
        self.dropped = None
        self.session = core.broker.connect(self, ANONYMOUS, client_id)

    def drop(self, reason):
        self.dropped = reason
        self.session.close()

    def send(self, destination, *texts, **fields):
        """Returns the outcomes so far: a list that grows if a send is held back."""
        outcomes = []
        for text in texts:
            self.session.send(message(destination, text, **fields), lambda _, e: outcomes.append(e))
        self.core.settle()
        return outcomes

    def subscribe(self, destination, credit=1000, **options):
        inbox = Inbox()
        inbox.consumer = self.session.subscribe(
            parse_destination(destination),
            lambda *got: inbox.append(got),
            ConsumerOptions(**options),
        )
        inbox.consumer.grant(credit)
        self.core.settle()
        return inbox


class Inbox(list):
    """Pairs of delivery and message."""

    @property
    def texts(self):
        return [message.body.decode() for _, message in self]

    @property
    def deliveries(self):
        return [delivery for delivery, _ in self]


def message(destination, text, persistent=True, **fields):
    return Message(
        parse_destination(destination), text.encode(), BodyKind.TEXT, persistent, **fields
    )


class Core:
    def __init__(self, **settings):
        self.config = Config(**settings)
        self.batches = {}
        self.now = 1_000_000
        self._epoch, self._end = 0, ORIGIN
        self.take_over()

    def take_over(self):
        """A new master, with only what was committed."""
        state = State(self.config.store.duplicate_window)
        for position, payload in self.batches.items():
            state.apply_batch(payload, position)
        self._epoch += 1
        log = Log(state, self._end, 1 << 20)
        self.broker = Broker(self.config, log, "group", self._epoch, self.now)

    def client(self, client_id=None):
        return Client(self, client_id)

    def commit(self):
        self.broker.run()
        if self.broker.log.size:
            position, _, payload = self.broker.log.cut()
            self.batches[position], self._end = payload, self.broker.log.end

    def settle(self):
        broker = self.broker
        self.commit()
        while broker.dirty or broker.reads.waiting:
            self.finish_reads()
            self.commit()

    def finish_reads(self):
        reads = self.broker.reads
        reads.finish([self._read(*span) for span in reads.start(self._end)])

    def tick(self, seconds):
        self.now = self.broker.now = self.now + int(seconds * 1000)
        self.broker.timers.uptime += seconds
        self.broker.tick()

    def advance(self, seconds):
        self.tick(seconds)
        self.settle()

    def holds(self, queue):
        return self.client().subscribe(queue, 10**9, browse=True).texts

    def _read(self, position, size):
        start = max(each for each in self.batches if each < position)
        offset = position - start - BATCH_HEADER_SIZE
        return self.batches[start][offset : offset + size]
