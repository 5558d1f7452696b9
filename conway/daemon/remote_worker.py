"""`conway worker`: a Celery worker on another machine, which runs shell text for the tasks that name it."""

import logging
import platform
import signal
import threading
import time
from contextlib import suppress

import redis
from celery import Celery

from conway.core import places
from conway.errors import ConwayError
from conway.execution import process, sandbox
from conway.execution.remote import line
from conway.execution.remote.line import Presence
from conway.execution.remote.serve import Server
from conway.settings.load import Config
from conway.setup import service
from conway.tasks import broker
from conway.util import locks, logs

log = logging.getLogger(__name__)


def work(config: Config, name: str) -> None:
    """Run until SIGINT, SIGTERM or SIGHUP."""
    name = places.worker_name(name)
    settings, queue = config.settings, f"{broker.queue_name(config)}-worker"
    me = Presence(
        queue=queue, machine=platform.node(), version=line.VERSION, sandbox_problem=sandbox.problem(config.home)
    )
    if not locks.acquire(service.lock(config.home.path, service.WORKER)):
        raise ConwayError(f"A worker already runs in {config.home.path}. A second one needs its own CONWAY_HOME.")
    logs.configure(config.secrets.mask)
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: stop.set())
    server = Server(config, queue)
    process.end_running(config.home, server.runner)
    if me.sandbox_problem:
        log.warning("The model's commands will need approval, because %s", me.sandbox_problem)

    consumer, state, drained = None, "", time.monotonic()
    try:
        while not stop.is_set():
            try:
                _announce(config, name, me)
                consumer = consumer or _consume(config, server, name, queue)
                if not line.connect(settings.broker_url).exists(queue):
                    drained = time.monotonic()
                now = f"Worker {name} is ready. Ctrl-C stops it."
            except redis.AuthenticationError:
                raise ConwayError("The broker refused the password in broker_url.") from None
            except (redis.RedisError, OSError) as error:
                now, drained = f"Cannot reach the broker, and will keep trying: {error}", time.monotonic()
            if now != state:
                log.info("%s", state := now)
            # Celery has been known to reconnect and yet not consume. The service starts a new worker.
            stalled = time.monotonic() - max(drained, server.last_message) > settings.stalled_after
            if consumer and (stalled or not consumer.is_alive()):
                raise ConwayError("The worker stopped taking messages. Start it again.")
            stop.wait(settings.worker.silence / 6)
        log.info("Stopping. Running commands have %g s to finish.", settings.stop_after)
        with suppress(redis.RedisError, OSError):
            _announce(config, name, me, leaving=True)
    finally:
        server.finish(settings.stop_after)


def _announce(config: Config, name: str, me: Presence, leaving: bool = False) -> None:
    """Renew this worker's claim to its name, or give the name up.

    A name belongs to one machine at a time, or a task's steps would land in two places.
    """
    client, key = line.connect(config.settings.broker_url), line.PRESENCE + name
    lasts = int(config.settings.worker.silence * 500)
    client.set(key, me.model_dump_json(), px=lasts, nx=True)
    if (holder := line.presence(client, name)) and holder.queue != me.queue:
        raise ConwayError(f"Another worker, on {holder.machine}, is already called {name}.")
    if leaving:
        client.delete(key)
    else:
        client.set(key, me.model_dump_json(), px=lasts)


def _consume(config: Config, server: Server, name: str, queue: str) -> threading.Thread:
    app = broker.configure(Celery("conway"), config)
    app.conf.update(task_default_queue=queue, worker_enable_remote_control=False)

    def remote(call: str) -> None:
        server.serve(call)

    app.task(name=line.TASK, shared=False)(remote)
    return broker.consume(app, f"conway@{name}", without_heartbeat=True)
