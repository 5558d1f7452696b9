"""The processes of an active node."""

import shutil
import socket
import sys
import time

from conway import registry
from conway.errors import ConwayError
from conway.settings.home import Home
from conway.settings.load import Config
from conway.supervisor.processes import Child


def children(config: Config) -> list[Child]:
    """List the cluster's processes, in the order in which they start."""
    settings = config.settings
    silence = _Silence(config.home)
    limit = settings.stalled_after
    # A missing tick could be any one's fault. The one that is cheapest to replace goes first.
    worker, beat = essential(config.home)
    beat.stalled = lambda age: min(age, silence()) > limit / 2
    worker.stalled = lambda age: min(age, silence()) > limit
    worker.grace = settings.stop_after + 5
    found = [worker, beat] if settings.broker_url else [redis(config.home), worker, beat]
    if config.sells or any(config.secrets.get(each.webhook_secret or "") for each in registry.integrations()):
        found.append(python(config.home, "public", "conway.daemon.public"))
    if settings.web.enabled:
        found.append(python(config.home, "web", "conway.web.server"))
    return found


def essential(home: Home) -> tuple[Child, Child]:
    """Return the worker and the beat, which run whatever the settings say."""
    return python(home, "worker", "conway.daemon.worker"), python(home, "beat", "conway.daemon.beat")


def python(home: Home, name: str, module: str) -> Child:
    return Child(name, [sys.executable, "-m", module, str(home.path)])


def redis(home: Home) -> Child:
    program = shutil.which("redis-server") or shutil.which("valkey-server")
    if program is None:
        raise ConwayError(
            "Redis is not installed: run `sudo apt install redis-server` or `brew install redis`, or set broker_url"
        )
    path = str(home.sockets / "redis.sock")
    answered = time.monotonic()

    def answers() -> bool:
        try:
            with socket.socket(socket.AF_UNIX) as connection:
                connection.settimeout(1)
                connection.connect(path)
                connection.sendall(b"PING\r\n")
                return connection.recv(7) == b"+PONG\r\n"
        except OSError:
            return False

    def stalled(age: float) -> bool:
        nonlocal answered
        if time.monotonic() - answered > 5 and answers():
            answered = time.monotonic()
        return min(age, time.monotonic() - answered) > 15

    socket_only = ["--port", "0", "--unixsocket", path, "--unixsocketperm", "700"]
    idle = ["--save", "", "--appendonly", "no", "--hz", "2"]  # it stores nothing, and tidies up twice a second
    log = ["--loglevel", "warning", "--logfile", str(home.run / "redis.log")]
    return Child("redis", [program, *socket_only, *idle, *log], ready=answers, stalled=stalled)


class _Silence:
    """Seconds since the worker last took a tick, on a clock that stands still while the machine sleeps."""

    def __init__(self, home: Home) -> None:
        self._path = home.run / "tick"
        self._stamp, self._at = 0, time.monotonic()

    def __call__(self) -> float:
        stamp = self._path.stat().st_mtime_ns if self._path.exists() else 0
        if stamp != self._stamp:
            self._stamp, self._at = stamp, time.monotonic()
        return time.monotonic() - self._at
