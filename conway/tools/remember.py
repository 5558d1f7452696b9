"""The `remember` tool, which keeps `MEMORY.md`."""

from pydantic import Field

from conway.context import StepContext
from conway.core.types import Outcome
from conway.errors import Refused
from conway.interfaces import Intent, Tool
from conway.schedule import consent
from conway.settings.home import read_text, write_text
from conway.settings.strict import Strict
from conway.tools.changes import tell_owner

MAX_CHARACTERS = 20_000


class Args(Strict):
    text: str = Field("", max_length=2000, description="the entry, in the owner's exact words if they gave it")
    replaces: str | None = Field(
        None, min_length=1, description="words of an entry to correct, or with no text to remove"
    )

    @property
    def entry(self) -> str:
        return " ".join(self.text.split()).removeprefix("- ")


def assess(ctx: StepContext, args: Args) -> Intent:
    if _was_written(ctx, args):
        return Intent("outside", same_as=f"step {ctx.step.id}")
    _, old, change = _edit(ctx, args)
    # Any request shares a word with some entry, so the owner must have used half the words of one that goes.
    named = [consent.owner_said(ctx, word) for word in (old or "").split()]
    is_owners = (not args.entry or consent.owner_said(ctx, args.entry)) and 2 * sum(named) >= len(named)
    why = None if consent.is_trusted(ctx) or is_owners else f"it changes what every task is told, and {consent.WHY}"
    # Doing it twice changes nothing, so a repeat needs no approval.
    return Intent("outside", change, why, same_as=f"step {ctx.step.id}")


def run(ctx: StepContext, args: Args) -> Outcome:
    with ctx.rt.journal.write(durable=True):  # which also makes two tasks take turns
        if _was_written(ctx, args):
            change = _in_words(args.replaces and f"the entry with {args.replaces!r}", args.entry)
        else:
            text, _, change = _edit(ctx, args)
            write_text(ctx.rt.home.memory, text)
        tell_owner(ctx, change)
    return Outcome(change, receipt="acknowledged")


def _lines(ctx: StepContext) -> list[str]:
    path = ctx.rt.home.memory
    return read_text(path).splitlines() if path.exists() else []


def _was_written(ctx: StepContext, args: Args) -> bool:
    """Return whether an attempt at this step changed the file before a crash cut it short."""
    if ctx.step.intent_at is None:
        return False
    lines, new = _lines(ctx), f"- {args.entry}"
    old_is_left = args.replaces and any(args.replaces.casefold() in line.casefold() for line in lines if line != new)
    return (not args.entry or new in lines) and not old_is_left


def _edit(ctx: StepContext, args: Args) -> tuple[str, str | None, str]:
    """Return the file's new text, the entry that goes, and the change in words."""
    lines = _lines(ctx)
    if not (args.entry or args.replaces):
        raise Refused("Give the text to remember, or the entry that it replaces")
    old, at = None, len(lines)
    if args.replaces:
        found = [index for index, line in enumerate(lines) if args.replaces.casefold() in line.casefold()]
        if len(found) != 1:
            raise Refused(f"{len(found)} entries hold the words in `replaces`. Quote exactly one.")
        old = lines.pop(at := found[0]).removeprefix("- ")
    if args.entry and f"- {args.entry}" not in lines:
        lines.insert(at, f"- {args.entry}")
    text = "".join(f"{line}\n" for line in lines)
    if args.entry and len(text) > MAX_CHARACTERS:
        raise Refused(f"MEMORY.md would be over {MAX_CHARACTERS:,} characters. Remove or shorten an entry first.")
    return text, old, _in_words(old, args.entry)


def _in_words(old: str | None, new: str) -> str:
    return "\n".join(filter(None, [old and f"Forgotten: {old}", new and f"Remembered: {new}"]))


REMEMBER = Tool(
    "remember",
    "Keep a lasting fact or preference of the owner's in MEMORY.md, which every later task sees. They are shown it.",
    Args,
    run,
    assess,
    can_be_redone=True,
    returns_strangers_text=False,
)
