"""A task's folder: which may be one, and how Conway reads and writes in it on the model's behalf."""

import os
import time
from collections.abc import Iterator
from pathlib import Path

from conway.agent import nodes
from conway.agent.types import Task
from conway.errors import Refused
from conway.journal import tasks
from conway.journal.db import Journal
from conway.settings.home import Home

CLOCK_SLACK = 0.02  # file times come from a coarser clock


def is_hidden(name: str) -> bool:
    return name.lower().startswith(".env")


def is_read_only(name: str) -> bool:
    return name.lower() == ".git"


def unfit(home: Home, workdir: Path) -> str | None:
    """Why the model may not be given this folder."""
    workdir = workdir.resolve()
    for name, kept in (("your home directory", Path.home().resolve()), ("CONWAY_HOME", home.path)):
        # By identity, since a Mac's disk answers to any spelling of a name.
        if workdir.exists() and any(path.exists() and path.samefile(workdir) for path in (kept, *kept.parents)):
            return f"The workdir {workdir} contains {name}. Use a folder of the task's own."
    if workdir.is_relative_to(home.path) and home.work not in workdir.parents:
        return f"The workdir {workdir} holds Conway's own files. Use a folder of the task's own."
    return None


def of_commands(home: Home) -> Path:
    return home.work / "commands"


def to_remember(journal: Journal, task: Task) -> dict[str, str]:
    """The `node` and `dir` for a command of this task's. What was approved for a fresh folder must not run in ~."""
    own = tasks.has_own_workdir(journal, task)
    return nodes.as_command(str(of_commands(journal.home)) if own else task.workdir, own=False)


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
    if any(is_hidden(part) or (writing and is_read_only(part)) for part in parts):
        raise Refused(f"{name} is protected")
    if any(link.resolve() == path for link in workdir.glob(".env*")):
        raise Refused(f"{name} is protected")
    if special:
        raise Refused(f"{name} is not a regular file")
    return path


def read(workdir: Path, name: str, limit: int) -> bytes:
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


def entries(workdir: Path, unreadable: list[str], skip: frozenset[str] = frozenset()) -> Iterator[os.DirEntry[str]]:
    """Everything below a folder. It follows no link, and enters nothing protected or named in `skip`.

    Folders that cannot be listed are added to `unreadable`.
    """
    folders = [str(workdir)]
    while folders:
        try:
            with os.scandir(folder := folders.pop()) as listing:
                found = list(listing)
        except FileNotFoundError:
            continue
        except PermissionError:
            unreadable.append(folder)
            continue
        for entry in found:
            yield entry
            closed = entry.name in skip or is_hidden(entry.name) or is_read_only(entry.name)
            if not closed and entry.is_dir(follow_symlinks=False):
                folders.append(entry.path)


def expose(journal: Journal, workdir: Path) -> None:
    """Call before anything that the owner did not write may be put into the folder."""
    journal.run("INSERT OR IGNORE INTO workdirs VALUES (?, ?)", str(workdir), time.time())


def tainted(journal: Journal, workdir: Path) -> bool:
    """Whether anything in the folder changed after it was first exposed, in this task or an earlier one."""
    since = journal.value(
        "SELECT min(exposed_at) FROM workdirs WHERE path IN (SELECT value FROM json_each(?1)) "
        "OR (path > ?2 || '/' AND path < ?2 || '0')",
        [str(path) for path in (workdir, *workdir.parents)],
        str(workdir),
    )
    return since is not None and changed_since(workdir, since)


def changed_since(workdir: Path, since: float) -> bool:
    since -= CLOCK_SLACK
    try:
        # Unlike the time of modification, a file's ctime cannot be set back.
        return workdir.stat().st_ctime >= since or any(
            entry.stat(follow_symlinks=False).st_ctime >= since for entry in entries(workdir, [])
        )
    except OSError:
        return True
