"""A Celery worker on threads, for the cluster or for a single `conway run`."""

import threading
import time
from typing import Any

from celery.worker.consumer import Consumer

from conway.context import Runtime
from conway.execution import process
from conway.tasks import app as loop
from conway.tasks import broker, recovery

EVENTS_WAIT = 0.2  # seconds


class BatchingConsumer(Consumer):  # type: ignore[misc]
    """Sends Flower's events in batches. One that went at once would hold up the stage that it tells of."""

    _is_waiting = False

    def on_send_event_buffered(self) -> None:
        if not self._is_waiting:
            self._is_waiting = True
            threading.Timer(EVENTS_WAIT, self._send_events).start()

    def _send_events(self) -> None:
        self._is_waiting = False
        super().on_send_event_buffered()


def start(rt: Runtime, broker_url: str | None = None, **options: Any) -> threading.Thread:
    loop.rt = rt
    broker.configure(loop.app, rt.config, broker_url)
    return broker.consume(loop.app, f"conway@{rt.runner}", consumer_cls=BatchingConsumer, **options)


def finish(rt: Runtime, grace: float) -> None:
    """Start nothing new, and give running stages time. Call it last: the journal stays locked.

    A command that outlasts the time is ended with no outcome recorded, so it is recovered as after a crash.
    """
    rt.stopping.set()
    deadline = time.monotonic() + grace
    while recovery.inside and time.monotonic() < deadline:
        time.sleep(0.01)
    rt.journal.freeze()
    if recovery.inside:
        process.end_running(rt.home, rt.runner)
