"""Running several activities until one of them ends."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


async def first_of(*activities: Coroutine[Any, Any, T]) -> T:
    """The result or error of whichever ends first. The others are cancelled and awaited."""
    tasks = [asyncio.create_task(activity) for activity in activities]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        ended = [task for task in tasks if task.done()]
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    return next((task for task in ended if task.exception()), ended[0]).result()
