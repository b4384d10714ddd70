"""Returns freed memory to the system, so that a drained backlog leaves the process small."""

import asyncio
import ctypes
from typing import Final

PERIOD: Final = 2.0


async def return_freed_memory() -> None:
    """By itself glibc shrinks only the top of its heap, and a queue frees from the bottom."""
    trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
    while trim is not None:
        await asyncio.sleep(PERIOD)
        trim(ctypes.c_size_t(0))
