"""Bare cores joined by bridges whose frames are carried by hand."""

from batonmq.core.access import ANONYMOUS
from batonmq.network.link import DECODER, Link
from batonmq.network.network import Network
from batonmq.wire.link.bridge import Join, Terms
from batonmq.wire.link.framing import OPENING, LinkReader
from tests.support.core import Core

_FRAME_SIZE = 1 << 24


class Site(Core):
    def __init__(self, name, **settings):
        self.group = name
        super().__init__(name=name, **settings)

    def take_over(self):
        super().take_over()
        self.broker.group = self.group
        self.network = self.broker.shared(Network)

    def held(self):
        """How many messages each queue has, outboxes included."""
        queues = self.broker.destinations.queues
        return {key: queue.backlog.count for key, queue in queues.items() if queue.backlog.count}


class End:
    def __init__(self, site, user, *, dialled):
        self.site, self.address, self.congested = site, "wire", False
        self.written, self.other = [], None
        self.reader = LinkReader(DECODER, _FRAME_SIZE, called=True)
        self.reader.feed(OPENING)
        self.session = site.broker.connect(self, user)
        self.session.trusted = dialled
        self.link = Link(site.network, self.session, self, dialled=dialled)

    def write(self, data):
        self.written.append(data)

    def keep_alive(self, *_):
        pass

    def carry(self):
        """A frame that is refused raises here, where a real connection would end."""
        self.site.commit()
        written, self.written = self.written, []
        self.other.reader.feed(b"".join(written))
        while (frame := self.other.reader.next_frame()) is not None:
            self.other.link.handle(frame)
        return bool(written)


class Linked:
    def __init__(self, names, **settings):
        self.sites = [Site(name, **settings) for name in names]
        self.ends = []

    def bridge(self, source, target, *, duplex=True, user=ANONYMOUS, **terms):
        near, far = End(source, ANONYMOUS, dialled=True), End(target, user, dialled=False)
        near.other, far.other = far, near

        def join(site):
            epoch = site.broker.epoch
            return Join(site.group, site.group, epoch, "x", Terms(32, **terms), duplex, _FRAME_SIZE)

        near.link.send(join(source))
        near.link.join(join(target))
        self.ends += near, far
        self.settle()
        return near

    def cut(self, near):
        for end in (near, near.other):
            self.ends.remove(end)
            end.link.closed()
            end.session.close()

    def settle(self, seconds=0.15):
        """Until all is quiet, even after the timers have had their turn."""
        for _ in range(3):
            for _ in range(200):
                for site in self.sites:
                    site.settle()
                if not sum(end.carry() for end in self.ends):
                    break
            else:
                raise AssertionError("the bridges never fall silent")
            for site in self.sites:
                site.advance(seconds)
