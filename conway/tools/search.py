"""The `search` tool: the web, through a provider's own search."""

from dataclasses import replace

from pydantic import Field

from conway.context import Runtime, StepContext
from conway.core.messages import Prompt
from conway.core.types import Outcome, Task
from conway.errors import ConwayError
from conway.execution import egress, planted
from conway.interfaces import Intent, Tool
from conway.journal import steps
from conway.journal.ledger import Account
from conway.models import call as models
from conway.models import routes
from conway.models.types import Provider, Request
from conway.settings.strict import Strict

MAX_TOKENS = 4096
OPENS_NO_PAGE = ("claude", "gemini")  # their search sends a query to a search engine, and to nobody else
INSTRUCTION = (
    "Today is {today}. Search the web for the user's query. Report briefly what the results say, with figures and "
    "dates exactly as given, and cite them. Add nothing from memory. If nothing is found, say so."
)


class Args(Strict):
    query: str = Field(min_length=1, max_length=1000)


def searchers(rt: Runtime, task: Task) -> list[Provider]:
    return [provider for provider in routes.usable(rt, task) if provider.max_searches]


def assess(ctx: StepContext, args: Args) -> Intent:
    """Ask before a search that could carry private data away.

    A query leaves for a search engine, so a stranger's text could have private data put into it.
    Nearly every task is told a memory, so that alone counts only where a query could reach the stranger's own server.
    """
    why = None
    opens_pages = any(provider.protocol not in OPENS_NO_PAGE for provider in searchers(ctx.rt, ctx.task))
    if not ctx.by_owner and egress.is_at_risk(ctx, counting_memory=opens_pages):
        earlier = steps.of_task(ctx.rt.journal, ctx.task.id)
        if not any(step.tool == SEARCH.name and step.approved and step.n < ctx.step.n for step in earlier):
            why = "the task has read private data, and a yes holds for its later searches too"
    return Intent("read", f"Search the web for: {args.query}", why)


def run(ctx: StepContext, args: Args) -> Outcome:
    rt, problems = ctx.rt, list[str]()
    request = Request(Prompt(INSTRUCTION.format(today=rt.today()), now=args.query), MAX_TOKENS, search=True)
    account = Account("search", ctx.task, ctx.step.id, waits=ctx.step.waits)
    for provider in searchers(rt, ctx.task):
        try:
            reply = models.call(rt, account, "judge", request, provider.judge, fallback=False)
        except ConwayError as error:
            problems.append(str(error))
            continue
        if reply.sources or (reply.text and not reply.problem):
            if egress.is_at_risk(ctx):
                reply = replace(reply, text=_without_urls(reply.text))
            remark = "" if reply.sources else "\n[No source came with this, so it may not be from the web.]"
            return Outcome(reply.with_sources + remark)
        problems.append(reply.problem or "The search gave no answer")
    return Outcome("\n".join(problems) or "No provider that can search is set up", ok=False)


def _without_urls(text: str) -> str:
    """Remove the URLs from an answer.

    The task may fetch any URL that it has read, and a query could have the answer spell one out, data and all.
    """
    return planted.URL.sub("[see the sources]", text)


SEARCH: Tool[Args] = Tool(
    "search",
    "Search the web. Returns a short answer and its sources, which http can read.",
    Args,
    run,
    assess,
    offered=lambda rt, task: bool(searchers(rt, task)),
    output_from="search",
)
