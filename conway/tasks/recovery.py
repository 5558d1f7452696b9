"""What becomes of work whose runner is gone."""

import logging
import time

from conway import registry
from conway.context import Runtime
from conway.core.states import Transition
from conway.core.types import Step
from conway.execution import process
from conway.journal import ledger, steps, tasks
from conway.schedule import runs
from conway.util import locks

log = logging.getLogger(__name__)
MAX_ATTEMPTS = 10

# The steps that this process is inside, each with a count of the threads there.
inside: dict[int, int] = {}


def sweep(rt: Runtime) -> None:
    """Recover the steps whose runner has died.

    Slow is not dead: only a freed lock, or a stage that has provably left, gives a step up.
    """
    journal = rt.journal
    names = journal.rows(
        "SELECT runner FROM tasks WHERE runner IS NOT NULL UNION SELECT runner FROM steps WHERE runner IS NOT NULL "
        "UNION SELECT runner FROM calls WHERE state = 'reserved'"
    )
    for (name,) in names:
        if name == rt.runner:
            with journal.write():
                for (step_id,) in journal.rows("SELECT id FROM steps WHERE runner = ?", name):
                    if not inside.get(step_id):
                        recover(rt, steps.get(journal, step_id), "Conway could not record this step")
        elif not locks.runner_lives(rt.home, name):
            _recover_runner(rt, name)
    runs.drop_stale(rt, rt.clock.now())  # here, since after a restart or a sleep this comes before any task starts


def _recover_runner(rt: Runtime, runner: str) -> None:
    journal = rt.journal
    process.end_running(rt.home, runner)
    with journal.write():
        for step in journal.all(Step, "SELECT * FROM steps WHERE runner = ?", runner):
            log.info("Recovering step %d of task %d, whose runner is gone", step.n, step.task_id)
            recover(rt, step, "Conway stopped during this step")
        tasks.release(journal, runner)
        ledger.lose_all(journal, runner)


def recover(rt: Runtime, step: Step, why: str) -> None:
    """Put an abandoned step back in line. Reads and model calls are repeated.

    An effect that has an intent is not, unless its tool says that a repeat changes nothing.
    """
    journal = rt.journal
    ready = next(ready for ready, claimed in steps.CLAIMS.items() if claimed == step.state)
    columns = steps.Columns(state=ready)
    if step.state == "executing" and step.intent_at is not None:
        if (tool := registry.tool(step.tool)) and tool.can_be_redone:
            columns["approved"] = step.asked  # it could only have begun with that approval
        elif step.effect == "outside":
            columns = steps.Columns(state="executed", receipt="unknown", output=f"{why}, so its outcome is unknown.")
        else:
            columns = steps.Columns(state="interrupted", ok=False, output=f"{why}. It may have done part of its work.")
    columns |= steps.Columns(attempt=step.attempt + 1, published_at=0, due_at=time.time())
    with journal.write():
        steps.save(journal, step, **columns)
        task = tasks.get(journal, step.task_id)
        if task.state == "running":
            interrupted = [s for s in steps.of_task(journal, task.id, task.counted_from) if s.state == "interrupted"]
            if max(step.attempt + 1, len(interrupted)) >= MAX_ATTEMPTS:
                tasks.move(journal, task, Transition("failed", f"{why}, {MAX_ATTEMPTS} times over"))
            elif columns["state"] != "interrupted":
                return
            elif task.is_routine and not task.spec.repair:
                tasks.move(journal, task, Transition("failed", f"{columns['output']} `conway retry` runs it again."))
            else:
                tasks.move(journal, task, Transition("queued"), routine_at=None)
        steps.abandon(journal, task.id)
