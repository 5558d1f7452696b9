"""Run a command with a deadline and bounded output, and end all that it started."""

import errno
import itertools
import os
import selectors
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO

from conway.errors import Refused, Transient
from conway.settings.home import Home
from conway.settings.load import Config
from conway.settings.secrets import Secrets

MARKER = "CONWAY_STEP"
KEPT_BYTES = 100_000  # at each end of each stream
LOOK_EVERY = 0.05
CANCELLED = "Cancelled"


SHORTAGES = (errno.EAGAIN, errno.ENOMEM, errno.EMFILE, errno.ENFILE, errno.ENOSPC)


_numbers = itertools.count(1)


@dataclass(frozen=True)
class Finished:
    output: str
    exit_code: int | None  # None: Conway ended it
    cancelled: bool = False  # which unlike a timeout says nothing about the command


class Capture:
    """The head and the tail of a stream."""

    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        self._keep = KEPT_BYTES + secrets.longest
        self._head, self._tail, self._size = b"", b"", 0

    def add(self, chunk: bytes) -> None:
        self._size += len(chunk)
        room = self._keep - len(self._head)
        self._head += chunk[:room]
        self._tail = (self._tail + chunk[room:])[-self._keep :]

    def text(self) -> str:
        mask, margin = self._secrets.mask_bytes, self._secrets.longest
        if b"\0" in self._head and self._head.decode(errors="replace").count("\ufffd") > len(self._head) // 20:
            return f"[{self._size:,} bytes of binary output]"
        if self._size == len(self._head) + len(self._tail):
            data = mask(self._head + self._tail)
        else:
            # The cut may have split a secret, which then escapes the mask. Dropping the margin drops it.
            head, tail = mask(self._head), mask(self._tail)
            lost = self._size - 2 * KEPT_BYTES
            gap = f"\n[… about {lost:,} bytes were not kept; to see them, save to a file …]\n".encode()
            data = head[: len(head) - margin] + gap + tail[margin:]
        return data.decode(errors="replace").replace("\0", "\u2400")


def run(
    config: Config,
    argv: Sequence[str],
    cwd: Path,
    env: Mapping[str, str],
    timeout: float,
    marker: str,
    cancelled: Callable[[], bool],
    watch: Callable[[int], str | None] | None = None,
) -> Finished:
    """Return when the command itself exits, even if something that it left behind holds its pipes.

    While it runs, a file records it for `end_running`. What a host command leaves behind, such as a daemon, stays.
    A sandboxed command has a `watch`, which is given its process id and may say why it must end.
    """
    out, err = Capture(config.secrets), Capture(config.secrets)
    with recorded(config.home, marker) as record:
        try:
            process = start(argv, cwd, {**env, MARKER: record.name})
        except (OSError, ValueError) as error:
            raise not_started(str(error)) from None
        with process, reading(process, out, err) as pipes:
            try:
                note_leader(record, process.pid, time.time())
                stopped = follow(
                    lambda: process.poll() is None,
                    pipes,
                    timeout,
                    lambda: CANCELLED if cancelled() else watch and watch(process.pid),
                )
            finally:
                # On Linux, what a sandboxed command leaves behind goes with its PID namespace.
                if process.poll() is None or (watch and sys.platform != "linux"):
                    end(record.name, process.pid)
                    process.kill()
                    process.wait()
            drain(pipes)
    if watch and process.returncode == 1 and not out.text() and err.text().startswith("bwrap: "):
        raise not_started(err.text().strip())
    return finished(out, err, process.returncode, stopped)


@contextmanager
def recorded(home: Home, marker: str) -> Iterator[Path]:
    """Yield a command's record. It is there before the command is, so that no crash leaves one that nobody knows of."""
    record = _records(home) / f"{marker}-{next(_numbers)}"
    with suppress(OSError):  # on a full disk the command must still be followed
        record.parent.mkdir(exist_ok=True)
        record.touch()
    try:
        yield record
    finally:
        record.unlink(missing_ok=True)


def note_leader(record: Path, pid: int, started: float) -> None:
    with suppress(OSError), open(record, "ab", buffering=0) as file:
        file.write(b"%d\n" % pid)
        os.utime(file.fileno(), (started, started))


