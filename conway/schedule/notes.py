"""What a job remembers between runs, and which of its news the owner hears."""

from dataclasses import dataclass, field
from typing import Any

from conway import registry
from conway.core.types import Lane, Task
from conway.interfaces import tool_of
from conway.journal import steps
from conway.journal.db import Journal
from conway.schedule import silence
from conway.schedule.store import MAX_ERRORS

KEPT_ALERTS = 20


@dataclass(frozen=True)
class JobMemory:
    note: str = ""
    alerts: list[str] = field(default_factory=list)
    confidential: bool = False
    earlier_note: str = ""
    noted_by: int | None = None
    is_note_risky: bool = False


def memory(journal: Journal, job: str) -> JobMemory:
    return journal.one(JobMemory, "SELECT * FROM job_memory WHERE job = ?", job) or JobMemory()


def remember(journal: Journal, job: str, column: str, value: Any) -> None:
    journal.run(
        f"INSERT INTO job_memory (job, {column}) VALUES (?1, ?2) ON CONFLICT DO UPDATE SET {column} = ?2", job, value
    )


def keep_note(journal: Journal, task: Task, note: str, is_risky: bool) -> None:
    """Store the note for the job's next run, and keep the one that this run started with."""
    journal.run(
        "INSERT INTO job_memory (job, note, noted_by, is_note_risky) VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO UPDATE "
        "SET earlier_note = iif(noted_by IS ?3, earlier_note, note), note = ?2, noted_by = ?3, is_note_risky = ?4",
        task.job, note, task.root_id, is_risky,
    )  # fmt: skip


def forget(journal: Journal, task: Task) -> None:
    """Erase what a job keeps of one run: its notes, its alert, and its line in the history."""
    written = "(SELECT args ->> 'value' FROM steps WHERE task_id = ?)"
    for column in ("note", "earlier_note"):
        journal.run(f"UPDATE job_memory SET {column} = '' WHERE {column} IN {written}", task.id)
    journal.run("UPDATE job_runs SET detail = '' WHERE job = ? AND task_id = ?", task.job, task.id)
    if task.job and task.result in (alerts := memory(journal, task.job).alerts):
        remember(journal, task.job, "alerts", [alert for alert in alerts if alert != task.result])


def should_report(journal: Journal, task: Task, kind: str) -> bool:
    """Return whether the owner hears of this event of a job's task, and note what later runs must know of it."""
    _pass_on_confidential(journal, task)
    if kind == "done" and not task.parent_id and task.lane == Lane.JOB:  # also after a retry, when its run is closed
        journal.run("UPDATE jobs SET errors = 0 WHERE id = ? AND errors BETWEEN 1 AND ?", task.job, MAX_ERRORS - 1)
    return _is_news(journal, task, kind)


def _pass_on_confidential(journal: Journal, task: Task) -> None:
    """Mark the job as holding private data, if this run may have left any in its note or workdir."""
    sql = "SELECT DISTINCT tool, effect FROM tasks JOIN steps ON task_id = tasks.id WHERE root_id = ? AND confidential"
    for name, effect in journal.rows(sql, task.root_id):
        if effect == "local" or ((tool := registry.tool(name)) and tool.runs_models_shell):
            remember(journal, task.job or "", "confidential", True)


def starts_confidential(journal: Journal, job: str) -> bool:
    """Return whether a job's next run starts with private data.

    The last alert is shown to the next run too, but only until it clears.
    """
    kept = memory(journal, job)
    last = "SELECT confidential FROM tasks WHERE job = ? ORDER BY id DESC LIMIT 1"
    return kept.confidential or bool(kept.alerts and journal.value(last, job))


def _is_news(journal: Journal, task: Task, kind: str) -> bool:
    """Whether to report this event of a job's task. An alert that is news now is not the next time."""
    if kind in ("waiting", "review"):
        return True
    if task.parent_id or kind not in ("done", "failed"):
        return False
    history = steps.of_task(journal, task.id)
    if not silence.is_unattended(task, history):
        return True
    if kind == "failed":
        return not journal.value(
            "SELECT state = 'failed' AND result = ? FROM tasks WHERE job = ? AND id < ? AND parent_id IS NULL "
            "ORDER BY id DESC LIMIT 1",
            task.result, task.job, task.id,
        )  # fmt: skip
    result = (task.result or "").strip()
    if task.is_routine and task.proof != "quiet":  # a command's output is data, in which the word may be a mere quote
        has_spoken = bool(silence.sent_by_run(task, history)) or (history[-1].ok and tool_of(history[-1]).sends_to)
        return result.rpartition("\n")[2].strip() not in ("", silence.SENTINEL) and not has_spoken
    if task.lane == Lane.HEARTBEAT and not _is_new_alert(journal, task.job or "", result):
        return False
    return not silence.is_silence(result) and silence.says_more(task, history, result)


def _is_new_alert(journal: Journal, job: str, result: str) -> bool:
    told = memory(journal, job).alerts
    if silence.is_silence(result):
        if told:
            remember(journal, job, "alerts", [])
        return False
    others = [alert for alert in told if silence.gist(alert) != silence.gist(result)]
    remember(journal, job, "alerts", [*others, result][-KEPT_ALERTS:])
    return len(others) == len(told)
