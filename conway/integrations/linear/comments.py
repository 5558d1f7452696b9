"""Act on an owner's comment."""

from conway.context import Runtime
from conway.core.states import AT_WORK
from conway.core.types import Task
from conway.errors import ConwayError
from conway.integrations.linear import rules, store, tool, wording
from conway.integrations.linear.issues import Comment
from conway.integrations.linear.store import NAME, Ticket
from conway.journal import chats, outbox, tasks
from conway.journal.chats import Chat
from conway.owner import answers, choices

TIME_TO_READ = 15.0  # seconds: an approval that follows a new request any sooner may be meant for the old one


def hear(rt: Runtime, comment: Comment) -> bool:
    """Act on a comment, and return whether it is dealt with.

    False means that it is too early to tell what the comment answers, and it must be brought again.
    """
    journal = rt.journal
    where = store.get(journal, comment.issue_id or "")
    if not where.live or store.is_own(journal, where, comment.id) or tool.has_posted(journal, comment):
        return True
    ticket_id = where.root or where.id
    try:
        with journal.write(durable=True):
            ticket = store.get(journal, ticket_id)
            if store.has_unsent_report(journal, ticket):
                return False
            # With no report unsent, a comment after the last one was written in view of the present question.
            root = tasks.get(journal, ticket.task_id) if ticket.task_id else None
            if root and (ticket.heard_at or root.created_at) < comment.created_at:
                task = tasks.active(journal, root)
                (_steer if task.state in AT_WORK else _answer)(rt, ticket, task, comment)
                _mark_heard(rt, ticket, comment)
    except ConwayError as error:
        with journal.write():
            _mark_heard(rt, ticket := store.get(journal, ticket_id), comment)
            outbox.post(journal, str(error), channel=NAME, address=ticket.id, task_id=ticket.task_id)
    return True


def _mark_heard(rt: Runtime, ticket: Ticket, comment: Comment) -> None:
    seen = store.reported_at(rt.journal, ticket)
    store.save(rt.journal, ticket.id, heard_at=comment.created_at, seen_report_at=seen)


def _steer(rt: Runtime, ticket: Ticket, task: Task, comment: Comment) -> None:
    """Pass a comment on to a task that is at work. A bare answer, such as a second `approve`, is not for the model."""
    word = rules.bare(comment.body)
    if word == "cancel":
        answers.cancel(rt, task.root_id)
    elif word not in rules.ANSWERS:
        conversation = chats.current(rt.journal, Chat(NAME, ticket.id))
        chats.add_words(rt.journal, conversation, task, comment.body, [], steers=True)


def _answer(rt: Runtime, ticket: Ticket, task: Task, comment: Comment) -> None:
    if not (meant := rules.meaning(task.needs, comment.body)):
        return
    action, text = meant
    if action == "unclear":
        raise ConwayError(f"Conway did not understand that. {wording.how_to_answer(choices.offered(rt.journal, task))}")
    if action in ("approve", "always"):
        if len(task.reason or "") > wording.MAX_TEXT:
            raise ConwayError(f"The request is too long to show here. Read it with `conway show {task.id}`.")
        was_replaced = store.requests_since_comment(rt.journal, ticket) > 1
        if was_replaced and comment.created_at - ticket.heard_at < TIME_TO_READ:
            raise ConwayError("That request had only just replaced another. Read it, and comment again.")
    if action == "retry" and task.state == "done":
        action, text = "reply", "The ticket was reopened: it is not done yet."
    answers.act(rt, task.root_id, action, text, store.reported_at(rt.journal, ticket))
