"""OpenWire's commands, as data. A field that may not be None is refused if it arrives null."""

# msgspec inherits `frozen`, which mypy does not know.
# mypy: disable-error-code="misc"

from enum import IntEnum
from typing import Annotated, Final

from batonmq.wire.openwire.fields import (
    Array,
    Boolean,
    Bytes,
    Cached,
    Failure,
    Int8,
    Int32,
    Int64,
    Magic,
    Nested,
    Since,
    String,
    Structure,
)

MAGIC: Final = b"ActiveMQ"
OLDEST_VERSION: Final = 9
NEWEST_VERSION: Final = 12


class AckType(IntEnum):
    DELIVERED = 0  # Frees prefetch, and consumes nothing.
    POISON = 1
    STANDARD = 2
    REDELIVERED = 3
    INDIVIDUAL = 4
    UNMATCHED = 5
    EXPIRED = 6


class TransactionStep(IntEnum):
    BEGIN = 0
    PREPARE = 1
    COMMIT_ONE_PHASE = 2
    COMMIT_TWO_PHASE = 3
    ROLLBACK = 4
    RECOVER = 5
    FORGET = 6
    END = 7


class DestinationChange(IntEnum):
    ADD = 0
    REMOVE = 1


class Address(Structure):
    name: String


class Queue(Address, tag=100):
    pass


class Topic(Address, tag=101):
    pass


class TempQueue(Address, tag=102):
    pass


class TempTopic(Address, tag=103):
    pass


class ConnectionId(Structure, tag=120):
    value: String


class SessionId(Structure, tag=121):
    connection: String
    value: Int64


class ConsumerId(Structure, tag=122):
    connection: String
    session: Int64
    value: Int64


# Ours alone: as a message's `target_consumer`, it says that `batonmq migrate` brings the message.
MOVED: Final = ConsumerId("batonmq:moved", 0, 0)


class ProducerId(Structure, tag=123):
    connection: String
    value: Int64
    session: Int64


class BrokerId(Structure, tag=124):
    value: String


class MessageId(Structure, tag=110):
    text: Annotated[String, Since(10)] = None
    producer: Cached[ProducerId | None] = None
    sequence: Int64 = 0
    broker_sequence: Int64 = 0


class LocalTransactionId(Structure, tag=111):
    value: Int64
    connection: Cached[ConnectionId | None]


class XaTransactionId(Structure, tag=112):
    format: Int32
    global_id: Bytes
    branch: Bytes


TransactionId = LocalTransactionId | XaTransactionId


class WireFormatInfo(Structure, tag=1):
    magic: Magic
    version: Int32
    options: Bytes


class Command(Structure):
    command_id: Int32
    response_required: Boolean


class BrokerInfo(Command, tag=2):
    broker_id: Cached[BrokerId | None] = None
    url: String = None
    peers: Array = None
    name: String = None
    slave: Boolean = False
    master: Boolean = False
    fault_tolerant: Boolean = False
    duplex: Boolean = False
    network: Boolean = False
    connection_id: Int64 = 0
    upload_url: String = None
    network_properties: String = None


class ConnectionInfo(Command, tag=3):
    connection_id: Cached[ConnectionId]
    client_id: String = None
    password: String = None
    user: String = None
    broker_path: Array = None
    master_connector: Boolean = False
    manageable: Boolean = False
    client_master: Boolean = False
    fault_tolerant: Boolean = False
    reconnecting: Boolean = False
    client_ip: String = None


class SessionInfo(Command, tag=4):
    session_id: Cached[SessionId]


class ConsumerInfo(Command, tag=5):
    consumer_id: Cached[ConsumerId]
    browser: Boolean = False
    destination: Cached[Address | None] = None
    prefetch: Int32 = 0
    pending_limit: Int32 = 0
    dispatch_async: Boolean = False
    selector: String = None
    client_id: Annotated[String, Since(10)] = None
    subscription: String = None
    no_local: Boolean = False
    exclusive: Boolean = False
    retroactive: Boolean = False
    priority: Int8 = 0
    broker_path: Array = None
    predicate: Nested[Structure | None] = None
    network_subscription: Boolean = False
    optimized_ack: Boolean = False
    no_range_acks: Boolean = False
    network_path: Array = None


class ProducerInfo(Command, tag=6):
    producer_id: Cached[ProducerId]
    destination: Cached[Address | None] = None
    broker_path: Array = None
    dispatch_async: Boolean = False
    window: Int32 = 0


class TransactionInfo(Command, tag=7):
    connection_id: Cached[ConnectionId | None]
    transaction_id: Cached[TransactionId | None]
    step: Int8


