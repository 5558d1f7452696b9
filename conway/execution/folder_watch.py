"""Have Linux say which folders of a large tree have changed, so that the others need no look before each command."""

import os
import re
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Generic, TypeVar

T = TypeVar("T")
MAX_TREES = 8
TRUSTED_FOR = 300  # seconds; a write through a hard link from outside, or to a mapped file, raises no event
# On other file systems a change may come from another machine, unseen.
LOCAL = frozenset({"ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "bcachefs", "tmpfs", "overlay"})


class FolderWatch(Generic[T]):
    """`known` holds what was found out about each watched folder, until something in it changes."""

    def __init__(self, top: str) -> None:
        from inotify_simple import INotify, flags, masks

        self.top, self.lock, self.used_at = top, threading.Lock(), time.monotonic()
        self.known: dict[str, T] = {}
        self._room = int(Path("/proc/sys/fs/inotify/max_user_watches").read_text()) // (2 * MAX_TREES)
        self._inotify = INotify()
        self._wanted = masks.ALL_EVENTS & ~(flags.ACCESS | flags.OPEN | flags.CLOSE_NOWRITE) | flags.ONLYDIR
        self._moved_folder = flags.ISDIR | flags.MOVED_FROM
        self._folders: dict[int, set[str]] = {}
        self._version: object = None
        self._remote: set[int] = set()

    def add(self, folder: str, device: int) -> bool:
        """Call it before looking at the folder. Return whether a change will be told."""
        if device not in self._remote and len(self._folders) < self._room:
            with suppress(OSError):
                self._folders.setdefault(self._inotify.add_watch(folder, self._wanted), set()).add(folder)
                return True
        return False

    def forget_changed(self) -> None:
        from inotify_simple import flags

        mounts, top = Path("/proc/self/mountinfo").read_bytes(), os.stat(self.top)
        self.used_at = time.monotonic()
        if (version := (mounts, top.st_dev, top.st_ino, self.used_at // TRUSTED_FOR)) != self._version:
            devices = re.findall(r"^\S+ \S+ (\d+):(\d+) .* - (\S+)", os.fsdecode(mounts), re.M)
            self._remote = {os.makedev(int(major), int(minor)) for major, minor, kind in devices if kind not in LOCAL}
            self._version = version
            self.known.clear()
        for event in self._inotify.read(timeout=0):
            if (
                event.mask & (flags.Q_OVERFLOW | flags.MOVE_SELF)
                or event.mask & self._moved_folder == self._moved_folder
            ):
                self.known.clear()  # a move changes the path of all that is below
            for folder in self._folders.get(event.wd, ()):
                self.known.pop(folder, None)
                self.known.pop(f"{folder}/{event.name}", None)
            if event.mask & flags.IGNORED:
                self._folders.pop(event.wd, None)

    def close(self) -> None:
        self._inotify.close()


class Watches(Generic[T]):
    def __init__(self) -> None:
        self._by_top: dict[str, FolderWatch[T]] = {}
        self._lock = threading.Lock()

    def start(self, top: str) -> bool:
        """Return whether the tree is watched now. If it cannot be, each look at it is only slower."""
        with self._lock, suppress(OSError):
            for old in [each for each in self._by_top.values() if time.monotonic() - each.used_at > TRUSTED_FOR]:
                self._by_top.pop(old.top).close()
            if sys.platform == "linux" and top not in self._by_top and len(self._by_top) < MAX_TREES:
                self._by_top[top] = FolderWatch(top)
        return top in self._by_top

    @contextmanager
    def of(self, top: str) -> Iterator[FolderWatch[T] | None]:
        """Yield the tree's watch, up to date and for this thread alone, if it has one."""
        with self._lock:
            if watch := self._by_top.get(top):
                watch.used_at = time.monotonic()
        if not watch or not os.path.isdir(top):
            yield None
            return
        with watch.lock:
            watch.forget_changed()
            yield watch
