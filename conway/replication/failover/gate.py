"""The gate: no outside effect starts until its intent is on the standby."""

import threading
import time
from functools import cached_property

from conway.errors import ConwayError, Transient
from conway.journal.db import Journal
from conway.replication.failover.protocol import passes
from conway.replication.failover.state import permit
from conway.settings.home import Home
from conway.util.clock import uptime

LAPSED = "The standby has not confirmed the journal, so nothing new starts"


class Pulse:
    """Commit a pulse and wait for the standby to have it. Threads that come together share one."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._turn, self._is_sending = threading.Condition(), False
        self._rounds = 0
        self._confirmed = (0, 0, 0.0)  # the round, its epoch, and when it began

    @cached_property
    def _journal(self) -> Journal:
        return Journal(self._home)

    def send(self, epoch: int, timeout: float) -> float:
        """Returns a time before the commit of a pulse that the standby now has, and that followed this call."""
        arrived, deadline = self._rounds, uptime() + timeout

        def is_covered() -> bool:
            return self._confirmed[0] > arrived and self._confirmed[1] == epoch

        with self._turn:  # not held during a round, or those whom the last one covered would wait for the next
            self._turn.wait_for(lambda: is_covered() or not self._is_sending)
            if is_covered():
                return self._confirmed[2]
            self._is_sending = True
            self._rounds += 1
        try:
            started = self._send(epoch, deadline)
            self._confirmed = (self._rounds, epoch, started)
            return started
        finally:
            with self._turn:
                self._is_sending = False
                self._turn.notify_all()

    def _send(self, epoch: int, deadline: float) -> float:
        from conway.replication import litestream

        if (started := uptime()) >= deadline:
            raise Transient("The standby does not answer")
        # Durable, so that this machine never has less than the standby after a power cut.
        # And new, because with nothing to send Litestream acknowledges even across a dead link.
        with self._journal.write(durable=True):
            self._journal.run("UPDATE pulse SET epoch = ?1, n = n + 1 WHERE epoch <= ?1", epoch)
        litestream.sync(self._home, deadline - started)
        return started


def gate(home: Home, pulse: Pulse) -> None:
    given = permit(home)
    if given.mode == "open":
        return
    if given.mode == "closed" or uptime() >= given.until:
        raise Transient(LAPSED if given.mode == "gated" else given.why)
    try:
        started = pulse.send(given.epoch, given.lease / 2)
    except Transient:
        if permit(home).mode != "open":  # or else the standby has made its promise meanwhile
            raise Transient(LAPSED) from None
        return
    if not passes(permit(home).mode == "closed", started, given.lease, uptime()):
        raise Transient(LAPSED)


def held(home: Home) -> str | None:
    given = permit(home)
    return given.why or (LAPSED if given.mode == "gated" and uptime() >= given.until else None)


def require_active(home: Home) -> None:
    """What is written anywhere but on the active node would be dropped at the next handover."""
    started = uptime()
    while (given := permit(home)).mode == "gated" and uptime() >= given.until:
        if uptime() - started > given.lease / 3:  # time enough for a node that is just starting
            raise ConwayError("The standby cannot be reached and may be active, so nothing was changed here")
        time.sleep(0.05)
    if given.mode == "closed":
        raise ConwayError(f"{given.why}. Nothing was changed here.")
