"""Tasks: taking them in, finding them, and every change of their state."""

import os
import time
from dataclasses import dataclass
from typing import Any, TypedDict, Unpack

from conway.core import places
from conway.core.spec import MAX_GOAL, Deliverable, Spec
from conway.core.states import ENDED, TRANSITIONS, Transition
from conway.core.types import Lane, StepKind, Task
from conway.errors import ConwayError
from conway.journal import checks, outbox, steps
from conway.journal.db import Journal


class Columns(TypedDict, total=False):
    """What may change after a task was made, besides what `move` sets."""

    workdir: str
    priority: int
    deadline: float | None
    rank: int
    lane: Lane
    channel: str
    address: str | None
    job_day_usd: float | None
    budget_usd: float
    plan: list[str]
    deliverable: Deliverable | None
    routine_at: int | None
    counted_from: int
    due_at: float
    runner: str | None
    started_at: float


@dataclass(frozen=True)
class Origin:
    """Where a task comes from, and where its reports go."""

    source: str = "terminal"
    key: str | None = None
    lane: Lane = Lane.OWNER
    channel: str | None = None
    address: str | None = None


def create(journal: Journal, goal: str, spec: Spec, origin: Origin, **columns: Any) -> Task:
    """Queue a task. One whose `origin.key` was seen before is returned as it stands."""
    goal = goal.strip()
    if not goal:
        raise ConwayError("The task has no goal")
    if len(goal) > MAX_GOAL:
        raise ConwayError(f"The goal has {len(goal):,} characters; the limit is {MAX_GOAL:,}")
    with journal.write(durable=True):
        if origin.key and (known := by_key(journal, origin.source, origin.key)):
            return known
        now = time.time()
        workdir = places.on_worker(spec.node or "", spec.workdir) if places.is_worker(spec.node) else spec.workdir or ""
        values = {
            "goal": goal, "spec": spec, "workdir": workdir, "priority": spec.priority,
            "budget_usd": spec.budget_usd, "routine_at": 0 if spec.steps else None, "plan": spec.then,
            "source": origin.source, "source_key": origin.key, "lane": origin.lane,
            "channel": origin.channel, "address": origin.address, "created_at": now, "updated_at": now,
            "has_strangers_text": origin.lane == Lane.INBOX,
        }  # fmt: skip
        task_id = journal.insert("tasks", **values | columns)
        if os.path.lexists(journal.home.work / str(task_id)):  # left by a journal that was lost or replaced
            journal.home.free_workdirs(task_id - 1)
        journal.run(
            "UPDATE tasks SET root_id = coalesce(root_id, id), workdir = iif(workdir = '', ?, workdir) WHERE id = ?",
            str(journal.home.work / str(task_id)),
            task_id,
        )
        for check in spec.checks:
            checks.add(journal, task_id, "owner", check)
        journal.announce()
        return get(journal, task_id)


def create_subtask(journal: Journal, parent: Task, goal: str) -> Task:
    """Create a sub-task, which shares its parent's workdir, rights and budget, and blocks it."""
    spec = Spec(model=parent.spec.model, network=parent.spec.network, node=parent.spec.node)
    origin = Origin("subtask", None, Lane(parent.lane), parent.channel, parent.address)
    inherited = (
        "root_id",
        "workdir",
        "priority",
        "job",
        "job_day_usd",
        "runner",
        "started_at",
        "confidential",
        "has_strangers_text",
    )
    with journal.write():
        columns = {name: getattr(parent, name) for name in inherited}
        child = create(journal, goal, spec, origin, parent_id=parent.id, depth=parent.depth + 1, **columns)
        outbox.report(journal, child, "subtask")
        move(journal, parent, Transition("blocked", f"Waiting for sub-task {child.id}"))
        return child


def get(journal: Journal, task_id: int) -> Task:
    task = journal.one(Task, "SELECT * FROM tasks WHERE id = ?", task_id) if abs(task_id) < 2**63 else None
    if task is None:
        raise ConwayError(f"There is no task {task_id}. `conway tasks` lists them.")
    return task


def by_key(journal: Journal, source: str, key: str) -> Task | None:
    return journal.one(Task, "SELECT * FROM tasks WHERE source = ? AND source_key = ?", source, key)


def recent(journal: Journal, limit: int, state: str | None = None) -> list[Task]:
    where, values = ("WHERE state = ?", [state]) if state else ("", [])
    return journal.all(Task, f"SELECT * FROM tasks {where} ORDER BY id DESC LIMIT ?", *values, limit)


def family(journal: Journal, task: Task) -> list[Task]:
    """The task and all below it, oldest first."""
    found: dict[int, Task] = {}
    for member in journal.all(Task, "SELECT * FROM tasks WHERE root_id = ? ORDER BY id", task.root_id):
        if member.id == task.id or member.parent_id in found:
            found[member.id] = member
    return list(found.values())


def active(journal: Journal, task: Task) -> Task:
    """The sub-task that a blocked task waits for, or else the task itself."""
    members = family(journal, task)
    return next((member for member in reversed(members) if member.state not in ENDED), members[0])


def make_confidential(journal: Journal, task: Task) -> None:
    """Mark a task's whole tree as confidential, since it shares a workdir and results."""
    journal.run("UPDATE tasks SET confidential = 1 WHERE root_id = ? AND NOT confidential", task.root_id)


