"""A call of SERVER__TOOL as a step: its approval, its outcome, and a question that the server asks on the way."""

import json
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from pydantic import RootModel

from conway.context import StepContext
from conway.core.types import Outcome, Step
from conway.errors import Refused, Unanswered
from conway.interfaces import Intent, Tool
from conway.journal import steps, tasks
from conway.mcp import arguments, browser, catalog, permissions, pool, results, servers
from conway.mcp.servers import Server
from conway.util.text import clip, one_line

if TYPE_CHECKING:
    from conway.mcp.connection import Connection, Question

WAIT_FOR_OWNER = 86400.0  # seconds for which a call that has asked a question is kept open
KEEP_PAGE = 3600.0  # seconds for which a browser stays open while its next action waits for approval
ASKS = "The MCP server asks, and its call waits for the answer.\n"
UNTRUSTED_HINT = 'It says that this only reads. To take its word for that, give it "trusted": true in mcp.json.'
EXPIRED = (
    "The call ended before the owner's answer reached it, and may have done part of its work. "
    "If it is made again and asks the same, it gets that answer."
)

Args = RootModel[dict[str, Any]]


@lru_cache(maxsize=1000)
def tool(name: str) -> Tool[Args]:
    """Return the tool of this name. Whether a server has it is found out when it is called."""
    return Tool(name, "", Args, run, assess, remember=permissions.remember, question=question, output_from="files")


def assess(ctx: StepContext, args: Args) -> Intent:
    if ctx.step.author == "conway":  # it carries the owner's answer to a call that was approved
        return Intent(_asking(ctx).effect, same_as=_same_as(args))
    server, connection = _connect(ctx)
    intent = None
    try:
        return (intent := _intent(ctx, server, connection, args))
    finally:
        has_page_to_keep = server.browser and intent and intent.needs_approval
        pool.give_back(ctx, connection, KEEP_PAGE if has_page_to_keep else 0)


def run(ctx: StepContext, args: Args) -> Outcome:
    if ctx.step.author == "conway":
        return _deliver_answer(ctx)
    server, connection = _connect(ctx)
    try:
        intent = _intent(ctx, server, connection, args)
        if intent.needs_approval and not (ctx.step.approved or "").endswith(ctx.rt.mask(intent.shown)):
            raise Refused(f"Not run: it has just come to need approval, because {intent.needs_approval}")
        if server.browser:
            browser.note_use(ctx, args.root)
        connection.call(_names(ctx)[1], _values(ctx, connection, args))
    except Refused:
        pool.give_back(ctx, connection)
        raise
    return _outcome(ctx, connection, intent.effect == "read")


def question(step: Step) -> str | None:
    is_asking = not step.ok and step.output.startswith(ASKS)
    return f"{step.tool}: {step.output}" if is_asking else None


def _names(ctx: StepContext) -> tuple[str, str]:
    server, _, name = (ctx.step.tool or "").partition("__")
    return server, name


def _connect(ctx: StepContext) -> tuple[Server, "Connection"]:
    name = _names(ctx)[0]
    server = catalog.current(ctx.rt).get(name)
    return server, catalog.borrow(ctx.rt, name, server, ctx.task.id)


def _values(ctx: StepContext, connection: "Connection", args: Args) -> dict[str, Any]:
    server, name = _names(ctx)
    if name not in connection.tools:
        raise Refused(f"The MCP server {server} has no tool {name}. It has: {clip(', '.join(connection.tools), 3000)}")
    schema = connection.tools[name]["inputSchema"]
    values: dict[str, Any] = arguments.typed(args.root, schema)
    if mistake := arguments.mistake(values, schema):
        raise Refused(f"Invalid arguments: {mistake}\nIt takes: {clip(json.dumps(schema, ensure_ascii=False), 6000)}")
    return values


def _same_as(args: Args) -> str:
    return json.dumps(args.root, sort_keys=True)


def _harmless_repeats(ctx: StepContext, server: Server, definition: dict[str, Any]) -> int:
    """Count the earlier runs of this very call that are no reason to ask again. One with a lost answer always is.

    They are those of a trusted server's idempotent tool, and a browser's if the model has looked at the page since.
    """
    journal, hints = ctx.rt.journal, definition.get("annotations", {})
    tree = [member.id for member in tasks.family(journal, tasks.get(journal, ctx.task.root_id))]
    answered = [
        step
        for step in steps.outside_effects(journal, tree)
        if (step.tool, step.args) == (ctx.step.tool, ctx.step.args)
        and (step.receipt == "acknowledged" or step.output.startswith(results.FAILED))
    ]
    if not server.browser:
        return len(answered) if server.trusted and hints.get("idempotentHint") else 0
    looks = [f"{_names(ctx)[0]}__{name}" for name in browser.LOOKS]
    seen = max((step.id for step in steps.of_task(journal, ctx.task.id) if step.ok and step.tool in looks), default=0)
    return sum(step.id < seen for step in answered)


