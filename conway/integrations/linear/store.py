"""The table `tickets`."""

from dataclasses import dataclass, field
from typing import Any

from conway.journal.db import Journal

NAME = "linear"  # of the source and of the channel


@dataclass(frozen=True)
class Ticket:
    id: str
    task_id: int | None = None
    root: str | None = None
    live: bool = False
    seen_at: float = 0
    labelling: float | None = None
    blockers: dict[str, str] = field(default_factory=dict)
    queried: list[str] = field(default_factory=list)
    heard_at: float = 0
    moved_to: str | None = None
    seen_report_at: float = 0
    commented_at: float = 0


def get(journal: Journal, issue_id: str) -> Ticket:
    return journal.one(Ticket, "SELECT * FROM tickets WHERE id = ?", issue_id) or Ticket(issue_id)


def of_task(journal: Journal, task_id: int) -> Ticket | None:
    return journal.one(Ticket, "SELECT * FROM tickets WHERE task_id = ?", task_id)


def live(journal: Journal) -> list[Ticket]:
    return journal.all(Ticket, "SELECT * FROM tickets INDEXED BY tickets_live WHERE live")


def save(journal: Journal, issue_id: str, /, **columns: Any) -> None:
    assignments = ", ".join(f"{name} = ?" for name in columns)
    with journal.write():
        journal.run("INSERT OR IGNORE INTO tickets (id) VALUES (?)", issue_id)
        journal.run(f"UPDATE tickets SET {assignments} WHERE id = ?", *columns.values(), issue_id)


def _has_message(journal: Journal, address: str, condition: str, *values: Any) -> bool:
    sql = "SELECT 1 FROM tasks JOIN outbox ON task_id = tasks.id WHERE tasks.channel = ?1 AND tasks.address = ?2"
    return bool(journal.value(f"{sql} AND outbox.channel = ?1 AND {condition}", NAME, address, *values))


def is_own(journal: Journal, ticket: Ticket, comment_id: str) -> bool:
    """Return whether Conway wrote a comment.

    Conway comments with the owner's key, so only the id tells its words from the owner's.
    """
    return _has_message(journal, ticket.root or ticket.id, "uuid = ?3", comment_id)


def has_unsent_report(journal: Journal, ticket: Ticket) -> bool:
    return _has_message(journal, ticket.root or ticket.id, "closed_at IS NULL AND kind != 'notice'")


def reported_at(journal: Journal, ticket: Ticket) -> float:
    """Return the time as of which the ticket's comments show its task."""
    sql = (
        "SELECT max(outbox.created_at) FROM tasks JOIN outbox ON task_id = tasks.id "
        "WHERE root_id = ? AND outbox.channel = ? AND kind != 'notice'"
    )
    return float(journal.value(sql, ticket.task_id, NAME) or 0)


def requests_since_comment(journal: Journal, ticket: Ticket) -> int:
    """Count the times that the ticket's task has asked its owner something since their last comment."""
    sql = (
        "SELECT count(*) FROM tasks JOIN outbox ON task_id = tasks.id WHERE root_id = ? AND outbox.channel = ? "
        "AND kind IN ('waiting', 'review') AND outbox.created_at > ?"
    )
    return int(journal.value(sql, ticket.task_id, NAME, ticket.seen_report_at))
