"""Stage one: decide the step's action, from the routine, from the model's last reply, or by asking the model."""

from dataclasses import replace

from conway import registry
from conway.context import StepContext
from conway.core.types import Step, StepKind
from conway.execution import shell
from conway.journal import steps, tasks, turns
from conway.models.types import Reply
from conway.projects import checkout
from conway.tasks import batch, routine, stage, steering
from conway.tasks.conversation import Conversation
from conway.tools import verify


def choose(ctx: StepContext) -> None:
    journal = ctx.rt.journal
    if tasks.has_own_workdir(journal, ctx.task):
        ctx.workdir.mkdir(parents=True, exist_ok=True)
    ctx = checkout.prepare(ctx)
    verify.baseline(ctx)
    steering.hear(ctx)
    previous = steps.before(journal, ctx.step)
    if ctx.task.is_routine:
        routine.choose(ctx)
    elif previous and (asking := _answered_by(ctx, previous)):
        steps.save(journal, ctx.step, state="chosen", author="conway", tool=asking.tool, args=asking.args)
    elif previous and (call := batch.next_call(ctx, previous)):
        steps.save(journal, ctx.step, **batch.action(ctx, call) | steps.Columns(turn=previous.turn))
    else:
        _ask_model(ctx)


def _answered_by(ctx: StepContext, reply: Step) -> Step | None:
    """Return the step whose question this one answers, if it is the owner's reply to a tool."""
    step = steps.before(ctx.rt.journal, reply) if reply.tool == StepKind.REPLY else None
    if not step or step.feedback == steering.OVERTAKEN:  # they wrote before the question could be put to them
        return None
    return step if (tool := registry.tool(step.tool)) and tool.question(step) else None


def _ask_model(ctx: StepContext) -> None:
    journal, conversation = ctx.rt.journal, Conversation(ctx)
    with stage.meanwhile(lambda: shell.warm(ctx.rt, ctx.task), unless=shell.is_warm(ctx.rt, ctx.task)):
        reply = steering.first_look(ctx) or conversation.ask()
    turn = conversation.turn
    if not reply.problem:
        original = vars(reply.original) if reply.original else {}
        turn = replace(turn, text=reply.text, calls=[vars(call) for call in reply.calls], original=original)
    columns = _first_action(ctx, reply) | steps.Columns(turn=turn.n)
    with journal.write():
        steps.save(journal, ctx.step, **columns)
        turns.save(journal, turn)
        if turn.survey.get("heads") or turn.survey.get("instructions"):
            tasks.note_strangers_text(journal, ctx.task)
        steps.mark_heard(journal, conversation.poorly_judged)


def _first_action(ctx: StepContext, reply: Reply) -> steps.Columns:
    if reply.problem:
        return steps.Columns(
            state="executed", tool=StepKind.INVALID, thought=reply.text, ok=False, output=reply.problem
        )
    if not reply.calls:
        return steps.Columns(state="executed", tool=StepKind.MESSAGE, ok=True, output=reply.text)
    return batch.action(ctx, reply.calls[0]) | steps.Columns(thought=reply.text)
