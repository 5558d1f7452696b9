"""The Flower process: read-only, behind a login, and blind to all but names, ids and times."""

import gc
import logging
from typing import Any

from conway.cluster import ports
from conway.cluster.child import attach
from conway.runtime import logs
from conway.settings.load import load

OPTIONS = {
    "read_only": True,
    "enable_events": False,  # or it would broadcast an order every five seconds
    "max_tasks": 2000,
    "purge_offline_workers": 3600,  # a worker has a new name at each start
    "tasks_columns": "name,args,state,received,runtime,worker",
}


def censored(event: dict[str, Any]) -> dict[str, Any]:
    """A result or an exception could quote a secret or an output. The log has them, masked."""
    kept = {name: value for name, value in event.items() if name not in ("result", "traceback", "exception")}
    return kept | ({"exception": str(event["exception"]).partition("(")[0]} if "exception" in event else {})


def main() -> None:
    config = load(attach())
    logs.configure(config.secrets.mask)
    # Flower warns of each request for a login, and of each question put to a worker that is still starting.
    for name in ("tornado.access", "flower.inspector"):
        logging.getLogger(name).setLevel(logging.ERROR)
    listener = ports.listen(config.home, "flower", config.settings.flower.port)
    listener.setblocking(False)

    from celery import Celery
    from flower.app import Flower
    from flower.options import options
    from flower.urls import settings
    from tornado.httpserver import HTTPServer

    from conway.tasks import broker

    login = f"{ports.FLOWER_USER}:{ports.password(config.home, 'flower')}"
    for name, value in (OPTIONS | {"basic_auth": [login]}).items():
        setattr(options, name, value)
    flower = Flower(capp=broker.configure(Celery("conway"), config), options=options, **settings)
    take = flower.events.on_event
    flower.events.on_event = lambda event: take(censored(event))
    # The lists of a worker's current tasks hold their real arguments, which for a remote tool is a command.
    flower.inspector.inspect_methods = ("stats", "active_queues", "registered")
    HTTPServer(flower).add_socket(listener)
    gc.freeze()
    flower.start()


if __name__ == "__main__":
    main()
