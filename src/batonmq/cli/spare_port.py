"""An admin port for a broker whose XML file gives it the same one as a neighbour's."""

import errno
import socket
from typing import Final

from batonmq.model.uri import Uri, parse_address

MAX_TRIED: Final = 100

_claims: list[socket.socket] = []


def spare_address(wanted: str) -> str:
    """`wanted`, or the next port up that is free. ActiveMQ's standbys open no console, so the
    files of a pair on one host often name the same port."""
    uri = parse_address(wanted)
    for port in range(uri.port, min(uri.port + MAX_TRIED, 65536)):
        if _claim(uri.host, port):
            return Uri("", uri.host, port).address
    return wanted


def _claim(host: str, port: int) -> bool:
    """The port is opened a little later, so a name in Linux's abstract namespace holds it."""
    claim = socket.socket(socket.AF_UNIX)
    try:
        with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            claim.bind(f"\0batonmq admin port {port}")
            probe.bind((host, port))
    except OSError as error:
        claim.close()
        return error.errno != errno.EADDRINUSE  # Any other fault is reported when it is opened.
    _claims.append(claim)
    return True