def finished(out: Capture, err: Capture, status: int, stopped: str | None) -> Finished:
    output, errors = out.text(), err.text()
    parts = [output, errors and f"[stderr] {errors}", stopped and f"[{stopped}]"]
    text = "".join(part if part.endswith("\n") else part + "\n" for part in parts if part)
    code = status if status >= 0 else 128 - status  # a signal, as a shell says it
    return Finished(output if not errors and not stopped else text, None if stopped else code, stopped == CANCELLED)


def not_started(why: str) -> Transient | Refused:
    """Return the error for a command that never began. One that lacked processes or memory is worth a wait."""
    is_shortage = any(os.strerror(number) in why for number in SHORTAGES)
    return (Transient if is_shortage else Refused)(f"The command could not start: {why}")


def start(
    argv: Sequence[str], cwd: Path, env: Mapping[str, str], stdin: socket.socket | None = None
) -> subprocess.Popen[bytes]:
    """Start it in a session of its own."""
    return subprocess.Popen(
        argv, cwd=cwd, env=env, start_new_session=True,
        stdin=stdin.fileno() if stdin else subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE,
    )  # fmt: skip


def reading(process: subprocess.Popen[bytes], out: Capture, err: Capture) -> selectors.BaseSelector:
    """Return a selector for its output. The data of each key is what to call when that file is ready."""
    pipes = selectors.PollSelector()
    for pipe, capture in ((process.stdout, out), (process.stderr, err)):
        assert pipe
        pipes.register(pipe, selectors.EVENT_READ, partial(pour, pipes, pipe, capture.add))
    return pipes


def pour(pipes: selectors.BaseSelector, pipe: IO[bytes] | socket.socket, add: Callable[[bytes], None]) -> None:
    chunk = b""
    with suppress(ConnectionError):
        chunk = os.read(pipe.fileno(), 65536)
    if chunk:
        add(chunk)
    else:
        pipes.unregister(pipe)


def drain(pipes: selectors.BaseSelector) -> None:
    """Read what the pipes still hold, but not all that a survivor may yet write."""
    for _ in range(32):
        if not _read(pipes, 0):
            break


def follow(
    is_running: Callable[[], bool], pipes: selectors.BaseSelector, timeout: float, objection: Callable[[], str | None]
) -> str | None:
    """Read the command's output until it is over. Return why it must be ended, if it does not exit by itself."""
    started = looked = time.monotonic()
    nap = 0.0001
    while is_running():
        if pipes.get_map():
            _read(pipes, LOOK_EVERY)
        else:
            time.sleep(nap := min(nap * 1.5, LOOK_EVERY))
        now = time.monotonic()
        if now - started > timeout:
            return f"Timed out after {timeout:g} s"
        if now - looked > 4 * LOOK_EVERY:
            looked = now
            if why := objection():
                return why
    return None


def _read(pipes: selectors.BaseSelector, timeout: float) -> bool:
    ready = pipes.select(timeout)
    for key, _ in ready:
        key.data()
    return bool(ready)


def end_running(home: Home, marker: str) -> None:
    """Kill the commands that are still recorded as running under a marker, or under any that starts with it."""
    import psutil

    for record in _records(home).glob(f"{marker}-*"):
        session = None
        with suppress(psutil.Error, OSError, ValueError, IndexError):
            leader = psutil.Process(int(record.read_text().split()[-1]))
            if abs(leader.create_time() - record.stat().st_mtime) < 3:  # or its id has been reused
                session = leader.pid
        end(record.name, session)
        record.unlink(missing_ok=True)


def _records(home: Home) -> Path:
    return home.run / "commands"


def end(marker: str, session: int | None) -> None:
    """Kill a command's session, the processes that carry its marker with their sessions, and all descendants.

    The marker finds what has left the session. A Mac hides the environment of its own programs, so it is not enough.
    """
    import psutil

    sessions, parents = {session}, set[int]()
    doomed: set[psutil.Process] = set()
    for _ in range(50):  # each is stopped first, so that none can fork out of reach
        before = len(doomed)
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                if process in doomed or (its_session := os.getsid(process.pid)) == os.getsid(0):
                    continue
                is_child = process.ppid() in parents
                if its_session in sessions or is_child or process.environ().get(MARKER) == marker:
                    doomed.add(process)
                    parents.add(process.pid)
                    sessions.add(its_session)
                    process.send_signal(signal.SIGSTOP)
        if len(doomed) == before:
            break
    for process in doomed:
        with suppress(psutil.Error):
            process.kill()
