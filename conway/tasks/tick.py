"""The Celery tasks around the loop: the tick that keeps everything moving, delivery, and polling."""

import threading
from collections import defaultdict
from collections.abc import Callable

from conway.context import Runtime
from conway.execution import snapshot_store
from conway.journal import outbox
from conway.owner.delivery import deliver
from conway.tasks import app as loop
from conway.tasks import ingest, recovery, standstill

_running: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)


def dispatch() -> None:
    """Start whatever can start: steps, deliveries and polls."""
    loop.start_steps()
    if loop.rt.stopping.is_set():
        return
    for task, names in ((deliver_task, outbox.due_channels(loop.rt.journal)), (ingest_task, ingest.due(loop.rt))):
        for name in names:
            if not _running[f"{task.name} {name}"].locked():
                task.delay(name)


@loop.app.task(name="conway.tick", send_events=False)  # type: ignore[untyped-decorator]
def tick() -> None:
    (loop.rt.home.run / "tick").touch()  # shows the supervisor that beat, the broker and this worker all work
    _exclusively("conway.tick", _housekeeping)


def _housekeeping() -> None:
    recovery.sweep(loop.rt)
    standstill.review(loop.rt)
    dispatch()
    snapshot_store.close_idle()


@loop.app.task(name="conway.deliver")  # type: ignore[untyped-decorator]
def deliver_task(channel: str) -> None:
    _exclusively(f"conway.deliver {channel}", lambda: deliver(loop.rt, channel))


@loop.app.task(name="conway.ingest", send_events=False)  # type: ignore[untyped-decorator]
def ingest_task(source: str) -> None:
    def poll(rt: Runtime) -> None:  # a request that comes during a poll is served straight after it
        while not rt.stopping.is_set() and source in ingest.due(rt):
            ingest.ingest(rt, source)
            if not rt.journal.get(f"poll:{source}"):
                return

    _exclusively(f"conway.ingest {source}", lambda: poll(loop.rt))


def _exclusively(name: str, work: Callable[[], None]) -> None:
    """Do the work unless it is already under way, so that a slow service ties up only one thread."""
    if _running[name].acquire(blocking=False):
        try:
            work()
        finally:
            _running[name].release()
