"""Keep the latest events of Celery's tasks in a Redis stream, where Flower finds them whenever it starts.

Celery would broadcast them, which reaches only a Flower that is running.
"""

import json
import logging
import queue
import threading
import time
from collections.abc import Iterator
from typing import Any

from celery import Celery
from celery.events import Event
from celery.events.dispatcher import EventDispatcher

log = logging.getLogger(__name__)
KEPT_TASKS = 500
KEPT_EVENTS = 3 * KEPT_TASKS  # a task is received, starts and ends
GATHER_FOR = 0.2  # seconds; an event that went at once would hold up the stage that it tells of
_unsent: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()


class KeepingDispatcher(EventDispatcher):  # type: ignore[misc]
    def send(self, type: str, **fields: Any) -> None:
        if type.startswith("task-"):
            _unsent.put(censored(Event(type, hostname=self.hostname, clock=self.clock.forward(), **fields)))
        else:
            super().send(type, **fields)


def censored(event: dict[str, Any]) -> dict[str, Any]:
    """A result or an exception could quote a secret or an output. The log has them, masked."""
    kept = {name: value for name, value in event.items() if name not in ("result", "traceback", "exception")}
    return kept | ({"exception": str(event["exception"]).partition("(")[0]} if "exception" in event else {})


def keep(app: Celery) -> None:
    """Call before the app's worker starts."""
    app.events.dispatcher_cls = KeepingDispatcher
    threading.Thread(target=_write, args=(app,), daemon=True, name="events").start()


def _write(app: Celery) -> None:
    while True:
        batch = [_unsent.get()]
        time.sleep(GATHER_FOR)
        batch += [_unsent.get() for _ in range(_unsent.qsize())]
        try:
            with app.pool.acquire(block=True) as broker, broker.default_channel.client.pipeline(False) as pipeline:
                for event in batch:
                    pipeline.xadd(_stream(app), {"event": json.dumps(event, default=str)}, maxlen=KEPT_EVENTS)
                pipeline.execute()
        except Exception as error:
            log.warning("The broker did not take %d events for Flower: %s", len(batch), error)


def follow(app: Celery) -> Iterator[list[dict[str, Any]]]:
    """Yield the events that are kept, and then for ever those that come. A batch may be empty."""
    last, wait_ms = b"0", None
    while True:
        try:
            with app.pool.acquire(block=True) as broker:
                found = broker.default_channel.client.xread({_stream(app): last}, block=wait_ms)
        except Exception as error:
            log.warning("Flower cannot read from the broker: %s", error)
            found = []
            time.sleep(1)
        entries = found[0][1] if found else []
        last, wait_ms = entries[-1][0] if entries else last, 5000  # within the socket's timeout
        events = [json.loads(fields[b"event"]) for _, fields in entries]
        yield [event | {"local_received": event["timestamp"]} for event in events]


def _stream(app: Celery) -> str:
    return f"{app.conf.task_default_queue}-events"
