"""The `linear` tool: the model's own GraphQL."""

import json
import re
from typing import Any

from pydantic import Field

from conway.context import StepContext
from conway.core.types import Outcome
from conway.errors import Refused
from conway.integrations.linear import api
from conway.integrations.linear.issues import Comment
from conway.interfaces import Intent, Tool
from conway.journal import tasks
from conway.journal.db import Journal
from conway.settings.strict import Strict

RECENT_STEPS = 5000
CLOCKS_DIFFER_BY = 120  # seconds, at most
STRING = re.compile(r'"((?:[^"\\]|\\.)+)"')  # in GraphQL


class Args(Strict):
    query: str = Field(min_length=1, max_length=20_000)
    variables: dict[str, Any] = Field(default_factory=dict)


def is_mutation(query: str) -> bool:
    """Return whether a query writes. It is parsed, so no comment, string or second operation hides that."""
    import graphql

    try:
        document = graphql.parse(query, no_location=True, max_tokens=5000)
    except (graphql.GraphQLError, RecursionError) as error:
        raise Refused(f"This is not valid GraphQL: {getattr(error, 'message', 'it is nested too deep')}") from None
    found = [part for part in document.definitions if isinstance(part, graphql.OperationDefinitionNode)]
    if len(found) != 1 or found[0].operation is graphql.OperationType.SUBSCRIPTION:
        raise Refused("Send one query or one mutation")
    if found[0].operation is graphql.OperationType.QUERY:
        return False
    # With several, an error would not say which of them happened.
    if [type(field) for field in found[0].selection_set.selections] != [graphql.FieldNode]:
        raise Refused("A mutation may have only one top-level field")
    return True


def assess(ctx: StepContext, args: Args) -> Intent:
    if not is_mutation(args.query):
        return Intent("read")
    shown = f"{args.query}\n{json.dumps(args.variables, ensure_ascii=False, indent=1) if args.variables else ''}"
    return Intent("outside", shown.strip(), None if ctx.by_owner else "it changes something in Linear")


def run(ctx: StepContext, args: Args) -> Outcome:
    writes = is_mutation(args.query)
    # The key sees the whole workspace, which must not leave for a host of the model's choosing.
    tasks.make_confidential(ctx.rt.journal, ctx.task)
    try:
        data = api.call(ctx.rt, args.query, args.variables, name="tool").data
    except api.Forbidden as error:
        raise Refused(str(error)) from None
    except api.Faulty as error:
        if writes:
            raise
        return Outcome(str(error), ok=False)
    output = json.dumps(data, ensure_ascii=False)
    if not writes:
        return Outcome(output)
    failed = any(not found or (isinstance(found, dict) and found.get("success") is False) for found in data.values())
    return Outcome(output, ok=not failed, receipt="rejected" if failed else "acknowledged")


def has_posted(journal: Journal, comment: Comment) -> bool:
    """Return whether a step has just sent this very text. It went out with the owner's key, but they did not say it."""
    sent = journal.rows(
        "SELECT atom FROM steps, json_tree(args) WHERE steps.id > (SELECT max(id) FROM steps) - ? AND tool = ? "
        "AND abs(intent_at - ?) < ? AND type = 'text'",
        RECENT_STEPS, LINEAR_TOOL.name, comment.created_at, CLOCKS_DIFFER_BY,
    )  # fmt: skip
    texts = [text for (value,) in sent for text in (value, *STRING.findall(value))]
    return _letters(comment.body) in map(_letters, texts)


def _letters(text: str) -> str:
    """Reduce a text to what GraphQL's escapes and Linear's Markdown both leave alone."""
    return re.sub(r"\\[nt]|[\W_]", "", text) or text.strip()


LINEAR_TOOL = Tool(
    "linear",
    "Linear's GraphQL API. Conway itself reports on the task's ticket.",
    Args,
    run,
    assess,
    lambda rt, task: api.is_set_up(rt),
)
