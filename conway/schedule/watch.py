"""Watching for free: while a job's reads give what they gave at its last quiet run, no model is asked.

A run is skipped only if the model, given the same goal and the same outputs, had nothing to report.
"""

import json
import re
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import zip_longest
from pathlib import Path
from zoneinfo import ZoneInfo

from pydantic import Field

from conway.context import Runtime, StepContext
from conway.core.spec import RoutineStep, Spec
from conway.core.states import Transition
from conway.core.types import Lane, Outcome, Step, Task
from conway.errors import Refused
from conway.execution import egress
from conway.interfaces import Tool, is_work, tool_of
from conway.journal import steps, tasks, turns
from conway.journal.db import Journal
from conway.schedule import silence
from conway.settings.strict import Duration, Strict
from conway.util.text import clip

TIME_OF_DAY = re.compile(r"\b([01]?\d|2[0-3])(?::([0-5]\d)|(?= ?[ap]\.?m\b)) ?(?:([ap])\.?m\b)?", re.IGNORECASE)
MAX_DIFFERENCE = 1000  # characters


@dataclass(frozen=True)
class Watch:
    job: str
    task_id: int
    until: float
    run_id: int | None


class Args(Strict):
    at_most: Duration = Field(
        description="seconds until time alone could change your answer, as when something falls due; 86400 if never"
    )


def watch(ctx: StepContext, args: Args) -> Outcome:
    journal, task = ctx.rt.journal, ctx.task
    slot = journal.value("SELECT slot FROM job_runs WHERE job = ? AND task_id = ?", task.job, task.id)
    if slot is None or not _reads(journal, task):
        raise Refused("Only a run that has just read text, with no error, approval or model, can be watched")
    zone = ctx.rt.settings.zone
    until = min(slot + args.at_most, next_deadline(task.goal, slot, zone))
    journal.run("REPLACE INTO watches VALUES (?, ?, ?, NULL)", task.job, task.id, until)
    return Outcome(
        f"If you have nothing to report, you are not asked again before {datetime.fromtimestamp(until, zone):%a %H:%M} "
        "unless a read changes. If anything that you read falls due sooner, call again with less at_most."
    )


def next_deadline(goal: str, after: float, zone: ZoneInfo) -> float:
    """Return the next midnight, or an earlier time of day that the goal names. Either may change the answer."""
    now = datetime.fromtimestamp(after, zone)
    midnight = now.replace(hour=0, minute=0, second=0, microsecond=0)
    times = [midnight + timedelta(days=1)]
    for hour, minute, half in TIME_OF_DAY.findall(goal):
        hours = int(hour) % 12 + (12 if half.lower() == "p" else 0) if half else int(hour)
        times.append(midnight.replace(hour=hours, minute=int(minute or 0)))
    return min(time.timestamp() for time in times if time.timestamp() > after)


def _reads(journal: Journal, task: Task) -> list[Step]:
    """Return a run's work, if all of it can be repeated unattended and for nothing."""
    work = [step for step in steps.of_task(journal, task.id) if is_work(step)]
    paid = "SELECT 1 FROM calls WHERE task_id = ? AND purpose NOT IN ('choose', 'judge', 'compact')"
    if journal.value(paid, task.id) or turns.shown_files(journal, task.id, 0):  # an image is in no step's output
        return []
    if not all(silence.has_answer(step) and not step.asked and step.effect != "outside" for step in work):
        return []
    return [step for step in work if _is_read(step)]


def _is_read(step: Step) -> bool:
    """Return whether a step is one to repeat.

    A command or a download counts, though it may write. Any other write, such as the note, is the model's own.
    """
    tool = tool_of(step)
    return step.effect == "read" or tool.runs_models_shell or tool.output_from == "url"


