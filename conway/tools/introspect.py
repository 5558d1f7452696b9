"""The `conway` tool, by which the model looks at Conway's jobs, tasks and spending, and turns jobs off and on."""

import json
import re
from datetime import datetime
from typing import Literal

from conway.context import Runtime, StepContext
from conway.core.types import Lane, Outcome, Task
from conway.errors import ConwayError, Refused
from conway.interfaces import Intent, Tool
from conway.journal import tasks, views
from conway.schedule import consent, store
from conway.schedule import views as job_views
from conway.settings.strict import Strict
from conway.tools.changes import tell_owner
from conway.util.text import dollars, one_line

MAX_LISTED = 30
CHANGES = {"pause_job": "paused", "resume_job": "resumed", "remove_job": "removed"}


class Args(Strict):
    action: Literal["jobs", "tasks", "spending", "pause_job", "resume_job", "remove_job"]
    job: str = ""


def assess(ctx: StepContext, args: Args) -> Intent:
    if args.action not in CHANGES:
        return Intent("read")
    # A pause loses nothing, so it is enough that the owner used one word of the job's name.
    enough = any if args.action == "pause_job" else all
    is_named = enough(consent.owner_said(ctx, word) for word in re.findall(r"[^\W_]+", args.job) or [""])
    why = None if consent.is_trusted(ctx) or is_named else consent.WHY
    return Intent("outside", f"Have the job {args.job} {CHANGES[args.action]}", why, same_as=f"step {ctx.step.id}")


def run(ctx: StepContext, args: Args) -> Outcome:
    rt = ctx.rt
    if args.action == "spending":
        return Outcome(json.dumps(views.cost_json(rt.journal, rt.today(), 30, rt.settings.budget.day_usd)))
    if args.action == "tasks":
        return Outcome(_tasks(ctx))
    if args.action == "jobs":
        store.sync(rt)
        shown = ("id", "state", "timing", "zone", "next", "payload", "deliver_to", "errors")
        jobs = [json.dumps({key: job[key] for key in shown}, ensure_ascii=False) for job in job_views.overview(rt)]
        return Outcome("\n".join(jobs) or "There are no jobs.")
    change = f"Job {args.job} is {CHANGES[args.action]}."
    try:
        if args.action != "remove_job":
            store.switch(rt, args.job, on=args.action == "resume_job")
        elif ctx.step.intent_at is None or store.is_in_file(rt, args.job):  # or it went just before a crash
            removed = store.remove(rt, args.job)
            if not consent.is_trusted(ctx):  # the owner may have used its name by chance, and a page done the rest
                change += f" To get it back, add this to CRON.json:\n{json.dumps(removed, ensure_ascii=False)[1:-1]}"
    except ConwayError as error:
        raise Refused(str(error)) from None
    tell_owner(ctx, change)
    return Outcome(change, receipt="acknowledged")


def _tasks(ctx: StepContext) -> str:
    journal, lines = ctx.rt.journal, []
    for task in tasks.recent(journal, MAX_LISTED):
        when = datetime.fromtimestamp(task.created_at, ctx.rt.settings.zone)
        line = f"{task.id}. {when:%Y-%m-%d %H:%M}, {task.job or task.source}, {task.state}, {dollars(task.cost_usd)}: "
        if task.confidential:
            lines.append(f"{line}(it holds private data)")
            continue
        # A routine's output may come from anywhere on the host.
        outcome = "" if task.is_routine else one_line(task.reason or task.result or "", 200)
        lines.append(f"{line}{one_line(task.goal, 100)} → {outcome}")
        if task.id != ctx.task.id:
            journal.run("INSERT OR IGNORE INTO memory_copies VALUES (?, ?, ?)", task.id, ctx.task.id, ctx.step.id)
        if task.has_strangers_text:
            tasks.note_strangers_text(journal, ctx.task)
    return "\n".join(lines)


def is_offered(rt: Runtime, task: Task) -> bool:
    """Only the owner's direct requests may look at Conway. Others may read the reports of a ticket or a job."""
    return task.lane == Lane.OWNER


CONWAY = Tool(
    "conway",
    "List Conway's own jobs, recent tasks or spending; or pause, resume or remove a job by its id.",
    Args,
    run,
    assess,
    is_offered,
    can_be_redone=True,
    returns_strangers_text=False,
)
