"""Messages that wait to be sent, written in the same transaction as the news in them."""

import time
import uuid
from dataclasses import dataclass
from typing import Any

from conway import registry
from conway.core.reports import LOCAL_CHATS, describe, for_chat, is_chatter
from conway.core.types import Task
from conway.journal import chats, handed
from conway.journal.chats import Chat
from conway.journal.db import Journal

OWNER = "owner"
TROUBLE = ("waiting", "review", "failed")


@dataclass(frozen=True)
class Message:
    id: int
    uuid: str
    channel: str
    address: str | None
    task_id: int | None
    kind: str
    text: str
    progress: dict[str, Any]
    attempts: int
    due_at: float
    created_at: float
    body: str | None = None  # what a chat shows in place of `text`


def post(
    journal: Journal,
    text: str,
    *,
    key: str | None = None,
    kind: str = "notice",
    channel: str = OWNER,
    address: str | None = None,
    task_id: int | None = None,
    body: str | None = None,
) -> None:
    """Queue a message; by default a notice to the owner. One with a `key` is only ever queued once.

    One for a chat becomes part of its conversation. The terminal and the dashboard read it there, so it is not sent.
    """
    with journal.write():
        now = _not_before(journal, task_id)
        if not journal.run(
            "INSERT INTO outbox (uuid, key, channel, address, task_id, kind, text, body, created_at, closed_at) "
            "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (key) DO NOTHING",
            str(uuid.uuid4()), key, channel, address, task_id, kind, text, body, now,
            now if channel in LOCAL_CHATS else None,
        ):  # fmt: skip
            return
        journal.announce()
        if address and (conversation := chats.find(journal, Chat(channel, address))):
            is_subtask = bool(journal.value("SELECT parent_id FROM tasks WHERE id = ?", task_id))
            if not is_chatter(kind, is_subtask):
                chats.add_message(journal, conversation, newest(journal))


def _not_before(journal: Journal, task_id: int | None) -> float:
    """Return the time, or that of the task's last change if the clock has been set back since."""
    return max(time.time(), float(journal.value("SELECT updated_at FROM tasks WHERE id = ?", task_id) or 0))


def report(journal: Journal, task: Task, kind: str) -> None:
    """Tell the task's channel what happened. A task without one speaks up only when it is in trouble."""
    is_news = not task.job or registry.load(registry.JOB_REPORT_FILTER)(journal, task, kind)
    if not (is_news or (kind == "done" and handed.of_task(journal, task.id))):  # files travel with the report
        return
    text, trouble = describe(task, kind), kind in TROUBLE
    # Where a job's results go, others may read along and the owner may not.
    channel = OWNER if trouble and (task.job or not task.channel) else task.channel
    if channel:
        address = None if channel == OWNER else task.address
        post(journal, text, kind=kind, channel=channel, address=address, task_id=task.id, body=for_chat(task, kind))
    if trouble and (task.needs or not task.parent_id) and _is_silent(channel, task):
        post(journal, text, kind=kind, task_id=task.id)


def _is_silent(name: str | None, task: Task) -> bool:
    if name in LOCAL_CHATS:
        return task.needs not in ("answer", None)  # a question or a failure is just part of the talk
    channel = registry.integration(name).channel if name in registry.INTEGRATIONS else None
    return channel is not None and not channel.notifies


def track(journal: Journal, key: str, task_id: int, channel: str, address: str | None, text: str) -> Message:
    """Return the row of a message that a step sends itself, which counts the parts that have gone out.

    It is closed from the start: the outbox would repeat a message whose fate is unknown, and a step must not.
    """
    journal.run(
        "INSERT OR IGNORE INTO outbox (uuid, key, channel, address, task_id, kind, text, created_at, closed_at, error) "
        "VALUES (?, ?, ?, ?, ?, 'notify', ?, ?7, ?7, 'Not acknowledged')",
        str(uuid.uuid4()), key, channel, address, task_id, text, time.time(),
    )  # fmt: skip
    return journal.all(Message, "SELECT * FROM outbox WHERE key = ?", key)[0]


def get(journal: Journal, message_id: int) -> Message:
    return journal.all(Message, "SELECT * FROM outbox WHERE id = ?", message_id)[0]


def save_progress(journal: Journal, message: Message, progress: dict[str, Any]) -> None:
    journal.update("outbox", message.id, progress=progress)


def newest(journal: Journal) -> int:
    return int(journal.value("SELECT max(id) FROM outbox") or 0)


def after(journal: Journal, message_id: int) -> list[Message]:
    return journal.all(Message, "SELECT * FROM outbox WHERE id > ?", message_id)


def due_channels(journal: Journal) -> list[str]:
    return [row[0] for row in journal.rows(f"SELECT DISTINCT channel FROM ({_HEADS})", time.time())]


def due(journal: Journal, channel: str) -> list[Message]:
    """The oldest open message for each address, so that each gets its messages in order.

    Those that have failed come last and by chance, so that none which always fails can keep the others from a turn.
    """
    heads = f"SELECT * FROM outbox WHERE id IN (SELECT id FROM ({_HEADS}) WHERE channel = ?2)"
    sql = f"{heads} ORDER BY attempts > 0, iif(attempts, random(), id) LIMIT 50"
    return journal.all(Message, sql, time.time(), channel)


_OPEN = "outbox INDEXED BY outbox_open WHERE closed_at IS NULL"
# SQLite takes the other columns from the row that has the min().
_HEADS = f"SELECT min(id) AS id, channel, due_at FROM {_OPEN} GROUP BY channel, address HAVING due_at <= ?1"


def fail(journal: Journal, message: Message, error: str) -> int:
    """Record a failed send, and return how many have failed since its channel last answered."""
    journal.update("outbox", message.id, attempts=message.attempts + 1, error=error)
    in_a_row = int(journal.get(_failures_key(message), 0)) + 1
    journal.put(_failures_key(message), in_a_row)
    return in_a_row


def _failures_key(message: Message) -> str:
    return f"failures:{message.channel}"


def postpone(journal: Journal, channel: str, until: float) -> None:
    heads = f"SELECT id FROM ({_HEADS}) WHERE channel = ?2"
    journal.run(f"UPDATE outbox SET due_at = ?1 WHERE id IN ({heads})", until, channel)


def postpone_message(journal: Journal, message: Message, until: float) -> None:
    journal.update("outbox", message.id, due_at=until)


def end_waits(journal: Journal, later_than: float = 0) -> None:
    journal.run("UPDATE outbox SET due_at = 0 WHERE closed_at IS NULL AND due_at > ?", later_than)


def is_stuck_on(journal: Journal, error: str) -> bool:
    return bool(journal.value(f"SELECT 1 FROM {_OPEN} AND error = ? LIMIT 1", error))


def close(journal: Journal, message: Message, error: str | None = None) -> None:
    journal.update("outbox", message.id, closed_at=time.time(), error=error)
    journal.delete(_failures_key(message))


def mark_seen(journal: Journal, task_id: int) -> None:
    """Drop the unsent notices of a task's trouble, which the owner has seen for themselves."""
    journal.run(
        "UPDATE outbox SET closed_at = ? WHERE task_id = ? AND channel = ? AND closed_at IS NULL "
        "AND kind IN (SELECT value FROM json_each(?))",
        time.time(), task_id, OWNER, list(TROUBLE),
    )  # fmt: skip
