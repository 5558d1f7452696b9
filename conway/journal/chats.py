"""Conversations, and what was said in them."""

import json
import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from conway.core.prompts.earlier import MAX_ENTRIES, Entry
from conway.core.states import AT_WORK
from conway.core.types import Task
from conway.journal.db import Journal


class Chat(NamedTuple):
    channel: str
    address: str


@dataclass(frozen=True)
class Conversation:
    id: int
    folder: str

    def workdir(self, journal: Journal) -> Path:
        return journal.home.work / self.folder


def find(journal: Journal, chat: Chat) -> Conversation | None:
    sql = "SELECT * FROM conversations WHERE channel = ? AND address = ? ORDER BY id DESC LIMIT 1"
    return journal.one(Conversation, sql, *chat)


def current(journal: Journal, chat: Chat) -> Conversation:
    with journal.write():
        return find(journal, chat) or begin(journal, chat)


def begin(journal: Journal, chat: Chat) -> Conversation:
    """Start a conversation. Its folder is not named by its id, which a restored journal may give out again."""
    folder = f"chat-{secrets.token_hex(5)}"
    return Conversation(journal.insert("conversations", **chat._asdict(), folder=folder), folder)


def add_words(
    journal: Journal, conversation: Conversation, task: Task, text: str, unseen: Sequence[str], steers: bool
) -> None:
    columns = {"task_id": task.root_id, "text": text, "unseen": list(unseen), "steers": steers, "at": time.time()}
    journal.insert("entries", conversation_id=conversation.id, **columns)


def add_message(journal: Journal, conversation: Conversation, message_id: int) -> None:
    """Enter a message of the outbox, unless it has been entered."""
    journal.run(
        "INSERT OR IGNORE INTO entries (conversation_id, task_id, message_id, at) "
        "SELECT ?, (SELECT root_id FROM tasks WHERE id = task_id), id, ? FROM outbox WHERE id = ?",
        conversation.id, time.time(), message_id,
    )  # fmt: skip


def entries(journal: Journal, conversation_id: int, before: int = 2**62) -> list[Entry]:
    """Return the newest entries, oldest first."""
    newest = journal.all(
        Entry,
        "SELECT iif(message_id, 'conway', 'owner') AS role, coalesce(e.text, body, o.text) AS text, e.task_id, at, "
        "e.id FROM entries e LEFT JOIN outbox o ON o.id = message_id WHERE conversation_id = ? AND e.id < ? "
        "AND coalesce(e.text, o.text) NOT NULL ORDER BY e.id DESC LIMIT ?",
        conversation_id, before, MAX_ENTRIES,
    )  # fmt: skip
    return newest[::-1]


def before_task(journal: Journal, task: Task) -> list[Entry] | None:
    """Return what was said before the owner last set a task to work, or None if they did not do that in a chat."""
    sql = "SELECT conversation_id, id FROM entries WHERE task_id = ? AND text NOT NULL AND NOT steers ORDER BY id DESC"
    if not (rows := journal.rows(sql, task.root_id)):
        return None
    return [entry for entry in entries(journal, *rows[0]) if entry.task_id != task.root_id]


def latest_turn(journal: Journal, chat: Chat) -> Task | None:
    if not (conversation := find(journal, chat)):
        return None
    return journal.one(
        Task,
        "SELECT * FROM tasks WHERE id = "
        "(SELECT task_id FROM entries WHERE conversation_id = ? AND text NOT NULL ORDER BY id DESC LIMIT 1)",
        conversation.id,
    )


def open_turn(journal: Journal, chat: Chat) -> Task | None:
    """Return the turn that the owner's next words are most likely about.

    That is the latest, unless it has no question and an earlier one is back at work after an approval or a retry.
    """
    latest, conversation = latest_turn(journal, chat), find(journal, chat)
    if not (latest and conversation) or latest.state in AT_WORK or latest.needs == "answer":
        return latest
    sql = (
        "SELECT * FROM tasks INDEXED BY tasks_by_state "
        "WHERE state IN (SELECT value FROM json_each(?)) AND channel = ? AND address = ? "
        "AND EXISTS (SELECT 1 FROM entries WHERE task_id = tasks.id AND conversation_id = ? AND text NOT NULL) "
        "ORDER BY updated_at DESC LIMIT 1"
    )
    return journal.one(Task, sql, list(AT_WORK), *chat, conversation.id) or latest


def marks(journal: Journal, conversation: Conversation) -> tuple[bool, bool]:
    """Return whether a conversation holds private data, and whether it holds a stranger's text.

    A notice belongs to no task. Unless it tells of a change that the owner asked for, it may quote any job's result.
    """
    private, strange, has_notice = journal.rows(
        "SELECT max(confidential), max(has_strangers_text), "
        "max(e.task_id IS NULL AND coalesce(key, '') NOT LIKE 'change:%') FROM entries e "
        "LEFT JOIN tasks t ON t.id = e.task_id LEFT JOIN outbox o ON o.id = message_id WHERE conversation_id = ?",
        conversation.id,
    )[0]
    if has_notice:
        private = private or journal.value("SELECT 1 FROM tasks WHERE job NOT NULL AND confidential LIMIT 1")
        strange = strange or journal.value("SELECT 1 FROM tasks WHERE job NOT NULL AND has_strangers_text LIMIT 1")
    return bool(private), bool(strange)


def quotes_a_jobs_error(journal: Journal, conversation: Conversation) -> bool:
    sql = "SELECT 1 FROM entries JOIN outbox o ON o.id = message_id WHERE conversation_id = ? AND key GLOB 'error:*'"
    return bool(journal.value(sql, conversation.id))


def follows_private_data(journal: Journal, task: Task) -> bool:
    """Return whether a task is a turn of a conversation that held private data before it."""
    sql = (
        "SELECT 1 FROM entries mine JOIN entries e USING (conversation_id) JOIN tasks t ON t.id = e.task_id "
        "WHERE mine.task_id = ?1 AND mine.text NOT NULL AND e.id < mine.id AND t.id != ?1 AND confidential LIMIT 1"
    )
    return bool(journal.value(sql, task.root_id))


def unheard(journal: Journal, task: Task) -> dict[int, str]:
    """Return what the owner wrote during a tree's work that is not yet among this task's steps, by entry."""
    rows = journal.rows(
        "SELECT id, text FROM entries WHERE task_id = ? AND steers "
        "AND id > coalesce((SELECT entry_id FROM steered WHERE task_id = ?), 0) ORDER BY id",
        task.root_id, task.id,
    )  # fmt: skip
    return {row["id"]: row["text"] for row in rows}


def mark_heard(journal: Journal, task: Task, entry_id: int) -> None:
    journal.run("REPLACE INTO steered VALUES (?, ?)", task.id, entry_id)


def unseen(journal: Journal, task: Task) -> list[str]:
    rows = journal.rows("SELECT unseen FROM entries WHERE task_id = ? AND unseen != '[]' ORDER BY id", task.id)
    return [name for (names,) in rows for name in json.loads(names)]


def mark_seen(journal: Journal, task: Task, names: Sequence[str]) -> None:
    journal.run(
        "UPDATE entries SET unseen = (SELECT json_group_array(value) FROM json_each(unseen) "
        "WHERE value NOT IN (SELECT value FROM json_each(?))) WHERE task_id = ? AND unseen != '[]'",
        list(names), task.id,
    )  # fmt: skip
