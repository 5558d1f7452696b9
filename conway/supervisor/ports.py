"""The loopback ports of the cluster's servers, and their generated passwords."""

import logging
import os
import secrets
import select
import socket
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Literal

from conway.errors import ConwayError
from conway.settings.home import Home, read_text
from conway.settings.load import Config
from conway.settings.web import LOOPBACK
from conway.util import locks

log = logging.getLogger(__name__)
FLOWER_USER = "conway"


class Port:
    """The port of a settings section. The supervisor holds it, so that its server need not run until someone calls."""

    def __init__(self, home: Home, section: str, number: int) -> None:
        self.home, self.section, self.number = home, section, number
        self.listener: socket.socket | None = None
        self._held = ExitStack()
        self._is_noted = False

    def open(self) -> bool:
        """Try to listen. A locked file tells other processes that it does, or else why not."""
        if self.listener:
            return True
        with suppress(OSError):  # a full disk must not end the supervisor
            try:
                listener = socket.create_server((LOOPBACK, self.number))
            except OSError as error:
                self._note(os.strerror(error.errno or 0))
            else:
                self.close()
                self.listener = self._held.enter_context(listener)
                self._held.enter_context(locks.exclusive(_lock(self.home, self.section, self.number)))
        return self.listener is not None

    def has_caller(self) -> bool:
        return bool(self.listener and select.select([self.listener], [], [], 0)[0])

    def close(self) -> None:
        self._held.close()
        self.listener, self._is_noted = None, False

    def _note(self, why: str) -> None:
        if not self._is_noted:
            self._is_noted = True
            log.warning(
                "%s", text := f"Cannot listen on port {self.number}: {why}. Free it or change {self.section}.port."
            )
            (path := self.home.run / f"{self.section}.taken").write_text(text)
            self._held.enter_context(locks.exclusive(path))


def taken(home: Home) -> dict[str, str]:
    """The sections that are waiting for their port, each with why."""
    return {note.stem: note.read_text().strip() for note in sorted(home.run.glob("*.taken")) if locks.is_held(note)}


def problem(config: Config, section: Literal["web", "flower"], wait: float = 0) -> str | None:
    """Why this home's own cluster is not on the port, if it is not. No login must go to another program."""
    name, settings = {"web": "The dashboard", "flower": "Flower"}[section], getattr(config.settings, section)
    if not settings.enabled:
        return f"{name} is switched off: {section}.enabled is false"
    if not locks.cluster_is_up(config.home):
        return "Conway is not up. Start it with `conway up`."
    deadline = time.monotonic() + wait
    while not locks.is_held(_lock(config.home, section, settings.port)):
        if time.monotonic() >= deadline:
            return f"{name} is not on port {settings.port}. Free the port, or change {section}.port and restart Conway."
        time.sleep(0.05)
    return None


def password(home: Home, name: str) -> str:
    """The password in the home's `NAME.password`, which is made on first use."""
    path = home.path / f"{name}.password"
    if not path.exists():
        # A link appears whole and never replaces a file, so two first users agree on one password.
        with tempfile.NamedTemporaryFile("w", dir=home.path) as file, suppress(FileExistsError):
            file.write(secrets.token_urlsafe(24))
            file.flush()
            os.fsync(file.fileno())
            os.link(file.name, path)
    if not (text := read_text(path).strip()):
        raise ConwayError(f"{path} is empty. Delete it, and a new password is made.")
    return text


def _lock(home: Home, section: str, port: int) -> Path:
    return home.run / f"{section}-{port}.lock"
