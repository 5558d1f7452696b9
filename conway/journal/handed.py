"""The files that tasks have handed to the owner, each kept as it was then."""

import mimetypes
import shutil
from dataclasses import dataclass
from pathlib import Path

from conway.journal.db import Journal


@dataclass(frozen=True)
class HandedFile:
    id: int
    task_id: int
    name: str
    size: int
    path: Path

    @property
    def media_type(self) -> str:
        return mimetypes.guess_type(self.name)[0] or "application/octet-stream"


def place(journal: Journal, root_id: int, digest: str, name: str) -> Path:
    return journal.home.files / str(root_id) / digest / name


def add(journal: Journal, root_id: int, name: str, digest: str, size: int) -> None:
    sql = "INSERT OR IGNORE INTO handed_files (task_id, name, digest, size) VALUES (?, ?, ?, ?)"
    journal.run(sql, root_id, name, digest, size)


def withdraw(journal: Journal, root_id: int, name: str) -> None:
    journal.run("DELETE FROM handed_files WHERE task_id = ? AND name = ?", root_id, name)


def of_task(journal: Journal, task_id: int) -> list[HandedFile]:
    """Return the files of a task and its sub-tasks, oldest first."""
    rows = journal.rows("SELECT id, name, size, digest FROM handed_files WHERE task_id = ? ORDER BY id", task_id)
    return [
        HandedFile(id_, task_id, name, size, place(journal, task_id, digest, name)) for id_, name, size, digest in rows
    ]


def has_arrived(journal: Journal, file: HandedFile, place: str) -> bool | None:
    """Return None if no upload to this place has begun, and False if the outcome of one was lost."""
    arrived = journal.value("SELECT arrived FROM sent_files WHERE file_id = ? AND place = ?", file.id, place)
    return None if arrived is None else bool(arrived)


def set_arrived(journal: Journal, file: HandedFile, place: str, arrived: bool | None) -> None:
    with journal.write(durable=True):
        if arrived is None:
            journal.run("DELETE FROM sent_files WHERE file_id = ? AND place = ?", file.id, place)
        else:
            journal.run("REPLACE INTO sent_files VALUES (?, ?, ?)", file.id, place, arrived)


def allow_resending(journal: Journal, root_id: int) -> None:
    """Let the task's next report carry the files again whose outcome was lost."""
    files = "SELECT id FROM handed_files WHERE task_id = ?"
    journal.run(f"DELETE FROM sent_files WHERE NOT arrived AND file_id IN ({files})", root_id)


def erase(journal: Journal, task_id: int) -> None:
    journal.run("DELETE FROM handed_files WHERE task_id = ?", task_id)
    shutil.rmtree(journal.home.files / str(task_id), ignore_errors=True)