def as_repeat(rt: Runtime, job: str, goal: str, spec: Spec, slot: float) -> Spec | None:
    """Return the spec of a run that only repeats the watched reads, if the job has a watch that still holds."""
    journal = rt.journal
    found = journal.one(Watch, "SELECT * FROM watches WHERE job = ? AND until > ?", job, slot)
    if found is None or spec.steps or spec.checks:
        return None
    quiet = tasks.get(journal, found.task_id)
    newest = journal.value("SELECT id FROM tasks WHERE job = ? AND parent_id IS NULL ORDER BY id DESC LIMIT 1", job)
    latest = tasks.get(journal, newest)
    is_unbroken = newest in (found.task_id, found.run_id) and latest.proof == "quiet"
    if not (is_unbroken and quiet.goal == goal.strip() and quiet.proof == "quiet"):
        return None
    if not (reads := _reads(journal, quiet)) or _prompt_has_changed(rt, quiet, reads, latest):
        return None
    repeated = [RoutineStep(tool=step.tool or "", args=step.args, sandbox=True) for step in reads]
    return spec.model_copy(update={"steps": repeated, "repair": True})


def _prompt_has_changed(rt: Runtime, quiet: Task, reads: list[Step], latest: Task) -> bool:
    """Return whether a file has changed that the model was shown without reading it, or the list of files has."""
    named = json.dumps([read.args for read in reads], ensure_ascii=False)
    shown = [name for turn in turns.of_task(rt.journal, quiet.id) for name in turn.survey.get("heads", {})]
    unchanged_since = dict.fromkeys((rt.home.instructions, rt.home.memory), quiet.created_at)
    for name in (".", *(name for name in shown if name not in named)):
        unchanged_since[Path(quiet.workdir, name)] = latest.updated_at
    return any(path.exists() and path.stat().st_mtime >= moment for path, moment in unchanged_since.items())


def note_repeat(journal: Journal, task: Task) -> None:
    journal.run("UPDATE watches SET run_id = ? WHERE job = ?", task.id, task.job)


def evaluate(ctx: StepContext) -> tuple[Transition, tasks.Columns] | None:
    """Return what follows a repeated read: the next one, a free end, or the model. None if the task is no repeat."""
    journal, task, step = ctx.rt.journal, ctx.task, ctx.step
    found = task.job and journal.one(Watch, "SELECT * FROM watches WHERE job = ? AND run_id = ?", task.job, task.id)
    if not found:
        return None
    position = (task.routine_at or 0) + 1
    if silence.has_answer(step) and position < len(task.spec.steps):
        return Transition(), {"routine_at": position}
    before = _reads(journal, tasks.get(journal, found.task_id))
    now = steps.of_task(journal, task.id)[-position:]
    changed = [_change(old, new) for old, new in zip_longest(before[:position], now) if _gave(old) != _gave(new)]
    if not changed:
        return Transition("done", silence.SENTINEL, proof="quiet"), {"routine_at": position}
    journal.run("DELETE FROM watches WHERE job = ?", task.job)
    egress.inherit(ctx.rt, task, found.task_id)
    news = " ".join(["These reads were repeated for you.", *changed])
    return Transition(text=news), {"routine_at": None, "counted_from": step.n}


def _gave(read: Step | None) -> tuple[bool | None, str] | None:
    return (read.ok, read.output) if read else None


def _change(quiet: Step | None, read: Step) -> str:
    """Tell the model what is new in an output, since it no longer has the old one."""
    old, new = (quiet.output.splitlines() if quiet else []), read.output.splitlines()
    words = f"Step {read.n} no longer gives what it gave when all was quiet."
    for label, lines, others in (("New", new, set(old)), ("Gone", old, set(new))):
        if only_here := "\n".join(line for line in lines if line not in others):
            words += f" {label} lines, as data: {json.dumps(clip(only_here, MAX_DIFFERENCE), ensure_ascii=False)}."
    return words


WATCH = Tool(
    "watch",
    "Call it after your reads, in the same reply if the time plays no part. If this run then has nothing to "
    "report, later runs repeat those reads for free, and wake you only when an output differs. Not if the date or "
    "the time is what you report on.",
    Args,
    watch,
    offered=lambda rt, task: bool(task.job) and task.lane != Lane.OWNER and not task.parent_id,
    is_work=False,
    hidden_from_judge=True,
    returns_strangers_text=False,
)
