"""Masters announce their listeners by multicast, and `multicast://` bridges listen for them.

Anyone on the network can announce, so an announcement is only an address to try.
"""

import asyncio
import ipaddress
import logging
import socket
import struct
from collections.abc import Awaitable, Callable
from contextlib import closing
from typing import Final, NoReturn

import msgspec
from msgspec import Struct

from batonmq.config.networks import Multicast
from batonmq.model.errors import BatonError
from batonmq.model.uri import Uri, parse_uri

log = logging.getLogger(__name__)

ANNOUNCE_SECONDS: Final = 0.5
_RETRY_SECONDS: Final = 1.0
_MAX_DATAGRAM: Final = 2048
_VERSION: Final = 1


class _Announcement(Struct):
    batonmq: int
    group: str
    host: str  # Empty for wherever the datagram came from.
    port: int
    tls: bool


async def announce(multicast: Multicast, listener: Uri, *, tls: bool) -> NoReturn:
    host = "" if listener.host in ("0.0.0.0", "::") else listener.host
    datagram = msgspec.json.encode(
        _Announcement(_VERSION, multicast.group, host, listener.port, tls)
    )

    async def send() -> NoReturn:
        with closing(_socket()) as sender:
            sender.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_TTL, multicast.time_to_live)
            sender.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_IF, _membership(multicast))
            while True:
                sender.sendto(datagram, (multicast.address, multicast.port))
                await asyncio.sleep(ANNOUNCE_SECONDS)

    await _keep_trying(send, f"announce on {multicast}")


async def discover(multicast: Multicast, heard: Callable[[Uri], None]) -> NoReturn:
    loop = asyncio.get_running_loop()

    def read(receiver: socket.socket) -> None:
        try:
            datagram, (source, _) = receiver.recvfrom(_MAX_DATAGRAM)
            found = msgspec.json.decode(datagram, type=_Announcement)
            host = found.host or source
            host = f"[{host}]" if ":" in host else host
            uri = parse_uri(f"{'ssl' if found.tls else 'tcp'}://{host}:{found.port}")
        except (OSError, ValueError, BatonError):
            return  # ActiveMQ and others may share the address.
        if found.batonmq == _VERSION and found.group == multicast.group:
            heard(Uri(uri.scheme, uri.host, uri.port))

    async def listen() -> NoReturn:
        with closing(_socket()) as receiver:
            receiver.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            receiver.bind((multicast.address, multicast.port))
            receiver.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, _membership(multicast))
            loop.add_reader(receiver, read, receiver)
            try:
                await loop.create_future()
                raise AssertionError("listening ends only by being cancelled")
            finally:
                loop.remove_reader(receiver)

    await _keep_trying(listen, f"listen on {multicast}")


async def _keep_trying(work: Callable[[], Awaitable[NoReturn]], what: str) -> NoReturn:
    reported = None
    while True:
        try:
            await work()
        except OSError as error:
            if str(error) != reported:
                reported = str(error)
                log.warning("cannot %s (%s); check its networkInterface", what, error)
        await asyncio.sleep(_RETRY_SECONDS)


def _socket() -> socket.socket:
    made = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    made.setblocking(False)
    return made


def _membership(multicast: Multicast) -> bytes:
    """A `struct ip_mreqn`. The interface is given by name or by address, or left to routing."""
    address, index = bytes(4), 0
    if multicast.interface is not None:
        try:
            address = ipaddress.IPv4Address(multicast.interface).packed
        except ValueError:
            index = socket.if_nametoindex(multicast.interface)
    return struct.pack("4s4si", socket.inet_aton(multicast.address), address, index)
