"""Start and stop the cluster."""

import logging
import os
import signal
import threading
import time

from conway.cluster.children import children
from conway.cluster.supervisor import Supervisor, end_leftovers
from conway.errors import ConwayError
from conway.runtime import Runtime, locks, logs
from conway.settings.home import Home

log = logging.getLogger(__name__)


def up(rt: Runtime) -> None:
    """Run until SIGINT, SIGTERM or SIGHUP."""
    logs.configure(rt.mask)
    supervisor = Supervisor(rt.home, children(rt.config))
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: stop.set())
    if not locks.acquire(locks.cluster_lock(rt.home)):
        raise ConwayError(f"Conway is already up in {rt.home.path}")
    end_leftovers(rt.home)
    (rt.home.run / "tick").unlink(missing_ok=True)
    try:
        supervisor.tend()
        log.info("Conway is up in %s. Ctrl-C stops it.", rt.home.path)
        while not stop.wait(0.25):
            supervisor.tend()
        log.info("Stopping. Running commands have %g s to finish.", rt.settings.stop_after)
    finally:
        supervisor.stop()


def down(home: Home) -> bool:
    """Whether it was up. Returns once it has stopped."""
    if not locks.cluster_is_up(home):
        return False
    os.kill(int(locks.cluster_lock(home).read_text()), signal.SIGTERM)
    while locks.cluster_is_up(home):
        time.sleep(0.05)
    return True
