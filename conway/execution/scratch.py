"""The folders that a task's sandbox keeps outside the workdir: its home, its /tmp and its copies of git's data."""

import hashlib
import os
import shutil
import stat
import time
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from conway.settings.home import Home

KEPT_DAYS = 3  # since the task's last command


@lru_cache(maxsize=1024)
def place(home: Home, name: str) -> Path:
    return home.path / "scratch" / hashlib.sha256(os.fsencode(name)).hexdigest()[:16]


def of_task(home: Home, task: str) -> Path:
    """Return a task's own folder. No two tasks share one, so none can poison another's package cache."""
    folder = place(home, task)
    for name in ("home", "tmp", "shm"):
        try:
            os.chmod(f"{folder}/{name}", 0o700)  # a command may have locked it
        except FileNotFoundError:
            _prune(folder.parent, int(time.time() // 3600))
            (folder / name).mkdir(0o700, parents=True, exist_ok=True)
    os.utime(folder)
    return folder


def remove(path: Path) -> None:
    """Remove whatever is at a path, even folders that a command has locked. It follows no link.

    A sandbox that is closing may be removing a part of it too.
    """
    while path.is_dir() and not path.is_symlink():
        with suppress(FileNotFoundError):
            keep_plain_files(path)
            shutil.rmtree(path)
    path.unlink(missing_ok=True)


def empty(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    folder.chmod(0o755)
    for path in list(folder.iterdir()):
        remove(path)


def keep_plain_files(folder: Path) -> None:
    """Make a tree that a command wrote safe to read: unlock it, and remove its links, pipes and sockets."""
    folders = [str(folder)]
    while folders:
        if not os.access(current := folders.pop(), os.R_OK | os.W_OK | os.X_OK):
            os.chmod(current, stat.S_IRWXU)
        for entry in list(os.scandir(current)):
            if entry.is_dir(follow_symlinks=False):
                folders.append(entry.path)
            elif not entry.is_file(follow_symlinks=False):
                os.unlink(entry)


@lru_cache(maxsize=1)
def _prune(parent: Path, hour: int) -> None:
    """`hour` only keys the cache."""
    for folder in parent.glob("*"):
        with suppress(OSError):
            if folder.stat().st_mtime < time.time() - KEPT_DAYS * 86400:
                remove(folder)
