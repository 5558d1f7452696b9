"""The standby's own way to the owner, for when the primary cannot pass its word on."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from conway.context import Runtime
from conway.errors import ConwayError, Unavailable
from conway.replication import config_sync
from conway.replication.failover import notices, state
from conway.replication.trouble import TROUBLE
from conway.settings.home import Home, write_text
from conway.util.clock import uptime

log = logging.getLogger(__name__)


class Siren:
    def __init__(self, rt: Runtime) -> None:
        self._home = rt.home
        self._told, self._retry_at = "", 0.0
        self.is_mute = False

    def try_out(self) -> None:
        with suppress(*TROUBLE), self._runtime() as rt:
            self.is_mute = not notices.reaches_owner(rt)

    def sound(self, trouble: str, retry_after: float) -> None:
        """Tell the owner of a trouble once, trying until their channel takes it. With "", the trouble is over."""
        if trouble == self._told or (trouble and uptime() < self._retry_at):
            return
        self._told = trouble
        if trouble:
            try:
                with self._runtime() as rt:
                    notices.alarm(rt, rt.mask(trouble))
            except (Unavailable, *TROUBLE) as error:
                log.error("The owner could not be told: %s", error)
                self._told, self._retry_at = "", uptime() + retry_after

    @contextmanager
    def _runtime(self) -> Iterator[Runtime]:
        try:
            rt = Runtime(_with_lent_settings(self._home), guard_writes=False)
        except ConwayError:  # the primary's settings may need a key that is not here
            rt = Runtime(self._home, guard_writes=False)
        with closing(rt.journal):
            yield rt


def lend_settings(rt: Runtime, settings: str) -> None:
    """Keep the primary's settings on a cold standby, beside its own, so that it knows how to reach the owner."""
    write_text(_lent(rt.home), config_sync.unmask(rt.secrets, settings))


def _with_lent_settings(home: Home) -> Home:
    borrower = Home(home.path)
    if _lent(home).exists():
        borrower.toml = _lent(home)
    return borrower


def _lent(home: Home) -> Path:
    return state.folder(home) / "primary.toml"
