"""What the primary was in the middle of when the standby took over, and how its word later settles that."""

import sqlite3
from contextlib import suppress
from typing import Any

from conway.context import Runtime
from conway.core.states import ENDED, Transition
from conway.core.types import Outcome, Step
from conway.journal import faults, outbox, steps, tasks
from conway.journal.db import Journal
from conway.replication.failover import allowance, state
from conway.util.text import clip

CUT_OFF = "failover:cut_off"  # the steps whose outcome the primary may yet know
TAKEN_AT = "failover:taken_at"  # the primary's last pulse in the copy that the standby took up
WHY = "The standby took over during this step, which may still be running on the primary"
WARNING = (
    "It may still be running on the primary. Unless you know that machine to be off, wait: "
    "when it is back in touch, what it saw settles this."
)
AT_ONCE, MAX_OUTPUT = 16, 8000


def note(rt: Runtime) -> None:
    """On taking over: give up the primary's outside effects as unknown, and remember to ask about them."""
    from conway.tasks import recovery

    sql = "SELECT * FROM steps WHERE runner IS NOT NULL AND state = 'executing' AND effect = 'outside' AND intent_at"
    found = rt.journal.all(Step, sql)
    for step in found:
        recovery.recover(rt, step, WHY)
    rt.journal.put(CUT_OFF, [step.id for step in found])
    rt.journal.put(TAKEN_AT, _pulse(rt.journal))
    allowance.charge(rt)


def drop(journal: Journal) -> None:
    """The primary's own journal has been replaced, so there is nobody left to ask."""
    journal.delete(CUT_OFF)
    allowance.withdraw(journal, everything=True)


def questions(journal: Journal) -> dict[str, Any]:
    """List the steps and tasks in doubt, each with a time that tells it from another journal's of that number."""
    asked = "SELECT id, intent_at FROM steps WHERE id IN (SELECT value FROM json_each(?))"
    charged = "SELECT id, created_at FROM tasks JOIN allowances ON task_id = id WHERE call_id IS NOT NULL"
    return {
        "steps": [list(row) for row in journal.rows(asked, journal.get(CUT_OFF, []))],
        "costs": [list(row) for row in journal.rows(charged)],
        "pulse": journal.get(TAKEN_AT, []),
    }


def answers(journal: Journal, asked: dict[str, Any], has_stopped: bool) -> dict[str, Any]:
    """On the primary: say what it saw. Costs are final only once its workers have stopped."""
    told: dict[str, Any] = {"steps": [], "costs": []}
    with suppress(sqlite3.DatabaseError):  # a damaged journal tells what it still can
        if state.leader(journal) == "primary":
            if not faults.damage(journal.home):
                told["steps"] = _outcomes(journal, asked["steps"])[:AT_ONCE]
            if has_stopped and _pulse(journal) >= asked["pulse"]:  # an older journal would understate them
                told["costs"] = [cost for root in asked["costs"] for cost in _cost(journal, *root)]
    return told


def _pulse(journal: Journal) -> list[int]:
    return list(journal.rows("SELECT epoch, n FROM pulse")[0])


def _cost(journal: Journal, root: int, created_at: float) -> list[list[float]]:
    """A damaged journal is believed only where a task's cost agrees with its calls, which are stored apart from it."""
    calls = "SELECT total(cost_usd) FROM calls WHERE task_id IN (SELECT id FROM tasks WHERE root_id = ?)"
    cost = journal.value("SELECT cost_usd FROM tasks WHERE id = ? AND created_at = ?", root, created_at)
    if cost is None or (faults.damage(journal.home) and abs(journal.value(calls, root) - cost) > 1e-6):
        return []
    return [[root, cost]]


def _outcomes(journal: Journal, asked: list[list[Any]]) -> list[list[Any]]:
    outcomes = []
    for step_id, intent_at in asked:
        step = steps.find(journal, step_id)
        if step and step.intent_at == intent_at and step.ok is not None and step.receipt != "unknown":
            confidential = tasks.get(journal, step.task_id).confidential
            outcomes.append(
                [step_id, clip(step.output, MAX_OUTPUT), step.ok, step.exit_code, step.receipt, confidential]
            )
    return outcomes


def settle(journal: Journal, told: dict[str, Any]) -> None:
    """On the standby: record what the primary saw."""
    for root, cost in told["costs"]:
        allowance.correct(journal, root, cost)
    for step_id, output, ok, exit_code, receipt, confidential in told["steps"]:
        with journal.write(durable=True):
            step, left = steps.find(journal, step_id), journal.get(CUT_OFF, [])
            if step and step_id in left and not step.runner:
                _settle_step(journal, step, Outcome(output, ok=ok, exit_code=exit_code, receipt=receipt), confidential)
                journal.put(CUT_OFF, [other for other in left if other != step_id])
                journal.announce()


def _settle_step(journal: Journal, step: Step, outcome: Outcome, confidential: bool) -> None:
    task = tasks.get(journal, step.task_id)
    seen = f"The primary saw step {step.n} of task {task.id} {'succeed' if outcome.ok else 'fail'}"
    if step.receipt == "rejected" and outcome.ok:
        outbox.post(journal, f"{seen}, though you said that it did not happen. It may have been done twice.")
    if step.receipt != "unknown":
        return
    tasks.note_strangers_text(journal, task)
    if confidential:
        tasks.make_confidential(journal, task)
    if task.state in ENDED:
        steps.save_outcome(journal, step, outcome, state="done" if outcome.ok else "failed")
        return
    steps.save_outcome(journal, step, outcome, state="executed")
    if task.needs == "resolve":
        tasks.move(journal, task, Transition("queued"))
        outbox.post(journal, f"{seen}, so it needs no answer from you.")
