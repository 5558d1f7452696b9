"""What every stage has in common: the claim, and what each kind of failure leads to."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from conway.context import Runtime, StepContext
from conway.core.reports import CHATS, LOCAL_CHATS
from conway.core.states import Transition
from conway.core.types import Lane, Step, StepState
from conway.errors import ConwayError, Unavailable
from conway.execution import shell
from conway.journal import outbox, steps, tasks
from conway.journal.ledger import OverBudget
from conway.tasks import recovery
from conway.util import logs
from conway.util.retry import backoff

log = logging.getLogger(__name__)
LOOK_AGAIN_AFTER = 60.0  # at a spent budget or a bad key, which the owner may have changed
GIVE_WAY = 0.05  # seconds for the next step, with which work that nobody waits for would share the interpreter
CROWD = 32  # steps under way
BEHIND_AFTER = 0.1  # seconds that one of them has waited for the worker
_counting = threading.Lock()


class Stop(Exception):
    """The rest of this step's chain has nothing to do."""


@contextmanager
def ending_chain_on_stop(celery_task: Any) -> Iterator[None]:
    """Turn Stop into the end of the chain. With Celery's `Ignore`, Flower would show the stage as started for ever."""
    try:
        yield
    except Stop:
        celery_task.request.chain = None


def run(rt: Runtime, step_id: int, ready: StepState, work: Callable[[StepContext], int | None]) -> int | None:
    rt.refresh()
    # A pause holds back new actions. What has already run is still graded.
    if rt.stopping.is_set() or (ready != "executed" and rt.held()):
        raise Stop
    _count(step_id, +1)
    try:
        step = steps.claim(rt.journal, step_id, ready, rt.runner)
        if step is None:
            # A message or an invalid reply has nothing to execute, and its chain must still reach the judge.
            if ready == "chosen" and rt.journal.value("SELECT state = 'executed' FROM steps WHERE id = ?", step_id):
                return None
            raise Stop
        logs.current_task.set(step.task_id)
        return _guarded(StepContext(rt, tasks.get(rt.journal, step.task_id), step), ready, work)
    except steps.Superseded:
        raise Stop from None
    finally:
        logs.current_task.set(None)
        _count(step_id, -1)


def afterwards(rt: Runtime, step_id: int, work: Callable[[StepContext], None]) -> None:
    """Do work for a step that has closed. Nothing waits for it, except an orderly stop."""
    _count(step_id, +1)
    try:
        if not rt.stopping.wait(GIVE_WAY) and (step := steps.find(rt.journal, step_id)):
            work(StepContext(rt, tasks.get(rt.journal, step.task_id), step))
    finally:
        _count(step_id, -1)


def is_behind(step: Step) -> bool:
    """Return whether so many steps share the worker that this one has had to wait.

    What only advises the model is then left for later: the report has every check run and every step graded anyway.
    """
    return len(recovery.inside) > CROWD and time.time() - step.published_at > BEHIND_AFTER


@contextmanager
def meanwhile(work: Callable[[], None], unless: bool) -> Iterator[None]:
    """Do work that nobody waits for yet, if the block lasts long enough to be idle."""
    timer = threading.Timer(GIVE_WAY, work)
    if not unless:
        timer.start()
    try:
        yield
    finally:
        timer.cancel()


def _guarded(ctx: StepContext, ready: StepState, work: Callable[[StepContext], int | None]) -> int | None:
    rt, step = ctx.rt, ctx.step
    try:
        rt.node.place(ctx.task, step)
        next_step = work(ctx)
        tasks.clear_reason(rt.journal, ctx.task)
        return next_step
    except steps.Superseded:
        raise
    except (Unavailable, OverBudget, ConwayError) as error:
        with rt.journal.write():
            _postpone(ctx, ready, error)
    except Exception as error:
        log.exception("Step %d failed inside Conway", step.n)
        if (current := steps.get(rt.journal, step.id)).runner == rt.runner:
            recovery.recover(rt, current, f"Conway hit an error ({type(error).__name__}: {error})")
    finally:
        if (state := ctx.task_state()) == "cancelled":
            steps.abandon(rt.journal, step.task_id)
        if state != "running":
            shell.release(rt, ctx.task)
    raise Stop


def _postpone(ctx: StepContext, ready: StepState, error: Exception) -> None:
    """A wait is a row with a due time. It holds no thread and no slot."""
    journal, task, step, now = ctx.rt.journal, ctx.task, ctx.step, time.time()
    if isinstance(error, Unavailable) or (isinstance(error, OverBudget) and error.scope == "busy"):
        steps.save(journal, step, state=ready, waits=step.waits + 1)
        wait = backoff(1)
        if isinstance(error, Unavailable):
            wait = max(min(backoff(step.waits + 1), LOOK_AGAIN_AFTER), backoff(1, error.retry_after))
        tasks.move(journal, task, Transition("queued", str(error)), due_at=now + wait)
        if not step.waits:
            log.warning("Waiting: %s", error)
        return
    steps.save(journal, step, state=ready)
    if isinstance(error, OverBudget) and error.scope == "task":
        tasks.move(journal, task, Transition("waiting", str(error), "budget"))
    elif isinstance(error, ConwayError) and task.lane == Lane.OWNER:
        # The owner may well just ask again, so this one must not wake up by itself.
        tasks.move(journal, task, Transition("waiting", str(error), "setup"))
    else:
        over = isinstance(error, OverBudget)
        key = error.key if isinstance(error, OverBudget) else f"setup:{ctx.rt.today()}:{str(error)[:40]}"
        to = Transition("queued", str(error), "budget" if over else "setup")
        if tasks.move(journal, task, to, due_at=now + LOOK_AGAIN_AFTER):
            text = f"{error} Tasks stay queued meanwhile."
            if task.channel and task.source in CHATS and task.channel not in LOCAL_CHATS:
                # Someone waits in that chat, and the day's one notice may be hours old.
                outbox.post(journal, text, key=f"{key}:{task.root_id}", channel=task.channel, address=task.address)
            else:
                outbox.post(journal, text, key=key)


def _count(step_id: int, change: int) -> None:
    with _counting:
        if count := recovery.inside.get(step_id, 0) + change:
            recovery.inside[step_id] = count
        else:
            del recovery.inside[step_id]
