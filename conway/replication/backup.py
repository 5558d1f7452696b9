"""The backup: continuous where Litestream is free for it, and hourly while it serves a standby."""

import logging
import threading
import time
from contextlib import suppress

from conway.context import Runtime
from conway.errors import ConwayError, Transient
from conway.journal import faults, health, tasks
from conway.replication import backup_settings, carry, generations, litestream, replace
from conway.replication.litestream import Replica
from conway.replication.trouble import TROUBLE
from conway.supervisor.processes import Supervisor
from conway.util.retry import backoff

log = logging.getLogger(__name__)
LOOK_EVERY = 60.0
SWEEP_EVERY = 5.0
FIRST_LOOK = 15.0  # so long may work wait at a start, to learn whether this machine has been replaced
FIRST_UPLOAD = 1800.0
SNAPSHOT_EVERY, SNAPSHOTS_KEPT = 3600.0, 48 * 3600.0
CHECK_EVERY, CHECK_AGAIN_AFTER = 86400.0, 3600.0
TELL_AFTER = 3  # failures in a row
FAILING = "The backup is not being written. The log of `conway up` says why."
CHECKED, WRITTEN = "backup:checked_at", "backup:written_at"


class _Keeper:
    """Keeps the journal's copies of files fresh, and the backup written and checked, on threads of its own."""

    def __init__(self, rt: Runtime) -> None:
        self._rt, self._url = rt, rt.settings.failover.backup_url
        self._stop, self._looked = threading.Event(), threading.Event()
        self._check_at = 0.0
        threading.Thread(target=self._sweep, daemon=True, name="carry").start()
        threading.Thread(target=self._watch, daemon=True, name="backup").start()

    def stop(self) -> None:
        self._stop.set()

    def _is_its_turn(self) -> bool:
        return not faults.damage(self._rt.home)

    def _write(self, url: str) -> Replica:
        raise NotImplementedError

    def _copy_files(self) -> None:
        carry.sweep(self._rt)

    def _sweep(self) -> None:
        rt = self._rt
        while not self._stop.wait(SWEEP_EVERY / 5):
            started = time.monotonic()
            try:
                if carry.is_on(rt):
                    rt.refresh()  # for the secrets that there are now
                    self._copy_files()
                    problem = carry.left_behind(rt.journal)
                    health.record(rt.journal, "files", problem) if problem else health.remove(rt.journal, "files")
            except TROUBLE as error:
                log.warning("Copying files into the journal: %s", error)
            self._stop.wait(max(SWEEP_EVERY * 0.8, (time.monotonic() - started) * 100))

    def _watch(self) -> None:
        failures = 0
        while self._url and not self._stop.is_set():
            if not self._is_its_turn():
                self._looked.set()
                self._stop.wait(1)
                continue
            try:
                replica = self._write(self._url)
                failures = 0
                self._note("backup", None)
                self._check(self._url, replica)
            except generations.Taken as error:
                self._give_way(error)
            except (Transient, *TROUBLE) as error:
                log.warning("Backup: %s", error)
                if (failures := failures + 1) >= TELL_AFTER:
                    self._note("backup", FAILING)
            self._looked.set()
            self._stop.wait(min(backoff(failures), LOOK_EVERY) if failures else LOOK_EVERY)

    def _give_way(self, error: generations.Taken) -> None:
        journal = self._rt.journal
        with suppress(*TROUBLE):
            is_news = not journal.value("SELECT problem IS ? FROM health WHERE part = 'backup'", str(error))
            if is_news and isinstance(error, generations.Replaced):
                journal.put("paused", True)
        self._note("backup", str(error))

    def _check(self, url: str, replica: Replica) -> None:
        """Restore the backup once a day, since only that shows that it can be."""
        rt, now = self._rt, time.time()
        if abs(now - rt.journal.get(CHECKED, 0)) < CHECK_EVERY or now < self._check_at:
            return
        self._check_at = now + CHECK_AGAIN_AFTER
        try:
            litestream.restore(rt.config, replica, scratch := rt.home.run / "backup-check.db")
        except ConwayError as error:
            advice = "If that lasts, choose a new backup_url."
            self._note("backup check", f"The backup could not be restored. {str(error).rstrip('.')}. {advice}", False)
        else:
            self._note("backup check", None)
            if not self._stop.is_set():
                self._expire(url, replica)
                rt.journal.put(CHECKED, now)
        finally:
            replace.discard(scratch)

    def _expire(self, url: str, replica: Replica) -> None:
        try:
            self._thin(replica)
            generations.expire(self._rt.config, self._rt.journal, url)
        except TROUBLE as error:
            self._note("old backups", f"They could not be deleted, so the backup grows. {error}")
        else:
            health.remove(self._rt.journal, "old backups")

    def _thin(self, replica: Replica) -> None:
        """Delete what the current generation no longer needs, unless Litestream does."""

    def _note(self, part: str, problem: str | None, tell: bool = True) -> None:
        if not self._stop.is_set():
            with suppress(Exception):  # a full disk must not end the watch
                health.record(self._rt.journal, part, problem, tell=tell)


