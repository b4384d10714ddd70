"""Messages that `batonmq migrate` brings from a queue of another broker."""

from batonmq.core.identities import digest_of
from batonmq.core.records import Identity
from batonmq.core.schedule import is_scheduled
from batonmq.model.message import Message
from batonmq.protocols.openwire.names import MAX_ID_LENGTH
from batonmq.wire.openwire.commands import JmsMessage


def settle_in(message: Message, sent: JmsMessage) -> Identity:
    """Make `message` what it was at its source, and return what tells a repeat of this move.

    Its id alone will not do: a composite or a virtual topic puts one id into several queues,
    and one id can enter a queue twice, as a dead letter or by being moved away and back. Nor
    will `_AMQ_DUPL_ID`: it would stay on the message, and an application that put the message
    back into its queue would see it dropped as a resend.
    """
    stay = message.id, message.original_destination, sent.broker_in_time, sent.arrival
    if text := sent.message_id.text:  # The id that an AMQP sender chose.
        message.id = text[:MAX_ID_LENGTH]
    if is_scheduled(message):  # It lay in a queue, so it is due, and it is one message.
        message.properties = {
            name: value
            for name, value in message.properties.items()
            if not name.startswith("AMQ_SCHEDULED_")
        }
    return digest_of(f"moved to {message.destination}", stay)
