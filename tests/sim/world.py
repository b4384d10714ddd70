"""Virtual time, and processes that can be frozen and killed. One seed decides all that happens."""

import asyncio
import heapq
import itertools
import logging
import random
from asyncio import events
from collections import deque
from functools import partial

from xxhash import xxh3_64

from tests.sim.network import Network

MAX_STEPS_WITHOUT_TIME = 200_000
CALLBACKS_AT_ONCE = 20
START_OF_TIME = 1_800_000_000  # What the wall clock shows at first, in seconds since 1970.


class World:
    def __init__(self, seed, *, verbose=False, hurried=False):
        """If `hurried`, callbacks run in bursts and most reads of a disk take no time."""
        self.seed = seed
        self.hurried = hurried
        self.random = random.Random(seed)
        self.now = 0.0
        self.verbose = verbose
        self.story = []
        self.processes = []
        self.network = Network(self)
        self.running = None  # The process whose step this is.
        self._events = []
        self._order = itertools.count()
        self._trace = xxh3_64()
        self._failure = None

    def __enter__(self):
        """The brokers' log lines become part of the story."""
        log = logging.getLogger("batonmq")
        self._log_settings = log.handlers, log.level, log.propagate
        log.handlers, log.propagate = [_Teller(self)], False
        log.setLevel(logging.INFO)
        return self

    def __exit__(self, kind, error, traceback):
        if error is not None:
            error.add_note("\n".join([f"Seed {self.seed}. The last events:", *self.story[-40:]]))
        self.verbose = False
        for process in self.processes:
            process.kill()
        log = logging.getLogger("batonmq")
        log.handlers, level, log.propagate = self._log_settings
        log.setLevel(level)

    def spawn(self, name):
        self.processes.append(Process(self, name))
        return self.processes[-1]

    def at(self, when, action, process=None):
        """An action of a process waits while that is frozen, and is dropped if it is dead."""
        when = when if when > self.now else self.now
        heapq.heappush(self._events, (when, next(self._order), process, action))

    def after(self, delay, action, process=None):
        self.at(self.now + delay, action, process)

    def tell(self, text):
        line = f"{self.now:10.6f} {text}"
        self.story.append(line)
        self.trace(line)
        if self.verbose:
            print(line)

    def trace(self, fact):
        self._trace.update(fact.encode())

    @property
    def fingerprint(self):
        """The same for two runs only if all that was traced was the same."""
        return self._trace.hexdigest()

    def fail(self, error):
        self._failure = self._failure or error

    def run(self, seconds, until=None):
        """Returns whether `until()` came true in time."""
        deadline, steps = self.now + seconds, 0
        while not (until and until()):
            if not self._events or self._events[0][0] > deadline:
                self.now = deadline
                return False
            when, _, process, action = heapq.heappop(self._events)
            if type(action) is asyncio.TimerHandle:
                if action.cancelled():
                    continue
                action = partial(_fire, action)
            steps = steps + 1 if when == self.now else 0
            assert steps < MAX_STEPS_WITHOUT_TIME, f"{process} spins without waiting"
            self.now = when
            if process is None:
                action()
            else:
                process.step(action)
            if self._failure:
                failure, self._failure = self._failure, None
                raise failure
        return True

    def wait_until(self, condition, what, seconds=60):
        assert self.run(seconds, condition), f"waited {seconds}s in vain for {what}"


def _fire(timer):
    if not timer.cancelled():  # It may have waited for a thaw.
        timer._run()


class _Teller(logging.Handler):
    def __init__(self, world):
        super().__init__()
        self._world = world

    def emit(self, record):
        process = self._world.running
        if process is None or process.alive:
            self._world.tell(f"log of {process}: {record.getMessage()}")
            if record.exc_info:
                self._world.fail(record.exc_info[1])


