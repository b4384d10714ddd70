"""Threads as greenlets, which run only when the world says so."""

from collections import deque

from greenlet import getcurrent, greenlet

from batonmq.journal.disk import settle


class Thread(greenlet):
    """Does one piece of work after another, since a new greenlet costs several system calls."""

    idle = []

    def __init__(self):
        super().__init__()
        self.work = None

    @classmethod
    def doing(cls, work):
        thread = cls.idle.pop() if cls.idle else cls()
        thread.work = work
        return thread

    def run(self):
        while True:
            self.work()
            self.work = None
            self.idle.append(self)
            self.suspend()

    def resume(self):
        if self.work is not None:
            self.parent = getcurrent()
            self.switch()

    def suspend(self):
        self.parent.switch()


class Worker:
    """Stands in for `batonmq.journal.disk.Worker`."""

    def __init__(self, process, threads):
        self._process = process
        self._threads = threads
        self._jobs = deque()
        self._stopped = False

    def run(self, function):
        future = self._process.loop.create_future()
        if not self._stopped:  # A real one would never answer either.
            self._jobs.append((future, function))
            if len(self._jobs) == 1:
                thread = Thread.doing(self._work)
                self._threads[thread] = None
                self._process.soon(thread.resume)
        return future

    def stop(self):
        self._stopped = True

    def _work(self):
        while self._jobs:
            future, function = self._jobs[0]
            result = error = None
            try:
                result = function()
            except Exception as raised:
                error = raised
            self._process.loop.call_soon(settle, future, result, error)
            self._jobs.popleft()
        del self._threads[getcurrent()]
