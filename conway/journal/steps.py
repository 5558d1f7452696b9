"""Steps: opening one, and the conditional updates by which a stage claims it and hands it on."""

import time
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, TypedDict, Unpack

from conway.core.types import Effect, Objection, Outcome, Receipt, Step, StepKind, StepState, Task, Verdict
from conway.journal import turns
from conway.journal.db import Journal

# Each stage takes a step from a ready state to a claimed one.
CLAIMS: dict[StepState, StepState] = {"new": "choosing", "chosen": "executing", "executed": "evaluating"}
IS_READY = "state IN ('new', 'chosen', 'executed')"  # the same words as the index, or SQLite will not use it


class Columns(TypedDict, total=False):
    state: StepState
    attempt: int
    waits: int
    due_at: float
    published_at: float
    author: str
    thought: str
    tool: str | None
    args: Any
    effect: Effect
    fingerprint: str
    asked: str
    approved: str | None
    can_remember: bool
    intent_at: float | None
    failing: list[int]
    ok: bool
    exit_code: int | None
    receipt: Receipt | None
    score: float | None
    status: str | None
    reason: str | None
    evidence: str | None
    evidence_found: bool | None
    proposal: str | None
    feedback: str | None
    turn: int | None
    findings: dict[str, Any]
    changes: list[str]
    is_news: bool
    is_planted: bool
    objection: Objection | None
    output: str
    ran: str


class Superseded(Exception):
    """The step was recovered while this stage still ran, so its writes no longer count."""


def get(journal: Journal, step_id: int) -> Step:
    return journal.all(Step, "SELECT * FROM steps WHERE id = ?", step_id)[0]


def find(journal: Journal, step_id: int) -> Step | None:
    """Return a step, unless its task has been forgotten."""
    return journal.one(Step, "SELECT * FROM steps WHERE id = ?", step_id)


def of_task(journal: Journal, task_id: int, after: int = 0) -> list[Step]:
    return journal.all(Step, "SELECT * FROM steps WHERE task_id = ? AND n > ? ORDER BY n", task_id, after)


def last(journal: Journal, task_id: int) -> Step | None:
    return journal.one(Step, "SELECT * FROM steps WHERE task_id = ? ORDER BY n DESC LIMIT 1", task_id)


def before(journal: Journal, step: Step) -> Step | None:
    return journal.one(Step, "SELECT * FROM steps WHERE task_id = ? AND n = ?", step.task_id, step.n - 1)


def graded(journal: Journal, step_ids: list[int]) -> list[Step]:
    """Return those of these steps that the judge has been asked about."""
    sql = "SELECT * FROM steps WHERE id IN (SELECT value FROM json_each(?)) AND reason NOT NULL ORDER BY id"
    return journal.all(Step, sql, step_ids)


def latest_verdicts(journal: Journal, task: Task, before: int, count: int) -> list[Step]:
    """Return the last steps with a verdict of their own, newest first, since the owner or a sub-task stepped in."""
    return journal.all(
        Step,
        "SELECT * FROM steps WHERE task_id = ?1 AND status NOT NULL AND n < ?2 AND n > "
        "(SELECT max(?3, coalesce(max(n), 0)) FROM steps WHERE task_id = ?1 AND tool = ?4) ORDER BY n DESC LIMIT ?5",
        task.id, before, task.counted_from, StepKind.SUBTASK, count,
    )  # fmt: skip


def outside_effects(journal: Journal, task_ids: list[int]) -> list[Step]:
    return journal.all(
        Step,
        "SELECT * FROM steps WHERE task_id IN (SELECT value FROM json_each(?)) "
        "AND effect = 'outside' AND intent_at IS NOT NULL ORDER BY id",
        task_ids,
    )


def add(journal: Journal, task_id: int, **columns: Unpack[Columns]) -> int:
    with journal.write():
        n = journal.value("SELECT coalesce(max(n), 0) + 1 FROM steps WHERE task_id = ?", task_id)
        now = time.time()
        return journal.insert("steps", task_id=task_id, n=n, created_at=now, updated_at=now, **columns)


def note(journal: Journal, task_id: int, author: str, kind: StepKind, text: str, ok: bool = True) -> int:
    """Add to a task's history a step that no stage ran, such as the owner's reply."""
    return add(journal, task_id, author=author, tool=kind, output=text, ok=ok, state="done" if ok else "failed")


