"""A sandbox on Linux that waits for its task's next command, since building one takes far longer than most commands.

`launcher.pl` runs inside. No process outlives its command, and a sandbox serves again only if it is just what a new one
would be.
"""

import os
import resource
import selectors
import signal
import socket
import threading
import time
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from functools import cache, partial
from pathlib import Path

from conway.execution import process, scratch
from conway.execution.layout import Plan
from conway.execution.process import Capture, Finished
from conway.settings.load import Config

PERL = "/usr/bin/perl"
SCRIPT = Path(__file__).with_suffix(".pl").read_bytes()
PRCTL = {3: 172, 21: 171, 22: 172, 40: 172, 62: 157, 183: 167, 243: 167, 258: 167}  # by the machine in an ELF header
WAITS_FOR = 60.0  # seconds
MAX_WAITING = 512  # each takes about 1 MB, and four of this process's open files

Proxy = Callable[[socket.socket], AbstractContextManager[None]]


@cache
def prctl_number() -> int | None:
    """Return the number of the system call by which the launcher protects itself. With none, it cannot be used."""
    with suppress(OSError), open(PERL, "rb") as file:
        header = file.read(20)
        if header.startswith(b"\x7fELF"):
            return PRCTL.get(int.from_bytes(header[18:], "little" if header[5] == 1 else "big"))
    return None


class Launcher:
    def __init__(self, plan: Plan, marker: str = "") -> None:
        self.plan, self.is_clean, self.failure = plan, True, ""
        self._started = self.used_at = time.time()
        with ExitStack() as stack:
            stack.callback(scratch.remove, plan.given)
            plan.write_files()
            self._listener = stack.enter_context(socket.socket(socket.AF_UNIX))
            folder = os.open(plan.given, os.O_PATH)
            try:
                self._listener.bind(f"/proc/self/fd/{folder}/proxy")  # its whole path may be too long for a socket
            finally:
                os.close(folder)
            self._listener.listen(128)
            self._control, theirs = socket.socketpair()
            stack.enter_context(self._control)
            with theirs:
                self._process = process.start(plan.argv, Path("/"), {**plan.env, process.MARKER: marker}, theirs)
            stack.enter_context(self._process)
            self._resources = stack.pop_all()

    def run(
        self,
        config: Config,
        argv: Sequence[str],
        timeout: float,
        record: Path,
        objection: Callable[[int], str | None],
        proxy: Proxy,
    ) -> Finished | None:
        """Return None if the command did not begin. `proxy` is entered only if it connects."""
        out, err, answer = Capture(config.secrets), Capture(config.secrets), bytearray()
        message, pid = b"\0".join(map(os.fsencode, argv)), self._process.pid
        self.is_clean = False
        process.note_leader(record, pid, self._started)
        with ExitStack() as serving, process.reading(self._process, out, err) as pipes:

            def serve() -> None:
                pipes.unregister(self._listener)
                serving.enter_context(proxy(self._listener))

            def is_running() -> bool:
                if self._control not in pipes.get_map():  # bubblewrap closes it last, as it exits
                    self._process.wait()
                return not answer.endswith(b"\n") and self._process.poll() is None

            pipes.register(self._listener, selectors.EVENT_READ, serve)
            pipes.register(
                self._control, selectors.EVENT_READ, partial(process.pour, pipes, self._control, answer.extend)
            )
            try:
                with suppress(ConnectionError):
                    self._control.sendall(len(message).to_bytes(4, "big") + message)
                stopped = process.follow(is_running, pipes, timeout, lambda: objection(pid))
            finally:
                if not answer.endswith(b"\n") and self._process.poll() != 0:
                    process.end(record.name, pid)
                    self._process.wait()
            process.drain(pipes)
            self.is_clean = answer.endswith(b"\n") and not stopped and self._listener in pipes.get_map()
        if not answer and not stopped:
            self.failure = err.text().strip() or "its sandbox ended"
            return None
        self.used_at = time.time()
        return process.finished(out, err, int(answer) if answer.endswith(b"\n") else -signal.SIGKILL, stopped)

    def close(self) -> None:
        self._control.close()
        with suppress(OSError):  # its folder may be gone
            self._resources.close()


_waiting: dict[Hashable, Launcher] = {}
_lock = threading.Lock()
_sweeper: threading.Thread | None = None


def take(key: Hashable) -> Launcher | None:
    with _lock:
        return _waiting.pop(key, None)


def is_waiting(key: Hashable) -> bool:
    return key in _waiting


def has_room_for(key: Hashable) -> bool:
    most = min(MAX_WAITING, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 16)
    return not is_waiting(key) and len(_waiting) < most


def keep(key: Hashable, launcher: Launcher) -> None:
    """Let it wait for the next command, if it is fit for one and not too many wait. If not, end it."""
    global _sweeper
    with _lock:
        if launcher.is_clean and has_room_for(key):
            _waiting[key] = launcher
            if not _sweeper:
                (_sweeper := threading.Thread(target=_sweep, daemon=True, name="sandboxes")).start()
            return
    launcher.close()


def _sweep() -> None:
    global _sweeper
    is_needed = True
    while is_needed:
        time.sleep(WAITS_FOR / 12)
        with _lock:
            old = [_waiting.pop(key) for key, each in list(_waiting.items()) if time.time() - each.used_at > WAITS_FOR]
            if not (is_needed := bool(_waiting)):
                _sweeper = None
        for launcher in old:
            launcher.close()
