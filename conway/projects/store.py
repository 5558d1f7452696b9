"""The journal's record of each task's checkout."""

from dataclasses import dataclass
from typing import Any

from conway.journal.db import Journal


@dataclass(frozen=True)
class Checkout:
    task_id: int
    project: str
    repository: str
    branch: str
    base: str
    gaps: str
    delivered: str | None
    published: str | None
    publish_ok: bool | None
    publish_output: str


def get(journal: Journal, task_id: int) -> Checkout | None:
    return journal.one(Checkout, "SELECT * FROM checkouts WHERE task_id = ?", task_id)


def save(journal: Journal, task_id: int, **columns: Any) -> None:
    assignments = ", ".join(f"{name} = ?" for name in columns)
    journal.run(f"UPDATE checkouts SET {assignments} WHERE task_id = ?", *columns.values(), task_id)