def note_strangers_text(journal: Journal, task: Task) -> None:
    """Mark a task's whole tree as having read text that the owner did not write."""
    journal.run("UPDATE tasks SET has_strangers_text = 1 WHERE root_id = ? AND NOT has_strangers_text", task.root_id)


def note_host_output(journal: Journal, task: Task) -> None:
    """Note that a tree is shown output that took the owner's rights. That is private, and may quote anyone."""
    note_strangers_text(journal, task)
    journal.run("REPLACE INTO task_hosts VALUES (?, '', 1)", task.root_id)


def has_own_workdir(journal: Journal, task: Task) -> bool:
    return journal.home.is_work_folder(task.workdir)


def update(journal: Journal, task_id: int, **columns: Unpack[Columns]) -> None:
    journal.update("tasks", task_id, **columns)


def move(journal: Journal, task: Task, to: Transition, **columns: Unpack[Columns]) -> bool:
    """Change a task's state, unless it has left the state in which the caller read it. Return whether it changed.

    The same transaction queues its report and tells its parent. Triggers count the outcome, and queue it for indexing.
    """
    if to.state not in TRANSITIONS[task.state]:
        raise ValueError(f"A task cannot go from {task.state} to {to.state}")
    has_result = to.state in (*ENDED, "review")
    values = {
        "state": to.state,
        "needs": to.needs,
        "proof": to.proof,
        "result": to.text if has_result else None,
        "reason": to.doubt if has_result else to.text,
        "runner": None,
        "due_at": 0,
        "updated_at": max(time.time(), task.updated_at + 1e-6),  # the guard against stale answers needs it to rise
        **columns,
    }
    sql = f"UPDATE tasks SET {', '.join(f'{name} = ?' for name in values)} WHERE id = ? AND state = ?"
    with journal.write():
        if not journal.run(sql, *values.values(), task.id, task.state):
            return False
        if to.state != "running":
            journal.announce()
        if has_result or to.state == "waiting":
            outbox.report(journal, task := get(journal, task.id), to.state)
        if to.state in ENDED and task.parent_id:
            _tell_parent(journal, get(journal, task.parent_id), task)
    return True


def _tell_parent(journal: Journal, parent: Task, child: Task) -> None:
    if parent.state == "blocked":
        summary = f"Sub-task {child.id} ({child.title}) is {child.state}: {child.result}"
        steps.note(journal, parent.id, "conway", StepKind.SUBTASK, summary, ok=child.state == "done")
        move(
            journal,
            parent,
            Transition("waiting", summary, "answer") if child.state == "cancelled" else Transition("queued"),
        )


def clear_reason(journal: Journal, task: Task) -> None:
    """Note that a running task has stopped waiting."""
    if task.reason:
        journal.run("UPDATE tasks SET reason = NULL WHERE id = ? AND state = 'running'", task.id)


def wake(journal: Journal, task_id: int) -> None:
    """Let a task that is queued behind a spent budget or a bad key try again now."""
    journal.run(
        "UPDATE tasks SET due_at = 0, needs = NULL WHERE id = ? AND state = 'queued' AND needs NOT NULL", task_id
    )


def end_holds(journal: Journal) -> None:
    """Let all that is queued behind a spent budget or a bad key try again, as the settings have changed."""
    journal.run("UPDATE tasks SET due_at = 0 WHERE state = 'queued' AND needs NOT NULL")


def end_waits(journal: Journal, later_than: float = 0) -> None:
    journal.run("UPDATE tasks SET due_at = 0 WHERE state = 'queued' AND due_at > ?", later_than)


def reserve(journal: Journal, task_id: int, runner: str) -> None:
    """Keep a queued task for this runner, unless another has it."""
    journal.run("UPDATE tasks SET runner = ? WHERE id = ? AND state = 'queued' AND runner IS NULL", runner, task_id)


def release(journal: Journal, runner: str) -> None:
    """Put a dead runner's tasks back into the queue."""
    for task in journal.all(Task, "SELECT * FROM tasks WHERE runner = ?", runner):
        if task.state == "running":
            move(journal, task, Transition("queued"))
        else:
            update(journal, task.id, runner=None)


def redirect(journal: Journal, root_id: int, channel: str, address: str) -> None:
    """Send a tree's reports somewhere else."""
    journal.run("UPDATE tasks SET channel = ?, address = ? WHERE root_id = ?", channel, address, root_id)


def adopt_home(journal: Journal) -> None:
    """Point the tasks' own workdirs at this home, if the journal was written in another."""
    old, new = journal.get("work"), str(journal.home.work)
    if old != new:
        with journal.write():
            sql = "UPDATE tasks SET workdir = ?2 || substr(workdir, length(?1) + 1) WHERE instr(workdir, ?1 || '/') = 1"
            journal.run(sql, old, new)
            journal.put("work", new)


def owner_waits(journal: Journal) -> bool:
    """Return whether a direct request of the owner's is queued and due."""
    sql = "SELECT 1 FROM tasks INDEXED BY tasks_in_line WHERE state = 'queued' AND lane = 0 AND due_at <= ? LIMIT 1"
    return bool(journal.value(sql, time.time()))