class DestinationInfo(Command, tag=8):
    connection_id: Cached[ConnectionId | None]
    destination: Cached[Address]
    change: Int8
    timeout: Int64 = 0
    broker_path: Array = None


class RemoveSubscriptionInfo(Command, tag=9):
    connection_id: Cached[ConnectionId | None]
    subscription: String
    client_id: String


class KeepAliveInfo(Command, tag=10):
    pass


class ShutdownInfo(Command, tag=11):
    pass


class RemoveInfo(Command, tag=12):
    target: Cached[ConnectionId | SessionId | ConsumerId | ProducerId]
    last_delivered: Int64 = 0


class ControlCommand(Command, tag=14):
    text: String


class FlushCommand(Command, tag=15):
    pass


class ConnectionFault(Command, tag=16):
    failure: Failure
    connection_id: Nested[ConnectionId | None] = None


class ConsumerControl(Command, tag=17):
    destination: Nested[Address | None]
    close: Boolean
    consumer_id: Nested[ConsumerId]
    prefetch: Int32 = 0
    flush: Boolean = False
    start: Boolean = False
    stop: Boolean = False


class ConnectionControl(Command, tag=18):
    close: Boolean = False
    exit: Boolean = False
    fault_tolerant: Boolean = False
    resume: Boolean = False
    suspend: Boolean = False
    connected_brokers: String = None
    reconnect_to: String = None
    rebalance: Boolean = False
    token: Bytes = None


class ProducerAck(Command, tag=19):
    producer_id: Nested[ProducerId]
    size: Int32


class MessagePull(Command, tag=20):
    consumer_id: Cached[ConsumerId]
    destination: Cached[Address | None]
    timeout: Int64  # In milliseconds; -1 is now and 0 never.
    correlation_id: String = None
    message_id: Nested[MessageId | None] = None


class JmsMessage(Command, tag=23):
    producer_id: Cached[ProducerId | None]
    destination: Cached[Address]
    transaction_id: Cached[TransactionId | None]
    original_destination: Cached[Address | None]
    message_id: Nested[MessageId]
    original_transaction_id: Cached[TransactionId | None] = None
    group: String = None
    group_sequence: Int32 = 0
    correlation_id: String = None
    persistent: Boolean = False
    expires: Int64 = 0
    priority: Int8 = 4
    reply_to: Nested[Address | None] = None
    timestamp: Int64 = 0
    type: String = None
    content: Bytes = None
    properties: Bytes = None
    data: Nested[Structure | None] = None
    target_consumer: Cached[ConsumerId | None] = None
    compressed: Boolean = False
    redeliveries: Int32 = 0
    broker_path: Array = None
    arrival: Int64 = 0
    user: String = None
    bridged: Boolean = False
    droppable: Boolean = False
    cluster: Array = None
    broker_in_time: Int64 = 0
    broker_out_time: Int64 = 0
    first_of_group: Annotated[Boolean, Since(10)] = False


class BytesMessage(JmsMessage, tag=24):
    pass


class MapMessage(JmsMessage, tag=25):
    pass


class ObjectMessage(JmsMessage, tag=26):
    pass


class StreamMessage(JmsMessage, tag=27):
    pass


class TextMessage(JmsMessage, tag=28):
    pass


class BlobMessage(JmsMessage, tag=29):
    url: String = None
    mime_type: String = None
    deleted_by_broker: Boolean = False


class MessageDispatch(Command, tag=21):
    consumer_id: Cached[ConsumerId]
    destination: Cached[Address | None]
    message: Nested[JmsMessage | None] = None  # None ends a browse or a pull.
    redeliveries: Int32 = 0


class MessageAck(Command, tag=22):
    destination: Cached[Address | None]
    transaction_id: Cached[TransactionId | None]
    consumer_id: Cached[ConsumerId]
    ack_type: Int8
    first: Nested[MessageId | None]
    last: Nested[MessageId | None]
    count: Int32 = 1
    poison_cause: Failure = None


class Response(Command, tag=30):
    correlation_id: Int32


class ExceptionResponse(Response, tag=31):
    failure: Failure


class DataResponse(Response, tag=32):
    data: Nested[Structure | None]


class DataArrayResponse(Response, tag=33):
    data: Array


class IntegerResponse(Response, tag=34):
    result: Int32


def _tagged(base: type[Structure]) -> dict[int, type[Structure]]:
    tag = base.__struct_config__.tag
    found = {tag: base} if isinstance(tag, int) else {}
    for structure in base.__subclasses__():
        found |= _tagged(structure)
    return found


STRUCTURES: Final = _tagged(Structure)
# When nested in the tight encoding, these take one more flag.
SELF_CONTAINED: Final = frozenset(_tagged(JmsMessage) | _tagged(WireFormatInfo))
