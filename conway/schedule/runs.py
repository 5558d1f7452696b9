"""What becomes of each slot. A job has at most one open run, and a slot has at most one row."""

import math
from dataclasses import dataclass

from conway.context import Runtime
from conway.core.states import ENDED
from conway.core.types import Task
from conway.journal import outbox, tasks
from conway.journal.db import Journal
from conway.owner import answers
from conway.schedule import store, times
from conway.schedule.file import HEARTBEAT, Job
from conway.schedule.store import MAX_ERRORS, StoredJob
from conway.util.text import one_line

IS_OPEN = "outcome IN ('asking', 'started')"  # the same words as the index, or SQLite will not use it
OPEN_RUNS = f"job_runs INDEXED BY job_runs_open WHERE {IS_OPEN}"
JOB_IS_OFF = "The job was removed or disabled"
PATIENCE = 12 * 3600  # how long a run that waits for the owner may hold up the next


FAR_AHEAD = 86_400


@dataclass(frozen=True)
class Run:
    id: int
    job: str
    slot: float
    outcome: str
    detail: str
    missed: float | None
    runner: str | None
    task_id: int | None
    by_hand: bool


def get(journal: Journal, run_id: int) -> Run:
    return journal.all(Run, "SELECT * FROM job_runs WHERE id = ?", run_id)[0]


def recent(journal: Journal, job: str, limit: int) -> list[Run]:
    return journal.all(Run, "SELECT * FROM job_runs WHERE job = ? ORDER BY id DESC LIMIT ?", job, limit)


def under_way(journal: Journal, job: str) -> Run | None:
    return journal.one(Run, f"SELECT * FROM {OPEN_RUNS} AND job = ?", job)


def outcome_now(run: Run, task: Task | None) -> str:
    """Return a run's outcome as its task stands now, since the owner may have retried or accepted it."""
    return task.state if task and run.outcome not in ("skipped", "free") else run.outcome


def record(journal: Journal, job: str, slot: float, outcome: str, **columns: object) -> Run:
    return get(journal, journal.insert("job_runs", job=job, slot=slot, outcome=outcome, **columns))


def due(journal: Journal, now: float, limit: int) -> list[StoredJob]:
    """Return the jobs whose slot has come, and that have no open run.

    A job whose last run is still open stays due, so the slots that it misses are coalesced like any others.
    """
    return journal.all(
        StoredJob,
        "SELECT * FROM jobs WHERE removed_at IS NULL AND next_at <= ? "
        f"AND NOT EXISTS (SELECT 1 FROM {OPEN_RUNS} AND job = jobs.id) ORDER BY next_at LIMIT ?",
        now, limit,
    )  # fmt: skip


def next_slot(journal: Journal, after: float) -> float:
    return journal.value("SELECT min(next_at) FROM jobs WHERE removed_at IS NULL AND next_at > ?", after) or math.inf


def take_slot(rt: Runtime, entry: StoredJob, now: float) -> Run | None:
    """Move a due job past all its slots until now, and open the one run that stands for them, if any does."""
    journal, job, first, zone = rt.journal, entry.definition, entry.next_at or now, rt.settings.zone
    slot = times.latest(job.schedule, zone, first, now)
    journal.run("UPDATE jobs SET next_at = ? WHERE id = ?", times.following(job.schedule, zone, now, first), job.id)
    if journal.value("SELECT 1 FROM job_runs WHERE job = ? AND slot = ?", job.id, slot):
        return None
    missed = first if first < slot else None
    if detail := too_late(job, slot, now):
        record(journal, job.id, slot, "skipped", missed=missed, detail=detail)
        return None
    return record(journal, job.id, slot, "asking", missed=missed)


def undo_clock_jump(rt: Runtime, now: float) -> None:
    """Put jobs back on their schedule, if they ran while the clock was far ahead.

    A clock that was only a little ahead repeats no slot, and the jobs just wait for it to catch up.
    """
    journal = rt.journal
    early = journal.rows(
        "SELECT DISTINCT job FROM job_runs INDEXED BY job_runs_by_slot WHERE slot > ?", now + FAR_AHEAD
    )
    for (name,) in early:
        with journal.write():
            # Such a run really happened about now, and its slot is still to come.
            journal.run(
                "UPDATE job_runs SET slot = ?1 - id / 1e3, missed = NULL WHERE job = ?2 AND slot > ?1", now, name
            )
            if (entry := store.find(rt, name)) and entry.is_on:
                next_at = times.following(entry.definition.schedule, rt.settings.zone, now, entry.next_at or now)
                journal.run("UPDATE jobs SET next_at = ? WHERE id = ?", next_at, name)


