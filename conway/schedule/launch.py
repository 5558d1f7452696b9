"""Turn the slots that are due into tasks."""

import hashlib
import logging
import threading
import time
from contextlib import suppress
from pathlib import Path

from conway.context import Runtime
from conway.core import places
from conway.core.spec import Spec
from conway.core.types import Lane, StepKind
from conway.errors import ConwayError, Refused, Transient
from conway.execution import process
from conway.execution.command import ShellCommand
from conway.interfaces import Source
from conway.journal import health, outbox, steps, tasks
from conway.journal.tasks import Origin
from conway.models.call import require
from conway.owner import intake
from conway.schedule import file, notes, runs, store, watch
from conway.schedule.file import Job
from conway.schedule.runs import Run
from conway.util import locks
from conway.util.text import clip

log = logging.getLogger(__name__)
BATCH = 50  # slots to a commit
SOON = 1.2  # seconds: a little more than from one tick to the next
MAX_ASKING = 32  # `when` commands at once
_asking: set[tuple[Runtime, int]] = set()  # the runs whose `when` command has a thread in this process


def poll(rt: Runtime) -> None:
    """Start the jobs whose slots fall before the next tick. Return now and then, so that health is noted."""
    leave_at = time.monotonic() + 60
    tick(rt, now := rt.clock.now())
    while (wait := runs.next_slot(rt.journal, now) - rt.clock.now()) < SOON and time.monotonic() < leave_at:
        if rt.stopping.wait(wait):
            return
        tick(rt, now := rt.clock.now())


def tick(rt: Runtime, now: float | None = None) -> None:
    journal, now = rt.journal, now or time.time()
    problems = list(store.sync(rt, now).values())
    problem = "; ".join(problems[:5]) + ". The last good jobs keep running." if problems else None
    health.record(journal, "schedule", problem, tell=True)
    runs.undo_clock_jump(rt, now)
    runs.settle(rt, now)
    while runs.due(journal, now, 1) and not rt.held():
        with journal.write(durable=True):
            for entry in runs.due(journal, now, BATCH):
                if (run := runs.take_slot(rt, entry, now)) and not entry.definition.when:
                    _start(rt, entry.definition, run)
    for run in journal.all(Run, f"SELECT * FROM {runs.OPEN_RUNS} AND task_id IS NULL"):
        if (rt, run.id) not in _asking and len(_asking) < MAX_ASKING and not rt.held():
            _begin_asking(rt, run, now)


def run_now(rt: Runtime, name: str, force: bool) -> Run:
    """One run outside the schedule, even of a job that is disabled. `force` skips its `when` command."""
    journal, job = rt.journal, store.get(rt, name).definition
    is_reminder = job.payload.kind == "reminder"
    if not (is_reminder or locks.cluster_is_up(rt.home) or (spec := work_of(rt, job)[1]).steps):
        require(rt, spec.model)  # or the run would stay queued, and start by surprise once there is a key
    runs.settle(rt, time.time())
    with journal.write(durable=True):
        run = runs.under_way(journal, name)
        if run and (run.task_id or not _claim(rt, run)):
            hint = f": `conway show {run.task_id}`" if run.task_id else ""
            raise ConwayError(f"The last run of {name} is not over, and runs never overlap{hint}")
        run = run or runs.record(journal, name, time.time(), "asking", runner=rt.runner, by_hand=True)
    try:
        (_start if force else _ask)(rt, job, run)
    except KeyboardInterrupt:
        runs.close(rt, run, "cancelled")
        raise
    return runs.get(journal, run.id)


def work_of(rt: Runtime, job: Job) -> tuple[str, Spec]:
    """Return the goal and the spec of a job's run. A task file is read anew each time."""
    payload = job.payload
    goal, spec = intake.read_task_file(payload.file(rt.home)) if payload.path else (payload.message, Spec())
    if not goal and not spec.steps:
        raise ConwayError(f"{payload.file(rt.home)} has neither a goal nor steps")
    return goal, spec.model_copy(update={"model": payload.model or spec.model})


def job_columns(rt: Runtime, job: str, spec: Spec) -> dict[str, object]:
    """The columns that make a task one run of many."""
    columns = {"job": job, "confidential": notes.starts_confidential(rt.journal, job)}
    if spec.workdir:
        return columns
    if places.is_worker(spec.node):
        return columns | {"workdir": f"{spec.node}:{hashlib.sha256(f'{rt.home.path} {job}'.encode()).hexdigest()[:16]}"}
    return columns | {"workdir": str(rt.home.work / "jobs" / job)}


