"""The commands that read the journal."""

from typing import Annotated

import typer

from conway.cli.output import COLOURS, Json, TaskId, emit, progress, runtime, say, table
from conway.util.text import dollars, one_line

app = typer.Typer()


@app.command("tasks")
def list_tasks(
    words: Annotated[
        list[str] | None, typer.Argument(help="Only tasks with these words in their goal.", show_default=False)
    ] = None,
    state: Annotated[str, typer.Option("--state", metavar="STATE", help="Only tasks in this state.")] = "",
    source: Annotated[str, typer.Option(metavar="NAME", help="Only tasks from this source, such as linear.")] = "",
    job: Annotated[str, typer.Option(metavar="ID", help="Only this job's runs.")] = "",
    limit: Annotated[int, typer.Option("--limit", "-n", min=1, max=10**9, help="The most tasks to list.")] = 100,
    as_json: Json = False,
) -> None:
    """List tasks, newest first."""
    from conway.cli import shown
    from conway.journal import browse, views

    rt = runtime()
    journal = rt.journal
    page = browse.find(journal, limit, " ".join(words or []), state, source, job)
    found = [rt.with_reason(task) for task in page.tasks]
    if as_json:
        for task in found:
            shown.note(rt, task)
        emit([views.task_json(journal, task) for task in found])
    elif found:
        rows = [(t.id, t.state, t.proof or t.needs or "", dollars(t.cost_usd), one_line(t.goal, 70)) for t in found]
        table(("ID", "STATE", "PROOF/NEEDS", "COST", "GOAL"), rows, [COLOURS.get(task.state) for task in found])
    elif words or source or job:
        progress("No task matches.")
    else:
        progress(f"No task is {state}." if state else 'No tasks yet. Try: conway run "…"')
    if page.older:
        progress("Older tasks are left out; a higher --limit shows more.")


@app.command()
def show(
    task_id: TaskId,
    full: Annotated[bool, typer.Option("--full", help="Print all the output that was kept.")] = False,
    as_json: Json = False,
) -> None:
    """Show a task's steps, verdicts, checks and cost."""
    from conway.cli import format_steps, shown
    from conway.core import prompts, reports
    from conway.journal import checks, steps, tasks, views
    from conway.owner import choices

    rt = runtime()
    journal, task = rt.journal, rt.with_reason(tasks.get(rt.journal, task_id))
    shown.note(rt, task)
    if as_json:
        return emit(views.task_json(journal, task))
    say(f"Task {task.id}: {task.goal}\nWorkdir: {task.workdir}\n")
    for step in steps.of_task(journal, task.id):
        say(f"{format_steps.opening(step)}\n{format_steps.closing(step, len(step.output) if full else 2000)}".rstrip())
    for check in checks.of_task(journal, task.id):
        say(f"Check ({check.author}) {prompts.standing(check) if check.seconds is not None else check.spec}")
    for member in tasks.family(journal, task)[1:]:
        say(f"Sub-task {member.id} is {format_steps.state(member)}: {member.title}")
    say(f"\nState: {task.state}. Cost: {dollars(task.cost_usd)}.", COLOURS.get(task.state))
    return say(f"{reports.summary(task)}\n{choices.hint(journal, task)}".strip())


@app.command()
def cost(
    days: Annotated[int, typer.Option(min=1, max=36500, help="How many days back.")] = 30,
    as_json: Json = False,
) -> None:
    """Show spending by day, job and model."""
    from conway.journal import views

    rt = runtime()
    spent = views.cost_json(rt.journal, rt.today(), days, rt.settings.budget.day_usd)
    if as_json:
        return emit(spent)
    today, limit, total = (dollars(spent[name]) for name in ("today_usd", "day_usd", "total_usd"))
    say(f"Today: {today} of {limit}. Last {days} days: {total}.")
    for by in ("day", "job", "model"):
        if rows := [(row[by] or "(none)", row["calls"], dollars(row["usd"])) for row in spent[f"by_{by}"]]:
            say("")
            table((by.upper(), "CALLS", "COST"), rows)
    return None