class Backup(_Keeper):
    """Runs Litestream and watches it."""

    def __init__(self, rt: Runtime) -> None:
        self._supervisor, self._timeout = Supervisor(rt.home, []), FIRST_UPLOAD
        self._replaced, self._packer = False, backup_settings.Packer(rt, "primary")
        faults.check(rt.home, FIRST_LOOK)
        super().__init__(rt)
        self._looked.wait(FIRST_LOOK)

    def tend(self) -> None:
        if self._replaced or faults.damage(self._rt.home):
            self._supervisor.stop()
        else:
            self._supervisor.tend()

    def stop(self) -> None:
        super().stop()
        if any(child.process for child in self._supervisor.children):
            with suppress(Transient, *TROUBLE):
                self._copy_files()
            with suppress(Transient):
                litestream.sync(self._rt.home, 10)
        self._supervisor.stop()
        litestream.forget(self._rt.home)

    def _copy_files(self) -> None:
        self._packer.pack()  # in a pair, the active node does that
        super()._copy_files()

    def _write(self, url: str) -> Replica:
        rt = self._rt
        replica = generations.replica(rt.config, url, generations.claim(rt.config, rt.journal, url))
        if not self._supervisor.children and not self._stop.is_set():
            tasks.adopt_home(rt.journal)
            litestream.prepare(rt.home)
            self._supervisor.children = [litestream.child(rt.config, replica)]
        self._looked.set()
        self._stop.wait(1)
        started = time.monotonic()
        try:
            litestream.sync(rt.home, self._timeout)
        except Transient:
            for child in self._supervisor.children if time.monotonic() - started >= self._timeout else ():
                if child.process:
                    child.process.kill()  # it never gives up on a stalled link by itself
            raise
        self._timeout = LOOK_EVERY * 5
        return replica

    def _give_way(self, error: generations.Taken) -> None:
        self._replaced = isinstance(error, generations.Replaced)
        super()._give_way(error)


class Snapshots(_Keeper):
    """Uploads a checked copy from the active node of a pair, since only one Litestream may follow a journal."""

    def _is_its_turn(self) -> bool:
        rt = self._rt
        is_the_primarys = (self._url or "").startswith("file:") or rt.settings.failover.backup_key is not None
        if is_the_primarys and rt.node.is_standby:
            return False
        with suppress(*TROUBLE):
            return super()._is_its_turn() and carry.is_on(rt) and not rt.node.held()
        return False

    def _thin(self, replica: Replica) -> None:
        generations.drop_uploads(self._rt.config, replica)

    def _write(self, url: str) -> Replica:
        rt, now = self._rt, time.time()
        # Litestream drops copies by age alone, and must not drop the last one that passed a check.
        kept = f"{max(SNAPSHOTS_KEPT, now - rt.journal.get(CHECKED, 0) + 3 * SNAPSHOT_EVERY):.0f}s"
        replica = generations.replica(rt.config, url, generations.claim(rt.config, rt.journal, url), kept)
        if abs(now - rt.journal.get(WRITTEN, 0)) >= SNAPSHOT_EVERY:
            carry.sweep(rt)
            litestream.upload_copy(rt.config, replica)
            if not self._stop.is_set():
                rt.journal.put(WRITTEN, now)
        return replica
