"""The STOMP clients of the mix, which keep `Books`."""

import asyncio
import itertools

from tests.sim import clients
from tests.sim.ledger import Broken

TICKET = {"transaction": "t"}


class Batcher(clients.Producer):
    """Sends in transactions, and abandons some that nobody may ever see."""

    async def _pipeline(self, link):
        if self.random.random() < 0.3:
            link.tell("BEGIN", TICKET)
            link.tell("SEND", *self._frame("abandoned", TICKET))
            await link.answer(link.ask("ABORT", TICKET))
            self.ledger.counts["transactions rolled back"] += 1
        await self._commit(link)
        self.ledger.counts["transactions committed"] += 1


class Scheduler(clients.Producer):
    """Each message comes after a delay, and some come twice: as LABEL#0 and LABEL#1."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self._plans = {}

    def _new_burst(self):
        self._burst = list(itertools.islice(self._labels, self.random.randint(1, 2)))
        for label in self._burst:
            delay, repeat = self.random.randrange(100, 900), self.random.randrange(2)
            due = self.group.world.now + delay / 1000 - 2 * self.group.clock_skew - 0.002
            self._plans[label] = {
                "AMQ_SCHEDULED_DELAY": str(delay),
                "AMQ_SCHEDULED_PERIOD": "200",
                "AMQ_SCHEDULED_REPEAT": str(repeat),
                "not-before": str(due),
            }
        self.ledger.sent.update(self._firings(self._burst))
        return self._burst

    def _frame(self, label, headers):
        return super()._frame(label, headers | self._plans[label])

    def _confirm(self, labels):
        self.ledger.confirmed.update(self._firings(labels))

    def _firings(self, labels):
        return [
            (self._destination, f"{label}#{number}")
            for label in labels
            for number in range(1 + int(self._plans[label]["AMQ_SCHEDULED_REPEAT"]))
        ]


class Consumer(clients.Consumer):
    """With `roams`, it leaves its group now and then for one of those, dropping what it holds."""

    def __init__(self, *arguments, firings=None, roams=(), **options):
        super().__init__(*arguments, **options)
        self.roams = roams
        self._firings = firings  # The ids seen of each scheduled message, by all consumers.

    async def _run(self):
        while self.roams:
            self.group = self.random.choice(self.roams)
            try:
                async with asyncio.timeout(self.random.uniform(0.3, 2)):
                    await super()._run()
            except TimeoutError:
                continue
        await super()._run()

    async def settle(self, link, messages):
        self.ledger.finished.update((self.mailbox, headers["label"]) for headers, _ in messages)
        return await super().settle(link, messages)

    def _note(self, headers, body):
        count, broker_id = int(headers.get("JMSXDeliveryCount", 1)), headers["message-id"]
        if "not-before" in headers:
            self._note_firing(headers, broker_id)
        elif self.mailbox == self.name:
            self.ledger.counts["messages for durable subscribers"] += count == 1
        if (count > 1) != ("redelivered" in headers):
            raise Broken(f"delivery {count} of {headers['label']} has the wrong redelivered flag")
        self.ledger.receive((self.mailbox, headers["label"]), broker_id, count, body)
        return headers, body, count

    def _note_firing(self, headers, broker_id):
        if self.group.world.now < float(headers["not-before"]):
            raise Broken(f"{headers['label']} came before it was due")
        ids = self._firings.setdefault(headers["label"], [])
        if broker_id not in ids:
            ids.append(broker_id)
            self.ledger.counts["schedules fired"] += 1
        headers["label"] += f"#{ids.index(broker_id)}"


class Mover(Consumer):
    """Moves messages between queues. It has no duplicate ids: only atomicity keeps the count."""

    def __init__(self, group, name, source, target):
        super().__init__(group, name, source)
        self._target = target

    async def settle(self, link, messages):
        self.ledger.finished.update((self.mailbox, headers["label"]) for headers, _ in messages)
        await clients.Mover.settle(self, link, messages)
        self.ledger.counts["messages moved in transactions"] += len(messages)
        return True
