"""`run`, `add` and `wait`."""

import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from conway.cli.output import Json, TaskId, emit, progress, runtime, say
from conway.errors import ConwayError

if TYPE_CHECKING:
    from conway.core.spec import Spec

app = typer.Typer()

Goal = Annotated[str | None, typer.Argument(help="What to do, in plain words and in quotes.", show_default=False)]
File = Annotated[Path | None, typer.Option("--file", "-f", metavar="FILE", help="A task file, in Markdown.")]
Steps = Annotated[
    list[str] | None, typer.Option("--step", metavar="CMD", help="Run this shell command, with no model. Repeatable.")
]
Checks = Annotated[
    list[str] | None,
    typer.Option("--check", metavar="CMD", help="A shell command that must pass at the end. Repeatable."),
]
HostChecks = Annotated[
    list[str] | None,
    typer.Option("--host-check", metavar="CMD", help="Like --check, but never run in the sandbox."),
]
Workdir = Annotated[str | None, typer.Option(metavar="DIR", help="Where to work. Default: a fresh folder.")]
Node = Annotated[str | None, typer.Option(metavar="NAME", help="The remote worker that runs its commands.")]
Model = Annotated[str | None, typer.Option(metavar="NAME", help="claude, gemini or a model's name.")]
Budget = Annotated[float | None, typer.Option("--budget", metavar="USD", help="Default: budget.task_usd.")]
Priority = Annotated[str | None, typer.Option(metavar="LEVEL", help="urgent, high, medium or low; or 1 to 4.")]


def refuse_file_as_goal(goal: str | None) -> None:
    """Refuse a goal that is only a task file's name.

    With -f forgotten, the model would be paid to guess at a file that it cannot see.
    """
    if goal and goal.endswith(".md") and os.path.isfile(goal):
        raise ConwayError(f"{goal} is a file. To use it as a task file, write: -f {goal}")


def describe(options: dict[str, Any]) -> tuple[str, "Spec"]:
    """The task that a command's options ask for. They add to those of the file, or replace them."""
    from conway.core.spec import Spec, make_spec
    from conway.owner.intake import read_task_file

    if options["workdir"] == "":  # most likely an unset variable, and not a wish for the current folder
        raise ConwayError("--workdir is empty")
    try:
        json.dumps(options, ensure_ascii=False, default=str).encode()
    except UnicodeEncodeError:
        raise ConwayError("An argument is not UTF-8 text") from None
    refuse_file_as_goal(options["goal"])
    goal, spec = read_task_file(Path(options["file"])) if options["file"] else ("", Spec())
    values = spec.model_dump(exclude_defaults=True)
    values["steps"] = [*values.get("steps", []), *(options["step"] or [])]
    on_host = [{"run": text, "host": True} for text in options["host_check"] or []]
    values["checks"] = [*values.get("checks", []), *(options["check"] or []), *on_host]
    for name in ("workdir", "model", "budget_usd", "priority", "node"):
        if options.get(name) is not None:
            values[name] = str(options[name])
    goal = "\n\n".join(part for part in (goal, options["goal"]) if part)
    if not goal.strip() and not values["steps"]:
        raise ConwayError("Give a goal, a task file with a goal or steps, or --step")
    return goal, make_spec(values, "Options")


@app.command()
def run(
    context: typer.Context,
    goal: Goal = None,
    file: File = None,
    step: Steps = None,
    check: Checks = None,
    host_check: HostChecks = None,
    workdir: Workdir = None,
    node: Node = None,
    model: Model = None,
    budget_usd: Budget = None,
    as_json: Json = False,
) -> None:
    """Run one task and show its steps.

    Exit codes: 0 done, 1 failed, 2 bad usage or settings, 3 the task needs you. Ctrl-C cancels the task.
    """
    from conway import head_start
    from conway.cli.follow import follow
    from conway.journal.tasks import Origin
    from conway.owner.intake import submit
    from conway.util import locks

    rt = runtime()
    text, spec = describe(context.params)
    alone = not locks.cluster_is_up(rt.home)
    if alone and not spec.steps:
        from conway.models.call import require

        require(rt, spec.model)
    task = submit(rt, text, spec, Origin(key=head_start.key), runner=rt.runner if alone else None)
    follow(rt, task.id, as_json, owns=True)


@app.command()
def add(
    context: typer.Context,
    goal: Goal = None,
    file: File = None,
    step: Steps = None,
    check: Checks = None,
    host_check: HostChecks = None,
    workdir: Workdir = None,
    node: Node = None,
    model: Model = None,
    budget_usd: Budget = None,
    priority: Priority = None,
    as_json: Json = False,
) -> None:
    """Queue a task and print its number."""
    from conway.journal.tasks import Origin
    from conway.journal.views import task_json
    from conway.owner.intake import submit
    from conway.util import locks

    rt = runtime()
    task = submit(rt, *describe(context.params), Origin())
    if as_json:
        emit(task_json(rt.journal, task))
    else:
        say(str(task.id))
    if not locks.cluster_is_up(rt.home):
        progress(f"Conway is not up. `conway up` or `conway wait {task.id}` will run this task.")


@app.command()
def wait(task_id: TaskId, as_json: Json = False) -> None:
    """Follow a task until it ends or needs you.

    If Conway is not up, the task runs here. The exit codes are those of `conway run`.
    """
    from conway.cli.follow import follow

    follow(runtime(), task_id, as_json, owns=False)
