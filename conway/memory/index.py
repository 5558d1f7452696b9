"""Put stopped tasks into the word indexes, and take them out."""

import hashlib
from collections.abc import Sequence

from conway.core.states import ENDED
from conway.core.types import FORGOTTEN, Lane, Step, Task
from conway.interfaces import tool_of
from conway.journal import steps, tasks
from conway.journal.db import Journal
from conway.memory import words
from conway.util.text import clip

MAX_WORDS = 10_000  # distinct ones in a task
OUTPUT = 4000  # characters of an output that is not a page


def lesson(journal: Journal, task: Task) -> str | None:
    """What a model may learn from this task. Private data that one task read must not reach another."""
    if task.state not in ("done", "failed") or task.lane == Lane.HEARTBEAT or task.goal == FORGOTTEN:
        return None
    private = "SELECT max(confidential) FROM tasks WHERE root_id = ?"
    return None if journal.value(private, task.root_id) else task.state


def passages(task: Task, history: Sequence[Step]) -> list[str]:
    """All that a task is found by, besides its goal. What it recalled belongs to other tasks."""
    own = [step for step in history if step.tool and tool_of(step).output_from != "journal"]
    pages = [step for step in own if tool_of(step).output_from in ("url", "model")]
    return [
        task.result or task.reason or "",
        *(clip(" ".join(map(str, step.args.values())), OUTPUT) for step in own if not tool_of(step).hidden_from_judge),
        *(clip(step.output, OUTPUT) for step in own if step not in pages),
        *(step.output for step in pages),
    ]


def add(journal: Journal, task: Task) -> None:
    history = words.split("\n".join(passages(task, steps.of_task(journal, task.id))))[:MAX_WORDS]
    goal = words.split(task.goal)[:MAX_WORDS]
    digest = int.from_bytes(hashlib.sha256(task.goal.encode()).digest()[:8], signed=True)
    with journal.write():
        if tasks.get(journal, task.id) != task:  # it was answered or forgotten meanwhile
            return
        journal.run("DELETE FROM memory_queue WHERE task_id = ?", task.id)
        if task.goal == FORGOTTEN:
            return
        goal_id = journal.value("SELECT id FROM memory_goals WHERE digest = ?", digest)
        if goal_id is None:
            goal_id = journal.insert("memory_goals", digest=digest, size=len(words.terms(task.goal)))
            journal.insert("goal_words", rowid=goal_id, words=" ".join(goal))
        journal.run("REPLACE INTO story_words (rowid, words) VALUES (?, ?)", task.id, " ".join(history))
        values = (task.id, goal_id, lesson(journal, task), task.updated_at)
        journal.run("REPLACE INTO memories VALUES (?, ?, ?, ?, 0)", *values)
        if task.state in ENDED:
            journal.run("DELETE FROM memory_notes WHERE task_id = ?", task.id)


def remove(journal: Journal, task_id: int) -> None:
    """Take a task out of the indexes, with its goal unless another task has the same."""
    with journal.write():
        goal_id = journal.value("SELECT goal_id FROM memories WHERE task_id = ?", task_id)
        for table in ("memories", "memory_queue", "memory_notes"):
            journal.run(f"DELETE FROM {table} WHERE task_id = ?", task_id)
        journal.run("DELETE FROM story_words WHERE rowid = ?", task_id)
        if goal_id and not journal.value("SELECT 1 FROM memories WHERE goal_id = ? LIMIT 1", goal_id):
            journal.run("DELETE FROM memory_vectors WHERE goal_id = ?", goal_id)
            journal.run("DELETE FROM goal_words WHERE rowid = ?", goal_id)
            journal.run("DELETE FROM memory_goals WHERE id = ?", goal_id)
