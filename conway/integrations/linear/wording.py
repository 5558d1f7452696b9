"""The Markdown of Conway's comments."""

import re
from collections.abc import Sequence

from conway.core.reports import PROOFS
from conway.core.types import Check, Task
from conway.owner.choices import Choice, sentence
from conway.util.text import clip, dollars, printable

MAX_TEXT = 20_000
# Linear merges one person's edits that come close together, and a quick removal may then leave no trace.
RELABEL = "remove the label, wait for a few minutes, and add it again"
HEADINGS = {
    "done": "is done", "waiting": "needs you", "review": "needs review", "failed": "failed",
    "cancelled": "is cancelled",
}  # fmt: skip


COMMENTS = {"always": "`approve always`", "not-happened": "`not happened`", "reply": "in your own words"}


def verbatim(text: str) -> str:
    """Return text as a code block that it cannot end, so that it mentions nobody and loads no image."""
    text = printable(clip(text, MAX_TEXT))
    fence = "`" * max(3, *(len(run) + 1 for run in re.findall(r"`*", text)))
    return f"{fence}\n{text}\n{fence}"


def how_to_answer(choices: Sequence[Choice]) -> str:
    said = sentence(choices, lambda action: f"comment {COMMENTS.get(action, f'`{action}`')}")
    return (
        f"{said}. Any other comment refuses it." if any(choice.action == "deny" for choice in choices) else f"{said}."
    )


def report(task: Task, checks: Sequence[Check], choices: Sequence[Choice], link: str) -> str:
    parts = [f"**Conway's {'sub-' * bool(task.parent_id)}task {task.id} {HEADINGS[task.state]}.**"]
    if task.parent_id and task.needs:
        parts.append(verbatim(task.title))
    if text := "\n\n".join(filter(None, (task.result, task.reason))):
        parts.append(verbatim(text))
    if task.state == "done":
        parts.append(f"Proof: {PROOFS[task.proof or 'owner']}.")
    if task.state in ("done", "review", "failed"):
        ran = [f"{_outcome(check)}: {check.spec}" for check in checks if check.seconds is not None]
        parts += ["Checks that ran:", verbatim("\n".join(ran))] if ran else ["No check ran."]
    if choices:
        parts.append(how_to_answer(choices))
    return "\n\n".join([*parts, f"Cost: {dollars(task.cost_usd)}. [Journal entries]({link})"])


def _outcome(check: Check) -> str:
    if check.passed is None:
        return "could not run"
    if not check.passed:
        return "fails"
    return "passes, and failed before the work" if check.proves else "passes"
