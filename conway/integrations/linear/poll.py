"""The source. Most polls are one request for what changed; now and then a sweep trusts nothing and lists it all."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from conway.context import Runtime
from conway.errors import ConwayError, Refused, Transient
from conway.integrations.linear import api, intake, queries, read, rules, store
from conway.integrations.linear.comments import hear
from conway.integrations.linear.intake import Workspace
from conway.integrations.linear.issues import Comment, Glance
from conway.integrations.linear.settings import Linear
from conway.integrations.linear.store import NAME
from conway.interfaces import Source
from conway.journal import outbox, tasks
from conway.journal.views import iso
from conway.settings.load import Config

SWEEP_EVERY = 600.0
OVERLAP = 15.0  # a change can become visible a little after the time that it bears
BATCH = 50
TRIES = 2  # at an unreadable issue, before the owner is told and it is left to the sweeps


@dataclass
class Cursor:
    """How far the last poll has read.

    Kept in memory, so that an idle poll writes nothing. Without one, the next poll is a sweep.
    """

    config: Config
    workspace: Workspace
    swept_at: float
    since: float
    unread: dict[str, int]  # how often each issue could not be read


_cursors: WeakKeyDictionary[Runtime, Cursor] = WeakKeyDictionary()


def poll(rt: Runtime) -> None:
    cursor = _cursors.get(rt)
    if cursor and cursor.config is rt.config:
        with suppress(*read.SPOILT):  # a sweep can work around whichever issue did that
            _changes(rt, cursor)  # also before a sweep, which reads no comment on a ticket that has just been closed
            if cursor.since - cursor.swept_at < SWEEP_EVERY:
                return
    try:
        _cursors[rt] = _sweep(rt, cursor.unread if cursor else {})
    except Refused as error:
        raise ConwayError(str(error)) from None


def check(rt: Runtime) -> str:
    """Try the key, the label and the owners, and change nothing."""
    read.workspace(rt)
    return f"label {rt.settings.of(Linear).label}"


def _changes(rt: Runtime, cursor: Cursor) -> None:
    """Read the issues that changed since the cursor.

    It asks for every issue that changed, since a blocker, or a ticket that lost the label, has no label.
    """
    since = {"gt": iso(cursor.since - OVERLAP)}
    changed = {"updatedAt": since}
    said = {"createdAt": since, "user": {"id": {"in": sorted(cursor.workspace.owners)}}}
    reply = api.call(rt, queries.CHANGES, {"issues": changed, "comments": said})
    found = list(api.nodes(rt, reply.data["issues"], queries.GLANCES, {"filter": changed}, "issues"))
    comments = list(api.nodes(rt, reply.data["comments"], queries.COMMENTS, {"filter": said}, "comments"))
    _settle(rt, cursor, found)
    cursor.since = min([reply.at, *_hear(rt, cursor.workspace, comments)])


def _sweep(rt: Runtime, unread: dict[str, int]) -> Cursor:
    config, (workspace, at) = rt.config, read.workspace(rt)
    cursor, found = Cursor(config, workspace, at, at, unread), read.labelled(rt)
    # What is not listed is asked for by its id, as only that tells a deleted ticket from a closed one.
    missing = {ticket.id for ticket in store.live(rt.journal)} - read.ids_of(found)
    found += read.glances(rt, sorted(missing))
    for gone in missing - read.ids_of(found):
        intake.withdraw(rt, gone, intake.DELETED)
    _settle(rt, cursor, found)

    tickets = store.live(rt.journal)
    since = {t.id: t.commented_at or tasks.get(rt.journal, t.task_id).created_at for t in tickets if t.task_id}
    since |= {ticket.id: since[ticket.root] for ticket in tickets if ticket.root in since}
    comments: list[Any] = []
    for ids in read.batches(sorted(since, key=since.__getitem__), 250):
        said = {"createdAt": {"gt": iso(since[ids[0]])}, "issue": {"id": {"in": ids}}}
        comments += api.nodes(rt, None, queries.COMMENTS, {"filter": said}, "comments")
    cursor.since = min([at, *_hear(rt, workspace, comments)])
    return cursor


def _settle(rt: Runtime, cursor: Cursor, found: list[Any]) -> None:
    """Withdraw what is no longer wanted, and read in full what is new or changed, the most urgent first."""
    glances = sorted((glance for node in found if (glance := read.parsed(Glance, node))), key=rules.urgency)
    stale = [glance.id for glance in glances if _is_wanted(rt, cursor.workspace, glance) and _is_news(rt, glance)]
    if fates := {glance.id: glance.fate for glance in glances}:
        live = store.live(rt.journal)
        stale += [t.id for t in live if any(fates.get(blocker, was) != was for blocker, was in t.blockers.items())]
    stale += [*(read.ids_of(found) - set(fates)), *(name for name, tries in cursor.unread.items() if tries < TRIES)]
    for ids in read.batches(list(dict.fromkeys(stale)), BATCH):
        if rt.stopping.is_set():
            raise Transient("Conway is stopping")
        issues, faults = read.in_full(rt, ids)
        with rt.journal.write(durable=True):  # together, so that the queue chooses among them all
            for issue in sorted(issues, key=rules.urgency):
                if _is_wanted(rt, cursor.workspace, issue):
                    intake.take(rt, issue, cursor.workspace)
        before = {name: cursor.unread.pop(name, 0) for name in ids}
        cursor.unread |= {name: before[name] + 1 for name in faults}
        _tell(rt, {name: fault for name, fault in faults.items() if cursor.unread[name] == TRIES})


def _is_wanted(rt: Runtime, workspace: Workspace, glance: Glance) -> bool:
    """Whether it is an open ticket with the label. If it is not, its task is cancelled."""
    ticket = store.get(rt.journal, glance.id)
    labelled = ticket.root or not workspace.labels.isdisjoint(glance.label_ids)
    if glance.updated_at < ticket.seen_at:  # Conway itself has closed it since this was read
        return False
    if labelled and glance.fate == "open":
        return not ticket.root
    if ticket.live or ticket.labelling is not None:
        intake.withdraw(rt, glance.id, intake.CLOSED if labelled else intake.UNLABELLED)
    return False


def _is_news(rt: Runtime, glance: Glance) -> bool:
    ticket = store.get(rt.journal, glance.id)
    if not ticket.live or glance.updated_at > ticket.seen_at:
        return True
    if glance.relations is None:  # only a sweep asks for them
        return False
    fates = {blocker.id: blocker.fate for blocker in glance.blockers}
    refused = ticket.labelling is None and "open" not in fates.values()  # `linear.owners` may have changed since
    return refused or fates != ticket.blockers


def _hear(rt: Runtime, workspace: Workspace, found: list[Any]) -> list[float]:
    """Act on new comments, and return the times of those that must be read again."""
    comments = [comment for node in found if (comment := read.parsed(Comment, node))]
    return [
        comment.created_at
        for comment in sorted(comments, key=lambda comment: comment.created_at)
        if comment.user and comment.user.id in workspace.owners and not comment.bot_actor
        if not hear(rt, comment)
    ]


def _tell(rt: Runtime, faults: dict[str, str]) -> None:
    if faults:
        first = min(faults)
        more = f", nor can {len(faults) - 1} more" if len(faults) > 1 else ""
        text = f"linear: {faults[first]}{more}. The other tickets go on, and each sweep tries again."
        outbox.post(rt.journal, text, key=f"{NAME}:{first}:unreadable")


TICKETS = Source(NAME, lambda rt: rt.settings.of(Linear).every if api.is_set_up(rt) else None, poll, has_key=True)
