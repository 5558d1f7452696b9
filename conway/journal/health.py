"""Which parts of Conway work, for `conway status`."""

import time
from dataclasses import dataclass

from conway.journal import outbox
from conway.journal.db import Journal


@dataclass(frozen=True)
class Health:
    part: str
    problem: str | None
    since: float


def record(journal: Journal, part: str, problem: str | None, tell: bool = False) -> None:
    """Note a part's condition; nothing is written while it stays the same. `tell` sends one notice a change."""
    if journal.value("SELECT problem IS ? FROM health WHERE part = ?", problem, part):
        return
    with journal.write():
        journal.run("REPLACE INTO health VALUES (?, ?, ?)", part, problem, time.time())
        if problem and tell:
            outbox.post(journal, f"{part}: {problem}")


def parts(journal: Journal) -> list[Health]:
    return journal.all(Health, "SELECT * FROM health ORDER BY part")