def _start(rt: Runtime, job: Job, run: Run, seen: str = "") -> None:
    journal = rt.journal
    channel, _, address = job.deliver_to.partition(":")
    if job.payload.kind == "reminder":
        return _remind(rt, job, run, channel, address or None)
    origin = Origin("job", f"{job.id} {run.slot}", Lane.JOB, channel, address or None)
    with journal.write(durable=True):
        try:
            goal, spec = work_of(rt, job)
            # What a `when` command saw is news, and a run by hand is meant to be a real one.
            repeat = None if job.when or run.by_hand else watch.as_repeat(rt, job.id, goal, spec, run.slot)
            task = intake.submit(
                rt, goal, repeat or spec, origin, job_day_usd=job.day_usd, **job_columns(rt, job.id, spec)
            )
        except Exception as error:  # whatever is wrong with one job must not undo the others in its batch
            if not isinstance(error, ConwayError):
                log.exception("Starting job %s failed inside Conway", job.id)
            return runs.close(rt, run, "error", str(error))
        if repeat:
            watch.note_repeat(journal, task)
        if seen.strip():  # as a step's output it is data, which in the goal it would not be
            steps.note(journal, task.id, "conway", StepKind.WHEN, seen)
            tasks.note_host_output(journal, task)
        return journal.update("job_runs", run.id, outcome="started", task_id=task.id, runner=None)


def _remind(rt: Runtime, job: Job, run: Run, channel: str, address: str | None) -> None:
    """Send a reminder, with no task and no model. One that was for a single time then leaves the file."""
    with rt.journal.write(durable=True):
        outbox.post(rt.journal, f"Reminder: {job.payload.message}", channel=channel, address=address)
        runs.close(rt, run, "done", "Sent")
        entry = store.find(rt, job.id)
    if entry and entry.is_on and entry.next_at is None:
        with suppress(ConwayError, OSError):  # it stays, finished, in a file that cannot be edited now
            store.remove(rt, job.id)


def _claim(rt: Runtime, run: Run) -> bool:
    """Claim a run whose `when` command is still to be asked.

    Like a check, a `when` command that was cut off is asked again, once what is left of it has been ended.
    """
    if run.runner and run.runner != rt.runner:
        if locks.runner_lives(rt.home, run.runner):
            return False
        process.end_running(rt.home, f"{run.runner}-when-{run.id}")
    sql = "UPDATE job_runs SET runner = ? WHERE id = ? AND outcome = 'asking' AND runner IS ?"
    return bool(rt.journal.run(sql, rt.runner, run.id, run.runner))


def _begin_asking(rt: Runtime, run: Run, now: float) -> None:
    entry = store.find(rt, run.job)
    if (entry and rt.node.is_standby and not entry.definition.node) or not _claim(rt, run):
        return  # a host command waits for the machine that it was written for
    if entry is None or not entry.is_on:
        runs.close(rt, run, "skipped", runs.JOB_IS_OFF)
    elif reason := runs.too_late(entry.definition, run.slot, now):
        runs.close(rt, run, "skipped", reason)
    elif entry.next_at is not None and entry.next_at <= now:
        runs.close(rt, run, "skipped", "A later slot takes its place")
    else:
        _asking.add((rt, run.id))
        threading.Thread(target=_ask_aside, args=(rt, entry.definition, run), daemon=True).start()


def _ask_aside(rt: Runtime, job: Job, run: Run) -> None:
    """Run a `when` command on a thread of its own, so that a slow one holds up no other job."""
    try:
        _ask(rt, job, run)
    except Transient:
        pass  # the gate is shut, and a later tick asks again
    except Exception as error:
        log.exception("The `when` command of job %s failed inside Conway", run.job)
        runs.close(rt, run, "error", str(error))
    finally:
        _asking.discard((rt, run.id))


def _ask(rt: Runtime, job: Job, run: Run) -> None:
    """Run a job's `when` command.

    Exit 0 means run and 1 means not now. Anything else is an error, or a typo would be silent for ever.
    """
    if not job.when:
        return _start(rt, job, run)
    rt.node.gate()
    marker = f"{rt.runner}-when-{run.id}"
    command = ShellCommand(rt.config, job.when, job.when_timeout, _folder(rt, job), marker, rt.stopping.is_set)
    try:
        finished = command.on_host({}, by_owner=True)
    except Refused as error:
        return runs.close(rt, run, "error", str(error))
    if finished.exit_code == 0:
        return _start(rt, job, run, finished.output)
    if finished.exit_code == 1:
        return runs.close(rt, run, "gated", finished.output)
    if finished.exit_code is None and rt.stopping.is_set():
        return None
    ending = "was ended" if finished.exit_code is None else f"exited with {finished.exit_code}"
    return runs.close(rt, run, "error", f"Its `when` command {ending}: {clip(finished.output, 400)}")


def _folder(rt: Runtime, job: Job) -> Path:
    """Return the folder in which a `when` command runs.

    Not the workdir: the command runs on the host, and must not meet files that the model wrote.
    """
    folder = rt.home.path / "when" / job.id
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _every(rt: Runtime) -> float | None:
    return 0 if file.path(rt.home).exists() or rt.journal.get("jobs:stamp") else None


JOBS = Source("jobs", _every, poll)
