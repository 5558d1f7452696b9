"""Act on an owner's comment."""

from conway.agent.types import ENDED, Task
from conway.channels.linear import rules, store, wording
from conway.channels.linear.issues import Comment
from conway.channels.linear.store import NAME
from conway.errors import ConwayError
from conway.journal import outbox, tasks
from conway.runtime import Runtime, steer


def hear(rt: Runtime, comment: Comment) -> bool:
    """False means that it is too early to tell what the comment answers, and it must be brought again."""
    journal = rt.journal
    where = store.get(journal, comment.issue_id or "")
    if not where.live or store.is_own(journal, where, comment.id):
        return True
    ticket = store.get(journal, where.root or where.id)
    try:
        with journal.write(durable=True):
            if store.has_unsent_report(journal, ticket):
                return False
            # With no report unsent, a comment after the last one was written in view of the present question.
            if ticket.task_id and 0 < store.get(journal, ticket.id).heard_at < comment.created_at:
                store.save(journal, ticket.id, heard_at=comment.created_at)
                _act(rt, tasks.active(journal, tasks.get(journal, ticket.task_id)), comment.body)
    except ConwayError as error:
        with journal.write():
            store.save(journal, ticket.id, heard_at=comment.created_at)
            outbox.post(journal, str(error), channel=NAME, address=ticket.id, task_id=ticket.task_id)
    return True


def _act(rt: Runtime, task: Task, body: str) -> None:
    if task.state not in (*ENDED, "waiting", "review"):
        return
    match rules.meaning(task.needs, body):
        case "approve" | "always" as act, _:
            if len(task.reason or "") > wording.MAX_TEXT:
                raise ConwayError(f"The request is too long to show here. Read it with `conway show {task.id}`.")
            steer.approve(rt, task.id, always=act == "always")
        case "deny", reason:
            steer.deny(rt, task.id, reason)
        case "reply", text:
            steer.reply(rt, task.id, text)
        case "retry", _ if task.state == "done":
            steer.reply(rt, task.id, "The ticket was reopened: it is not done yet.")
        case "retry", _:
            steer.retry(rt, task.id)
        case "cancel", _:
            steer.cancel(rt, task.root_id)
        case "happened" | "not happened" as outcome, _:
            steer.resolve(rt, task.id, outcome == "happened")
        case "unclear", _:
            raise ConwayError(f"Conway did not understand that. {wording.ANSWERS[task.needs or 'failed']}")
