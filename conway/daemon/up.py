"""Start and stop the cluster."""

import logging
import os
import signal
import threading
import time
from contextlib import suppress

from conway.context import Runtime
from conway.daemon import storage
from conway.errors import ConwayError
from conway.journal import health
from conway.replication import lag, litestream
from conway.replication.failover.state import role
from conway.replication.trouble import TROUBLE
from conway.settings.home import Home
from conway.supervisor.children import children
from conway.supervisor.processes import Supervisor, end_leftovers
from conway.util import locks, logs

log = logging.getLogger(__name__)


def up(rt: Runtime) -> None:
    """Run until SIGINT, SIGTERM or SIGHUP."""
    if role(rt.home) == "standby":
        raise ConwayError("This is a standby. Start it with `conway standby run`.")
    supervisor = Supervisor(rt.home, children(rt))
    if role(rt.home) or rt.settings.failover.backup_url:
        litestream.program(rt.config)
    stop = _occupy(rt)
    log.info("Conway is up in %s. Ctrl-C stops it.", rt.home.path)
    try:
        while not stop.is_set():  # a standby may be set up or detached meanwhile
            if role(rt.home):
                from conway.replication.failover.primary import PrimaryNode

                PrimaryNode(rt, supervisor, stop).run()
            else:
                _run_unpaired(rt, supervisor, stop)
    finally:
        supervisor.stop()


def stand_by(rt: Runtime) -> None:
    from conway.replication.failover.pairing import become_standby
    from conway.replication.failover.standby import StandbyNode

    become_standby(rt)
    StandbyNode(rt, _occupy(rt)).run()


def _run_unpaired(rt: Runtime, supervisor: Supervisor, stop: threading.Event) -> None:
    backup = None
    litestream.forget(rt.home)  # a killed supervisor could not
    if rt.settings.failover.backup_url:
        from conway.replication.backup import Backup

        backup = Backup(rt)
    else:
        for part in ("backup", "backup check", "old backups", "files"):
            health.remove(rt.journal, part)
    with suppress(*TROUBLE):
        lag.resume(rt.journal)
    try:
        while not stop.is_set() and not role(rt.home):
            supervisor.tend()
            if backup:
                backup.tend()
            stop.wait(0.5)
        if stop.is_set():
            log.info("Stopping. Running commands have %g s to finish.", rt.settings.stop_after)
            supervisor.stop()
    finally:
        if backup:
            backup.stop()


def _occupy(rt: Runtime) -> threading.Event:
    """Become the home's one supervisor. The event is set when it should stop."""
    logs.configure(rt.mask)
    rt.node.guard_writes = False  # it is the one that decides who may write
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: stop.set())
    if not locks.acquire(locks.cluster_lock(rt.home)):
        raise ConwayError(f"Conway is already up in {rt.home.path}")
    end_leftovers(rt.home)
    (rt.home.run / "tick").unlink(missing_ok=True)
    (rt.home.run / "permit").unlink(missing_ok=True)
    threading.Thread(target=storage.watch, args=(rt, stop), daemon=True, name="storage").start()
    return stop


def down(home: Home) -> bool:
    """Stop the cluster, wait until it has gone, and return whether it was up."""
    if not locks.cluster_is_up(home):
        return False
    os.kill(int(locks.cluster_lock(home).read_text()), signal.SIGTERM)
    while locks.cluster_is_up(home):
        time.sleep(0.05)
    return True
