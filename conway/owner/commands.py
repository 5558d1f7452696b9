"""The commands of every chat. None needs a model or a free slot, so all work while Conway is paused."""

import re
from collections.abc import Callable
from datetime import datetime

from conway import registry
from conway.context import Runtime
from conway.core.reports import describe
from conway.core.states import AT_WORK, OPEN
from conway.core.types import Lane, Task
from conway.errors import ConwayError
from conway.journal import chats, handed, outbox, tasks
from conway.journal.chats import Chat
from conway.owner import answers, status
from conway.projects import undo
from conway.util.text import clip, one_line

MAX_LISTED = 20
MAX_SHOWN = 7000  # characters of a diff
MENU = {
    "new": "Start a fresh conversation",
    "stop": "Stop what I am doing in this chat",
    "status": "How Conway is doing",
    "tasks": "Open and recent tasks",
    "jobs": "Scheduled jobs and reminders",
    "show": "A task's result or question: /show 12",
    "diff": "What the last turn, or a task, changed in files",
    "undo": "Take those changes back: /undo, or /undo 12",
    "cancel": "Stop a task: /cancel 12, or in reply to it",
    "pause": "Start no new step",
    "resume": "Undo pause",
}
WELCOME = "Ask me something, or give me a chore. I keep track of our conversation, and you can write while I work."


def parse(text: str) -> tuple[str, str] | None:
    """Return a command and what follows it. `/var/log is full` is no command."""
    found = re.fullmatch(r"/([A-Za-z_]+)(?:@\w+)?(?:\s+(.*))?", text.strip(), re.S)
    return (found[1].lower(), found[2] or "") if found else None


def run(
    rt: Runtime, chat: Chat, name: str, rest: str, replied: Task | None = None, menu: dict[str, str] = MENU
) -> str | Callable[[], str]:
    """Carry out a command, and return what to say. A slow one is returned instead, to be run after the commit."""
    if name == "new":
        chats.begin(rt.journal, chat)
        unread = " The words after /new were not taken: send them again." if rest else ""
        return f"This is a fresh conversation.{unread}"
    if name == "stop":
        return _stop(rt, chat)
    if name == "status":
        return "\n".join(one_line(text, 400) for text, _ in status.lines(status.status(rt)))
    if name == "tasks":
        return _tasks(rt)
    if name == "jobs":
        return _jobs(rt)
    if name in ("pause", "resume"):
        return answers.pause(rt, name == "pause")
    if name == "cancel":
        return answers.cancel(rt, _meant(rt, name, rest, replied).id)
    if name in ("diff", "undo"):
        task_id = _meant(rt, name, rest, replied or chats.latest_turn(rt.journal, chat)).id
        whole = f"; all of it: conway {name} {task_id}"
        return lambda: clip((undo.diff if name == "diff" else undo.undo)(rt, task_id), MAX_SHOWN, whole)
    if name == "show":
        task = tasks.active(rt.journal, _meant(rt, name, rest, replied))
        handed.allow_resending(rt.journal, task.root_id)
        kind = "show" if task.parent_id and not task.needs else task.state
        outbox.post(rt.journal, describe(task, task.state), kind=kind, task_id=task.id, **chat._asdict())
        return ""
    head = WELCOME if name in ("start", "help") else f"There is no command /{name}, and I have started nothing."
    return "\n".join([head, "", *(f"/{command}: {about}" for command, about in menu.items())])


def _stop(rt: Runtime, chat: Chat) -> str:
    found = rt.journal.all(
        Task,
        "SELECT * FROM tasks INDEXED BY tasks_by_state WHERE state IN (SELECT value FROM json_each(?)) "
        "AND channel = ? AND address = ? AND lane = ? AND parent_id IS NULL",
        [*AT_WORK, "waiting"], *chat, Lane.OWNER,
    )  # fmt: skip
    for task in found:
        answers.cancel(rt, task.id)  # its report says so
    return "" if found else "Nothing is under way in this chat. /tasks lists all that is open."


def _meant(rt: Runtime, name: str, rest: str, replied: Task | None) -> Task:
    if re.fullmatch(r"#?[0-9]{1,18}", rest):
        return tasks.get(rt.journal, int(rest.lstrip("#")))
    if replied and not rest:
        return replied
    raise ConwayError(f"Which task? Send /{name} 12, or reply to one of its messages with /{name}. /tasks lists them.")


def _tasks(rt: Runtime) -> str:
    """List the tasks, with what needs the owner first."""
    found = [task for state in (*OPEN, None) for task in tasks.recent(rt.journal, MAX_LISTED if state else 5, state)]
    lines = list(dict.fromkeys(f"{task.id} {task.state}: {one_line(task.title, 60)}" for task in found))
    return _first(lines) or "There are no tasks yet."


def _jobs(rt: Runtime) -> str:
    lines = []
    for job in registry.load(registry.JOB_OVERVIEW)(rt):
        coming = f", next {datetime.fromisoformat(job['next'][0]):%a %d %b %H:%M}" if job["next"] else ""
        if job["state"] != "finished":
            lines.append(f"{job['id']} ({job['state']}): {job['timing']}{coming}")
    return _first(lines) or "There are no jobs. Ask me to do something every day, or to remind you."


def _first(lines: list[str]) -> str:
    return "\n".join([*lines[:MAX_LISTED], "…"] if len(lines) > MAX_LISTED else lines)
