"""The workdir as it was when the owner's latest request began, which checks and changes are measured against."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, cast

from conway.context import StepContext
from conway.core import places
from conway.core.proof import request_began
from conway.core.types import Step, StepKind, Task
from conway.errors import Refused, Transient, Unanswered
from conway.execution import pulse, shell
from conway.execution.installs import Installs
from conway.interfaces import Intent, tool_of
from conway.journal import planted, steps, tasks, workdirs
from conway.journal.db import Journal


def keep(ctx: StepContext) -> None:
    """Take the snapshot that checks are measured against, unless the request has already written."""
    if not has_written(ctx):
        _look(ctx, "snapshot", task=key(ctx.rt.journal, ctx.task), name=_name(ctx), step=None)


def protect(ctx: StepContext, intent: Intent) -> Intent:
    """Take the snapshots that a step of the model's needs. If that fails in a folder of the owner's, it must ask."""
    journal, task = ctx.rt.journal, ctx.task
    if intent.effect != "read" and ctx.step.author == "pinned" and writes_files(ctx.step):
        _look(ctx, "snapshot", task=key(journal, task), name=None, step=ctx.step.id)  # the owner has agreed to it
    if intent.effect == "read" or ctx.step.author != "model":
        return intent
    if not writes_files(ctx.step):
        keep(ctx)
        return intent
    name = None if has_written(ctx) else _name(ctx)
    problem = _look(ctx, "snapshot", task=key(journal, task), name=name, step=ctx.step.id)
    lacks_one = bool(problem) and is_owners_folder(journal, task)
    must_ask = lacks_one and not went_on_without_undo(journal, task)
    if must_ask or ctx.step.asked:  # while it waited for the answer, a snapshot may have become possible
        with journal.write():
            workdirs.note_snapshot(journal, ctx.step.id, is_lacking=lacks_one)
    if not must_ask:
        return intent
    why = f"what this task changes cannot be undone: no snapshot of {task.workdir} can be taken, as {problem}"
    return replace(
        intent,
        needs_approval=f"{intent.needs_approval}, and {why}" if intent.needs_approval else why,
        shown=intent.shown or f"{ctx.step.tool} {ctx.step.args.get('path')}",
        can_remember=intent.can_remember and bool(intent.needs_approval),
    )


@contextmanager
def recording(ctx: StepContext) -> Iterator[None]:
    """Note what a step changes in the workdir. If that fails, the step counts as interrupted for `undo`."""
    if not writes_files(ctx.step):
        yield
        return
    journal = ctx.rt.journal
    task, folder = key(journal, ctx.task), planted.owners_folder(journal, ctx.task)
    write_id = planted.begin(journal, folder, task, ctx.step.id) if folder else 0
    try:
        with pulse.beating(ctx.rt.home, ctx.step.id):
            yield
    finally:
        with suppress(Transient, OSError):
            with_urls = _look(ctx, "record", task=task, step=ctx.step.id, finds_urls=bool(folder))
            if folder:
                planted.end(journal, folder, write_id, with_urls)


def settle_interrupted_writes(ctx: StepContext) -> None:
    """Find the files to which interrupted steps added a URL, so that the links in all others are free again."""
    journal = ctx.rt.journal
    if folder := planted.owners_folder(journal, ctx.task):
        for write_id, task, step in planted.open_writes(journal, folder):
            # With None, the step worked in another checkout of the folder, and may still be running.
            if (with_urls := _look(ctx, "added_urls", task=task, step=step)) is not None:
                planted.end(journal, folder, write_id, with_urls)


@contextmanager
def recording_with_last_write(ctx: StepContext) -> Iterator[None]:
    """Count what Conway does for the model as part of its last write, or `undo` would take it for the owner's."""
    journal = ctx.rt.journal
    if not (written := writers(journal, ctx.task)):
        yield
        return
    last = max(written, key=lambda step: step.id)
    if not last.ok:  # it may have been interrupted, and its record must be closed before it is opened again
        _look(ctx, "snapshot", task=key(journal, ctx.task), name=None, step=None)
    _look(ctx, "snapshot", task=key(journal, ctx.task), name=None, step=last.id)
    with recording(replace(ctx, step=last)):
        yield


