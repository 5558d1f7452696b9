"""Keep a set of child processes running, and stop them in order."""

import logging
import os
import pickle
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace

import psutil

from conway.settings.home import Home
from conway.settings.load import Config
from conway.supervisor.child import PRELOADED
from conway.supervisor.ports import Port
from conway.util.retry import backoff

log = logging.getLogger(__name__)
SETTLED_AFTER = 10.0
MAX_RESTART_WAIT = 30.0


@dataclass
class Child:
    name: str
    argv: list[str]
    grace: float = 5.0  # between SIGTERM and SIGKILL
    ready: Callable[[], bool] = lambda: True  # later children wait for it
    stalled: Callable[[float], bool] = lambda age: False  # given its age in seconds; a stalled child is replaced
    env: dict[str, str] | None = None
    port: Port | None = None  # a server is handed this, and `config`
    config: Callable[[], Config] | None = None
    on_demand: bool = False  # it is started by a connection to its port, and may end when it is not needed
    process: subprocess.Popen[bytes] | None = field(default=None, repr=False)
    started: float = 0.0
    failures: int = 0
    due: float = 0.0

    def can_start(self) -> bool:
        if self.port is None:
            return True
        return self.port.open() and (not self.on_demand or self.failures > 0 or self.port.has_caller())


class Supervisor:
    def __init__(self, home: Home, children: list[Child]) -> None:
        self.home = home
        self.children = children
        self._preloaded: dict[str, subprocess.Popen[bytes]] = {}

    def preload(self, child: Child) -> None:
        """Let a Python child import its code now. It touches nothing until `tend` starts a child of its name."""
        if child.name not in self._preloaded:
            self._preloaded[child.name] = self._spawn(child, PRELOADED)

    def unload(self) -> None:
        while self._preloaded:
            with self._preloaded.popitem()[1] as process:
                process.kill()

    def tend(self) -> None:
        """Start what is missing, and replace what has died or stalled."""
        for child in self.children:
            now = time.monotonic()
            if child.process and child.process.poll() is None and child.stalled(now - child.started):
                log.warning("%s has stalled", child.name)
                child.process.kill()
                child.process.wait()
            if child.process and child.on_demand and child.process.poll() == 0:
                child.failures = 0
                self._forget(child)
            if child.process and child.process.poll() is not None:
                child.failures = 0 if now - child.started > SETTLED_AFTER else child.failures + 1
                child.due = now + (min(backoff(child.failures - 1), MAX_RESTART_WAIT) if child.failures > 1 else 0)
                log.warning("%s ended with %d, and is started again", child.name, child.process.returncode)
                self._forget(child)
                if child.port:  # so that no caller waits for a server that cannot start, and `doctor` sees it
                    child.port.close()
            if child.process is None and child.due <= now and child.can_start():
                self._start(child)

    def stop(self) -> None:
        for child in reversed(self.children):
            if child.process:
                child.process.terminate()
                try:
                    child.process.wait(child.grace)
                except subprocess.TimeoutExpired:
                    child.process.kill()
                    child.process.wait()
                self._forget(child)
            if child.port:
                child.port.close()

    def _spawn(self, child: Child, *options: str) -> subprocess.Popen[bytes]:
        sockets = [child.port.listener.fileno()] if child.port and child.port.listener else []
        # A session of its own keeps Ctrl-C from it. Its stdin closes if this process dies.
        process = subprocess.Popen(
            [*child.argv, *options], stdin=subprocess.PIPE, pass_fds=sockets, cwd=self.home.run, env=child.env,
            start_new_session=True,
        )  # fmt: skip
        if child.config:
            _tell(process, pickle.dumps((replace(child.config()), *sockets)))  # a copy has nothing derived
        return process

    def _start(self, child: Child) -> None:
        if process := self._preloaded.pop(child.name, None):
            _tell(process, b"\n")
        process = process or self._spawn(child)
        child.process, child.started = process, time.monotonic()
        with suppress(psutil.Error, OSError):  # a full disk must not end the supervisor
            born = psutil.Process(process.pid).create_time()
            (self.home.run / f"{child.name}.pid").write_text(f"{process.pid} {born}")
        while not child.ready() and process.poll() is None and time.monotonic() - child.started < 5:
            time.sleep(0.01)

    def _forget(self, child: Child) -> None:
        if child.process and child.process.stdin:
            child.process.stdin.close()
        child.process = None
        (self.home.run / f"{child.name}.pid").unlink(missing_ok=True)


def _tell(process: subprocess.Popen[bytes], message: bytes) -> None:
    if process.stdin:
        with suppress(BrokenPipeError):  # it has died, and is replaced like any other
            os.write(process.stdin.fileno(), message)


def processes(home: Home) -> dict[str, psutil.Process]:
    """The living children of this home's supervisor, or of a former one. The start time rules out a reused id."""
    found = {}
    for path in sorted(home.run.glob("*.pid")):
        with suppress(psutil.Error, OSError, ValueError):
            pid, born = path.read_text().split()
            process = psutil.Process(int(pid))
            if abs(process.create_time() - float(born)) < 2 and process.status() != psutil.STATUS_ZOMBIE:
                found[path.stem] = process
    return found


def end_leftovers(home: Home) -> None:
    for process in processes(home).values():
        with suppress(psutil.Error):
            process.kill()
    deadline = time.monotonic() + 5
    while processes(home) and time.monotonic() < deadline:
        time.sleep(0.01)
