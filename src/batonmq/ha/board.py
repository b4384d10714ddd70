"""This broker's role as others see it, with one log line for each change."""

import logging
from enum import StrEnum

from batonmq.ha.locker import Holder

log = logging.getLogger("batonmq.ha")


class Role(StrEnum):
    STARTING = "starting"
    STANDBY = "standby"
    MASTER = "master"


class RoleBoard:
    def __init__(self, name: str) -> None:
        self._name = name
        self.role = Role.STARTING
        self.reason = "opening the store"
        self.epoch = 0
        self.lag: int | None = None
        self.ready = False
        self.master: Holder | None = None  # Another broker, known to hold the lock.
        self._last_trouble: str | None = None

    def lead(self, epoch: int, reason: str) -> None:
        self.role, self.reason, self.epoch = Role.MASTER, reason, epoch
        self.lag, self.ready, self.master, self._last_trouble = 0, True, None, None
        log.info("%s is now master (epoch %d): %s", self._name, epoch, reason)

    def step_down(self, reason: str, *, stopping: bool) -> None:
        if stopping:
            log.info("%s gives up the master role: %s", self._name, reason)
        else:
            log.info("%s is now standby: %s", self._name, reason)
        self.role, self.reason, self.lag, self.ready = Role.STANDBY, reason, None, False

    def stand_by(self, reason: str, *, ready: bool, master: Holder | None, troubled: bool) -> None:
        if self.role is Role.STARTING:
            log.info("%s is now standby: %s", self._name, reason)
        elif troubled:
            self._report(reason)
        elif self._last_trouble is not None:
            log.info("%s is standing by again: %s", self._name, reason)
            self._last_trouble = None
        self.role, self.reason, self.ready, self.master = Role.STANDBY, reason, ready, master

    def wait(self, reason: str, *, troubled: bool = False) -> None:
        """It could not take over now."""
        self.reason, self.ready, self.master = reason, False, None
        if troubled:
            self._report(reason)

    def _report(self, trouble: str) -> None:
        if trouble != self._last_trouble:
            self._last_trouble = trouble
            log.warning("%s is waiting: %s", self._name, trouble)
