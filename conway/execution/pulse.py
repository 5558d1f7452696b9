"""How long a step was at work, kept in a file's time, since a step that is killed cannot record its end."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from conway.execution import snapshot_store
from conway.settings.home import Home

EVERY = 0.25  # seconds
MARGIN = 1.0  # seconds for which a step may have outlived its last pulse
PREFIX = "pulse-"

_at_work: set[tuple[Home, int]] = set()
_lock = threading.Lock()
_wanted = threading.Event()
_thread: threading.Thread | None = None


def path(home: Home, step: int) -> Path:
    return snapshot_store.folder(home) / f"{PREFIX}{step}"


@contextmanager
def beating(home: Home, step: int) -> Iterator[None]:
    """Touch the step's file again and again while the block runs. A short block does not touch it at all."""
    global _thread
    with _lock:
        _at_work.add((home, step))
        _wanted.set()
        if not _thread:
            with suppress(RuntimeError):  # there are too many threads
                (thread := threading.Thread(target=_beat, daemon=True, name="pulse")).start()
                _thread = thread
    try:
        yield
    finally:
        with _lock:
            _at_work.discard((home, step))


def stopped_at(home: Home, step: int, began_at: float) -> float:
    """Return the time by which a step that left no record of its end had stopped."""
    with suppress(OSError):
        return max(began_at, path(home, step).stat().st_mtime) + MARGIN
    return began_at + MARGIN


def _beat() -> None:
    while _wanted.wait():
        time.sleep(EVERY)
        with _lock:
            if not (due := list(_at_work)):
                _wanted.clear()
        for home, step in due:
            with suppress(OSError):
                path(home, step).touch()
