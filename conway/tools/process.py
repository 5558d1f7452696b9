"""Run a command with a deadline and bounded output, and end all that it started."""

import os
import selectors
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from conway.errors import Refused
from conway.settings.secrets import Secrets

MARKER = "CONWAY_STEP"
KEPT_BYTES = 32_000  # at each end of each stream
LOOK_EVERY = 0.05
CANCELLED = "Cancelled"


@dataclass(frozen=True)
class Finished:
    output: str
    exit_code: int | None  # None: Conway ended it

    @property
    def was_cancelled(self) -> bool:
        """It was called off, which unlike a timeout says nothing about the command."""
        return self.exit_code is None and self.output.endswith(f"[{CANCELLED}]\n")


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
            gap = f"\n[… about {self._size - 2 * KEPT_BYTES:,} bytes were not kept …]\n".encode()
            data = head[: len(head) - margin] + gap + tail[margin:]
        return data.decode(errors="replace").replace("\0", "\u2400")


def run(
    argv: Sequence[str],
    cwd: Path,
    env: Mapping[str, str],
    timeout: float,
    marker: str,
    secrets: Secrets,
    cancelled: Callable[[], bool],
) -> Finished:
    """Return when the command itself exits, even if something that it left behind holds its pipes."""
    try:
        process = subprocess.Popen(
            argv, cwd=cwd, env={**env, MARKER: marker}, start_new_session=True,
            stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE,
        )  # fmt: skip
    except (OSError, ValueError) as error:
        raise Refused(f"The command could not start: {error}") from None
    out, err = Capture(secrets), Capture(secrets)
    with process, selectors.PollSelector() as pipes:
        try:
            for pipe, capture in ((process.stdout, out), (process.stderr, err)):
                assert pipe
                pipes.register(pipe, selectors.EVENT_READ, capture)
            stopped = _follow(process, pipes, timeout, cancelled)
        finally:
            if process.poll() is None:
                end(marker)
                process.kill()
        for _ in range(32):  # what the pipes still hold, but not all that a survivor may yet write
            if not _read(pipes, 0):
                break
    output, errors = out.text(), err.text()
    parts = [output, errors and f"[stderr] {errors}", stopped and f"[{stopped}]"]
    text = "".join(part if part.endswith("\n") else part + "\n" for part in parts if part)
    return Finished(output if not errors and not stopped else text, None if stopped else process.returncode)


def _follow(
    process: subprocess.Popen[bytes],
    pipes: selectors.BaseSelector,
    timeout: float,
    cancelled: Callable[[], bool],
) -> str | None:
    """Why the command must be ended, if it does not exit by itself."""
    started = looked = time.monotonic()
    nap = 0.0001
    while process.poll() is None:
        if pipes.get_map():
            _read(pipes, LOOK_EVERY)
        else:
            time.sleep(nap := min(nap * 1.5, LOOK_EVERY))
        now = time.monotonic()
        if now - started > timeout:
            return f"Timed out after {timeout:g} s"
        if now - looked > 4 * LOOK_EVERY:
            looked = now
            if cancelled():
                return CANCELLED
    return None


def _read(pipes: selectors.BaseSelector, timeout: float) -> bool:
    ready = pipes.select(timeout)
    for key, _ in ready:
        if chunk := os.read(key.fd, 65536):
            key.data.add(chunk)
        else:
            pipes.unregister(key.fileobj)
    return bool(ready)


def end(marker: str) -> None:
    """Kill a step's processes: those that carry its marker, their sessions, and their descendants.

    A marker that ends in `-` stands for every step of that runner.
    """
    import psutil

    def marked(process: psutil.Process) -> bool:
        found = process.environ().get(MARKER, "")
        return found.startswith(marker) if marker.endswith("-") else found == marker

    sessions: set[int] = set()
    doomed: set[psutil.Process] = set()
    for _ in range(50):  # each is stopped first, so that none can fork out of reach
        before = len(doomed)
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                if process in doomed or (session := os.getsid(process.pid)) == os.getsid(0):
                    continue
                if session in sessions or marked(process) or process.ppid() in {p.pid for p in doomed}:
                    doomed.add(process)
                    sessions.add(session)
                    process.send_signal(signal.SIGSTOP)
        if len(doomed) == before:
            break
    for process in doomed:
        with suppress(psutil.Error):
            process.kill()
