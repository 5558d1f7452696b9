"""The worker's process, which also runs beat."""

import gc
import logging
import os
import resource
import signal
import threading
from contextlib import suppress

from conway import head_start
from conway.context import Runtime
from conway.core.spec import make_spec
from conway.daemon import beat, events
from conway.errors import ConwayError, Transient
from conway.execution import sandbox
from conway.journal import health
from conway.journal.tasks import Origin
from conway.models.call import warm_up
from conway.owner.intake import submit
from conway.replication.failover.state import permit
from conway.supervisor.child import attach
from conway.tasks import recovery, standstill, tick, worker
from conway.tasks.app import app
from conway.util import logs

log = logging.getLogger("conway.worker")
OPEN_FILES = 8192
COLLECT_AFTER = 10_000  # new objects


def listen(rt: Runtime) -> None:
    """Start new work the moment that any process commits it, or hints at it."""
    rt.home.wake_pipe.unlink(missing_ok=True)
    os.mkfifo(rt.home.wake_pipe, 0o600)
    pipe, news = os.open(rt.home.wake_pipe, os.O_RDWR), b""
    while True:
        try:
            for hint in head_start.read(news):
                take_hint(rt, hint)
            tick.dispatch()
        except Exception:
            log.exception("Could not start new work")
        news = os.read(pipe, 1 << 20)  # all that a pipe can hold, so no line is cut


def take_hint(rt: Runtime, hint: head_start.Hint) -> None:
    """Submit the task of a command that is still loading, unless the command might refuse it."""
    rt.refresh()
    is_broken = any(part.part == "settings" and part.problem for part in health.parts(rt.journal))
    if not (is_broken or rt.node.is_paired()):
        with suppress(ConwayError):
            submit(rt, hint.goal, make_spec({"workdir": hint.workdir}, "Options"), Origin(key=hint.key))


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
    if watched := rt.settings.flower.enabled:
        events.keep(app)
    consumer = worker.start(rt, task_events=watched, without_heartbeat=not watched, heartbeat_interval=5)
    beat.start(app)
    gc.freeze()  # what is loaded by now stays, so no collection need stop all threads to go through it
    gc.set_threshold(COLLECT_AFTER)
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
