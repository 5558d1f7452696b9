"""When each folder could first be given files that the owner did not write, and which steps had no snapshot."""

import time
from pathlib import Path

from conway.journal.db import Journal


def expose(journal: Journal, workdir: Path) -> float:
    """Record that it can from now on, and return when it first could."""
    while (first := journal.value("SELECT exposed_at FROM workdirs WHERE path = ?", str(workdir))) is None:
        journal.run("INSERT OR IGNORE INTO workdirs VALUES (?, ?)", str(workdir), time.time())
    return float(first)


def exposed_at(journal: Journal, workdir: Path) -> float | None:
    """Return the earliest such time of the folder, or of any above or below it."""
    found: float | None = journal.value(
        "SELECT min(exposed_at) FROM workdirs WHERE path IN (SELECT value FROM json_each(?1)) "
        "OR (path > ?2 || '/' AND path < ?2 || '0')",
        [str(path) for path in (workdir, *workdir.parents)],
        str(workdir),
    )
    return found


def note_snapshot(journal: Journal, step_id: int, is_lacking: bool) -> None:
    journal.run("UPDATE steps SET lacks_snapshot = ? WHERE id = ?", is_lacking, step_id)
