"""Bring the journal in line with what Linear says of one issue."""

import uuid
from dataclasses import dataclass
from datetime import datetime, time

from conway.context import Runtime
from conway.core.spec import make_spec
from conway.core.states import ENDED, Transition
from conway.core.types import Lane, Task
from conway.errors import ConwayError
from conway.integrations.linear import checks, rules, store, wording
from conway.integrations.linear.issues import Issue, Standing
from conway.integrations.linear.store import NAME, Ticket
from conway.journal import outbox, tasks
from conway.journal.tasks import Origin
from conway.owner import answers
from conway.projects import choose

CLOSED = "The ticket was closed"
DELETED = "The ticket was deleted, or the key can no longer see it"
UNLABELLED = "The label was removed"


@dataclass(frozen=True)
class Workspace:
    labels: frozenset[str]  # teams can each have a label of the same name
    owners: frozenset[str]


def withdraw(rt: Runtime, issue_id: str, reason: str) -> None:
    journal = rt.journal
    with journal.write(durable=True):
        ticket = store.get(journal, issue_id)
        if ticket.live:
            _cancel(rt, ticket, reason)
            store.save(journal, issue_id, live=False)
        if reason == UNLABELLED and ticket.labelling is not None:
            store.save(journal, issue_id, labelling=None)


def take(rt: Runtime, issue: Issue, workspace: Workspace) -> None:
    """Make a task for an issue that is open and has the label."""
    journal = rt.journal
    with journal.write(durable=True):
        ticket = store.get(journal, issue.id)
        labelling = rules.labelling(issue.events, workspace.labels)
        # The sub-issues of an earlier task must not hold up a later one.
        blockers = [blocker for blocker in issue.blockers if not store.get(journal, blocker.id).root]
        if ticket.labelling is None or labelling > ticket.labelling:
            _cancel(rt, ticket, UNLABELLED)
            _start(rt, ticket, issue, workspace, labelling, blockers)
        elif ticket.task_id:
            _update(rt, ticket, tasks.get(journal, ticket.task_id), issue, blockers)
        fates = {blocker.id: blocker.fate for blocker in issue.blockers}
        if (ticket.live, ticket.seen_at, ticket.blockers) != (True, issue.updated_at, fates):
            store.save(journal, issue.id, live=True, seen_at=issue.updated_at, blockers=fates)


def _cancel(rt: Runtime, ticket: Ticket, reason: str) -> None:
    if ticket.task_id and tasks.get(rt.journal, ticket.task_id).state not in ENDED:
        answers.cancel(rt, ticket.task_id, reason)


def _start(
    rt: Runtime, ticket: Ticket, issue: Issue, workspace: Workspace, labelling: float, blockers: list[Standing]
) -> None:
    journal = rt.journal
    if objection := rules.objection(issue, workspace.labels, workspace.owners):
        advice = f"An owner can read it, {wording.RELABEL}."
        return _say(rt, ticket, f"Conway has not taken this ticket: {objection}. {advice}", f"{labelling}:{objection}")
    if any(blocker.fate == "open" for blocker in blockers):
        return None
    goal = f"{issue.identifier}: {_text(issue)}"
    origin = Origin(NAME, f"{issue.id}:{uuid.uuid4()}", Lane.INBOX, NAME, issue.id)
    try:
        commands = checks.read(issue.description or "")
        if "`" in issue.title:
            commands += checks.read(issue.title)
        if any(rt.mask(command) != command for command in commands):
            raise ValueError("a check holds a secret's value")
        values = {"priority": issue.priority, "checks": [{"run": command, "sandbox": True} for command in commands]}
        spec = make_spec(values | {"project": choose.for_ticket(rt.settings.projects, issue.groups)}, "its checks")
        task = tasks.create(journal, goal, spec, origin, deadline=_deadline(rt, issue))
    except (ValueError, ConwayError) as error:
        return _say(rt, ticket, f"Conway has not taken this ticket: {error}.", f"{labelling}:{error}")
    store.save(journal, issue.id, task_id=task.id, labelling=labelling, queried=[], heard_at=0)
    return _hold(rt, store.get(journal, issue.id), task, blockers)


def _update(rt: Runtime, ticket: Ticket, task: Task, issue: Issue, blockers: list[Standing]) -> None:
    """Bring a ticket's task up to date.

    The text stays as it was consented to. Only the task's place in the queue follows the ticket.
    """
    if task.state in ENDED:
        if not ticket.live:
            text = f"Task {task.id} has ended, and reopening does not repeat it. Comment `retry`, "
            text += f"or `retry:` and what to do differently. To start afresh, {wording.RELABEL}."
            _say(rt, ticket, text, f"reopened:{issue.updated_at}")
        return
    if rt.mask(_text(issue)) != task.goal.partition(": ")[2]:
        text = f"This ticket was edited after task {task.id} took it, which goes on with the old text and checks. "
        text += f"An owner can comment what has changed, or comment `cancel`. To start afresh, {wording.RELABEL}."
        _say(rt, ticket, text, f"edited:{task.id}")
    if (issue.priority, deadline := _deadline(rt, issue)) != (task.priority, task.deadline):
        tasks.update(rt.journal, task.id, priority=issue.priority, deadline=deadline, rank=0)
    if task.started_at is None:
        _hold(rt, ticket, task, blockers)


def _hold(rt: Runtime, ticket: Ticket, task: Task, blockers: list[Standing]) -> None:
    """Keep a task that has not started behind its blockers. One that was cancelled never did its part."""
    journal = rt.journal
    cancelled = [blocker for blocker in blockers if blocker.fate == "cancelled"]
    if waited_for := [blocker.identifier for blocker in blockers if blocker.fate == "open"]:
        to, queried = Transition("blocked", f"Blocked by {', '.join(waited_for)}"), []
    elif any(blocker.id not in ticket.queried for blocker in cancelled):
        names = ", ".join(blocker.identifier for blocker in cancelled)
        question = f"This ticket is blocked by {names}, which was cancelled and not completed. Go ahead all the same?"
        to, queried = Transition("waiting", question, "approval"), [blocker.id for blocker in cancelled]
    elif task.state == "queued" or (cancelled and task.state == "waiting"):
        return
    else:
        to, queried = Transition("queued"), []
    if (to.state, to.text) != (task.state, task.reason):
        tasks.move(journal, task, to)
        store.save(journal, ticket.id, queried=queried)


def _text(issue: Issue) -> str:
    return f"{issue.title}\n\n{issue.description or ''}".rstrip()


def _deadline(rt: Runtime, issue: Issue) -> float | None:
    return datetime.combine(issue.due_date, time.max, rt.settings.zone).timestamp() if issue.due_date else None


def _say(rt: Runtime, ticket: Ticket, text: str, once: str) -> None:
    key = f"{NAME}:{ticket.id}:{once}"
    outbox.post(rt.journal, text, key=key, channel=NAME, address=ticket.id, task_id=ticket.task_id)
