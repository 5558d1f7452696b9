"""Proof of life by file locks, which the kernel frees when a process dies and never before."""

import fcntl
import os
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING

if TYPE_CHECKING:
    from conway.settings.home import Home


@contextmanager
def exclusive(path: Path) -> Iterator[IO[str]]:
    """Wait for a file's lock, and hold it for the block."""
    with path.open("a+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield file


def acquire(path: Path) -> bool:
    """Hold the lock until this process ends, with its id in the file."""
    handle = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    for _ in range(25):  # someone who only looks holds it for an instant
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(0.01)
            continue
        os.ftruncate(handle, 0)
        os.write(handle, str(os.getpid()).encode())
        return True
    os.close(handle)
    return False


def is_held(path: Path) -> bool:
    try:
        with path.open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def cluster_lock(home: "Home") -> Path:
    return home.run / "up.lock"


def cluster_is_up(home: "Home") -> bool:
    return is_held(cluster_lock(home))


def become_runner(home: "Home") -> str:
    for path in home.run.glob("runner-*.lock"):
        if not is_held(path):
            path.unlink(missing_ok=True)
    name = uuid.uuid4().hex[:12]
    # It gets its name only once it is locked, or another process could tidy it away as above.
    acquire(fresh := home.run / f"new-{name}")
    fresh.rename(home.run / f"runner-{name}.lock")
    return name


def runner_lives(home: "Home", name: str) -> bool:
    return is_held(home.run / f"runner-{name}.lock")


def some_runner_lives(home: "Home") -> bool:
    return any(map(is_held, home.run.glob("runner-*.lock")))
