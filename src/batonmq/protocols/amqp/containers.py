"""A container id is the client id, though AMQP lets one container hold many connections."""

from collections import Counter

from batonmq.core.access import User
from batonmq.core.broker import Broker
from batonmq.core.session import Client, Session
from batonmq.model.errors import InvalidClientId, quoted


class Containers:
    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._sharers: Counter[str] = Counter()  # Connections that did not ask to be the only one.
        self._users: dict[str, str | None] = {}

    def connect(self, client: Client, user: User, container_id: str, *, sole: bool) -> Session:
        if not container_id:
            return self._broker.connect(client, user)
        if container_id not in self._sharers:
            session = self._broker.connect(client, user, container_id)
            if sole:
                return session
            self._users[container_id] = user.name
        elif sole:
            raise InvalidClientId(
                f"client id {quoted(container_id)} is already connected; give each client its own"
            )
        else:
            session = self._broker.connect(client, user)
            if user.name != self._users[container_id]:
                return session  # Another user gets no hold on the first one's subscriptions.
            session.client_id = container_id
        self._sharers[container_id] += 1
        return session

    def disconnected(self, session: Session) -> None:
        container_id = session.client_id
        if container_id is not None and container_id in self._sharers:
            self._sharers[container_id] -= 1
            if not self._sharers[container_id]:
                del self._sharers[container_id], self._users[container_id]
