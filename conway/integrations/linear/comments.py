"""Act on an owner's comment."""

from conway.context import Runtime
from conway.core.states import AT_WORK, ENDED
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
    ticket = store.get(journal, ticket_id := where.root or where.id)
    is_wanted = where.live or comment.created_at <= ticket.heard_at  # the report that closed it may have overtaken one
    is_new = ticket.task_id and comment.created_at > ticket.commented_at
    if not (is_wanted and is_new) or store.is_own(journal, where, comment.id):
        return True
    try:
        with journal.write(durable=True):
            ticket = store.get(journal, ticket_id)
            if store.has_unsent_report(journal, ticket):
                return False
            if ticket.task_id and not tool.has_posted(journal, comment):
                _act(rt, ticket, tasks.get(journal, ticket.task_id), comment)
            store.save(journal, ticket_id, commented_at=comment.created_at)
    except ConwayError as error:
        with journal.write():
            _mark_heard(rt, ticket := store.get(journal, ticket_id), comment)
            outbox.post(journal, str(error), channel=NAME, address=ticket.id, task_id=ticket.task_id)
    return True


def _act(rt: Runtime, ticket: Ticket, root: Task, comment: Comment) -> None:
    """Steer or answer. With no report unsent, a comment after the last one was written in view of it."""
    task, word = tasks.active(rt.journal, root), rules.bare(comment.body)
    if (ticket.heard_at or root.created_at) < comment.created_at:
        (_steer if task.state in AT_WORK else _answer)(rt, ticket, task, comment)
        _mark_heard(rt, ticket, comment)
    elif comment.created_at <= root.created_at or task.state == "cancelled":
        return
    elif task.state in AT_WORK or (word == "cancel" and task.state not in ENDED):
        _steer(rt, ticket, task, comment)
    elif word not in rules.ANSWERS:
        text = f"Task {root.id} had not seen your comment when it wrote that report. If it still applies, "
        text += "comment `retry:` and your words, with the ticket open." if task.state in ENDED else "write it again."
        outbox.post(rt.journal, text, channel=NAME, address=ticket.id, task_id=root.id)


def _mark_heard(rt: Runtime, ticket: Ticket, comment: Comment) -> None:
    at, seen = comment.created_at, store.reported_at(rt.journal, ticket)
    store.save(rt.journal, ticket.id, heard_at=max(at, ticket.heard_at), commented_at=at, seen_report_at=seen)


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
