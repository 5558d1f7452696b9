"""The tools that only talk to the loop: `page` and `ask_owner`."""

import re

from pydantic import Field

from conway.context import StepContext
from conway.core import prompts
from conway.core.types import Outcome
from conway.errors import Refused
from conway.interfaces import Tool
from conway.journal import steps
from conway.settings.strict import Strict

AROUND = 500  # characters before a match, and twice as many after it
MAX_PASSAGES = 12


class Page(Strict):
    step: int
    offset: int = Field(0, ge=0)
    find: str | None = Field(None, min_length=1, description="show only the passages around this text")


def page(ctx: StepContext, args: Page) -> Outcome:
    found = [step for step in steps.of_task(ctx.rt.journal, ctx.task.id) if step.n == args.step]
    if not found:
        raise Refused(f"There is no step {args.step}")
    text = found[0].output
    if args.find:
        return Outcome(_passages(text, args.find, args.offset))
    end = min(args.offset + prompts.PAGE - 100, len(text))
    return Outcome(f"Characters {args.offset} to {end} of {len(text)}:\n{text[args.offset : end]}")


def _passages(text: str, wanted: str, offset: int) -> str:
    """Return the text around each match. Any spacing matches any other, since a phrase may be wrapped over lines."""
    passages, end, words = list[str](), offset, wanted.split() or [wanted]
    for match in re.compile(r"\s+".join(map(re.escape, words)), re.IGNORECASE).finditer(text, offset):
        if len(passages) == MAX_PASSAGES:
            return "\n".join([*passages, f"[There are more from offset {end}.]"])
        if match.end() > end:
            start, end = max(match.start() - AROUND, end), match.end() + 2 * AROUND
            passages.append(f"[From offset {start}]\n{text[start:end]}")
    advice = " Only the exact phrase was sought, so try one of its words." if len(words) > 1 else ""
    return "\n".join(passages) or f"It does not occur.{advice}"


class Question(Strict):
    question: str = Field(min_length=1)


PAGE = Tool(
    "page",
    "Read or search the rest of a long output, where a result says that characters were left out.",
    Page,
    page,
    is_work=False,
    output_from="journal",
)
ASK_OWNER = Tool(
    "ask_owner",
    "Ask the owner and wait, maybe for hours. Only if a wrong guess would do harm.",
    Question,
    lambda ctx, args: Outcome(args.question),
    is_work=False,
    asks_owner=True,
    returns_strangers_text=False,
)
