"""The owner's files in which the model has left a URL, in any task."""

import hashlib
import os
import unicodedata
import uuid
from collections.abc import Iterable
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


def begin(journal: Journal, folder: str) -> str:
    """Count all of a folder's files as such before a step writes, in case it never ends. Return the mark to `end`."""
    journal.run("INSERT INTO planted_files VALUES (?, ?)", _digest(PurePath(folder)), mark := uuid.uuid4().hex)
    return mark


def end(journal: Journal, folder: str, mark: str, names: Iterable[str]) -> None:
    with journal.write():
        journal.run("DELETE FROM planted_files WHERE digest = ? AND writer = ?", _digest(PurePath(folder)), mark)
        for name in names:
            journal.run("INSERT OR IGNORE INTO planted_files VALUES (?, '')", _digest(PurePath(folder, name)))


def is_one(journal: Journal, task: Task, name: str | None) -> bool:
    """Return whether a file of a task's is one. With no name, it is a file whose changes no snapshot shows."""
    if not (folder := owners_folder(journal, task)):
        return False
    if name is None:
        return True
    path = PurePath(folder, name)
    sql = "SELECT 1 FROM planted_files WHERE digest IN (SELECT value FROM json_each(?))"
    return bool(journal.value(sql, [_digest(each) for each in (path, *path.parents)]))


def _digest(path: PurePath) -> str:
    """A Mac's disk answers to any spelling of a name."""
    return hashlib.sha256(os.fsencode(unicodedata.normalize("NFD", str(path)).casefold())).hexdigest()[:32]
