"""The owner's answers to a task. The terminal, the dashboard and every channel call these."""

import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Unpack

from conway import registry
from conway.context import Runtime
from conway.core import places, prompts
from conway.core.proof import request_began, unacknowledged
from conway.core.spec import MAX_GOAL
from conway.core.states import ENDED, Transition
from conway.core.types import FORGOTTEN, Lane, Step, StepKind, StepState, Task
from conway.errors import ConwayError
from conway.execution import workdir
from conway.journal import checks, outbox, steps, tasks
from conway.journal.db import Journal
from conway.owner import choices
from conway.projects import branch

TIME_TO_SEE = 0.7  # seconds: a press that comes sooner after a request appeared or moved was aimed at something else


def approve(rt: Runtime, task_id: int, always: bool = False) -> str:
    """Allow a held step, grant another budget, or accept a report that is in review or has failed its checks."""
    journal = rt.journal
    with journal.write(durable=True):
        last = steps.last(journal, task_id)
        if tasks.get(journal, task_id).state == "failed" and last and last.tool == StepKind.MESSAGE and not always:
            return accept(rt, task_id)  # its report was refused, and nothing else is there to approve
        task = _asking(journal, task_id, "approval", "review", "budget")
        if task.needs == "review":
            remembered = _trust(rt, task) if always else ""
            if branch.queue_publishing(rt, task):
                return f"Task {task.id} is accepted, and its branch will be published.{remembered}"
            tasks.move(journal, task, Transition("done", task.result, proof="owner"))
            return f"Task {task.id} is accepted.{remembered}"
        if task.needs == "budget":
            root = tasks.get(journal, task.root_id)
            more = root.spec.budget_usd or rt.settings.budget.task_usd
            so_far = more if root.budget_usd is None else root.budget_usd
            tasks.update(journal, root.id, budget_usd=so_far + more)
            tasks.move(journal, task, Transition("queued"))
            return f"Task {task.id} may spend another ${more:g}."
        step = _held(journal, task)
        remembered = _remember(rt, task, step) if always else ""
        if step:
            steps.save(journal, step, state="chosen", approved=step.asked)
        tasks.move(journal, task, Transition("queued"))
        return f"Task {task.id} is approved.{remembered}"


def accept(rt: Runtime, task_id: int) -> str:
    """End a task that is not running as done, on the owner's word. Its result is the model's last report."""
    journal = rt.journal
    with journal.write(durable=True):
        task, *below = tasks.family(journal, tasks.get(journal, task_id))
        if task.state == "done" or any(member.state == "running" for member in (task, *below)):
            raise ConwayError(f"Task {task.id} is {'already done' if task.state == 'done' else 'running'}")
        for member in (task, *below):
            if member is task or member.state not in ENDED:
                _require_settled(journal, member)
        if branch.queue_publishing(rt, task):
            return f"Task {task.id} is accepted, and its branch will be published."
        history = steps.of_task(journal, task.id)
        reports = [step.output for step in history[request_began(history) :] if step.tool == StepKind.MESSAGE]
        tasks.move(journal, task, Transition("done", reports[-1] if reports else "", proof="owner"))
        for member in below:
            if member.state not in ENDED:
                tasks.move(journal, member, Transition("cancelled", f"The owner accepted task {task.id}"))
        for member in (task, *below):
            steps.abandon(journal, member.id)
        return f"Task {task.id} is accepted."


def deny(rt: Runtime, task_id: int, reason: str = "") -> str:
    journal = rt.journal
    with journal.write(durable=True):
        task = _asking(journal, task_id, "approval")
        step = _held(journal, task)
        text = f"The owner denied this. {reason}".strip()
        if step is None:
            tasks.move(journal, task, Transition("cancelled", text))
            return f"Task {task.id} is cancelled."
        steps.save(journal, step, state="denied", ok=False, output=text)
        if task.source == "pin":  # an offer, which nobody had asked for
            tasks.move(journal, task, Transition("cancelled", text))
        elif task.is_routine and not task.spec.repair:
            tasks.move(journal, task, Transition("failed", text))
        else:
            tasks.move(journal, task, Transition("queued"), routine_at=None)
        return f"Task {task.id} is denied that step."


