"""A Celery worker on threads, for the cluster or for a single `conway run`."""

import threading
import time
from typing import Any

from conway.runtime import Runtime
from conway.tasks import app as loop
from conway.tasks import broker, recovery
from conway.tools import process

CHORE_THREADS = 24  # on top of one for each task, so that commands never starve polling or delivery


def start(rt: Runtime, broker_url: str | None = None, **options: Any) -> threading.Thread:
    loop.rt = rt
    broker.configure(loop.app, rt.config, broker_url)
    # Threads are made only when needed, so room for the highest `concurrency` costs nothing.
    controller = loop.app.WorkController(
        pool="threads", concurrency=1000 + CHORE_THREADS, hostname=f"conway@{rt.runner}",
        without_mingle=True, without_gossip=True, **options,
    )  # fmt: skip
    thread = threading.Thread(target=controller.start, daemon=True, name="celery")
    thread.start()
    return thread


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
        process.end(f"{rt.runner}-")
