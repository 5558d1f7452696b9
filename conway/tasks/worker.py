"""A Celery worker on threads, for the cluster or for a single `conway run`."""

import threading
import time
from typing import Any

from conway.context import Runtime
from conway.execution import process
from conway.tasks import app as loop
from conway.tasks import broker, recovery


def start(rt: Runtime, broker_url: str | None = None, **options: Any) -> threading.Thread:
    loop.rt = rt
    broker.configure(loop.app, rt.config, broker_url)
    return broker.consume(loop.app, f"conway@{rt.runner}", **options)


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