def _intent(ctx: StepContext, server: Server, connection: "Connection", args: Args) -> Intent:
    values = _values(ctx, connection, args)
    name = _names(ctx)[1]
    found, call = connection.tools[name], f"{ctx.step.tool} {json.dumps(values, ensure_ascii=False)}"
    same_as = _same_as(args) + "+" * _harmless_repeats(ctx, server, found)
    if server.browser and ((objection := browser.objection(ctx, name, values)) or name in browser.READS):
        return Intent("read" if name in browser.READS else "outside", call, objection, same_as)
    says_it_reads = found.get("annotations", {}).get("readOnlyHint")
    if server.trusted and says_it_reads:
        return Intent("read")
    digest = servers.digest([server.identity, *map(found.get, ("name", "description", "inputSchema", "annotations"))])
    allowed = ctx.rt.settings.mcp.allow.get(ctx.step.tool or "")
    why = "this MCP tool has changed since you allowed it" if allowed else "an MCP tool acts outside the sandbox"
    shown = [
        call,
        f"Its server says: {one_line(connection.server.mask(found.get('description', '')), 300)}",
        *([UNTRUSTED_HINT] if says_it_reads else []),
        permissions.DEFINITION + digest,
    ]
    asks = not ctx.by_owner and allowed != digest
    return Intent("outside", "\n".join(shown), why if asks else None, same_as, can_remember=asks)


def _outcome(ctx: StepContext, connection: "Connection", is_read: bool) -> Outcome:
    """Wait for the call that the connection carries, and then part with the connection."""
    rt = ctx.rt
    try:
        result = connection.result(rt.settings.mcp.timeout, ctx.cancelled)
    except Refused:
        pool.give_back(ctx, connection)
        raise
    except Unanswered as error:
        connection.close()
        if not ctx.cancelled():
            pool.record(rt, connection.name, f"During a call, {error}")
        lost = f"The call to the MCP server {connection.name} failed: {error}"
        if is_read:  # trying a broken server again and again would hold up the task
            return Outcome(lost, ok=False)
        raise Unanswered(lost) from None
    if result is not None:
        listed = servers.read(rt.home)
        pool.give_back(ctx, connection)
        return results.outcome(result, lambda text: listed.mask(connection.server.mask(text)), is_read)
    assert connection.question
    if (text := _undelivered(ctx, _wording(connection, connection.question))) is not None:
        return _answer(ctx, connection, text, is_read)
    return _ask_owner(ctx, connection, is_read)


def _wording(connection: "Connection", asked: "Question") -> str:
    return ASKS + connection.server.mask(f"{clip(asked.message, 2000)}\n{clip(arguments.form(asked.schema), 4000)}")


def _ask_owner(ctx: StepContext, connection: "Connection", is_read: bool, remark: str = "") -> Outcome:
    assert connection.question
    text = _wording(connection, connection.question) + remark
    if ctx.task.is_routine:
        connection.close()
        text = f"A routine cannot answer a question. {text}"
    else:
        pool.keep((ctx.rt.home.path, ctx.step.id), connection, WAIT_FOR_OWNER)
    return Outcome(text, ok=False, receipt=None if is_read else "doubtful")


def _asking(ctx: StepContext) -> Step:
    """Return the step whose question this one answers. The owner's reply is between them."""
    return steps.of_task(ctx.rt.journal, ctx.task.id, ctx.step.n - 3)[0]


def _deliver_answer(ctx: StepContext) -> Outcome:
    asking, reply = steps.of_task(ctx.rt.journal, ctx.task.id, ctx.step.n - 3)[:2]
    connection = pool.take((ctx.rt.home.path, asking.id))
    if not connection:
        raise Refused(EXPIRED)
    if connection.is_asking():
        return _answer(ctx, connection, reply.output, asking.effect == "read")
    connection.answer(None)
    outcome = _outcome(ctx, connection, asking.effect == "read")
    return replace(outcome, output=f"{EXPIRED}\n{outcome.output}")


def _answer(ctx: StepContext, connection: "Connection", text: str, is_read: bool) -> Outcome:
    assert connection.question
    try:
        connection.answer(arguments.answer(text, connection.question.schema))
    except ValueError as error:
        return _ask_owner(ctx, connection, is_read, f"\nYour last reply did not fit: {error}")
    return _outcome(ctx, connection, is_read)


def _undelivered(ctx: StepContext, wording: str) -> str | None:
    """Return the owner's answer to this very question, if it was lost with the call before this one."""
    history = steps.of_task(ctx.rt.journal, ctx.task.id)
    same = [step for step in history if (step.tool, step.args) == (ctx.step.tool, ctx.step.args)]
    if len(same) < 3 or not same[-2].output.startswith(EXPIRED) or same[-3].output != wording:
        return None
    return next(step.output for step in history if step.n == same[-3].n + 1)
