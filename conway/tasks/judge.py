"""The judge's calls. While the work goes on they run beside the next choice, and one may grade several steps."""

import logging
import threading
from datetime import datetime
from weakref import WeakValueDictionary

from conway import registry
from conway.context import StepContext
from conway.core import proof
from conway.core.prompts import earlier, judging
from conway.core.prompts.judging import Record
from conway.core.types import Step, StepKind, Verdict
from conway.errors import ConwayError, Refused, Unavailable
from conway.interfaces import is_work
from conway.journal import chats, checks, steps, turns
from conway.journal.ledger import Account, OverBudget
from conway.models import call as models
from conway.models.schema import schema
from conway.models.types import Offer, Request
from conway.settings.strict import parse
from conway.tasks import batch, stage

log = logging.getLogger(__name__)
MAX_TOKENS = 2048
# A judge is asked to always say what was wanted, though a verdict without that is still read.
OFFER = Offer(
    "self_evaluation", "Your verdict.", schema(Verdict) | {"required": [*schema(Verdict)["required"], "wanted"]}
)
NO_SUCH_QUOTE = "Your last evidence was in no output. Copy a short passage exactly."

_locks: WeakValueDictionary[int, threading.RLock] = WeakValueDictionary()
_making_lock = threading.Lock()


def grade_turn(ctx: StepContext) -> None:
    """Grade a reply's steps, if this step was the last of them."""
    step, state = ctx.step, ctx.task.state
    can_wait = state == "running" and step.ok and stage.is_behind(step)
    if step.turn and state not in ("done", "cancelled") and not can_wait and not batch.next_call(ctx, step):
        grade_work(ctx, step.n)


def grade_work(ctx: StepContext, last: int) -> None:
    """Grade the steps up to number `last` that have no verdict yet, once any call that is under way has ended.

    If the judge cannot be asked now, they are left for its next call.
    """
    with _lock(ctx.task.id):
        history = [step for step in steps.of_task(ctx.rt.journal, ctx.task.id) if step.n <= last]
        if due := _ungraded(history):
            try:
                _grade(ctx, history, due, tries=1)
            except (Unavailable, OverBudget, ConwayError, steps.Superseded) as error:
                log.info("Step %d is not graded yet: %s", due[-1].n, error)


def grade_report(ctx: StepContext) -> Step:
    """Grade the model's report, and return it with its verdict. A judge that slips gets a second try."""
    with _lock(ctx.task.id):
        history = steps.of_task(ctx.rt.journal, ctx.task.id)
        _grade(ctx, history, [*_ungraded(history), ctx.step], tries=2)
    return steps.get(ctx.rt.journal, ctx.step.id)


def wait(task_id: int) -> None:
    """Wait until the call that is under way for a task has ended, if there is one."""
    with _lock(task_id):
        pass


def _lock(task_id: int) -> threading.RLock:
    with _making_lock:
        return _locks.setdefault(task_id, threading.RLock())


def _ungraded(history: list[Step]) -> list[Step]:
    return [
        step
        for step in history
        if step.turn and step.state in ("done", "failed") and step.reason is None and is_work(step)
    ]


def _grade(ctx: StepContext, history: list[Step], due: list[Step], tries: int) -> None:
    record, remark = _record(ctx, history), ""
    for _ in range(tries):
        try:
            verdict = _ask(ctx, record, remark)
        except Refused as error:
            columns, remark = steps.Columns(reason=f"The judge gave no verdict. {error}"), str(error)
            continue
        found = proof.attested(verdict.evidence, record.outputs, record.actions)
        columns, remark = steps.verdict_columns(verdict, found), NO_SUCH_QUOTE
        if found or verdict.status != "done":
            break
    *others, latest = due
    score = columns.get("score")
    is_poor = score is not None and score < proof.POOR_BELOW and latest.tool != StepKind.MESSAGE
    with ctx.rt.journal.write():
        steps.save(ctx.rt.journal, latest, **columns | steps.Columns(is_news=is_poor))
        for step in others:
            shared = steps.Columns(score=score, reason=f"Graded with step {latest.n}.")
            steps.save(ctx.rt.journal, step, **shared)


def _record(ctx: StepContext, history: list[Step]) -> Record:
    journal, task = ctx.rt.journal, ctx.task
    asked_at = proof.request_began(history)
    turn = next((turn for turn in turns.of_task(journal, task.id) if turn.n > asked_at), None)
    shown = [
        step for step in history if step.tool and not ((tool := registry.tool(step.tool)) and tool.hidden_from_judge)
    ]
    return Record(
        task,
        shown,
        turn.survey if turn else {},
        checks.of_task(journal, task.id),
        checks.dropped(journal, task.id),
        history[-1].changes,
        f"{datetime.now(ctx.rt.settings.zone):%a %Y-%m-%d %H:%M %Z}",
        earlier.told(chats.before_task(journal, task), ctx.rt.settings.zone),
    )


def _ask(ctx: StepContext, record: Record, remark: str) -> Verdict:
    account = Account("judge", ctx.task, record.steps[-1].id, waits=ctx.step.waits)
    tokens = min(MAX_TOKENS, ctx.rt.settings.models.max_tokens)
    for room in (judging.IN_ALL, judging.IN_ALL // 10, judging.IN_ALL // 100):
        request = Request(judging.prompt(record, room, remark), tokens, [OFFER], must_call=True)
        if not (reply := models.call(ctx.rt, account, "judge", request)).too_long:
            break
    if reply.problem or not reply.calls or reply.calls[0].tool != OFFER.name:
        raise Refused(reply.problem or f"It did not call {OFFER.name}")
    return parse(Verdict, reply.calls[0].args)
