"""A task's folder: which may be one, and how Conway reads and writes in it on the model's behalf."""

import math
import os
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

from conway.errors import Refused
from conway.execution import credentials, lookalike, repository
from conway.journal import workdirs
from conway.journal.db import Journal
from conway.settings.home import Home

CLOCK_SLACK = 0.02  # file times come from a coarser clock


STAMP = ".exposed"
TEMPLATES = (".example", ".sample", ".template", ".dist")


def is_hidden(name: str) -> bool:
    lower = name.lower()
    return (lower.startswith(".env") and not lower.endswith(TEMPLATES)) or credentials.is_key_file(name)


def is_read_only(name: str) -> bool:
    return name.lower() == ".git"


def unfit(home: Home, workdir: Path) -> str | None:
    """Why the model may not be given this folder."""
    folder = os.path.realpath(workdir)
    names = _names(folder)
    for what, kept in (("your home directory", os.path.expanduser("~")), ("CONWAY_HOME", str(home.path))):
        if names & _names_upwards(kept):
            return f"The workdir {folder} contains {what}. Use a folder of the task's own."
    if f"{folder}/".startswith(f"{home.path}/") and not home.is_work_folder(folder):
        return f"The workdir {folder} holds Conway's own files. Use a folder of the task's own."
    return None


def _names(folder: str) -> set[object]:
    """Return a folder's path and its inode, since a Mac's disk answers to any spelling of a name."""
    with suppress(FileNotFoundError, NotADirectoryError):
        return {folder, ((found := os.stat(folder)).st_dev, found.st_ino)}
    return set()


@cache
def _names_upwards(folder: str) -> set[object]:
    path = Path(folder).resolve()
    return {name for above in map(str, (path, *path.parents)) for name in (above, *_names(above))}


def confine(workdir: Path, name: str, writing: bool = False) -> Path:
    """The real path of a file that the model named, under the same rules as in the sandbox."""
    try:
        path = (workdir / name).resolve()
        special = path.exists() and not path.is_file()
    except (OSError, RuntimeError, ValueError) as error:
        raise Refused(f"{name!r} is not a usable path: {error}") from None
    if not path.is_relative_to(workdir):
        raise Refused(f"{name} is outside the workdir")
    parts = (*path.relative_to(workdir).parts, *Path(name).parts[-1:])
    if any(is_hidden(part) or is_read_only(part) for part in parts):
        raise Refused(f"{name} is protected")
    if writing and (_is_git_program(workdir, path) or _makes_lookalike(workdir, path)):
        raise Refused(f"{name} is protected: git on the host runs it, or reads its settings from it")
    if any(link.resolve() == path for link in workdir.glob(".env*") if is_hidden(link.name)):
        raise Refused(f"{name} is protected")
    if special:
        raise Refused(f"{name} is not a regular file")
    return path


def _is_git_program(workdir: Path, path: Path) -> bool:
    nearest = repository.nearest_top(path.parent)
    if not (real := nearest and repository.at(nearest)):
        return False
    with suppress(Refused):
        return any(workdir in each.parents and path.is_relative_to(each) for each in real.programs(real.settings()))
    return False


def _makes_lookalike(workdir: Path, path: Path) -> bool:
    parts = [part for part in (path, *path.parents) if part.name.lower() in lookalike.PARTS and workdir in part.parents]
    return any(lookalike.is_one(part.parent, adding=part.name) for part in parts)


def read(workdir: Path, name: str, limit: int) -> bytes:
    """Return a file that is to be passed on as it is, and so may hold no credential."""
    data = read_unmasked(workdir, name, limit)
    if credentials.spans(data.decode("latin-1"), confine(workdir, name)):
        raise Refused(f"{name} holds a credential, so it is not passed on")
    return data


def read_unmasked(workdir: Path, name: str, limit: int) -> bytes:
    try:
        with confine(workdir, name).open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise Refused(f"{name}: {error.strerror}") from None
    if len(data) > limit:
        raise Refused(f"{name} is larger than the limit of {limit:,} bytes")
    return data


def write(workdir: Path, name: str, data: bytes) -> None:
    path = confine(workdir, name, writing=True)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    except OSError as error:
        raise Refused(f"{name}: {error.strerror}") from None


def expose(journal: Journal, workdir: Path) -> None:
    """Record that files which the owner did not write may reach the folder from now on.

    The journal's record travels with it to another machine, and the stamp on disk outlasts a journal that is lost.
    """
    exposed_at = workdirs.expose(journal, workdir)
    if not (workdir.parent == journal.home.work and workdir.name.isdecimal()):  # no other task is given that one
        stamp(journal.home, workdir, exposed_at)


def stamp(home: Home, workdir: Path, exposed_at: float) -> None:
    """Note the time of the first exposure in a tree of Conway's that mirrors the disk."""
    path = _stamps(home, workdir) / STAMP
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        os.utime(path, (exposed_at, exposed_at))


def changed_since_stamp(home: Home, workdir: Path) -> bool:
    """Return whether the folder changed after it, or one above or below it, was first stamped."""
    stamps = [*(_stamps(home, above) / STAMP for above in workdir.parents), *_stamps(home, workdir).rglob(STAMP)]
    times = [path.stat().st_mtime for path in stamps if path.exists()]
    return bool(times) and changed_since(workdir, min(times))


def _stamps(home: Home, workdir: Path) -> Path:
    return home.path / "exposed" / workdir.relative_to("/")


def tainted(journal: Journal, workdir: Path) -> bool:
    """Whether anything in the folder changed after it was first exposed, in this task or an earlier one."""
    since = workdirs.exposed_at(journal, workdir)
    return (since is not None and changed_since(workdir, since)) or changed_since_stamp(journal.home, workdir)


def changed_since(workdir: Path, since: float, patience: float = math.inf) -> bool:
    """When in doubt, or after looking for `patience` seconds, it says yes."""
    since, give_up_at = since - CLOCK_SLACK, time.monotonic() + patience
    try:
        # Unlike the time of modification, a file's ctime cannot be set back.
        if workdir.stat().st_ctime >= since:
            return True
        for folder, below, files in os.walk(workdir):
            for name in (*below, *files):
                if os.lstat(f"{folder}/{name}").st_ctime >= since or time.monotonic() > give_up_at:
                    return True
            below[:] = [name for name in below if not is_hidden(name) and not is_read_only(name)]
    except (OSError, RecursionError):
        return True
    return False