def reply(rt: Runtime, task_id: int, text: str, with_files: bool = False) -> str:
    """Answer a question, send a review back, or carry an ended task on with its context."""
    journal = rt.journal
    if not text.strip() or len(text) > MAX_GOAL:
        raise ConwayError(f"A reply has between 1 and {MAX_GOAL:,} characters")
    with journal.write(durable=True):
        task = tasks.active(journal, tasks.get(journal, task_id))
        if task.needs == "approval":
            return deny(rt, task.id, text)
        if task.state not in ENDED:
            _asking(journal, task.id, "answer", "review")
        _require_settled(journal, task)
        # A routine may run anywhere, but a reply hands its folder to the model.
        if not places.worker_of(task.workdir) and (reason := workdir.unfit(rt.home, Path(task.workdir))):
            raise ConwayError(reason)
        columns = tasks.Columns(routine_at=None)
        if task.state == "done":
            # What proved the first request says nothing about the next one, so it needs checks of its own.
            if proven := [prompts.standing(check) for check in checks.of_task(journal, task.id)]:
                steps.note(journal, task.id, "conway", StepKind.CHECKS, "\n".join(proven))
            checks.remove(journal, [*checks.of_task(journal, task.id), *checks.dropped(journal, task.id)])
            columns |= {"deliverable": None, "plan": []}
            if task.job:  # it is the owner's own request now, and its answer is not for the job's readers
                columns |= {"lane": Lane.OWNER, "job_day_usd": None, "channel": outbox.OWNER, "address": None}
        note = steps.note(
            journal, task.id, "owner", StepKind.FOLLOW_UP if task.state == "done" else StepKind.REPLY, text
        )
        if with_files:
            steps.save(journal, steps.get(journal, note), effect="local", intent_at=time.time())
        _restart(journal, task, **columns)
        return f"Task {task.id} goes on with your reply."


def resolve(rt: Runtime, task_id: int, happened: bool) -> str:
    journal = rt.journal
    with journal.write(durable=True):
        task = tasks.active(journal, tasks.get(journal, task_id))
        step = steps.last(journal, task.id)
        if step is None or step.state != "unknown":
            raise ConwayError(f"Task {task.id} has no step whose outcome is unknown")
        output = f"{step.output}\nThe owner says that it {'happened' if happened else 'did not happen'}."
        if happened:
            state: StepState = "done" if task.state in ENDED else "executed"
            steps.save(journal, step, state=state, ok=True, receipt="acknowledged", output=output)
        else:
            steps.save(journal, step, state="interrupted", receipt="rejected", output=output)
        if task.state not in ENDED:
            tasks.move(journal, task, Transition("queued"))
        return f"Step {step.n} of task {task.id} is settled."


def retry(rt: Runtime, task_id: int) -> str:
    """Go on from where the task stopped. Steps that succeeded are not run again."""
    journal = rt.journal
    with journal.write(durable=True):
        task = tasks.active(journal, tasks.get(journal, task_id))
        if task.state not in ("failed", "cancelled"):
            _asking(journal, task.id, "setup", "budget", "answer", "review")
        _require_settled(journal, task)
        _restart(journal, task, routine_at=None if not task.is_routine else _resume_routine(journal, task))
        return f"Task {task.id} is queued again."


def cancel(rt: Runtime, task_id: int, reason: str = "Cancelled by the owner") -> str:
    """Cancel a task and its sub-tasks.

    A stage that is under way notices, ends its command and closes its own step.
    """
    journal = rt.journal
    with journal.write(durable=True):
        task = tasks.get(journal, task_id)
        if task.state in ENDED:
            raise ConwayError(f"Task {task.id} is already {task.state}")
        for member in tasks.family(journal, task):
            if member.state not in ENDED:
                outbox.mark_seen(journal, member.id)
                tasks.move(journal, member, Transition("cancelled", reason))
                steps.abandon(journal, member.id)
        return f"Task {task.id} is cancelled."


def pause(rt: Runtime, paused: bool) -> str:
    with rt.journal.write(durable=True):
        rt.journal.put("paused", paused)
        rt.journal.announce()
    return "Paused: running commands finish, and no new step starts." if paused else "Resumed."


def _asking(journal: Journal, task_id: int, *needs: str) -> Task:
    task = tasks.active(journal, tasks.get(journal, task_id))
    if task.needs not in needs or task.state == "queued":
        hint = choices.hint(journal, task)
        raise ConwayError(f"Task {task.id} is {task.state} and does not wait for that. {hint}".strip())
    outbox.mark_seen(journal, task.id)
    return task


