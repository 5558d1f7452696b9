"""Whose consent counts, and what a comment means. Nothing here does I/O."""

import re
from collections.abc import Collection, Sequence
from datetime import date
from typing import Literal

from conway.integrations.linear.issues import Event, Glance, Issue, State

Act = Literal["approve", "always", "deny", "reply", "retry", "cancel", "happened", "not-happened", "unclear"]
YES = ("approve", "approved", "yes", "ok", "okay", "lgtm", "go ahead", "👍")
NO = ("deny", "denied", "no")
ANSWERS = (*YES, "approve always", "retry", "happened", "not happened", "")


def labelling(events: Sequence[Event], labels: Collection[str]) -> float:
    """Identify the present labelling by the removal before it, which no later merge of edits can change."""
    return max((event.created_at for event in events if _any(event.removed_label_ids, labels)), default=0)


def objection(issue: Issue, labels: Collection[str], owners: Collection[str]) -> str | None:
    """Why the label on this issue is no consent to its text, if it is not."""
    added = [event for event in issue.events if _any(event.added_label_ids, labels)]
    last = max(added, key=lambda event: event.created_at, default=None)
    since = last.created_at if last else issue.created_at
    removed_at = labelling(issue.events, labels)
    if last and removed_at <= since:
        if last.actor not in owners:
            return "the label was added by someone who is not an owner"
    # Linear records nothing in an issue's first three minutes, so such a label is taken as its author's.
    elif removed_at or issue.author not in owners:
        return "Linear's history does not show that an owner added the label"
    if any(event.updated_at >= since and not _editors(event) <= set(owners) for event in issue.events):
        return "someone who is not an owner edited it after it was labelled"
    return None


def _editors(event: Event) -> set[str | None]:
    editors: set[str | None] = {user.id for user in event.description_updated_by or []}
    if event.to_title is not None or (event.updated_description and (event.bot_actor or not editors)):
        editors.add(event.actor)
    return editors


def _any(ids: Sequence[str] | None, labels: Collection[str]) -> bool:
    return any(found in labels for found in ids or [])


def urgency(issue: Glance) -> tuple[int, date, float]:
    return issue.priority or 5, issue.due_date or date.max, issue.created_at


def first_state(states: Sequence[State], kind: str) -> str | None:
    found = min((state for state in states if state.type == kind), key=lambda state: state.position, default=None)
    return found.id if found else None


def bare(body: str) -> str:
    """Return a comment without its case, emphasis and closing punctuation."""
    return " ".join(body.lower().replace("-", " ").split()).strip("`*_.! \ufeff")


def meaning(needs: str | None, body: str) -> tuple[Act, str] | None:
    """What an owner's comment asks of a task that `needs` something, or with None has ended."""
    word = bare(body)
    again = re.fullmatch(r"\s*retry(?:[:,]|\n)\s*(\S.*)", body, re.I | re.S)
    if word == "retry" and needs not in ("approval", "resolve"):
        return "retry", ""
    if needs is None:
        return ("reply", again[1]) if again else None
    if word == "cancel":
        return "cancel", ""
    if needs == "resolve":
        outcomes: dict[str, Act] = {"happened": "happened", "not happened": "not-happened"}
        return outcomes.get(word, "unclear"), ""
    if needs in ("approval", "review", "budget") and word in (*YES, "approve always"):
        return "always" if word == "approve always" else "approve", ""
    if needs == "approval":
        return "deny", "" if word in NO else body
    return ("reply", body) if needs in ("answer", "review") else ("unclear", "")
