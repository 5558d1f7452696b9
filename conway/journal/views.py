"""Tasks as JSON: what `--json` prints."""

from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from conway.agent.types import Step, Task
from conway.journal import steps, tasks
from conway.journal.db import Journal

TASK_FIELDS = (
    "id", "parent_id", "goal", "state", "needs", "reason", "proof", "result", "cost_usd",
    "source", "job", "priority", "workdir", "deliverable", "plan",
)  # fmt: skip
STEP_FIELDS = (
    "n", "author", "thought", "tool", "args", "state", "output", "exit_code", "effect", "receipt", "asked",
    "score", "status", "reason", "evidence", "evidence_found", "feedback", "cost_usd",
)  # fmt: skip


def iso(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")


def task_json(journal: Journal, task: Task) -> dict[str, Any]:
    checks = [
        {"check": str(check.spec), "proves": check.proves}
        | {k: v for k, v in asdict(check).items() if k in ("author", "before", "passed", "place", "output")}
        for check in tasks.checks(journal, task.id)
    ]
    return _fields(task, TASK_FIELDS) | {
        "steps": [_fields(step, STEP_FIELDS) for step in steps.of_task(journal, task.id)],
        "checks": checks,
        "subtasks": [member.id for member in tasks.family(journal, task) if member.parent_id == task.id],
    }


def _fields(row: Task | Step, names: tuple[str, ...]) -> dict[str, Any]:
    times = {"created_at": iso(row.created_at), "updated_at": iso(row.updated_at)}
    return {name: getattr(row, name) for name in names} | times
