"""Stage three: apply the rules to the step, and decide what follows. Only a report waits for the judge."""

from dataclasses import replace

from conway import registry
from conway.context import StepContext
from conway.core import bounds, prompts, proof
from conway.core.states import Transition
from conway.core.types import Outcome, Step, StepKind
from conway.execution import start_of_work
from conway.journal import checks, steps, tasks
from conway.tasks import batch, conclude, judge, queue, routine, stage, steering
from conway.tools import verify


def evaluate(ctx: StepContext) -> int | None:
    """Close the step, and return the task's next one if it goes on."""
    ctx = replace(ctx, step=_confirm(ctx))
    step, tool = ctx.step, registry.tool(ctx.step.tool)
    if step.receipt == "unknown":
        reason = f"Step {step.n} may or may not have happened, and no check can tell:\n{prompts.action(step)}"
        reason += ctx.rt.node.caution(step)
        return _close(ctx, Transition("waiting", reason, "resolve"), steps.Columns(state="unknown"))
    if ctx.task.is_routine:
        to, task_columns = routine.evaluate(ctx)
        return _close(ctx, to, task_columns=task_columns)
    if batch.next_call(ctx, step):
        return _close(ctx, Transition(), ends_turn=False)
    batch.end(ctx)
    if tool and (question := tool.question(step)):
        return _close(ctx, Transition("waiting", question, "answer"))
    if tool and tool.asks_owner and step.ok:
        return _close(ctx, Transition("waiting", step.output, "answer"))
    if step.tool == StepKind.MESSAGE:
        to, objection = conclude.report(ctx)
        return _close(ctx, to, steps.Columns(objection=objection), subtask=_subtask(ctx, True) if objection else None)
    known = [] if stage.is_behind(step) else verify.update(ctx, at_claim=False)
    # With all checks passing, the verdict on this step may be the one that ends the task.
    changes = start_of_work.changes(ctx) if known and all(check.passed for check in known) else None
    return _close(ctx, Transition(), steps.Columns(changes=changes or []), subtask=_subtask(ctx, not step.ok))


def _confirm(ctx: StepContext) -> Step:
    """Let checks vouch for an outside effect: the tool's own, or any that a lost step made pass."""
    step, journal, outcome = ctx.step, ctx.rt.journal, None
    if step.receipt == "unknown":
        failed_before = [check for check in checks.of_task(journal, ctx.task.id) if check.id in step.failing]
        for check in verify.refresh(ctx, failed_before):
            if check.id in step.failing and check.proves:
                output = f"{step.output}\nIt happened: the check `{check.spec}` failed before it and passes now."
                outcome = Outcome(output, receipt="acknowledged")
    elif step.ok and step.receipt is None and (tool := registry.tool(step.tool)):
        outcome = tool.confirm(ctx)
    return steps.save_outcome(journal, step, outcome) if outcome else step


def _subtask(ctx: StepContext, has_failed: bool) -> str | None:
    """Return the sub-task that the judge has proposed, once the model's own try at the failure has gone wrong too."""
    journal, task = ctx.rt.journal, ctx.task
    began = ctx.step.turn or ctx.step.n
    if has_failed:
        judge.grade_work(ctx, began - 1)  # it has had a whole choice to do that in
    needed = 1 if has_failed else 2
    latest = steps.latest_verdicts(journal, task, before=began, count=needed)
    if len(latest) < needed or any((step.score or 0) >= proof.POOR_BELOW for step in latest):
        return None
    proposal = next((step.proposal for step in latest if step.proposal), None)
    goals = [member.goal for member in tasks.family(journal, tasks.get(journal, task.root_id))]
    if not proposal or proposal in goals or not bounds.may_decompose(task.depth, len(goals) - 1):
        return None
    start_of_work.keep(ctx)
    return proposal


def _close(
    ctx: StepContext,
    to: Transition,
    columns: steps.Columns | None = None,
    task_columns: tasks.Columns | None = None,
    subtask: str | None = None,
    ends_turn: bool = True,
) -> int | None:
    rt, step = ctx.rt, ctx.step
    journal = rt.journal
    with journal.write():
        to = steering.before_stopping(journal, ctx.task, to)
        going_on = to.state == "running"
        closing = steps.Columns(state="done" if step.ok else "failed", feedback=to.text if going_on else None)
        steps.save(journal, step, **closing | (columns or {}))
        task = tasks.get(journal, ctx.task.id)
        if task.state != "running":  # cancelled meanwhile: a routine stays at this step, for `retry` to evaluate again
            return None
        if task_columns:
            tasks.update(journal, task.id, **task_columns)
            task = tasks.get(journal, task.id)
        if going_on and not task.is_routine:
            counted, most = steps.of_task(journal, task.id, task.counted_from), rt.settings.budget.task_steps
            if (ends_turn or len(counted) >= most) and (reason := bounds.exceeded(counted, most)):
                to = steering.before_stopping(journal, task, Transition("failed", reason))
            elif subtask:
                checks.mark_stale(journal, task.id)  # it works in the same folder
                tasks.create_subtask(journal, task, subtask)
                return None
        if to.state == "running":
            return queue.go_on(rt, task)
        tasks.move(journal, task, to)
        return None