def _held(journal: Journal, task: Task) -> Step | None:
    """The step that waits for approval. With none, the task itself waits for consent."""
    step = steps.last(journal, task.id)
    return step if step and step.state == "held" else None


def _require_settled(journal: Journal, task: Task) -> None:
    if task.goal == FORGOTTEN:
        raise ConwayError(f"Task {task.id} is forgotten, so it cannot go on")
    step = steps.last(journal, task.id)
    if step and step.runner:
        raise ConwayError(f"Task {task.id} is still stopping. Try again in a moment.")
    if step and step.state == "unknown":
        raise ConwayError(f"The outcome of step {step.n} is unknown. First: conway resolve {task.id}")
    if task.parent_id and task.state in ENDED:
        raise ConwayError(f"Task {task.id} is a sub-task that has ended. Answer task {task.root_id} instead.")


def _resume_routine(journal: Journal, task: Task) -> int:
    """The position to go on from. A routine whose steps all ran, and whose checks failed, starts over."""
    history, length, position = steps.of_task(journal, task.id), len(task.spec.steps), task.routine_at or 0
    succeeded = [step for step in history if step.state == "done" and step.author in ("owner", "pinned")]
    # A step that ended as its task was stopped has never been evaluated, so the position is still its own.
    if succeeded and succeeded[-1] is history[-1] and (len(succeeded) - 1) % length == position:
        steps.save(journal, history[-1], state="executed")
    return position % length


def _restart(journal: Journal, task: Task, **columns: Unpack[tasks.Columns]) -> None:
    outbox.mark_seen(journal, task.id)
    step = steps.last(journal, task.id)
    checks.mark_stale(journal, task.id)
    columns["counted_from"] = step.n if step else 0
    tasks.move(journal, task, Transition("queued"), **columns)


def _remember(rt: Runtime, task: Task, step: Step | None) -> str:
    from conway.settings.edit import editing

    if not (step and step.can_remember and (tool := registry.tool(step.tool)) and tool.remember):
        raise ConwayError("Only a host command or a host can be remembered. Approve this without --always.")
    with editing(rt.home) as document:
        return f" {tool.remember(document, task, step)}"


def _trust(rt: Runtime, task: Task) -> str:
    from conway.settings.edit import editing

    effects = steps.outside_effects(rt.journal, [member.id for member in tasks.family(rt.journal, task)])
    unproven = {
        step.args.get("name"): (tool.trust, step)
        for step in unacknowledged(effects)
        if step.ok and (tool := registry.tool(step.tool)) and tool.trust
    }
    if len(unproven) != 1:
        raise ConwayError("--always on a review needs exactly one unproven named command. Approve without it.")
    [(trust, step)] = unproven.values()
    with editing(rt.home) as document:
        return f" {trust(document, step)}"


ACTIONS: dict[str, Callable[[Runtime, int, str], str]] = {
    "approve": lambda rt, task_id, text: approve(rt, task_id),
    "always": lambda rt, task_id, text: approve(rt, task_id, always=True),
    "accept": lambda rt, task_id, text: accept(rt, task_id),
    "deny": deny,
    "reply": reply,
    "happened": lambda rt, task_id, text: resolve(rt, task_id, True),
    "not-happened": lambda rt, task_id, text: resolve(rt, task_id, False),
    "retry": lambda rt, task_id, text: retry(rt, task_id),
    "cancel": lambda rt, task_id, text: cancel(rt, task_id),
}


class Stale(ConwayError):
    """The answer was given to something that the task no longer asks."""


def act(rt: Runtime, task_id: int, action: str, text: str = "", seen: float = math.inf) -> str:
    """Carry out an answer from any surface, and return what to tell the owner.

    `seen` is the time as of which they saw the task, so that an old page or button cannot answer a newer request.
    """
    if action not in ACTIONS:
        raise ConwayError("There is no such action.")
    with rt.journal.write(durable=True):
        require_current(rt.journal, task_id, seen)
        return ACTIONS[action](rt, task_id, text)


def require_current(journal: Journal, task_id: int, seen: float) -> None:
    task = tasks.active(journal, tasks.get(journal, task_id))
    if task.updated_at > seen:
        raise Stale(f"That is out of date: task {task.id} has changed since, so nothing was done. Look at it again.")
