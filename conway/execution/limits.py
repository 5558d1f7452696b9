"""Watch a sandboxed command's memory, processes and disk, so that one that runs away fails alone."""

import os
import shutil
import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from conway.settings.load import Config

if TYPE_CHECKING:
    import psutil

MB = 1_000_000
LISTING_LASTS = 0.2  # seconds
LEAST_GROWTH = 50 * MB  # that a command is blamed for a disk that is nearly full
_listing = threading.Lock()


def _family(pid: int) -> list["psutil.Process"]:
    """Return a command's process and all its descendants."""
    import psutil

    children = {}
    with _listing, suppress(psutil.Error):  # /proc may list processes that it does not show
        children = _children(time.monotonic() // LISTING_LASTS)
    family = [process for process in children.get(os.getpid(), ()) if process.pid == pid]
    for parent in family:
        family += children.get(parent.pid, ())
    return family


@lru_cache(maxsize=1)
def _children(period: float) -> dict[int, list["psutil.Process"]]:
    """Return this process's descendants by their parent. `period` only keys the cache.

    It takes a look at every process of the machine, so all commands share one.
    """
    import psutil

    found = defaultdict(list)
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            found[process.ppid()].append(process)
    return found


class Watch:
    """Call it with the command's process id. It names the limit that is passed, if one is."""

    def __init__(self, config: Config, folders: Sequence[Path]) -> None:
        self._limits, self._floor, self._folders = config.settings.sandbox, config.settings.min_free_mb * MB, folders
        self._started = time.time() - 0.02  # file times come from a coarser clock
        self._free = self._free_now()
        self._next_count = 0.0

    def __call__(self, pid: int) -> str | None:
        return self._memory_or_processes(pid) or self._disk()

    def _memory_or_processes(self, pid: int) -> str | None:
        import psutil

        family, used = _family(pid), 0
        if len(family) > self._limits.processes:
            return f"Stopped: it had more than {self._limits.processes:,} processes, the limit sandbox.processes"
        limit = (self._limits.memory_mb or psutil.virtual_memory().total // 2 // MB) * MB
        for process in family:
            with suppress(psutil.Error):
                used += process.memory_info().rss
        if used > limit:  # then it is worth the slower count, in which a page that processes share counts once
            used = 0
            for process in family:
                with suppress(psutil.Error):
                    used += getattr(process.memory_full_info(), "pss", 0) or process.memory_info().rss
        if used > limit:
            return f"Stopped: it used more than {limit // MB:,} MB of memory, the limit sandbox.memory_mb"
        return None

    def _disk(self) -> str | None:
        """Free space says when to look, and the command's own files say whether it is the cause."""
        free, limit = self._free_now(), self._limits.disk_mb * MB
        lost = sum(before - free[disk] for disk, before in self._free.items() if disk in free)
        is_low = lost > LEAST_GROWTH and min(free.values()) < 2 * self._floor
        if not (is_low or lost > limit) or time.monotonic() < self._next_count:
            return None
        began, written = time.monotonic(), self._written()
        self._next_count = began + 5 * (time.monotonic() - began)
        if written > limit:
            return f"Stopped: it wrote more than {limit // MB:,} MB, the limit sandbox.disk_mb"
        if is_low and written > LEAST_GROWTH:
            return f"Stopped: it wrote {written // MB:,} MB, and the disk is nearly down to min_free_mb"
        return None

    def _free_now(self) -> dict[int, int]:
        return {path.stat().st_dev: shutil.disk_usage(path).free for path in self._folders if path.exists()}

    def _written(self) -> int:
        sizes = {}
        for top in self._folders:
            for folder, _, names in os.walk(top):
                for name in names:
                    with suppress(OSError):
                        if (found := os.lstat(f"{folder}/{name}")).st_ctime >= self._started:
                            sizes[found.st_ino] = found.st_blocks * 512
        return sum(sizes.values())
