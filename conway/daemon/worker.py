"""The worker process."""

import logging
import os
import resource
import select
import signal
import threading
from contextlib import suppress

from conway.context import Runtime
from conway.errors import Transient
from conway.execution import sandbox
from conway.journal import health
from conway.journal.db import wake_pipe
from conway.models.call import warm_up
from conway.replication.failover.state import permit
from conway.supervisor.child import attach
from conway.tasks import recovery, standstill, tick, worker
from conway.util import logs

log = logging.getLogger("conway.worker")
OPEN_FILES = 4096


def listen(rt: Runtime) -> None:
    """Start new work the moment that any process commits it."""
    wake_pipe(rt.home).unlink(missing_ok=True)
    os.mkfifo(wake_pipe(rt.home), 0o600)
    pipe = os.open(wake_pipe(rt.home), os.O_RDWR)
    while True:
        try:
            tick.dispatch()
        except Exception:
            log.exception("Could not start new work")
        select.select([pipe], [], [])
        os.read(pipe, 65536)


def raise_file_limit() -> None:
    """Each running task holds a connection and a sandbox's pipes, and a Mac starts with room for 256."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(OPEN_FILES, hard)), hard))


def main() -> None:
    raise_file_limit()
    rt = Runtime(attach(), guard_writes=False)
    logs.configure(rt.mask)
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    with suppress(Transient):
        health.record(rt.journal, "sandbox", sandbox.problem(rt.home), tell=True)
    health.record(rt.journal, "settings", None)
    if not rt.config.sells:
        for part in ("paid", "paid model", "lightning", "facilitator"):
            health.remove(rt.journal, part)
    standstill.end_impossible_waits(rt)
    warm_up(rt)
    recovery.sweep(rt)
    watched = rt.settings.flower.enabled
    consumer = worker.start(rt, task_events=watched, without_heartbeat=not watched, heartbeat_interval=5)
    threading.Thread(target=listen, args=(rt,), daemon=True, name="wake").start()
    while consumer.is_alive() and not stop.wait(1):
        if permit(rt.home).superseded:
            rt.stopping.set()  # polling is now the other node's business; running commands finish
        if rt.stopping.is_set() and not recovery.inside:
            stop.set()
    worker.finish(rt, rt.settings.stop_after)
    os._exit(0 if stop.is_set() else 1)


if __name__ == "__main__":
    main()
