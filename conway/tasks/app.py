"""The loop. Each step of a task is one Celery chain, choose → execute → evaluate, and `evaluate` opens the next.

Messages carry only ids. Each is published after the commit that it tells of, and any may be lost or doubled.
"""

import time
from typing import Any, cast

from celery import Celery

from conway.context import Runtime
from conway.core.types import StepState
from conway.journal import steps
from conway.tasks import judge, queue, stage
from conway.tasks.broker import FireAndForgetTask
from conway.tasks.choose import choose
from conway.tasks.evaluate import evaluate
from conway.tasks.execute import execute

REPUBLISH_AFTER = 3.0

app = Celery("conway", task_cls=FireAndForgetTask)
rt = cast(Runtime, None)  # set by the process that starts a worker


def choose_stage(self: Any, step_id: int) -> None:
    with stage.ending_chain_on_stop(self):
        stage.run(rt, step_id, "new", choose)


def execute_stage(self: Any, step_id: int) -> None:
    with stage.ending_chain_on_stop(self):
        stage.run(rt, step_id, "chosen", execute)


def evaluate_stage(self: Any, step_id: int) -> None:
    with stage.ending_chain_on_stop(self):
        if next_step := stage.run(rt, step_id, "executed", evaluate):
            publish(next_step, "new")
        stage.afterwards(rt, step_id, judge.grade_turn)  # beside the next choice


STAGES = {
    "new": app.task(choose_stage, name="conway.choose", bind=True),
    "chosen": app.task(execute_stage, name="conway.execute", bind=True),
    "executed": app.task(evaluate_stage, name="conway.evaluate", bind=True),
}


def publish(step_id: int, state: StepState) -> None:
    """Send a step's chain, from the stage that the step has reached.

    The message lists the later stages, last first. `celery.chain` makes the same one, and takes as long again.
    """
    first, *later = list(STAGES.values())[list(STAGES).index(state) :]
    label = rt.journal.value("SELECT 'task ' || task_id || ', step ' || n FROM steps WHERE id = ?", step_id)
    chain = [each.signature((step_id,), immutable=True, argsrepr=label) for each in reversed(later)]
    first.apply_async((step_id,), chain=chain, argsrepr=label)  # Flower shows the label


def start_steps(reserved_only: bool = False) -> None:
    """Start the tasks that have a slot, and publish the steps that are new or have stalled."""
    rt.refresh()
    if not rt.held():
        queue.admit(rt, reserved_only)
        for step_id, state in steps.take_unpublished(rt.journal, rt.runner, time.time() - REPUBLISH_AFTER):
            publish(step_id, state)
