"""What every adapter is handed: the current settings, the journal and the gate."""

import os
import shutil
import threading
import time
from collections.abc import Callable, Mapping
from datetime import datetime
from functools import cached_property

from conway.agent.types import Step, Task
from conway.errors import ConwayError
from conway.journal import health
from conway.journal.db import Journal
from conway.runtime import locks
from conway.settings.home import Home
from conway.settings.load import Config, load
from conway.settings.schema import Settings
from conway.settings.secrets import Secrets


class Runtime:
    def __init__(self, home: Home | None = None) -> None:
        self.home = home or Home()
        self._stamp = self._files_stamp()
        self.config: Config = load(self.home)
        self.journal = Journal(self.home, self.mask)
        self.stopping = threading.Event()
        # Called after an intent is committed and before its outside effect. It raises Transient to forbid it.
        self.gate: Callable[[], None] = lambda: None
        # promote, failback and detach, where a standby is set up. Each returns what to tell the owner.
        self.node_commands: Mapping[str, Callable[[], str]] = {}
        self.node_held: Callable[[], str | None] = lambda: None  # why this node of a pair may start no step
        # Called as each stage begins. It raises Away if the step belongs on the other node.
        self.place: Callable[[Task, Step], None] = lambda task, step: None
        self.standing_in = False  # this is the standby, which lacks the owner's folders

    @property
    def settings(self) -> Settings:
        return self.config.settings

    @property
    def secrets(self) -> Secrets:
        return self.config.secrets

    def mask(self, text: str) -> str:
        return self.config.secrets.mask(text)

    @cached_property
    def runner(self) -> str:
        """This process's name in the journal. Its file lock shows others that it lives."""
        return locks.become_runner(self.home)

    def today(self) -> str:
        return datetime.fromtimestamp(time.time(), self.settings.zone).date().isoformat()

    def refresh(self) -> None:
        """Take up edits to the settings. While they are broken, the last good ones stay in force."""
        if (stamp := self._files_stamp()) == self._stamp:
            return
        problem = None
        try:
            self.config = load(self.home)
        except ConwayError as error:
            problem = f"{error}. The last good settings stay in force."
        self._stamp = stamp
        health.record(self.journal, "settings", problem, tell=True)

    def disk_problem(self) -> str | None:
        if shutil.disk_usage(self.home.path).free < (floor := self.settings.min_free_mb) * 1_000_000:
            return f"Less than {floor:,} MB of disk is free, so no new step starts"
        return None

    def held(self) -> str | None:
        """Why no new step may start now, if there is a reason."""
        if self.stopping.is_set():
            return "Conway is stopping"
        if self.journal.get("paused"):
            return "Conway is paused; `conway resume` lets it go on"
        return self.node_held() or self.disk_problem()

    def _files_stamp(self) -> list[tuple[int, int, int] | None]:
        def stamp(path: os.PathLike[str]) -> tuple[int, int, int] | None:
            try:
                found = os.stat(path)
            except FileNotFoundError:
                return None
            return found.st_ino, found.st_mtime_ns, found.st_size

        return [stamp(self.home.toml), stamp(self.home.env)]
