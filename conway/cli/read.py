"""The commands that read the journal."""

from typing import Annotated

import typer

from conway.agent.text import dollars, one_line
from conway.cli.output import COLOURS, Json, TaskId, emit, progress, runtime, say, table
from conway.errors import ConwayError

app = typer.Typer()


@app.command("tasks")
def list_tasks(
    state: Annotated[str | None, typer.Option("--state", metavar="STATE", help="Only tasks in this state.")] = None,
    limit: Annotated[int, typer.Option("--limit", "-n", min=1, max=10**9, help="How many.")] = 100,
    as_json: Json = False,
) -> None:
    """List tasks, newest first."""
    from typing import get_args

    from conway.agent.types import TaskState
    from conway.journal import tasks, views

    if state and state not in get_args(TaskState):
        raise ConwayError(f"There is no state {state}. There are: {', '.join(get_args(TaskState))}")
    journal = runtime().journal
    found = tasks.recent(journal, limit + 1, state)
    found, more = found[:limit], found[limit:]
    if as_json:
        emit([views.task_json(journal, task) for task in found])
    elif found:
        rows = [(t.id, t.state, t.proof or t.needs or "", dollars(t.cost_usd), one_line(t.goal, 70)) for t in found]
        table(("ID", "STATE", "PROOF/NEEDS", "COST", "GOAL"), rows, [COLOURS.get(task.state) for task in found])
    else:
        progress(f"No task is {state}." if state else 'No tasks yet. Try: conway run "…"')
    if more:
        progress(f"These are the newest {limit}; --limit shows more.")


@app.command()
def show(
    task_id: TaskId,
    full: Annotated[bool, typer.Option("--full", help="Print all the output that was kept.")] = False,
    as_json: Json = False,
) -> None:
    """Tell a task's story: steps, verdicts, checks and cost."""
    from conway.agent import prompts, reports
    from conway.cli import story
    from conway.journal import steps, tasks, views

    journal = runtime().journal
    task = tasks.get(journal, task_id)
    if as_json:
        return emit(views.task_json(journal, task))
    say(f"Task {task.id}: {task.goal}\nWorkdir: {task.workdir}\n")
    for step in steps.of_task(journal, task.id):
        say(f"{story.opening(step)}\n{story.closing(step, len(step.output) if full else 2000)}".rstrip())
    for check in tasks.checks(journal, task.id):
        say(f"Check ({check.author}) {prompts.standing(check) if check.seconds is not None else check.spec}")
    for member in tasks.family(journal, task)[1:]:
        say(f"Sub-task {member.id} is {story.state(member)}: {member.title}")
    say(f"\nIt is {story.state(task)}, and has cost {dollars(task.cost_usd)}.", COLOURS.get(task.state))
    hint = reports.how_to_answer(task) if task.state != "queued" else ""
    return say(f"{reports.summary(task)}\n{hint}".strip())


@app.command()
def cost(
    days: Annotated[int, typer.Option(min=1, max=36500, help="How many days back.")] = 30,
    as_json: Json = False,
) -> None:
    """Show spending by day, job and model."""
    from datetime import date, timedelta

    from conway.journal import ledger

    rt = runtime()
    since = (date.fromisoformat(rt.today()) - timedelta(days - 1)).isoformat()
    parts = {by: ledger.breakdown(rt.journal, by, since) for by in ("day", "job", "model")}
    today, limit = ledger.spent_on(rt.journal, rt.today()), rt.settings.budget.day_usd
    total = round(sum(row["usd"] for row in parts["day"]), 6)
    if as_json:
        return emit(
            {"today_usd": today, "day_usd": limit, "total_usd": total} | {f"by_{by}": parts[by] for by in parts}
        )
    say(f"Today: {dollars(today)} of {dollars(limit)}. Last {days} days: {dollars(total)}.")
    for by, rows in parts.items():
        if rows:
            say("")
            table(
                (by.upper(), "CALLS", "COST"),
                [(r[by] or "(none)", r["calls"], dollars(r["usd"])) for r in rows],
            )
    return None
