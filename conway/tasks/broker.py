"""How Celery is set up, in every process that uses it."""

import hashlib
import logging
import platform
import threading
from typing import Any

from celery import Celery, Task

from conway.settings.load import Config
from conway.util.broker import connection_options

log = logging.getLogger(__name__)
TICK = 1.0
THREADS = 1024  # made only when needed, so room for the highest `concurrency` and every chore costs nothing
IN_PROCESS = "memory://localhost/"


class FireAndForgetTask(Task):  # type: ignore[misc]
    """A task whose message may be lost, since the journal still has the work."""

    def apply_async(self, *args: Any, **options: Any) -> Any:
        try:
            # A list in Redis need not be declared, and no task has keyword arguments to describe.
            return super().apply_async(*args, declare=[], kwargsrepr="{}", **options)
        except Exception as error:
            log.warning("The broker did not take %s: %s", self.name, error)
            return None


def url(config: Config) -> str:
    return config.settings.broker_url or f"redis+socket://{config.home.sockets / 'redis.sock'}"


def queue_name(config: Config) -> str:
    """Return this home's queue. Two homes may share one broker, and neither must swallow the other's messages."""
    return "conway-" + hashlib.sha256(f"{platform.node()} {config.home.path}".encode()).hexdigest()[:12]


def configure(app: Celery, config: Config, broker: str | None = None) -> Celery:
    app.conf.update(
        connection_options(broker or url(config)),
        task_default_queue=queue_name(config),
        task_ignore_result=True,
        timezone="UTC",
        # The journal's sweep replaces lost messages, so the broker need neither hold them back nor restore them.
        worker_prefetch_multiplier=0,
        task_publish_retry=False,
        broker_connection_max_retries=None,
        broker_connection_retry_on_startup=True,
        broker_channel_error_retry=True,
        worker_hijack_root_logger=False,
        worker_redirect_stdouts=False,
        beat_schedule={"tick": {"task": "conway.tick", "schedule": TICK, "options": {"expires": 30}}},
    )
    app.set_default()  # or the pool's threads would publish the rest of a chain through another app
    return app


def consume(app: Celery, hostname: str, **options: Any) -> threading.Thread:
    """Start a Celery worker on threads, inside this process."""
    controller = app.WorkController(
        pool="threads", concurrency=THREADS, hostname=hostname,
        without_mingle=True, without_gossip=True, **options,
    )  # fmt: skip
    thread = threading.Thread(target=controller.start, daemon=True, name="celery")
    thread.start()
    return thread
