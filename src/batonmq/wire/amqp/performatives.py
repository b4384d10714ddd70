"""The composite types of the transport, messaging, transaction and SASL layers.

None stands for a field left out, whose meaning is the specification's default.
"""

from typing import Any, Final

from batonmq.wire.amqp.composite import (
    Composite,
    described,
    mapping,
    symbol,
    symbols,
    ubyte,
    uint,
    ushort,
)

SENDER: Final = False  # Roles.
RECEIVER: Final = True

SEND_SETTLED: Final = 1  # The sender settle mode in which nothing is acknowledged.
SETTLE_FIRST: Final = 0  # The receiver settle mode in which an outcome is final.

SASL_OK: Final = 0
SASL_WRONG_LOGIN: Final = 1


@described(0x1D, "error")
class Error(Composite):
    condition: symbol
    description: str | None = None
    info: mapping | None = None


@described(0x23, "received")
class Received(Composite):
    section_number: uint
    section_offset: Any = None


@described(0x24, "accepted")
class Accepted(Composite):
    pass


@described(0x25, "rejected", nests=True)
class Rejected(Composite):
    error: Error | None = None


@described(0x26, "released")
class Released(Composite):
    pass


@described(0x27, "modified")
class Modified(Composite):
    delivery_failed: bool | None = None
    undeliverable_here: bool | None = None
    message_annotations: mapping | None = None


@described(0x28, "source", nests=True)
class Source(Composite):
    address: str | None = None
    durable: uint | None = None
    expiry_policy: symbol | None = None
    timeout: uint | None = None
    dynamic: bool | None = None
    dynamic_node_properties: mapping | None = None
    distribution_mode: symbol | None = None
    filter: mapping | None = None
    default_outcome: Any = None
    outcomes: symbols | None = None
    capabilities: symbols | None = None


@described(0x29, "target")
class Target(Composite):
    address: str | None = None
    durable: uint | None = None
    expiry_policy: symbol | None = None
    timeout: uint | None = None
    dynamic: bool | None = None
    dynamic_node_properties: mapping | None = None
    capabilities: symbols | None = None


@described(0x30, "coordinator")
class Coordinator(Composite):
    capabilities: symbols | None = None


@described(0x31, "declare")
class Declare(Composite):
    global_id: Any = None


@described(0x32, "discharge")
class Discharge(Composite):
    txn_id: bytes
    fail: bool | None = None


@described(0x33, "declared")
class Declared(Composite):
    txn_id: bytes


@described(0x34, "transactional-state", nests=True)
class TransactionalState(Composite):
    txn_id: bytes
    outcome: Any = None


@described(0x10, "open")
class Open(Composite):
    container_id: str
    hostname: str | None = None
    max_frame_size: uint | None = None
    channel_max: ushort | None = None
    idle_time_out: uint | None = None
    outgoing_locales: symbols | None = None
    incoming_locales: symbols | None = None
    offered_capabilities: symbols | None = None
    desired_capabilities: symbols | None = None
    properties: mapping | None = None


@described(0x11, "begin")
class Begin(Composite):
    remote_channel: ushort | None
    next_outgoing_id: uint
    incoming_window: uint
    outgoing_window: uint
    handle_max: uint | None = None
    offered_capabilities: symbols | None = None
    desired_capabilities: symbols | None = None
    properties: mapping | None = None


@described(0x12, "attach", nests=True)
class Attach(Composite):
    name: str
    handle: uint
    role: bool
    snd_settle_mode: ubyte | None = None
    rcv_settle_mode: ubyte | None = None
    source: Source | None = None
    target: Any = None  # A Target or a Coordinator.
    unsettled: mapping | None = None
    incomplete_unsettled: bool | None = None
    initial_delivery_count: uint | None = None
    max_message_size: Any = None  # A ULong, which is wider than msgspec can check.
    offered_capabilities: symbols | None = None
    desired_capabilities: symbols | None = None
    properties: mapping | None = None


@described(0x13, "flow")
class Flow(Composite):
    next_incoming_id: uint | None
    incoming_window: uint
    next_outgoing_id: uint
    outgoing_window: uint
    handle: uint | None = None
    delivery_count: uint | None = None
    link_credit: uint | None = None
    available: uint | None = None
    drain: bool | None = None
    echo: bool | None = None
    properties: mapping | None = None


@described(0x14, "transfer", nests=True)
class Transfer(Composite):
    handle: uint
    delivery_id: uint | None = None
    delivery_tag: bytes | None = None
    message_format: uint | None = None
    settled: bool | None = None
    more: bool | None = None
    rcv_settle_mode: ubyte | None = None
    state: Any = None
    resume: bool | None = None
    aborted: bool | None = None
    batchable: bool | None = None


@described(0x15, "disposition", nests=True)
class Disposition(Composite):
    role: bool
    first: uint
    last: uint | None = None
    settled: bool | None = None
    state: Any = None
    batchable: bool | None = None


@described(0x16, "detach", nests=True)
class Detach(Composite):
    handle: uint
    closed: bool | None = None
    error: Error | None = None


@described(0x17, "end", nests=True)
class End(Composite):
    error: Error | None = None


@described(0x18, "close", nests=True)
class Close(Composite):
    error: Error | None = None


@described(0x40, "sasl-mechanisms")
class SaslMechanisms(Composite):
    mechanisms: symbols


@described(0x41, "sasl-init")
class SaslInit(Composite):
    mechanism: symbol
    initial_response: bytes | None = None
    hostname: str | None = None


@described(0x42, "sasl-challenge")
class SaslChallenge(Composite):
    challenge: bytes


@described(0x43, "sasl-response")
class SaslResponse(Composite):
    response: bytes


@described(0x44, "sasl-outcome")
class SaslOutcome(Composite):
    code: ubyte
    additional_data: bytes | None = None
