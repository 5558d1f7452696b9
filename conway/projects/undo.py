"""Show what a task changed in its workdir, and take that back."""

from pathlib import Path
from typing import Any

from conway.context import Runtime, StepContext
from conway.core import places, prompts
from conway.core.types import Step, Task
from conway.errors import ConwayError, Refused, Unavailable
from conway.execution import shell, snapshot, start_of_work
from conway.journal import checks, steps, tasks
from conway.projects import branch
from conway.util.text import one_line

NO_CHANGE = "The model changed no file in task {}."
UNRECORDED = "The steps that you wrote take no snapshot, so what they changed cannot be shown or undone."
MAX_NAMED = 20


class _OwnersRequest(StepContext):
    """A use of a task's workdir after the task, which its cancellation does not end."""

    def cancelled(self) -> bool:
        return False


def diff(rt: Runtime, task_id: int) -> str:
    """Return what the model changed in a task and its sub-tasks, as a unified diff."""
    task = _root(rt, task_id)
    changes = _operate(rt, task, "diff") or NO_CHANGE.format(task.id)
    return rt.mask(f"{UNRECORDED}\n{changes}" if _routine_may_have_written(rt, task) else changes)


def undo(rt: Runtime, task_id: int) -> str:
    """Take back what the model changed in a task and its sub-tasks, and say what was done and what could not be."""
    journal, task = rt.journal, _root(rt, task_id)
    family = tasks.family(journal, task)
    for member in family:
        is_stopping = journal.value("SELECT 1 FROM steps WHERE task_id = ? AND state = 'executing'", member.id)
        if member.state in ("queued", "running") or is_stopping:
            raise ConwayError(f"Task {member.id} is still at work. Wait for it, or first: conway cancel {task.id}")
    ended_at = max((step.updated_at for member in family for step in steps.of_task(journal, member.id)), default=0)
    result = _operate(rt, task, "undo", ended_at=ended_at)
    lines = _describe(task, result) if result else [NO_CHANGE.format(task.id)]
    lines += branch.withdraw(rt, task)
    with journal.write():
        for member in family:
            checks.mark_stale(journal, member.id)
    if start_of_work.went_on_without_undo(journal, task):
        lines.append("The steps that you allowed to run without a snapshot are not undone.")
    if _routine_may_have_written(rt, task):
        lines.append(UNRECORDED)
    effects = steps.outside_effects(journal, [member.id for member in family])
    if lasting := [_effect(step) for step in effects if step.receipt != "rejected"]:
        lines += ["These acted outside the sandbox, and cannot be taken back:", *_listed(lasting)]
    return rt.mask("\n".join(lines))


def forget(rt: Runtime, task: Task) -> None:
    """Remove a task's snapshots from this machine, and its hosts and its branch's name from the journal."""
    for table in ("task_hosts", "checkouts"):
        rt.journal.run(f"DELETE FROM {table} WHERE task_id = ?", task.id)
    if not (task.parent_id or places.worker_of(task.workdir)):
        try:
            snapshot.forget(rt.home, Path(task.workdir), start_of_work.key(rt.journal, task))
        except Refused as error:
            raise ConwayError(f"Task {task.id} cannot be forgotten now: {error}") from None


def _root(rt: Runtime, task_id: int) -> Task:
    task = tasks.get(rt.journal, task_id)
    if task.parent_id:
        raise ConwayError(f"Task {task.id} is a sub-task, and its changes belong to task {task.root_id}.")
    return task


def _routine_may_have_written(rt: Runtime, task: Task) -> bool:
    return any(step.intent_at and step.author == "owner" for step in steps.of_task(rt.journal, task.id))


def _operate(rt: Runtime, task: Task, operation: str, **args: Any) -> Any:
    """Run `diff` or `undo` on the workdir's machine, or return None if no step of the model's could write there."""
    if not (writers := start_of_work.writers(rt.journal, task)):
        return None
    if not (places.worker_of(task.workdir) or Path(task.workdir).is_dir()):
        raise ConwayError(f"The workdir of task {task.id}, {task.workdir}, is gone")
    ids = [step.id for step in writers if step.state != "executing"]
    try:
        ctx = _OwnersRequest(rt, task, writers[-1])
        key = start_of_work.key(rt.journal, task)
        found = shell.operate(ctx, operation, task=key, steps=ids, **args) if ids else ""
    except (Refused, Unavailable) as error:
        raise ConwayError(f"Task {task.id}: {error}") from None
    if found is None:
        raise ConwayError(
            f"There is no snapshot of task {task.id}. Snapshots are kept for {snapshot.KEPT_DAYS} days, "
            "on the machine that ran the task, and a folder that is too large has none."
        )
    return found


def _describe(task: Task, result: dict[str, Any]) -> list[str]:
    files, refs, conflicts = result["files"], result["refs"], result["conflicts"]
    lines = [f"Undid task {task.id} in {task.workdir}:" if files or refs else f"Nothing of task {task.id} was undone."]
    lines += _listed([*files, *(f"git: {ref}" for ref in refs)])
    if conflicts:
        lines += ["Conflicts, which are not fully undone:"]
        lines += _listed([f"{path}: {why}" for path, why in conflicts.items()], 10 * MAX_NAMED)
    elif not (files or refs):
        lines.append("Its files are as they were before it.")
    if result["rebuild"]:
        lines += ["These have changed and are in no snapshot, so install or build them again:"]
        lines += _listed(result["rebuild"])
    if result["aside"] and (files or conflicts):
        lines.append(f"The other version of each file is in {result['aside']} for {snapshot.KEPT_DAYS} days.")
    return lines


def _effect(step: Step) -> str:
    return f"step {step.n} of task {step.task_id}: {one_line(prompts.action(step), 160)}"


def _listed(items: list[str], most: int = MAX_NAMED) -> list[str]:
    lines = [f"  {one_line(item, 400)}" for item in items[:most]]
    return lines + [f"  and {len(items) - most:,} more"] * (len(items) > most)
