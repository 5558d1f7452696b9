"""The commands that answer or steer a task."""

import math
from typing import Annotated

import typer

from conway.cli.output import Json, TaskId, emit, progress, runtime
from conway.errors import ConwayError

app = typer.Typer()


def _answer(action: str, task_id: int, as_json: bool, text: str = "") -> None:
    from conway.cli import shown
    from conway.journal import tasks, views
    from conway.owner import answers
    from conway.util import locks

    rt = runtime()
    asking, seen = tasks.active(rt.journal, tasks.get(rt.journal, task_id)), math.inf
    if action in ("approve", "always"):
        shown.require(rt, asking)
        seen = asking.updated_at
    progress(answers.act(rt, task_id, action, text, seen))
    shown.clear(rt, asking)
    task = tasks.get(rt.journal, task_id)
    if as_json:
        emit(views.task_json(rt.journal, task))
    if not locks.cluster_is_up(rt.home):
        if tasks.active(rt.journal, task).state == "queued":
            progress(f"Conway is not up. `conway wait {task.id}` continues it here.")
        if action == "cancel":  # its runner may have died and left a command behind
            from conway.tasks import recovery

            recovery.sweep(rt)


@app.command()
def approve(
    task_id: TaskId,
    always: Annotated[bool, typer.Option("--always", help="Allow it from now on, by editing conway.toml.")] = False,
    as_json: Json = False,
) -> None:
    """Allow a step, accept a review, or grant more budget."""
    _answer("always" if always else "approve", task_id, as_json)


@app.command()
def accept(task_id: TaskId, as_json: Json = False) -> None:
    """Count a stopped task as done, whatever its checks say."""
    _answer("accept", task_id, as_json)


@app.command()
def deny(
    task_id: TaskId,
    reason: Annotated[str, typer.Argument(help="What to tell the model.", show_default=False)] = "",
    as_json: Json = False,
) -> None:
    """Refuse a step that waits for approval."""
    _answer("deny", task_id, as_json, reason)


@app.command()
def reply(
    task_id: TaskId,
    text: Annotated[str, typer.Argument(help="What to tell the model, in quotes.", show_default=False)],
    as_json: Json = False,
) -> None:
    """Answer a question, send a review back, or follow up."""
    _answer("reply", task_id, as_json, text)


@app.command()
def resolve(
    task_id: TaskId,
    happened: Annotated[
        bool | None, typer.Option("--happened/--not-happened", help="Whether it took effect.", show_default=False)
    ] = None,
    as_json: Json = False,
) -> None:
    """Say whether a step with an unknown outcome took effect."""
    if happened is None:
        raise ConwayError("Say which: --happened or --not-happened")
    _answer("happened" if happened else "not-happened", task_id, as_json)


@app.command()
def retry(task_id: TaskId, as_json: Json = False) -> None:
    """Continue a task from where it stopped."""
    _answer("retry", task_id, as_json)


@app.command()
def cancel(task_id: TaskId, as_json: Json = False) -> None:
    """End a task, its sub-tasks and its running command."""
    _answer("cancel", task_id, as_json)
