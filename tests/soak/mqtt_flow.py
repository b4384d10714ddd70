"""Paho at QoS 2 in persistent sessions, so that any repeat at all is a fault."""

import itertools
import time
from contextlib import suppress

import paho.mqtt.client as paho

from tests.soak.cluster import PORT
from tests.soak.flows import Flow, body_of

TOPIC, PROBE = "plant/readings", b"probe"
WINDOW = 10


class MqttFlow(Flow):
    def __init__(self, name, rate, source, target):
        super().__init__(name, rate)
        self._in_flight = {}  # Numbers, by packet id.
        self._subscribed = self._probe_arrived = False
        self._due = 0
        self._sender = self._spawn(self._send, source)
        self._receivers.append(self._spawn(self._receive, target))

    def _turns(self, client, pair, wanted):
        """Paho knows one address, so try each in turn. Yields while there is a connection."""
        client.connect_timeout = 2
        for member in itertools.cycle(pair.members):
            with suppress(OSError):
                client.connect(member.host.address, PORT, keepalive=4)
                while wanted() and client.loop(self._pause) == paho.MQTT_ERR_SUCCESS:
                    if client.is_connected():
                        yield
            if not wanted():
                client.disconnect()
                return
            time.sleep(0.2)

    def _send(self, pair):
        def on_publish(_client, _data, packet_id, *_):
            if number := self._in_flight.pop(packet_id, None):
                self._confirmed.add(number)

        client = paho.Client(paho.CallbackAPIVersion.VERSION2, "sensor", clean_session=False)
        client.on_publish = on_publish
        for _ in self._turns(client, pair, lambda: self._sending or self._in_flight):
            if not self._sending or len(self._in_flight) >= WINDOW or time.time() < self._due:
                continue
            self._due = time.time() + self._pause
            if self._probe_arrived:
                number = self._next_number()
                self._in_flight[client.publish(TOPIC, body_of(number), qos=2).mid] = number
            else:  # Nothing is kept for a subscription until the news of it has crossed.
                client.publish(TOPIC, PROBE)

    def _receive(self, pair):
        def on_connect(client, _data, flags, reason, _properties):
            if not self._subscribed:
                client.subscribe(TOPIC, qos=2)
            elif not reason.is_failure and not flags.session_present:
                self.faults.append("the subscriber's session was forgotten")

        def on_message(_client, _data, message):
            if message.payload == PROBE:
                self._probe_arrived = True
            else:
                self._enter(message.payload, identity=object(), flagged=False)

        client = paho.Client(paho.CallbackAPIVersion.VERSION2, "display", clean_session=False)
        client.on_connect, client.on_message = on_connect, on_message
        client.on_subscribe = lambda *_: setattr(self, "_subscribed", True)
        for _ in self._turns(client, pair, lambda: self._receiving):
            pass
