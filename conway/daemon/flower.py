"""Flower's process: read-only, behind a login, and blind to all but names, ids and times."""

import logging
import os
import re
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from itertools import chain, islice
from typing import Any

from celery import Celery
from flower.app import Flower
from flower.options import options
from flower.urls import settings
from kombu.exceptions import OperationalError
from tornado.httpserver import HTTPServer
from tornado.ioloop import PeriodicCallback

from conway.daemon import events
from conway.settings.load import Config
from conway.supervisor import ports
from conway.supervisor.child import attach_to_port
from conway.tasks import broker
from conway.util import logs

END_AFTER = 600.0  # seconds without a request; the next one starts it again
OPTIONS = {
    "read_only": True,
    "enable_events": False,  # or it would broadcast an order every five seconds
    "max_tasks": events.KEPT_TASKS,
    "purge_offline_workers": 3600,  # a worker has a new name at each start
    "tasks_columns": "name,args,state,received,runtime,worker",
}


class OnDemandFlower(Flower):  # type: ignore[misc]
    """Ends once nobody looks at it, since it takes 45 MiB and the broker keeps what it shows."""

    asked_at = time.monotonic()

    def log_request(self, handler: Any) -> None:
        self.asked_at = time.monotonic()

    def end_if_unused(self) -> None:
        if time.monotonic() - self.asked_at > END_AFTER:
            os._exit(0)


class NoBroker(BaseHTTPRequestHandler):
    timeout = 5

    def do_GET(self) -> None:
        self.send_error(503, explain="Flower cannot reach Redis. Start it or correct broker_url, and reload")


def quote_labels(query: str) -> str:
    """Quote a label such as `task 20` in a search. Flower would take it for two words, and refuse the short one."""

    def quoted(found: re.Match[str]) -> str:
        return found[0] if not found[1] else f'"task {found[1]},{found[2] or ""}"'

    return re.sub(r'(?i)"[^"]*"|\btask (\d+)\b,?( step \d+)?', quoted, query)


def show_events(flower: Flower, app: Celery) -> None:
    """Hand Flower the events that the broker has kept, and then from a thread those that come."""

    def show(batches: Iterator[list[dict[str, Any]]]) -> None:
        for event in chain.from_iterable(batches):
            take(event)

    take = flower.events.on_event
    flower.events.on_event = lambda event: take(events.censored(event))  # another worker on the broker may broadcast
    batches = events.follow(app)
    show(islice(batches, 1))
    threading.Thread(target=show, args=(batches,), daemon=True, name="events").start()


def serve(config: Config, listener: socket.socket) -> None:
    logs.configure(config.secrets.mask)
    # Flower warns of each question put to a worker that is still starting.
    logging.getLogger("flower.inspector").setLevel(logging.ERROR)
    login = f"{ports.FLOWER_USER}:{ports.password(config.home, 'flower')}"
    for name, value in (OPTIONS | {"basic_auth": [login]}).items():
        setattr(options, name, value)
    app = broker.configure(Celery("conway"), config)
    try:
        with app.connection_for_read() as connection:
            connection.ensure_connection(max_retries=0)
    except OperationalError:  # Flower would stall, and then show nothing. The next request starts it again
        with suppress(OSError):
            listener.settimeout(NoBroker.timeout)
            NoBroker(*listener.accept(), None)  # type: ignore[arg-type]
        return
    flower = OnDemandFlower(capp=app, options=options, **settings)
    engine = flower.events.state.search_engine
    match = engine.matching_ids
    engine.matching_ids = lambda query, candidates=None: match(quote_labels(query or ""), candidates)
    # The lists of a worker's current tasks hold their real arguments, which for a remote tool is a command.
    flower.inspector.inspect_methods = ("stats", "active_queues", "registered")
    show_events(flower, app)
    listener.setblocking(False)
    # A request is already waiting, and its answer should know of the worker.
    flower.update_workers().add_done_callback(lambda _: HTTPServer(flower).add_socket(listener))
    PeriodicCallback(flower.end_if_unused, END_AFTER * 1000 / 10).start()
    flower.start()


if __name__ == "__main__":
    serve(*attach_to_port())
