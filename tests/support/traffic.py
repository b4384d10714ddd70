"""Steady traffic through a group, in the background, with every message accounted for."""

import asyncio
import threading

from batonmq.client.ledger import Load, Pace
from tests.support.brokers import PATIENCE, wait_until


class Traffic:
    """Leaving the `with` drains the queue, and fails if anything was lost or doubled."""

    def __init__(self, url, **pace):
        self._load = Load(url, pace=Pace(**pace))
        self._error = None
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._started = threading.Event()

    def __enter__(self):
        self._thread.start()
        self._started.wait()
        self.wait_for_more()
        return self

    def _run(self):
        async def run():
            self._task = asyncio.current_task()
            self._started.set()
            await self._load.run()

        try:
            asyncio.run(run())
        except BaseException as error:
            self._error = error

    def wait_for_more(self, count=200):
        confirmed = self._load.books.confirmed
        wanted = len(confirmed) + count
        wait_until(lambda: self._error or len(confirmed) >= wanted, "more confirmed sends")
        if self._error:
            raise self._error

    def __exit__(self, kind, *_):
        self._load.finish()
        self._thread.join(0 if kind else PATIENCE)
        if self._thread.is_alive():
            self._task.get_loop().call_soon_threadsafe(self._task.cancel)
            self._thread.join()
        if kind is None:
            books = self._load.books
            assert self._error is None, f"the traffic did not end well: {self._error!r}"
            assert books.balanced, (books.lost, books)
