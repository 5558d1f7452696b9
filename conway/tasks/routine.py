"""Routines: tasks whose steps the owner listed, and that need no model."""

import json

from conway import registry
from conway.context import StepContext
from conway.core import prompts, proof
from conway.core.spec import RoutineStep
from conway.core.states import Transition
from conway.journal import checks, steps, tasks
from conway.schedule import watch
from conway.tools import verify
from conway.util.text import clip

MAX_RESULT = 20_000


def choose(ctx: StepContext) -> None:
    given = ctx.task.spec.steps[ctx.task.routine_at or 0]
    author = "pinned" if given.sandbox else "owner"
    steps.save(ctx.rt.journal, ctx.step, state="chosen", author=author, tool=given.tool, args=given.args)


def evaluate(ctx: StepContext) -> tuple[Transition, tasks.Columns]:
    """Return what follows a step: the next one, the end, or a handover to the model."""
    if watched := watch.evaluate(ctx):
        return watched
    task, step, spec = ctx.task, ctx.step, ctx.task.spec
    position = (task.routine_at or 0) + bool(step.ok)
    to_the_model = tasks.Columns(routine_at=None, counted_from=step.n)
    if step.ok and (tool := registry.tool(step.tool)) and tool.asks_owner:
        return Transition("failed", "A routine cannot ask a question"), {}
    if not step.ok:
        to = Transition("failed", f"Step {step.n} failed: {prompts.action(step)}\n{prompts.result(step, 2000)}")
    elif position < len(spec.steps):
        to = Transition()
    elif spec.then:
        return Transition(text="The routine's steps have run. Do what is left."), to_the_model
    else:
        known = verify.refresh(ctx, checks.of_task(ctx.rt.journal, task.id))
        to = proof.conclude_routine(known, clip(step.output.strip(), MAX_RESULT))
    if to.state == "failed" and spec.repair:
        remaining = [_in_words(given) for given in spec.steps[position:]]
        left = f"Its remaining steps were: {'; '.join(remaining)}" if remaining else to.text
        handover = Transition(text=f"The routine broke here, and you take over. {left}")
        return handover, to_the_model | tasks.Columns(plan=remaining + spec.then)
    return to, {"routine_at": position}


def _in_words(given: RoutineStep) -> str:
    return str(given.args.get("command") or f"{given.tool} {json.dumps(given.args, ensure_ascii=False)}")
