"""AMQP's part in tests/system/test_matrix.py. It names types as Java does."""

import json

import proton
from harness import main
from messaging import connect, fill, take
from proton.reactor import DurableSubscription

TYPED = {
    "flag": True,
    "byte": proton.byte(-8),
    "short": proton.short(300),
    "int": proton.int32(70000),
    "long": 1 << 40,
    "float": proton.float32(0.5),
    "double": -2.25,
    "text": "é🙂",
}
TYPE_NAMES = {
    bool: "Boolean",
    proton.byte: "Byte",
    proton.short: "Short",
    proton.int32: "Integer",
    int: "Long",
    proton.float32: "Float",
    float: "Double",
    str: "String",
}


def typed(value):
    if isinstance(value, dict):
        return {name: typed(item) for name, item in value.items()}
    if isinstance(value, bytes | memoryview):
        return ["bytes", value.hex()]
    return [TYPE_NAMES[type(value)], value if isinstance(value, str) else json.dumps(value)]


def case_send(url):
    fields = {"durable": True, "properties": TYPED, "correlation_id": "order-7", "inferred": True}
    bodies = "héllo 🙂 世界", b"\0\xff\x80\n", TYPED
    messages = [proton.Message(body, address="topic://matrix.amqp", **fields) for body in bodies]
    fill(connect(url), "topic://matrix.amqp", *messages)


def case_receive(url, count):
    connection = connect(url, "amqp")
    durable = {"name": "all", "options": DurableSubscription()}
    for message in take(connection.create_receiver("topic://matrix.*", **durable), int(count)):
        parts = typed(message.body), typed(message.properties), message.correlation_id
        print(json.dumps([message.address, *parts]))
    connection.close()


if __name__ == "__main__":
    main(globals())
