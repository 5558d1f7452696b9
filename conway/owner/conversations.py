"""Talking with Conway. Telegram, Slack, the terminal and the dashboard all hand the owner's messages to this.

A message starts a turn, which is a task, unless the turn before it is still at work or has asked a question.
"""

import mimetypes
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from conway.context import Runtime
from conway.core import places
from conway.core.prompts.earlier import Entry
from conway.core.spec import MAX_GOAL, Spec
from conway.core.states import AT_WORK
from conway.core.types import Lane, Task
from conway.errors import ConwayError, Refused
from conway.journal import chats, outbox, tasks
from conway.journal.chats import Chat
from conway.journal.tasks import Origin
from conway.owner import answers, choices, commands

TERMINAL = Chat("chat", "terminal")
ASSENT = re.compile(r"(y|yes|yep|ok|okay|sure|go|go ahead|do it|approved?|👍)\W*(please\W*)?", re.I)
SHOWN_TO_MODEL = ("image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf")


@dataclass(frozen=True)
class Said:
    """One message of the owner's."""

    text: str  # anyone else's words in it are quoted
    key: str | None = None  # its identity in its channel
    quotes_others: bool = False
    save_files: Callable[[Path], list[str]] | None = None  # puts its files into a workdir, and returns their names


@dataclass(frozen=True)
class Taken:
    task: Task
    remark: str = ""  # to show at once


def say(rt: Runtime, channel: str, address: str, text: str) -> str | None:
    """Take a message or a command, and return what to show at once, if anything. Answers come in `history`."""
    chat = Chat(channel, address)
    try:
        with rt.journal.write(durable=True):
            command = commands.parse(text)
            answer = commands.run(rt, chat, *command) if command else take(rt, chat, Said(text)).remark
        return (answer() if callable(answer) else answer) or None
    except (ConwayError, Refused) as error:
        return str(error)


def history(rt: Runtime, channel: str, address: str) -> list[Entry]:
    conversation = chats.find(rt.journal, Chat(channel, address))
    return chats.entries(rt.journal, conversation.id) if conversation else []


def take(rt: Runtime, chat: Chat, said: Said, replied: Task | None = None) -> Taken:
    """Give a message to the task that it replies to, or to the open turn, or else to a new one."""
    journal = rt.journal
    if len(said.text) > MAX_GOAL:
        raise Refused(f"That has {len(said.text):,} characters, and the limit is {MAX_GOAL:,}. Send it as a file.")
    if not (said.text.strip() or said.save_files):
        raise Refused("That message is empty.")
    with journal.write(durable=True):
        conversation = chats.current(journal, chat)
        meant = replied or chats.open_turn(journal, chat)
        task = meant and tasks.active(journal, tasks.get(journal, meant.id))
        if task and task.needs == "approval" and ASSENT.fullmatch(said.text.strip()):
            if chat == TERMINAL:
                raise Refused(f"Words do not approve. {choices.hint(journal, task)}")
            raise Refused(f"Only the Approve button approves. /show {task.id} brings it up again.")
        if task and not (replied or (_comes_here(task, chat) and (task.state in AT_WORK or task.needs == "answer"))):
            task = None
        steers = bool(task and task.state in AT_WORK)
        if task and steers and (task.is_routine or not _comes_here(task, chat)):
            raise Refused(f"Task {task.id} is still {task.state}. Reply once it has answered, or /cancel {task.id}.")

        names = _save(said, task) if task else said.save_files(conversation.workdir(journal)) if said.save_files else []
        text, remark = with_files(said.text, names), ""
        if task is None:
            origin = Origin(chat.channel, said.key, Lane.OWNER, *chat)
            task = tasks.create(journal, text, Spec(), origin, workdir=str(conversation.workdir(journal)))
        elif not steers:
            task, remark = _carry_on(rt, chat, task, text, bool(names))
        private = strange = False
        if _comes_here(task, chat):  # a result that others read must not draw on this chat
            unseen = [name for name in names if mimetypes.guess_type(name)[0] in SHOWN_TO_MODEL]
            private, strange = chats.marks(journal, conversation)
            chats.add_words(journal, conversation, task, text, unseen, steers)
            if chats.quotes_a_jobs_error(journal, conversation):
                tasks.note_host_output(journal, task)
        if private:
            tasks.make_confidential(journal, task)
        if strange or names or said.quotes_others:
            tasks.note_strangers_text(journal, task)
    if journal.get("paused"):
        remark += f" Task {task.id} is queued. Conway is paused: /resume lets it go on."
    elif steers and task.state == "queued" and task.reason:
        remark = f"I have that, but the work is waiting. {task.reason}"
    return Taken(task, remark.strip())


def with_files(text: str, names: Sequence[str]) -> str:
    return f"{text}\n\nAttached, in the workdir: {', '.join(names)}".strip() if names else text


def _comes_here(task: Task, chat: Chat) -> bool:
    return (task.channel, task.address) == chat


def _save(said: Said, task: Task) -> list[str]:
    if not said.save_files:
        return []
    if worker := places.worker_of(task.workdir):
        raise Refused(f"Task {task.id} runs on the worker {worker}, where I cannot put files. Reply with text only.")
    return said.save_files(Path(task.workdir))


def _carry_on(rt: Runtime, chat: Chat, task: Task, text: str, has_files: bool) -> tuple[Task, str]:
    remark = answers.reply(rt, task.id, text, has_files)
    channel = tasks.get(rt.journal, task.id).channel or outbox.OWNER
    if channel in (outbox.OWNER, chat.channel):  # whoever asks here wants the answer here
        tasks.redirect(rt.journal, task.root_id, *chat)
        remark = remark if task.needs == "approval" else ""
    else:  # where others may read it
        remark += f" Its result goes to {channel.capitalize()}, not here."
    return tasks.get(rt.journal, task.id), remark
