"""Empty the write-ahead log of a journal that Litestream replicates."""

import time
from contextlib import suppress

import psutil

from conway.cluster import supervisor
from conway.memory import forget
from conway.runtime import Runtime, locks

TRIES = 3
RESTARTS_WITHIN = 5.0


def empty_log(rt: Runtime) -> list[str]:
    """Litestream is frozen meanwhile and then killed. The supervisor starts another, which sends the journal whole.

    Killing it first would let that one start too soon. If the frozen one held a lock, the next is caught before it can.
    Returns what is still owed.
    """
    old = None
    for _ in range(TRIES):
        if (running := _next(rt, old)) is None:
            return forget.scrub(rt, ["log"])
        try:
            with suppress(psutil.NoSuchProcess):
                running.suspend()
                if "log" not in (owed := forget.scrub(rt, ["log"])):
                    return owed
        finally:
            with suppress(psutil.NoSuchProcess):
                running.kill()
        old = running
    return forget.scrub(rt)


def _next(rt: Runtime, old: psutil.Process | None) -> psutil.Process | None:
    deadline = time.monotonic() + (RESTARTS_WITHIN if old or locks.cluster_is_up(rt.home) else 0)
    while (running := supervisor.processes(rt.home).get("litestream")) in (None, old):
        if time.monotonic() >= deadline:
            return None
        time.sleep(0.005)
    return running