def too_late(job: Job, slot: float, now: float) -> str | None:
    if job.max_late is not None and now - slot > job.max_late:
        return f"{now - slot:,.0f} s late, and max_late is {job.max_late:,.0f} s"
    return None


def close(rt: Runtime, run: Run, outcome: str, detail: str = "") -> None:
    """Record how a run ended. `error` is a run that failed with no task to say so."""
    journal = rt.journal
    with journal.write():
        if outcome == "gated":  # only the last of a series is kept, or a watcher would flood its history
            for earlier in recent(journal, run.job, 2)[1:]:
                journal.run("DELETE FROM job_runs WHERE id = ? AND outcome = 'gated'", earlier.id)
        kept = "" if run.task_id else one_line(detail, 500)  # a task has its own result, which the owner can erase
        journal.update("job_runs", run.id, outcome=outcome, detail=kept, runner=None)
        if (entry := store.find(rt, run.job)) is None or entry.errors >= MAX_ERRORS:
            return
        errors = entry.errors + 1 if outcome in ("error", "failed") else entry.errors
        # A closed gate ends a series of errors of the gate's own, but says nothing of the work behind it.
        last_was_gate = outcome == "gated" and [r.outcome for r in recent(journal, run.job, 2)[1:]] == ["error"]
        errors = 0 if outcome in ("done", "free", "review") or last_was_gate else errors
        journal.run("UPDATE jobs SET errors = ? WHERE id = ?", errors, run.job)
        # By this key a conversation knows that it may hold a host command's output.
        key = f"error:{run.id}:{run.slot}" if entry.definition.when or run.task_id else None
        if errors == MAX_ERRORS:
            journal.run("UPDATE jobs SET next_at = NULL WHERE id = ?", run.job)
            outbox.post(
                journal,
                f"Job {run.job} is disabled after {MAX_ERRORS} errors in a row. The last: {one_line(detail, 500)}\n"
                f"Next: put it right, then conway cron enable {run.job}",
                key=key,
            )
        elif outcome == "error" and errors == 1:
            outbox.post(journal, f"Job {run.job} could not run: {one_line(detail, 500)}", key=key)


def settle(rt: Runtime, now: float) -> None:
    """Close the runs whose tasks are over. One in review has done its work, so it holds nothing up."""
    journal = rt.journal
    sql = (
        f"SELECT * FROM {OPEN_RUNS} AND task_id IS NOT NULL "
        "AND (SELECT state FROM tasks WHERE id = task_id) NOT IN ('queued', 'running')"
    )
    for run in journal.all(Run, sql):
        task = tasks.get(journal, run.task_id or 0)
        over = task.state in (*ENDED, "review")
        if not over and not _is_unanswered(rt, run, task, now):
            continue
        with journal.write():
            if get(journal, run.id).outcome != "started" or tasks.get(journal, task.id) != task:
                continue
            if over:
                is_free = task.is_routine and task.proof == "quiet"
                close(rt, run, "free" if is_free else task.state, task.result or "")
            else:
                answers.cancel(rt, task.id, reason := "Nobody answered it, and the next run was due")
                close(rt, run, "failed", reason)


def drop_stale(rt: Runtime, now: float) -> None:
    """Skip a run that still waits for a slot or for money, once it is too late or its job is off."""
    sql = (
        f"SELECT * FROM {OPEN_RUNS} AND NOT by_hand AND (SELECT slot + (definition ->> 'max_late') < ?1 "
        f"OR NOT definition ->> 'enabled' OR removed_at < ?1 - {store.SAVING} FROM jobs WHERE id = job) "
        "AND (SELECT state FROM tasks WHERE id = task_id) = 'queued' "
        "AND NOT EXISTS (SELECT 1 FROM steps WHERE steps.task_id = job_runs.task_id AND tool != 'when')"
    )
    if rt.journal.rows(sql, now):
        with rt.journal.write():
            for run in rt.journal.all(Run, sql, now):
                entry = store.find(rt, run.job)
                reason = "It could not start within max_late" if entry and entry.is_on else JOB_IS_OFF
                answers.cancel(rt, run.task_id or 0, reason)
                close(rt, run, "skipped", reason)


def _is_unanswered(rt: Runtime, run: Run, task: Task, now: float) -> bool:
    """Return whether a run has waited so long for its owner that the next should take its place.

    An effect whose outcome is unknown is never passed over, since the next run might repeat it.
    """
    asking = tasks.active(rt.journal, task)
    if asking.state not in ("waiting", "review") or asking.needs == "resolve" or now - asking.updated_at < PATIENCE:
        return False
    return run.job == HEARTBEAT or bool(rt.journal.value("SELECT next_at <= ? FROM jobs WHERE id = ?", now, run.job))