def claim(journal: Journal, step_id: int, ready: StepState, runner: str) -> Step | None:
    """Take the step if it is ready and its task is this runner's. A duplicate message gets None."""
    with journal.write():
        return journal.one(
            Step,
            "UPDATE steps SET state = ?1, runner = ?2 WHERE id = ?3 AND state = ?4 AND due_at <= ?5 AND EXISTS "
            "(SELECT 1 FROM tasks t WHERE t.id = task_id AND t.state = 'running' AND t.runner = ?2) RETURNING *",
            CLAIMS[ready], runner, step_id, ready, time.time(),
        )  # fmt: skip


def save(journal: Journal, step: Step, **columns: Unpack[Columns]) -> None:
    """Write to a step. Giving it a state ends the claim on it."""
    now = time.time()
    values: dict[str, Any] = {"updated_at": now}
    if "state" in columns:
        values |= {"runner": None, "published_at": now, "waits": 0}
    values |= columns
    assignments = ", ".join(f"{name} = ?" for name in values)
    sql = f"UPDATE steps SET {assignments} WHERE id = ? AND attempt = ?"
    if not journal.run(sql, *values.values(), step.id, step.attempt):
        raise Superseded


def abandon(journal: Journal, task_id: int) -> None:
    """Close the open step of a cancelled task, unless a stage is inside it."""
    journal.run(
        "UPDATE steps SET state = CASE WHEN receipt = 'unknown' THEN 'unknown' WHEN state != 'executed' "
        f"THEN 'cancelled' WHEN ok THEN 'done' ELSE 'failed' END WHERE task_id = ? AND ({IS_READY} OR state = 'held')",
        task_id,
    )


def save_outcome(journal: Journal, step: Step, outcome: Outcome, **columns: Unpack[Columns]) -> Step:
    found = Columns(output=outcome.output, ok=outcome.ok, exit_code=outcome.exit_code, receipt=outcome.receipt)
    with journal.write():
        save(journal, step, **found | columns)
        if outcome.file:
            turns.show_file(journal, step, outcome.file)
    return replace(step, output=outcome.output, ok=outcome.ok, exit_code=outcome.exit_code, receipt=outcome.receipt)


def verdict_columns(verdict: Verdict, evidence_found: bool) -> Columns:
    return Columns(
        score=verdict.score,
        status=verdict.status,
        reason=verdict.reason,
        evidence=verdict.evidence,
        evidence_found=evidence_found,
        proposal=verdict.decomposition_proposal,
        findings=verdict.model_dump(include={"wanted", "uncovered", "rightly_withdrawn"}, exclude_none=True),
    )


def share_verdict(journal: Journal, graded: Step, step: Step) -> Step:
    """Give a step the verdict of another, and return it."""
    names = ("score", "status", "reason", "evidence", "evidence_found", "findings")
    save(journal, step, **{name: getattr(graded, name) for name in names})
    return get(journal, step.id)


def mark_heard(journal: Journal, which: Iterable[Step]) -> None:
    for step in which:
        journal.update("steps", step.id, is_news=False)


def resume(journal: Journal, task_id: int) -> None:
    """Have a task's open step published again, or open a new one."""
    if not journal.run(f"UPDATE steps SET published_at = 0 WHERE task_id = ? AND {IS_READY}", task_id):
        add(journal, task_id)


def take_unpublished(journal: Journal, runner: str, before: float) -> list[tuple[int, StepState]]:
    """Mark as published, and return, a runner's ready steps that were last published before a time."""
    due = (
        f"{IS_READY} AND published_at < ?1 AND due_at <= ?2 AND task_id IN "
        "(SELECT id FROM tasks INDEXED BY tasks_with_runner WHERE runner = ?3 AND state = 'running')"
    )
    values = (before, time.time(), runner)
    if not journal.value(f"SELECT EXISTS (SELECT 1 FROM steps WHERE {due})", *values):
        return []
    with journal.write():
        rows = journal.rows(f"UPDATE steps SET published_at = ?2 WHERE {due} RETURNING id, state", *values)
    return [(row[0], row[1]) for row in rows]


def end_waits(journal: Journal, later_than: float) -> None:
    sql = f"UPDATE steps SET due_at = 0, published_at = 0 WHERE {IS_READY} AND max(due_at, published_at) > ?"
    journal.run(sql, later_than)
