"""The processes of an active node."""

import shutil
import socket
import sys
import time
from contextlib import suppress
from dataclasses import replace

from conway import registry
from conway.context import Runtime
from conway.errors import ConwayError
from conway.settings.home import Home
from conway.supervisor import ports
from conway.supervisor.processes import Child


def children(rt: Runtime) -> list[Child]:
    """List the cluster's processes, in the order in which they start."""
    home, settings, silence = rt.home, rt.settings, _Silence(rt.home)

    def server(name: str, module: str, section: str, on_demand: bool) -> Child:
        port = ports.Port(home, section, getattr(settings, section).port)
        return replace(python(home, name, module), port=port, config=lambda: rt.config, on_demand=on_demand)

    supervised = replace(
        worker(home), stalled=lambda age: min(age, silence()) > settings.stalled_after, grace=settings.stop_after + 5
    )
    found = [supervised] if settings.broker_url else [redis(home), supervised]
    if rt.config.sells or any(rt.secrets.get(each.webhook_secret or "") for each in registry.integrations()):
        found.append(server("public", "conway.daemon.public", "paid", on_demand=False))
    for name, module, login in (("web", "conway.web.server", "metrics"), ("flower", "conway.daemon.flower", "flower")):
        if getattr(settings, name).enabled:
            found.append(server(name, module, name, on_demand=True))
            with suppress(ConwayError, OSError):  # its server will name the fault
                ports.password(home, login)  # a program reads the file before its first request
    return found


def worker(home: Home) -> Child:
    return python(home, "worker", "conway.daemon.worker")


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
    idle = ["--save", "", "--appendonly", "no", "--hz", "1"]  # it stores nothing, and tidies up once a second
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
