"""The owner's files in which the model has left a URL, in any task."""

import hashlib
import os
import unicodedata
from collections.abc import Sequence
from pathlib import PurePath

from conway.core import places
from conway.core.types import Task
from conway.journal import tasks
from conway.journal.db import Journal


def owners_folder(journal: Journal, task: Task) -> str | None:
    """Return the folder of the owner's that a task's files are in, or may be merged into."""
    if not (tasks.has_own_workdir(journal, task) or places.is_fresh(task.workdir)):
        return task.workdir
    repository: str | None = journal.value("SELECT repository FROM checkouts WHERE task_id = ?", task.root_id)
    return repository


def begin(journal: Journal, folder: str, task: str, step: int) -> int:
    """Count all of a folder's files as planted while a step writes, in case it never ends. Return the write's id."""
    return journal.insert("open_writes", digest=_digest(PurePath(folder)), task=task, step=step)


def end(journal: Journal, folder: str, write_id: int, names: Sequence[str] | None) -> None:
    """Count only the named files from now on, or with None the whole folder for good."""
    with journal.write():
        journal.run("DELETE FROM open_writes WHERE id = ?", write_id)
        for name in [""] if names is None else names:
            journal.run("INSERT OR IGNORE INTO planted_files VALUES (?)", _digest(PurePath(folder, name)))


def open_writes(journal: Journal, folder: str) -> list[tuple[int, str, int]]:
    """Return the id, task and step of each write to a folder that has begun and not ended."""
    rows = journal.rows("SELECT id, task, step FROM open_writes WHERE digest = ?", _digest(PurePath(folder)))
    return [(write_id, task, step) for write_id, task, step in rows]


def is_planted(journal: Journal, task: Task, name: str | None) -> bool:
    """Return whether a task's file may hold a URL of the model's. One with no name is in no snapshot, so it may."""
    if not (folder := owners_folder(journal, task)):
        return False
    if name is None:
        return True
    path = PurePath(folder, name)
    among = "WHERE digest IN (SELECT value FROM json_each(?1))"
    sql = f"SELECT 1 FROM planted_files {among} UNION ALL SELECT 1 FROM open_writes {among}"
    return bool(journal.value(sql, [_digest(each) for each in (path, *path.parents)]))


def _digest(path: PurePath) -> str:
    """A Mac's disk answers to any spelling of a name."""
    return hashlib.sha256(os.fsencode(unicodedata.normalize("NFD", str(path)).casefold())).hexdigest()[:32]
