"""The standby's checks that it could really take over: it restores its copy, and tries the witness."""

import logging
import sqlite3
import threading
import tomllib
from contextlib import closing
from pathlib import Path

from pydantic import ValidationError

from conway.context import Runtime
from conway.errors import ConwayError
from conway.replication import config_sync, litestream, replace
from conway.replication.failover import epochs, siren
from conway.replication.failover.witness import Witness
from conway.replication.trouble import TROUBLE
from conway.settings.schema import Settings
from conway.util.clock import uptime

log = logging.getLogger(__name__)
EVERY = 60.0  # or a second for each MB of the journal
TRIES = 3  # Litestream may delete a file that it has compacted while a restore reads it


class Inspector:
    """Checks the copy that the primary is writing."""

    def __init__(self, rt: Runtime, stop: threading.Event) -> None:
        self._rt, self._stop = rt, stop
        self._epoch, self._due = 0, 0.0
        self._passed: tuple[int, tuple[str, int]] | None = None  # the epoch, and its signs before that check
        self.checking = threading.Lock()

    def is_due(self, epoch: int, is_silent: bool) -> bool:
        """In a silence the copy is restored ahead of time, so that a takeover need not wait for that."""
        is_due = epoch != self._epoch or uptime() >= self._due or (is_silent and not self.has_all(epoch))
        return is_due and bool(epochs.copies(self._rt.home, epoch - 1))

    def has_all(self, epoch: int) -> bool:
        """Return whether the checked journal holds all that has arrived in this epoch."""
        return self._passed == (epoch, epochs.signs(self._rt.home, epoch))

    def check(self, epoch: int) -> str:
        """Return what is wrong with an epoch's copy. A sound one is kept, as the last resort of a forced promotion."""
        home, megabytes, problem = self._rt.home, 0.0, ""
        draft = epochs.checked(home).with_name("checking.db")
        signs = epochs.signs(home, epoch)
        for _ in range(TRIES):
            try:
                litestream.restore(self._rt.config, litestream.Replica(epochs.data(home, epoch).as_uri()), draft)
                settings, megabytes = settings_in(draft), draft.stat().st_size / 1e6
                problem = _unknown_setting(settings)
                draft.replace(epochs.checked(home))
                self._passed = (epoch, signs)
                if not problem:
                    siren.lend_settings(self._rt, settings)
                break
            except TROUBLE as error:
                log.warning("Checking epoch %d: %s", epoch, error)
                problem = "its copy of the journal failed a check"
            finally:
                replace.discard(draft)
            self._stop.wait(0.3)
        self._epoch, self._due = epoch, uptime() + max(EVERY, megabytes)
        return problem


def settings_in(journal: Path) -> str:
    with closing(sqlite3.connect(journal)) as db:
        row = db.execute("SELECT text FROM files WHERE name = ?", [config_sync.SETTINGS]).fetchone()
    return (row and row[0]) or ""


def _unknown_setting(settings: str) -> str:
    try:
        Settings.model_validate(tomllib.loads(settings))
    except ValidationError as error:
        for found in error.errors():  # other mistakes may come of masking
            if found["type"] == "extra_forbidden" and found["loc"][0] != "paid":
                return f"its Conway does not know the setting {'.'.join(map(str, found['loc']))}, so upgrade it"
    return ""


class WitnessWatch:
    """Tries a witness now and then."""

    def __init__(self, rt: Runtime) -> None:
        self._rt, self._due = rt, 0.0
        self._witness = Witness(rt.home, "")
        self.passed = ""  # the address of the last one that was found sound
        self.problem = ""
        self._failures = 0

    @property
    def is_lost(self) -> bool:
        """One failure may be a blip of this machine's own line."""
        return self._failures > 1

    def at(self, url: str) -> Witness:
        if url != self._witness.url:
            self._witness, self._due = Witness(self._rt.home, url), 0
        return self._witness

    def look(self, url: str, seal: float) -> None:
        witness = self.at(url)
        if not url:
            self.problem, self._failures = "", 0
        elif uptime() >= self._due:
            try:
                witness.check()
                self.passed, self.problem, self._failures = url, "", 0
            except ConwayError as error:
                self.problem, self._failures = self._rt.mask(str(error)), self._failures + 1
            self._due = uptime() + seal / (2 if self.problem else 1)
