"""The source. Most polls are one request for what changed; now and then a sweep trusts nothing and lists it all."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from pydantic import ValidationError

from conway.agent.text import one_line
from conway.channels.linear import answers, api, intake, queries, rules, store
from conway.channels.linear.intake import Workspace
from conway.channels.linear.issues import CLOSED, Comment, Glance, Issue, Node
from conway.channels.linear.store import NAME
from conway.channels.shapes import Source
from conway.errors import ConwayError, Refused, Transient
from conway.journal import outbox
from conway.journal.views import iso
from conway.runtime import Runtime
from conway.settings.load import Config
from conway.settings.strict import explain

N = TypeVar("N", bound=Node)
SWEEP_EVERY = 600.0
OVERLAP = 15.0  # a change can become visible a little after the time that it bears
BATCH = 50


@dataclass
class Cursor:
    """Kept in memory, so that an idle poll writes nothing. Without one, the next poll is a sweep."""

    config: Config
    workspace: Workspace
    swept_at: float
    since: float


_cursors: WeakKeyDictionary[Runtime, Cursor] = WeakKeyDictionary()


def poll(rt: Runtime) -> None:
    cursor = _cursors.get(rt)
    try:
        if cursor is None or cursor.config is not rt.config or cursor.since - cursor.swept_at > SWEEP_EVERY:
            _cursors[rt] = _sweep(rt)
        else:
            cursor.since = _changes(rt, cursor)
    except Refused as error:
        raise ConwayError(str(error)) from None


def _changes(rt: Runtime, cursor: Cursor) -> float:
    """It asks for every issue that changed, since a blocker, or a ticket that lost the label, has no label."""
    workspace, since = cursor.workspace, {"gt": iso(cursor.since - OVERLAP)}
    changed = {"updatedAt": since}
    said = {"createdAt": since, "user": {"id": {"in": sorted(workspace.owners)}}}
    reply = api.call(rt, queries.CHANGES, {"issues": changed, "comments": said})
    found = list(api.nodes(rt, reply.data["issues"], queries.GLANCES, {"filter": changed}, "issues"))
    comments = list(api.nodes(rt, reply.data["comments"], queries.COMMENTS, {"filter": said}, "comments"))
    glances = _glances(rt, found, workspace)
    fates = {glance.id: glance.fate for glance in glances}
    tickets = store.live(rt.journal) if fates else []
    freed = [t.id for t in tickets if any(fates.get(blocker, was) != was for blocker, was in t.blockers.items())]
    _settle(rt, workspace, glances, freed)
    return min([reply.at, *_hear(rt, workspace, comments)])


def _sweep(rt: Runtime) -> Cursor:
    config, (workspace, at) = rt.config, _workspace(rt)
    labelled = {
        "labels": {"some": {"name": {"eqIgnoreCase": rt.settings.linear.label}}},
        "state": {"type": {"nin": list(CLOSED)}},
    }
    found = list(api.nodes(rt, None, queries.LABELLED, {"filter": labelled}, "issues"))
    # What is not listed is asked for by its id, as only that tells a deleted ticket from a closed one.
    missing = sorted({ticket.id for ticket in store.live(rt.journal)} - _ids(found))
    for ids in _batches(missing, 250):
        found += api.nodes(rt, None, queries.GLANCES, {"filter": {"id": {"in": ids}}}, "issues")
    for gone in set(missing) - _ids(found):
        intake.withdraw(rt, gone, intake.DELETED)
    _settle(rt, workspace, _glances(rt, found, workspace), [])

    tickets = store.live(rt.journal)
    asking = {ticket.id: ticket.heard_at for ticket in tickets if ticket.heard_at}
    asking |= {ticket.id: asking[ticket.root] for ticket in tickets if ticket.root in asking}
    comments: list[Any] = []
    for ids in _batches(sorted(asking, key=asking.__getitem__), 250):
        said = {"createdAt": {"gt": iso(asking[ids[0]])}, "issue": {"id": {"in": ids}}}
        comments += api.nodes(rt, None, queries.COMMENTS, {"filter": said}, "comments")
    return Cursor(config, workspace, at, min([at, *_hear(rt, workspace, comments)]))


def _workspace(rt: Runtime) -> tuple[Workspace, float]:
    settings = rt.settings.linear
    wanted = [{"email": {"eqIgnoreCase": name}} if "@" in name else {"id": {"eq": name}} for name in settings.owners]
    who = {"or": wanted} if wanted else {"isMe": {"eq": True}}
    reply = api.call(rt, queries.WORKSPACE, {"label": settings.label, "owners": who})
    labels = frozenset(_ids(reply.data["issueLabels"]["nodes"]))
    if not labels:
        raise ConwayError(f"Linear has no label named '{settings.label}'. Create it there, or change linear.label.")
    users = {name.lower(): user["id"] for user in reply.data["users"]["nodes"] for name in (user["id"], user["email"])}
    if unknown := [name for name in settings.owners if name not in users]:
        raise ConwayError(f"linear.owners: Linear has no active user {unknown[0]}")
    owners = frozenset(users[name] for name in settings.owners) or frozenset([reply.data["viewer"]["id"]])
    return Workspace(labels, owners), reply.at


def _settle(rt: Runtime, workspace: Workspace, glances: list[Glance], freed: list[str]) -> None:
    """Withdraw what is no longer wanted, and read in full what is new or changed, the most urgent first."""
    stale = []
    for glance in sorted(glances, key=rules.urgency):
        if _is_wanted(rt, workspace, glance):
            ticket = store.get(rt.journal, glance.id)
            fates = ticket.blockers if glance.relations is None else {b.id: b.fate for b in glance.blockers}
            if not ticket.live or glance.updated_at > ticket.seen_at or fates != ticket.blockers:
                stale.append(glance.id)
    for ids in _batches(list(dict.fromkeys([*stale, *freed])), BATCH):
        if rt.stopping.is_set():
            raise Transient("Conway is stopping")
        issues = sorted(_read(rt, ids), key=rules.urgency)
        with rt.journal.write(durable=True):  # together, so that the queue chooses among them all
            for issue in issues:
                if _is_wanted(rt, workspace, issue):
                    intake.take(rt, issue, workspace)


def _is_wanted(rt: Runtime, workspace: Workspace, glance: Glance) -> bool:
    """Whether it is an open ticket with the label. If it is not, its task is cancelled."""
    ticket = store.get(rt.journal, glance.id)
    labelled = ticket.root or not workspace.labels.isdisjoint(glance.label_ids)
    if glance.updated_at < ticket.seen_at:
        return False
    if labelled and glance.fate == "open":
        return not ticket.root
    if ticket.live or ticket.labelling is not None:
        intake.withdraw(rt, glance.id, intake.CLOSED if labelled else intake.UNLABELLED)
    return False


def _read(rt: Runtime, ids: list[str]) -> list[Issue]:
    try:
        found = api.call(rt, queries.TICKETS, {"ids": ids, "count": len(ids)}).data["issues"]["nodes"]
        issues = [_parse(rt, Issue, _whole(rt, node)) for node in found]
    except (Refused, api.Faulty, KeyError, TypeError) as error:
        if len(ids) == 1:
            _skip(rt, {"id": ids[0]}, str(error))
            return []
        # One bad field fails a whole GraphQL reply, so the bad issue is found by halving.
        return _read(rt, ids[: len(ids) // 2]) + _read(rt, ids[len(ids) // 2 :])
    return [issue for issue in issues if issue]


def _whole(rt: Runtime, node: dict[str, Any]) -> dict[str, Any]:
    """Consent rests on all of the history, and readiness on all of the blockers."""
    which = {"id": node["id"]}
    relations = api.nodes(rt, node["inverseRelations"], queries.MORE_RELATIONS, which, "issue", "inverseRelations")
    events = api.nodes(rt, node["history"], queries.MORE_HISTORY, which, "issue", "history")
    return node | {"relations": list(relations), "events": list(events)}


def _glances(rt: Runtime, found: list[Any], workspace: Workspace) -> list[Glance]:
    glances = []
    for node in found:
        if isinstance(node, dict):
            relations = (node.get("inverseRelations") or {}).get("nodes")
            ours = any(label in str(node.get("labelIds")) for label in workspace.labels)
            glances.append(_parse(rt, Glance, node | {"relations": relations}, tell=ours))
    return [glance for glance in glances if glance]


def _hear(rt: Runtime, workspace: Workspace, found: list[Any]) -> list[float]:
    """Returns the times of the comments that must be brought again."""
    comments = [comment for node in found if (comment := _parse(rt, Comment, node, tell=False))]
    return [
        comment.created_at
        for comment in sorted(comments, key=lambda comment: comment.created_at)
        if comment.user and comment.user.id in workspace.owners and not comment.bot_actor
        if not answers.hear(rt, comment)
    ]


def _parse(rt: Runtime, kind: type[N], node: Any, tell: bool = True) -> N | None:
    try:
        return kind.model_validate(node)
    except ValidationError as error:
        if tell:
            _skip(rt, node, explain(error, kind))
        return None


def _skip(rt: Runtime, node: dict[str, Any], why: str) -> None:
    name = one_line(str(node.get("identifier") or node.get("id")), 60)
    text = f"linear: issue {name} cannot be read, and is passed over until it can be: {why}"
    outbox.post(rt.journal, text, key=f"{NAME}:{node.get('id')}:unreadable")


def _ids(found: Iterable[Any]) -> set[str]:
    return {str(node.get("id")) for node in found if isinstance(node, dict)}


def _batches(ids: list[str], size: int) -> list[list[str]]:
    return [ids[start : start + size] for start in range(0, len(ids), size)]


TICKETS = Source(NAME, lambda rt: rt.settings.linear.every if api.is_set_up(rt) else None, poll)
