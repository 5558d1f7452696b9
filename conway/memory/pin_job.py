"""Offer to pin a job that has become steady. The offer is a task that waits for approval, so one press accepts it."""

import hashlib
import json

from conway.context import StepContext
from conway.core.spec import RoutineStep, Spec
from conway.core.types import Lane, Outcome, Task
from conway.errors import ConwayError, Refused
from conway.interfaces import Intent, Tool
from conway.journal import tasks
from conway.journal.db import Journal
from conway.memory import pin
from conway.schedule import launch, store
from conway.settings.home import write_text
from conway.settings.strict import Strict

RUNS = 3


class Args(Strict):
    task: int


def suggest(journal: Journal, task: Task) -> None:
    """Make the offer, once, when a job's last runs were all proven by the same steps, and those need no model.

    A pinned job that the model has repaired in the same way each time gets it again.
    """
    runs = _runs_up_to(journal, task)
    if task.parent_id or len(runs) < RUNS or any(run.is_routine or run.proof in (None, "owner") for run in runs):
        return
    try:
        first, *others = [pin.routine(journal, run) for run in runs]
    except ConwayError:
        return
    if not first.then and all((other.steps, other.then) == (first.steps, []) for other in others):
        key = hashlib.sha256(json.dumps([task.job, first.steps]).encode()).hexdigest()[:32]
        spec = Spec(steps=[RoutineStep(tool=PIN_JOB.name, args={"task": runs[0].id}, sandbox=True)])
        tasks.create(journal, f"Run the job {task.job} with no model", spec, tasks.Origin("pin", key, Lane.JOB))


def _runs_up_to(journal: Journal, task: Task) -> list[Task]:
    sql = "SELECT * FROM tasks WHERE job = ? AND id <= ? AND parent_id IS NULL ORDER BY id DESC LIMIT ?"
    return journal.all(Task, sql, task.job, task.id, RUNS)


def assess(ctx: StepContext, args: Args) -> Intent:
    job, text = _routine(ctx, args)
    why = (
        f"it changes the job {job}, which was proven by the same steps {RUNS} times running. Its runs will cost "
        "nothing and report their last step's output, and the model will take over if one breaks"
    )
    return Intent("outside", text, why)


def run(ctx: StepContext, args: Args) -> Outcome:
    job, text = _routine(ctx, args)
    path = f"routines/{job}-{args.task}.md"
    try:
        (ctx.rt.home.path / "routines").mkdir(exist_ok=True)
        write_text(ctx.rt.home.path / path, text)
        store.add(ctx.rt, {"id": job, "payload": {"kind": "task_file", "path": path}}, replace=True)
    except ConwayError as error:
        raise Refused(str(error)) from None
    return Outcome(f"The job {job} now runs {path}.", receipt="acknowledged")


def _routine(ctx: StepContext, args: Args) -> tuple[str, str]:
    """Return the name of a run's job, and the run as a task file."""
    try:
        task = tasks.get(ctx.rt.journal, args.task)
        goal, _ = launch.work_of(ctx.rt, store.get(ctx.rt, task.job or "").definition)
        made, *earlier = [pin.routine(ctx.rt.journal, run) for run in _runs_up_to(ctx.rt.journal, task)]
    except ConwayError as error:
        raise Refused(str(error)) from None
    if goal.strip() != task.goal:
        raise Refused(f"The job {task.job} has been changed since task {task.id}")
    # A check that only some runs had holds their data, and would fail the next run's right work.
    made.checks = [check for check in made.checks if all(check in run.checks for run in earlier)]
    made.options["repair"] = True
    return task.job or "", pin.render(made)


PIN_JOB = Tool(
    "pin_job", "Make a job repeat the steps of one of its runs.", Args, run, assess, lambda rt, task: False,
    can_be_redone=True,
)  # fmt: skip