class Process:
    """An event loop, and whatever else registers in `on_death`."""

    def __init__(self, world, name):
        self.world = world
        self.name = name
        self.loop = Loop(self)
        self.alive = True
        self.frozen = False
        self.clock_error = 0.0
        self.on_death = []
        self._held_back = []

    def __repr__(self):
        return self.name

    def wall_clock(self):
        return START_OF_TIME + self.world.now + self.clock_error

    def start(self, coroutine):
        """Run a task whose failure fails the simulation."""
        task = self.loop.create_task(coroutine)
        task.add_done_callback(self._check)
        return task

    def complete(self, coroutine, seconds=600):
        """Run the world until `coroutine` ends, and return or raise what it does."""
        task = self.loop.create_task(coroutine)
        self.world.wait_until(task.done, coroutine.__qualname__, seconds)
        return task.result()

    def soon(self, action):
        self.world.at(0, action, self)

    def step(self, action):
        if self.frozen:
            self._held_back.append(action)
        elif self.alive:
            self._run(action)

    def freeze(self):
        if self.alive and not self.frozen:
            self.world.tell(f"{self} is frozen")
            self.frozen = True

    def thaw(self):
        if self.frozen:
            self.world.tell(f"{self} thaws")
            self.frozen = False
            held_back, self._held_back = self._held_back, []
            for action in held_back:
                self.soon(action)

    def kill(self):
        if self.alive:
            self.world.tell(f"{self} is killed")
            self.alive = self.frozen = False
            for action in self.on_death:
                self._run(action)
            self._run(self.loop.unwind)

    def _run(self, action):
        outer, self.world.running = self.world.running, self
        events._set_running_loop(self.loop)
        try:
            action()
        finally:
            self.world.running = outer
            events._set_running_loop(outer and outer.loop)

    def _check(self, task):
        if not task.cancelled() and task.exception() and self.alive:
            self.world.fail(task.exception())


class Loop(asyncio.AbstractEventLoop):
    """Has no real sockets and no executor, so code that reaches for the real world fails."""

    def __init__(self, process):
        self._process = process
        self._world = process.world
        self._tasks = {}
        self._ready = deque()
        self._is_due = False

    def time(self):
        return self._world.now

    def call_soon(self, callback, *args, context=None):
        handle = asyncio.Handle(callback, args, self, context)
        self._ready.append(handle)
        if not self._world.hurried:
            self._process.soon(self._run_next)
        elif not self._is_due:
            self._is_due = True
            self._process.soon(self._run_ready)
        return handle

    call_soon_threadsafe = call_soon

    def call_later(self, delay, callback, *args, context=None):
        return self.call_at(self.time() + delay, callback, *args, context=context)

    def call_at(self, when, callback, *args, context=None):
        handle = asyncio.TimerHandle(when, callback, args, self, context)
        # A real timer is never early, and always a little late.
        self._world.at(when + 1e-6, handle, self._process)
        return handle

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, coroutine, *, name=None, context=None):
        task = asyncio.Task(coroutine, loop=self, name=name, context=context)
        self._tasks[task] = None
        task.add_done_callback(self._tasks.pop)
        return task

    async def create_server(self, factory, host, port, **_):
        return self._world.network.listen(self._process, factory, (host, port))

    async def create_connection(self, factory, host, port, **_):
        return await self._world.network.connect(self._process, factory, (host, port))

    def unwind(self):
        """End a dead process's tasks now, cut off from the world, and not when they are freed."""
        for _ in range(100):
            for task in list(self._tasks):
                task.cancel()
            for _ in range(len(self._ready)):
                self._run_next()
            if not self._tasks:
                return

    def call_exception_handler(self, context):
        # What a future says as it is freed depends on the collector, and not on the seed.
        if self._process.alive and "handle" in context:
            self._world.fail(context.get("exception") or AssertionError(context["message"]))

    def get_debug(self):
        return False

    def is_running(self):
        return True

    def is_closed(self):
        return False

    def _timer_handle_cancelled(self, handle):
        pass

    def _run_ready(self):
        for _ in range(CALLBACKS_AT_ONCE):
            if not self._ready:
                self._is_due = False
                return
            self._run_next()
        self._process.soon(self._run_ready)

    def _run_next(self):
        handle = self._ready.popleft()
        if not handle.cancelled():
            handle._run()
