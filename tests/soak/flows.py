"""Steady traffic over STOMP and from the Java client, each with a ledger of its own."""

import itertools
import threading
import time
from contextlib import suppress

from batonmq.client import Client, NoRoom, OutcomeUnknown, RolledBack
from tests.soak.cluster import PATIENCE
from tests.support.ledger import Ledger as JavaLedger

SIZE = 600


def body_of(number):
    return (b"%d " % number * SIZE)[:SIZE]


def number_of(body):
    return int(body.split()[0])


class Flow:
    """Numbered messages from a sender to a receiver, which are threads."""

    def __init__(self, name, rate):
        self.name = name
        self.faults = []
        self.reached = 0  # When the newest message that has arrived was sent.
        self.refusals = self.redeliveries = 0
        self._pause = 1 / rate
        self._sent, self._confirmed, self._received, self._settled = {}, set(), {}, set()
        self._sending, self._receiving = True, True
        self._sender, self._receivers = None, []

    def _spawn(self, work, *arguments):
        def guarded():
            try:
                work(*arguments)
            except Exception as error:
                self.faults.append(f"a client failed: {error!r}")

        thread = threading.Thread(target=guarded, daemon=True)
        thread.start()
        return thread

    def _next_number(self):
        number = len(self._sent) + 1
        self._sent[number] = time.time()
        return number

    def _enter(self, body, identity, flagged):
        """`identity` differs between two stored copies of one number."""
        number = number_of(body)
        if number not in self._sent or body != body_of(number):
            self.faults.append(f"{number} was not sent as it arrived")
        elif number not in self._received:
            self._received[number] = identity
            self.reached = max(self.reached, self._sent[number])
        elif self._received[number] != identity:
            self.faults.append(f"{number} was doubled")
        elif number in self._settled:
            self.faults.append(f"{number} returned after its acknowledgement was confirmed")
        elif not flagged:
            self.faults.append(f"{number} came again without the redelivered flag")
        else:
            self.redeliveries += 1

    def has_moved_since(self, moment):
        return self.reached > moment

    def stop_sending(self):
        self._sending = False
        self._sender.join(PATIENCE)
        if self._sender.is_alive():
            self.faults.append("its last send was never confirmed")

    def close(self):
        """Returns its counts."""
        self._receiving = False
        for thread in self._receivers:
            thread.join(PATIENCE)
        if lost := sorted(self._confirmed - self._received.keys()):
            self.faults.append(f"{len(lost)} confirmed messages were lost, such as {lost[:5]}")
        return {
            "confirmed": len(self._confirmed),
            "received": len(self._received),
            "redelivered": self.redeliveries,
            "refused": self.refusals,
        }


class StompFlow(Flow):
    def send_to(self, pair, queue):
        self._sender = self._spawn(self._send, pair.url, queue)
        return self

    def route(self, pair, source, target):
        """In transactions, with no duplicate ids: only atomicity keeps the count."""
        self._receivers.append(self._spawn(self._route, pair.url, source, target))
        return self

    def receive_from(self, pair, queue):
        self._receivers.append(self._spawn(self._receive, pair.url, queue))
        return self

    def _send(self, url, queue):
        with Client(url) as client:
            while self._sending:
                number = self._next_number()
                while number not in self._confirmed:
                    try:
                        client.send(queue, body_of(number), duplicate_id=f"{queue}-{number}")
                        self._confirmed.add(number)
                    except NoRoom:
                        self.refusals += 1
                    except OutcomeUnknown:
                        pass
                    time.sleep(self._pause)

    def _messages(self, client, queue):
        subscription = client.subscribe(queue, prefetch=50)
        while self._receiving:
            if message := subscription.receive(0.5):
                yield message

    def _route(self, url, source, target):
        with Client(url) as client:
            for message in self._messages(client, source):
                with suppress(RolledBack, OutcomeUnknown), client.transaction() as move:
                    move.ack(message)
                    move.send(target, message.body)

    def _receive(self, url, queue):
        with Client(url) as client:
            for wait, message in zip(
                itertools.cycle((True, False, False, False)), self._messages(client, queue)
            ):
                self._enter(message.body, message.id, message.redelivered)
                if client.ack(message, wait=wait) and wait:
                    self._settled.add(number_of(message.body))


def java_url(pair):
    """By default it takes 30 s to leave a broker that is frozen or cut off."""
    options = "connectionTimeout=2000&wireFormat.maxInactivityDuration=5000"
    options += "&wireFormat.maxInactivityDurationInitalDelay=3000"
    members = ",".join(f"{member.url}?{options}" for member in pair.members)
    return f"failover:({members})?randomize=false&maxReconnectDelay=500"


class JavaFlow:
    """tools/ledger. It sends for `seconds`, and keeps its own books."""

    def __init__(self, name, rate, source, target, seconds, trace, cleanup):
        self.name, self.faults = name, []
        options = {"rate": rate, "size": SIZE, "start_timeout": PATIENCE, "drain_timeout": PATIENCE}
        ledger = JavaLedger(
            java_url(source), java_url(target), seconds=seconds, trace=trace, **options
        )
        self._ledger = cleanup.enter_context(ledger)
        self._ends = time.time() + seconds
        self._trace = cleanup.enter_context(trace.open())
        self._unread, self._confirmed_at, self._reached = "", {}, 0

    def has_moved_since(self, moment):
        *lines, self._unread = (self._unread + self._trace.read()).split("\n")
        for milliseconds, event, number in map(str.split, lines):
            if event == "confirmed":
                self._confirmed_at[number] = int(milliseconds) / 1000
            elif event == "received":
                self._reached = max(self._reached, self._confirmed_at.get(number, 0))
        return self._reached > moment or time.time() > self._ends  # Then its report decides.

    def stop_sending(self):
        self._report = self._ledger.report()

    def close(self):
        report = self._report
        if report["lost"] or report["duplicates_unflagged"] or not report["recovered"]:
            self.faults.append(f"its ledger does not balance: {report}")
        return {
            "confirmed": report["confirmed"],
            "received": report["received"],
            "redelivered": report["duplicates_flagged"],
            "refused": report["unconfirmed"],
        }
