"""Find the files that hold a credential. Each version of a file is read once."""

import os
import stat
from collections.abc import Iterable

from conway.execution import credentials

SMALL = 256_000  # bytes of a file that is always searched
MAX_READ = 200_000_000  # bytes of larger files, in one search
MAX_REMEMBERED = 300_000

Version = tuple[int, int, int]
_clean: dict[str, Version] = {}
_holding: dict[str, Version] = {}


def holding(paths: Iterable[str]) -> set[str]:
    """Return those of these files that hold one.

    Large files are taken oldest first, and one that held a credential is never passed over, so that a command cannot
    crowd out a file of the owner's with its own.
    """
    found, unread = set(), []
    for path in paths:
        try:
            status = os.lstat(path)
        except OSError:
            continue
        version = (status.st_ctime_ns, status.st_size, status.st_ino)
        if _holding.get(path) == version:
            found.add(path)
        elif _clean.get(path) != version and stat.S_ISREG(status.st_mode):
            unread.append((version, path))
    if len(_clean) > MAX_REMEMBERED:
        _clean.clear()
    room = MAX_READ
    for version, path in sorted(unread):
        size, is_held = version[1], False
        if _clean.get(path) == version:  # another thread has searched it meanwhile
            continue
        if size <= SMALL or path in _holding or size <= min(room, credentials.MAX_SEARCHED):
            try:
                data = read(path)
            except PermissionError:
                found.add(path)  # a command could unlock it
                continue
            except OSError:
                continue
            room -= len(data) if size > SMALL else 0
            is_held = bool(credentials.in_file(data, path))
        if is_held:
            found.add(path)
        (_clean if is_held else _holding).pop(path, None)
        (_holding if is_held else _clean)[path] = version
    return found


def read(path: str) -> bytes:
    """Return a file's content, or only its start if that shows it to be of a kind that is not searched."""
    with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        size, start = os.fstat(file.fileno()).st_size, file.read(credentials.START) or b""
        return (
            start + (file.read(min(size, credentials.MAX_SEARCHED)) or b"") if credentials.is_searched(start) else start
        )
