"""The operations of a selector, as closures over a message. None is SQL's NULL and UNKNOWN."""

import math
import operator
import re
from collections.abc import Callable, Sequence
from typing import Final, TypeAlias

from batonmq.model.message import Message
from batonmq.model.values import Value

Evaluate: TypeAlias = Callable[[Message], Value]
Binary: TypeAlias = Callable[[Value, Value], Value]

HEADERS: Final[dict[str, Evaluate]] = {
    "JMSCorrelationID": lambda message: message.correlation_id,
    "JMSDeliveryMode": lambda message: "PERSISTENT" if message.persistent else "NON_PERSISTENT",
    "JMSDestination": lambda message: message.original_destination or message.destination,
    "JMSExpiration": lambda message: message.expires,
    "JMSMessageID": lambda message: message.id,
    "JMSPriority": lambda message: message.priority,
    "JMSReplyTo": lambda message: message.reply_to,
    "JMSTimestamp": lambda message: message.timestamp,
    "JMSType": lambda message: message.type,
    "JMSXGroupID": lambda message: message.group,
    "JMSXGroupSeq": lambda message: message.group_sequence,
    "JMSXUserID": lambda message: message.user or message.properties.get("JMSXUserID"),
}

ORDERINGS: Final[dict[str, Binary]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
ARITHMETIC: Final[dict[str, Binary]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,  # As in ActiveMQ, 7 / 2 is 3.5.
    "%": math.fmod,
}

LONG_LIMIT: Final = 1 << 63
_LONGEST_NUMBER: Final = 64
_INTEGER = re.compile(r"[+-]?[0-9]+")
_DECIMAL = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")


def is_number(value: Value) -> bool:
    return isinstance(value, (int, float)) and not isinstance(value, bool)


def from_text(value: Value) -> Value:
    """The number or truth value that a STOMP header spells, or else the value itself."""
    if not isinstance(value, str) or len(value) > _LONGEST_NUMBER:
        return value
    if _INTEGER.fullmatch(value):
        return int(value)
    if _DECIMAL.fullmatch(value):
        return float(value)
    return {"true": True, "false": False}.get(value.lower(), value)


def lookup(name: str) -> Evaluate:
    return HEADERS.get(name) or (lambda message: message.properties.get(name))


def property_or(name: str, otherwise: Evaluate) -> Evaluate:
    def evaluate(message: Message) -> Value:
        value = message.properties.get(name)
        return otherwise(message) if value is None else value

    return evaluate


def unless_null(function: Callable[[Value], Value], operand: Evaluate) -> Evaluate:
    def evaluate(message: Message) -> Value:
        value = operand(message)
        return None if value is None else function(value)

    return evaluate


def connective(operands: Sequence[Evaluate], *, decided_by: bool) -> Evaluate:
    """OR is decided by one true operand, and AND by one false one."""

    def evaluate(message: Message) -> Value:
        result: bool | None = not decided_by
        for operand in operands:
            value = operand(message)
            if value is decided_by:
                return decided_by
            if value is None:
                result = None
        return result

    return evaluate


def comparison(test: Binary, left: Evaluate, right: Evaluate, numeric_strings: bool) -> Evaluate:
    """Values of unlike types are not equal, and neither is the greater."""

    def evaluate(message: Message) -> Value:
        a, b = left(message), right(message)
        if a is None or b is None:
            return None
        if isinstance(a, str) and isinstance(b, str):
            return test(a, b)
        if numeric_strings:
            a, b = from_text(a), from_text(b)
        if is_number(a) and is_number(b) or isinstance(a, bool) and isinstance(b, bool):
            return test(a, b)
        return False

    return evaluate


def membership(operand: Evaluate, choices: Sequence[Value], numeric_strings: bool) -> Evaluate:
    texts = frozenset(choice for choice in choices if isinstance(choice, str))
    numbers = frozenset(choice for choice in choices if is_number(choice))

    def contains(value: Value) -> bool | None:
        if isinstance(value, str) and value in texts:
            return True
        number = from_text(value) if numeric_strings else value
        if numbers and is_number(number):
            return number in numbers
        return False if isinstance(value, str) else None

    return unless_null(contains, operand)


def calculation(steps: Sequence[tuple[Binary, Evaluate]], numeric_strings: bool) -> Evaluate:
    """Apply each step in turn, starting from 0."""

    def evaluate(message: Message) -> Value:
        total: Value = 0
        for function, operand in steps:
            value = from_text(operand(message)) if numeric_strings else operand(message)
            if not is_number(value):
                return None
            try:
                total = function(total, value)
            except (ArithmeticError, ValueError):
                return None
            if isinstance(total, int):  # Wrap as Java does, so that no product grows for ever.
                total = (total + LONG_LIMIT) % (2 * LONG_LIMIT) - LONG_LIMIT
        return total

    return evaluate