def writers(journal: Journal, task: Task) -> list[Step]:
    """Return the steps of a task and its sub-tasks in which the model could write to the workdir."""
    history = [step for member in tasks.family(journal, task) for step in steps.of_task(journal, member.id)]
    return [step for step in history if step.intent_at and writes_files(step)]


def writes_files(step: Step) -> bool:
    tool = tool_of(step)
    writes = tool.writes_files or tool.runs_models_shell or step.args.get("save_to")
    return step.author in ("model", "pinned") and bool(writes)


def is_owners_folder(journal: Journal, task: Task) -> bool:
    return not (tasks.has_own_workdir(journal, task) or places.is_fresh(task.workdir))


def went_on_without_undo(journal: Journal, task: Task) -> bool:
    sql = "SELECT 1 FROM tasks JOIN steps ON task_id = tasks.id WHERE root_id = ? AND intent_at AND lacks_snapshot"
    return bool(journal.value(sql, task.root_id))


def key(journal: Journal, task: Task) -> str:
    """Return the name of a task's tree, which stays unique even if a restored journal reuses task numbers."""
    root = tasks.get(journal, task.root_id) if task.parent_id else task
    return f"{root.id}-{root.created_at:.6f}"


def snapshot(ctx: StepContext) -> str | None:
    """Return the snapshot's name, if the work has begun and this machine has a snapshot from before that."""
    return _name(ctx) if has_written(ctx) and _look(ctx, "has_snapshot", name=_name(ctx)) else None


def changes(ctx: StepContext) -> list[str] | None:
    """Describe the files that have changed, or return None if that cannot be known."""
    return _look(ctx, "changes", name=_name(ctx)) if has_written(ctx) else []


def installs(ctx: StepContext, start: str) -> Installs | None:
    return cast(Installs | None, _look(ctx, "installs", name=start))


def has_written(ctx: StepContext) -> bool:
    sql = (
        "SELECT 1 FROM steps WHERE task_id = ? AND n > ? AND "
        "((intent_at NOT NULL AND author = 'model') OR tool = ?) LIMIT 1"
    )
    return bool(ctx.rt.journal.value(sql, ctx.task.id, _began(ctx), StepKind.SUBTASK))


def survey(ctx: StepContext) -> dict[str, Any]:
    """Describe the machine and the workdir to the model."""
    settle_interrupted_writes(ctx)
    found = _look(ctx, "survey", network=ctx.task.spec.network, marker=ctx.marker)
    journal = ctx.rt.journal
    if found and is_owners_folder(journal, ctx.task):
        _look(ctx, "warm", task=key(journal, ctx.task))
    if found and (with_urls := found.pop("with_urls", None)):
        found["planted"] = [name for name, it in with_urls.items() if planted.is_planted(journal, ctx.task, it)]
    return found or {"setting": ["The workdir cannot be looked at."], "listing": ""}


def _look(ctx: StepContext, operation: str, **args: Any) -> Any:
    """Carry out an operation that leaves the workdir as it is.

    A folder that may not be used gives None. Each step that tries it says why.
    """
    try:
        return shell.operate(ctx, operation, **args)
    except Unanswered as error:
        raise Transient(str(error)) from None
    except Refused:
        return None


def _began(ctx: StepContext) -> int:
    owners = "SELECT * FROM steps WHERE task_id = ? AND author = 'owner'"  # the rest may be long, and has no request
    return request_began(ctx.rt.journal.all(Step, owners, ctx.task.id))


def _name(ctx: StepContext) -> str:
    return f"{key(ctx.rt.journal, ctx.task)}-{ctx.task.id}-{_began(ctx)}"
