"""What a node does with a journal that has come from the other one."""

import shutil
import time
from contextlib import closing
from functools import partial
from pathlib import Path

from conway.context import Runtime
from conway.journal import outbox, tasks
from conway.journal.db import Journal
from conway.replication import carry, config_sync, lag, replace
from conway.replication.failover import epochs, loose_ends, state
from conway.replication.failover.state import Role
from conway.settings.home import Home
from conway.util import locks

KEPT_JOURNALS, KEPT_FOR = 3, 7 * 86400
NEWS = {
    "standby": (
        "The standby has taken over. Host actions wait for the primary, unless they say node: any. "
        "Until the work is back on the primary, no machine can take over from the standby."
    ),
    "primary": "The primary is active again.",
}


def position(rt: Runtime) -> tuple[int, int]:
    epoch, n = rt.journal.rows("SELECT epoch, n FROM pulse")[0]
    return epoch, n


def busy(rt: Runtime) -> bool:
    """Whether a step is running on this node."""
    runners = rt.journal.rows("SELECT DISTINCT runner FROM steps WHERE runner IS NOT NULL")
    return any(locks.runner_lives(rt.home, name) for (name,) in runners)


def install(rt: Runtime, incoming: Path) -> None:
    replace.install(rt.home, incoming, "handover")
    expire(rt.home)


def expire(home: Home) -> None:
    """Delete old replaced journals, which may hold what the owner has had forgotten since."""
    kept = sorted((home.path / "kept").glob("handover-*"))
    for old in kept:
        if old not in kept[-KEPT_JOURNALS:] or time.time() - old.stat().st_mtime > KEPT_FOR:
            shutil.rmtree(old)


def expire_own(rt: Runtime) -> None:
    """The same goes for a cold standby's own journal. Call it only while a later epoch is complete."""
    if rt.journal.value("SELECT max(at) < ? FROM takeovers", time.time() - KEPT_FOR):
        epochs.make_durable(rt.home)
        replace.empty(rt.home)


def arrive(rt: Runtime, node: Role) -> bool:
    """Call before leading. It does nothing unless the other node led last, and may be cut short at any point."""
    journal, new = rt.journal, state.folder(rt.home) / "new"
    rt.refresh()  # keys may have been synced since this process started
    last = journal.rows("SELECT node, last_task FROM takeovers ORDER BY id DESC LIMIT 1")
    leader, inherited = last[0] if last else ("primary", 0)
    with journal.write(durable=True):
        tasks.adopt_home(journal)
        if leader == node:
            return False
        everything = node == "standby" or new.exists()
        kept = config_sync.unpack(rt, node, everything)
        rt.home.free_workdirs(inherited)
        carried = carry.unpack(rt.home, journal, partial(config_sync.unmask, rt.secrets), node, everything)
        loose_ends.note(rt) if node == "standby" else loose_ends.drop(journal)
        tasks.end_waits(journal)
        journal.insert("takeovers", node=node, last_task=replace.last_task(journal), at=time.time())
        places = " and ".join(str(place) for place in (kept, carried) if place)
        files = f" Files that the standby changed have replaced this machine's, which are kept in {places}."
        outbox.post(journal, NEWS[node] + (files if places else ""))
    new.unlink(missing_ok=True)
    rt.refresh()
    return True


def write_off(rt: Runtime) -> str:
    """The standby's journal is gone, and may have been ahead of this one. Returns what to tell the owner."""
    with closing(Journal(rt.home, rt.mask)) as journal:  # a command's own is shut while the node is not active
        waiting = lag.hold(journal, rt.settings.zone, "The standby's journal is lost")
    return f" The standby may have run open tasks, so they wait for you: {waiting}." if waiting else ""
