"""What each page shows."""

from dataclasses import replace
from urllib.parse import urlencode

from starlette.responses import Response

from conway.core.types import Step, Task
from conway.errors import ConwayError
from conway.execution.start_of_work import writes_files
from conway.journal import browse, checks, marks, steps, tasks, views
from conway.journal.db import Journal
from conway.journal.health import parts
from conway.owner.status import status
from conway.paid import sales
from conway.supervisor import ports
from conway.util.text import dollars
from conway.web import charts, evidence, files, jobs, search
from conway.web.visit import Missing, Visit

ASKS = 20
TASKS = 50
FULL_STEPS = 40  # the newest; earlier ones get a line each
DAYS = 30


def home(visit: Visit, problem: str = "") -> Response:
    """Render the home page. `problem` says why the task in the form was refused."""
    rt, journal = visit.rt, visit.rt.journal
    # Tasks that a spent day or a missing key holds back are queued, and the first tells why.
    held = journal.value(
        "SELECT reason FROM (SELECT needs, reason FROM tasks WHERE state = 'queued' ORDER BY id LIMIT 100) "
        "WHERE needs NOT NULL"
    )
    return visit.page(
        "home.html",
        400 if problem else 200,
        problem=problem,
        given_up=[(name, jobs.card_path(rt, name)) for name in jobs.given_up(rt)],
        asks=[_ask(journal, task) for task in browse.asking(journal, ASKS)],
        held=rt.held() or held,
        status=status(rt),
        today=browse.outcomes_on(journal, views.last_days(rt.today(), 1)[0], rt.settings.zone),
        recent=browse.find(journal, 8).tasks,
    )


def task_list(visit: Visit) -> Response:
    journal = visit.rt.journal
    given = {name: visit.query(name).strip() for name in ("q", "state", "source", "job")}
    before = visit.number("before")
    found = browse.find(
        journal, TASKS, given["q"], given["state"], given["source"], given["job"], before or browse.NEWEST
    )
    listed = found.tasks
    if (number := given["q"].removeprefix("#")).isdecimal() and len(number) < 18 and not before:
        numbered = journal.all(Task, "SELECT * FROM tasks WHERE id = ?", int(number))
        listed = numbered + [task for task in listed if task not in numbered]

    def link(**changes: object) -> str:
        return f"{visit.root}/tasks?" + urlencode({name: value for name, value in (given | changes).items() if value})

    return visit.page(
        "tasks.html", tasks=listed, older=found.older, given=given, link=link,
        states=browse.STATES, sources=browse.sources(journal),
    )  # fmt: skip


def task(visit: Visit) -> Response:
    journal, found = visit.rt.journal, visit.task()
    last = steps.last(journal, found.id)
    folded = max(last.n - FULL_STEPS, 0) if last else 0
    earlier, shown = browse.earlier_steps(journal, found.id, folded), steps.of_task(journal, found.id, folded)
    known = [*checks.of_task(journal, found.id), *checks.dropped(journal, found.id)]
    root = tasks.get(journal, found.root_id)
    asker, asked = _ask(journal, tasks.active(journal, found))
    return visit.page(
        "task.html",
        task=visit.rt.with_reason(found),
        ask=(asker, asked) if asker.state in ("waiting", "review") or (asked and asked.state == "unknown") else None,
        earlier=earlier,
        has_written=any(step.intent_at and writes_files(step) for step in (*earlier, *shown)),
        steps=shown,
        checks=known,
        evidence=evidence.evidence(shown, known),
        stopping=asked if found.state == "cancelled" and asked and asked.runner else None,
        files=files.overview(visit.rt, found),
        subtasks=tasks.family(journal, found)[1:],
        budget=visit.rt.settings.budget.task_usd if root.budget_usd is None else root.budget_usd,
        mark=marks.of_task(journal, found),
    )


def step(visit: Visit) -> Response:
    """One step, with all the output that was kept."""
    journal, path = visit.rt.journal, visit.request.path_params
    found = journal.one(Step, "SELECT * FROM steps WHERE task_id = ? AND n = ?", path["id"], path["n"])
    if found is None:
        raise Missing("There is no such step.")
    found = replace(found, output=visit.rt.mask(found.output))  # before a mark can cut a secret in two
    marked = evidence.evidence([found], [])
    if sought := visit.query("q"):
        marked = evidence.Evidence({f"step-{found.n}": search.spans(found.output, sought)})
    return visit.page("step.html", task=visit.task(), step=found, evidence=marked)


def diff(visit: Visit) -> Response:
    from conway.projects.undo import diff

    found = visit.task()
    seen = tasks.active(visit.rt.journal, found).updated_at
    return visit.page("diff.html", task=found, seen=seen, diff=diff(visit.rt, found.id), undone="", still=True)


def trends(visit: Visit) -> Response:
    rt, journal = visit.rt, visit.rt.journal
    days = views.last_days(rt.today(), DAYS)
    cost = views.cost_json(journal, rt.today(), DAYS, rt.settings.budget.day_usd)
    spent = {row["day"]: row["usd"] for row in cost["by_day"]}
    ended = {day: browse.outcomes_on(journal, day, rt.settings.zone) for day in days}
    earnings = sales.earnings(journal, days[0].isoformat())
    return visit.page(
        "trends.html",
        days=DAYS,
        cost=cost,
        spending=charts.stacked(
            {d: {"spent": spent.get(d.isoformat(), 0.0)} for d in days}, dollars, cost["day_usd"], "$"
        ),
        outcomes=charts.stacked(ended, "{:,.0f}".format),
        ended={state: sum(counts[state] for counts in ended.values()) for state in ended[days[0]]},
        agreement=marks.agreement(journal),
        earnings=earnings if rt.settings.paid.selling or earnings["by_day"] else None,
    )


def health(visit: Visit) -> Response:
    rt = visit.rt
    found, remote = status(rt), _remote_workers(rt.settings.broker_url)
    flower_problem = ports.problem(rt.config, "flower") if rt.settings.flower.enabled else None
    pair = found["failover"]
    is_covered = not pair or pair["armed"] or (pair["role"] == "standby" and pair["active"])
    problems = {
        "The worker": None if found["ready"] else "Not taking work",
        "Standby": None if is_covered else pair["summary"],
        **{name: about for name, works, about in remote if not works},
        **found["health"],
        "flower": flower_problem,
        **{f"Job {name}": "Disabled after repeated errors" for name in jobs.given_up(rt)},
    }
    return visit.page(
        "health.html",
        status=found,
        problems={part: problem for part, problem in problems.items() if problem},
        since={part.part: part.since for part in parts(rt.journal)},
        remote=remote,
        flower_problem=flower_problem,
    )


def _remote_workers(url: str | None) -> list[tuple[str, bool, str]]:
    """Return each worker's name, whether it works, and a line about it."""
    if not url:
        return []
    from redis import RedisError

    from conway.execution.remote import ask, line

    try:
        return [] if line.unsafe(url) else [(f"Worker {name}", True, "Connected") for name in ask.connected(url)]
    except (RedisError, OSError, ConwayError) as error:
        return [("Remote workers", False, str(error))]


def _ask(journal: Journal, task: Task) -> tuple[Task, Step | None]:
    return task, steps.last(journal, task.id)
