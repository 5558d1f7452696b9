"""`conway cron`."""

import time
from typing import TYPE_CHECKING, Annotated, Any

import typer

from conway.cli.output import Json, emit, progress, runtime, say, table
from conway.cli.run import File, Model, refuse_file_as_goal
from conway.errors import ConwayError
from conway.settings.home import expand
from conway.util.text import one_line

if TYPE_CHECKING:
    from conway.context import Runtime

app = typer.Typer(help="Manage scheduled jobs, which are kept in CRON.json.", no_args_is_help=True)
JobId = Annotated[str, typer.Argument(metavar="ID", help="The job's name.", show_default=False)]
COLOURS = {"disabled": "red", "waiting": "yellow"}


@app.command()
def add(
    name: JobId,
    message: Annotated[str | None, typer.Argument(help="What to do each time.", show_default=False)] = None,
    file: File = None,
    cron: Annotated[str | None, typer.Option("--cron", metavar="EXPR", help='Such as "0 8 * * *".')] = None,
    every: Annotated[str | None, typer.Option(metavar="DURATION", help="Such as 15m.")] = None,
    at: Annotated[str | None, typer.Option(metavar="TIME", help="Once, such as 2030-06-01T08:00.")] = None,
    tz: Annotated[str | None, typer.Option(metavar="ZONE", help="Default: your time zone.")] = None,
    deliver_to: Annotated[
        str | None, typer.Option(metavar="WHERE", help="Where results go, such as slack:#news.")
    ] = None,
    when: Annotated[str | None, typer.Option(metavar="CMD", help="Run only if this exits with 0.")] = None,
    max_late: Annotated[str | None, typer.Option(metavar="DURATION", help="Skip a run that is this late.")] = None,
    day_usd: Annotated[float | None, typer.Option(metavar="USD", help="The most it may spend a day.")] = None,
    remind: Annotated[bool, typer.Option("--remind", help="Just send the message, with no model.")] = False,
    model: Model = None,
    as_json: Json = False,
) -> None:
    """Add a job, and show its next three times."""
    from conway.owner import intake
    from conway.schedule import store
    from conway.schedule.launch import work_of
    from conway.schedule.tools import schedule_from

    if (message is None) == (file is None):
        raise ConwayError("Give the job's id, then either what to do or --file")
    if (cron, every, at).count(None) != 2:
        raise ConwayError('Give exactly one of --cron, --every and --at, such as --cron "0 8 * * *" or --every 6h')
    if remind and (file or model):
        raise ConwayError("--remind only sends the message, so it takes neither --file nor --model")
    refuse_file_as_goal(message)
    rt = runtime()
    payload: dict[str, Any] = {"kind": "reminder" if remind else "agent_turn", "message": message}
    if file:
        payload = {"kind": "task_file", "path": str(expand(file).absolute())}
    values = {
        "id": name, "schedule": schedule_from({"cron": cron, "every": every, "at": at, "tz": tz}),
        "payload": payload | ({"model": model} if model else {}),
        "deliver_to": deliver_to, "when": when, "max_late": max_late, "day_usd": day_usd,
    }  # fmt: skip
    values = {key: value for key, value in values.items() if value is not None}
    intake.vet(rt, work_of(rt, store.vet_new(rt, values))[1], "job")
    _show(rt, store.add(rt, values).definition.id, as_json)


@app.command("list")
def list_jobs(as_json: Json = False) -> None:
    """List the jobs, with their next and last runs."""
    from conway.schedule import runs, store, views

    rt = runtime()
    problems = store.sync(rt)
    runs.settle(rt, time.time())
    found = views.overview(rt)
    if as_json:
        emit(found)
    elif found:
        rows = [
            (job["id"], job["state"], job["timing"], job["zone"], "".join(job["next"][:1]), _last(job["history"]))
            for job in found
        ]
        table(("ID", "STATE", "SCHEDULE", "ZONE", "NEXT", "LAST"), rows, [COLOURS.get(job["state"]) for job in found])
    elif not problems:
        progress('No jobs yet. Try: conway cron add digest "…" --cron "0 8 * * *"')
    if problems:
        raise ConwayError("; ".join(list(problems.values())[:5]))
    if found:
        _warn_if_down(rt)


@app.command("next")
def next_times(
    name: JobId,
    after: Annotated[str | None, typer.Option(metavar="TIME", help="An ISO time. Default: now.")] = None,
    count: Annotated[int, typer.Option("--count", "-n", min=1, max=10_000, help="How many.")] = 5,
    as_json: Json = False,
) -> None:
    """List a job's coming times."""
    from conway.schedule import store, times

    rt = runtime()
    entry = store.get(rt, name)
    zone = entry.definition.schedule.zone(rt.settings.zone)
    try:
        start = time.time() if after is None else times.instant_of(times.read_time(after), zone)
    except ValueError as error:
        raise ConwayError(f"--after: {error}") from None
    found = store.coming(rt, entry, start, count)
    if as_json:
        emit(found)
    elif found:
        say("\n".join(found))
    if not (found and entry.is_on):
        progress(f"Job {name} {'is disabled' if found else 'has no time left'}.")


@app.command()
def run(
    name: JobId,
    force: Annotated[bool, typer.Option("--force", help="Skip its `when` command.")] = False,
    as_json: Json = False,
) -> None:
    """Run a job once, now. The exit codes are those of `conway run`."""
    from conway.cli.follow import follow
    from conway.schedule.launch import run_now

    rt = runtime()
    found = run_now(rt, name, force)
    if found.task_id:
        follow(rt, found.task_id, as_json, owns=True)
    if found.outcome == "error":
        raise ConwayError(f"Job {name} could not run: {found.detail}")
    if found.outcome == "done":
        progress(f"The reminder {name} is on its way.")
        _warn_if_down(rt)
    else:
        progress(f"The `when` command of {name} said not now. --force skips it.")
    if as_json:
        emit(None)


@app.command()
def enable(name: JobId, as_json: Json = False) -> None:
    """Switch a job on, and reset its count of errors."""
    from conway.schedule import store

    store.switch(rt := runtime(), name, True)
    _show(rt, name, as_json)


@app.command()
def disable(name: JobId) -> None:
    """Switch a job off. A run that has begun goes on."""
    from conway.schedule import store

    store.switch(runtime(), name, False)
    progress(f"Job {name} is disabled.")


@app.command()
def remove(name: JobId) -> None:
    """Delete a job. Its tasks and files stay."""
    from conway.schedule import store

    store.remove(runtime(), name)
    progress(f"Job {name} is removed.")


def _show(rt: "Runtime", name: str, as_json: bool) -> None:
    from conway.schedule import store, views

    entry = store.get(rt, name)
    job = views.job_json(rt, entry)
    if as_json:
        emit(job)
    else:
        say(f"Job {name}: {entry.definition.schedule.in_words()}, in {job['zone']}. Results go to {job['deliver_to']}.")
        say("\n".join(["Next:", *job["next"]]).replace("\n", "\n  ") if job["next"] else "It has no time left.")
    _warn_if_down(rt)


def _last(history: list[dict[str, Any]]) -> str:
    if not history:
        return ""
    run = history[0]
    return f"{run['outcome']}, task {run['task']}" if run["task"] else one_line(f"{run['outcome']} {run['detail']}", 60)


def _warn_if_down(rt: "Runtime") -> None:
    from conway.util import locks

    if not locks.cluster_is_up(rt.home):
        progress("Conway is not running, so no job will start. `conway up` runs it.", "yellow")
