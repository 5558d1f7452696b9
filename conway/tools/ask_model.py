"""The `ask_model` tool: a question to another provider's model, with files or a web search."""

from pydantic import Field

from conway.context import Runtime, StepContext
from conway.core.messages import File, Prompt
from conway.core.types import Outcome, Task
from conway.errors import ConwayError, Refused
from conway.execution import credentials, egress, files, workdir
from conway.interfaces import Intent, Tool
from conway.journal.ledger import Account
from conway.models import call as models
from conway.models import routes
from conway.models.types import Request
from conway.settings.strict import Strict

MAX_BYTES = 20_000_000


class Args(Strict):
    model: str = Field(description="a provider's name")
    prompt: str = Field(min_length=1)
    files: list[str] = Field(default_factory=list, max_length=20)
    search: bool = False


def assess(ctx: StepContext, args: Args) -> Intent:
    usable = routes.usable(ctx.rt, ctx.task)
    if ctx.by_owner:  # naming a provider in a routine is the owner's own choice
        usable = [provider for provider in routes.providers(ctx.rt) if provider.is_hosted or provider in usable]
    able = [provider.name for provider in usable if provider.max_searches or not args.search]
    if args.model not in able:
        verb = "search" if args.search else "be asked"
        raise Refused(f"{args.model} is not set up, or cannot {verb}. These can: {', '.join(able) or 'none'}")
    why = "the task has read private data" if args.search and egress.is_at_risk(ctx) else None
    return Intent("read", f"Search the web for: {args.prompt}", why)


def run(ctx: StepContext, args: Args) -> Outcome:
    texts, attached, room = [], [], MAX_BYTES
    for name in args.files:
        data = workdir.read_unmasked(ctx.workdir, name, room)
        room -= len(data)
        if kind := files.media_type(data):
            data = workdir.read(ctx.workdir, name, len(data))  # it cannot be masked
            attached.append(File(kind, data, files.max_tokens(name, data)))
        elif (text := files.decode(data)) is None:
            raise Refused(f"{name} is not text, a PDF or an image")
        else:
            text = credentials.mask(ctx.rt.mask(text), workdir.confine(ctx.workdir, name))
            texts.append(f"File {name}:\n{text.lstrip(chr(0xFEFF))}")
    prompt = Prompt("", now="\n\n".join([*texts, args.prompt]))
    request = Request(
        prompt,
        ctx.rt.settings.models.max_tokens,
        files=attached,
        search=args.search,
        least_tokens=models.LEAST_TOKENS,
        effort=ctx.rt.settings.models.effort,
    )
    try:
        routes.candidates(ctx.rt, "act", args.model)
    except ConwayError:
        raise Refused(f"{args.model} is not set up") from None
    account = Account("ask", ctx.task, ctx.step.id, waits=ctx.step.waits)
    reply = models.call(ctx.rt, account, "act", request, args.model, fallback=not args.search)
    return Outcome(f"{reply.problem or ''}\n{reply.with_sources}".strip(), ok=not reply.problem)


def is_offered(rt: Runtime, task: Task) -> bool:
    """Return whether there is a second opinion to be had, or Gemini, which reads long files cheaply."""
    names = {provider.name for provider in routes.usable(rt, task)}
    return len(names) > 1 or "gemini" in names


def about(rt: Runtime) -> str:
    names = " or ".join(provider.name for provider in routes.usable(rt))
    return f"Ask {names} for a second opinion, optionally about workdir files."


ASK_MODEL = Tool(
    "ask_model",
    about,
    Args,
    run,
    assess,
    is_offered,
    output_from="model",
)
