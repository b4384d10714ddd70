"""A network namespace of a test's own, so that its multicast goes nowhere else."""

import ctypes
import fcntl
import os
import socket
import struct
from contextlib import contextmanager

_CLONE_NEWNET = 0x40000000
_SIOCSIFFLAGS = 0x8914
_UP_WITH_MULTICAST = 0x1 | 0x8 | 0x40 | 0x1000


@contextmanager
def own_network():
    """Inside, this thread and all that it starts see only a loopback interface of their own."""
    libc = ctypes.CDLL(None, use_errno=True)
    with open("/proc/thread-self/ns/net") as outside:
        if libc.unshare(_CLONE_NEWNET):
            cause = os.strerror(ctypes.get_errno())
            raise OSError(f"cannot make a network namespace ({cause}); run the tests as root")
        try:
            with socket.socket() as control:
                fcntl.ioctl(
                    control, _SIOCSIFFLAGS, struct.pack("16sH14x", b"lo", _UP_WITH_MULTICAST)
                )
            yield
        finally:
            assert libc.setns(outside.fileno(), _CLONE_NEWNET) == 0
