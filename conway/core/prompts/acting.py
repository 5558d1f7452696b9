"""What the acting model is sent. Each request is the one before it with more at the end."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from conway.core import prompts
from conway.core.messages import Call, File, Message, Result, Turn, UserMessage
from conway.core.types import OWNER_WORDS, Check, Step, StepKind, Task
from conway.util.text import clip, one_line

NOT_RUN = "Not run, because an earlier call in this reply failed or had to wait. Call it again if you still want it."


def system(owners_files: Mapping[str, str]) -> str:
    parts = [f"The owner's {name}:\n{text}" for name, text in owners_files.items()]
    return "\n\n".join([prompts.text("act"), *parts])


def news(now: datetime, checks: Sequence[Check], poorly_judged: Sequence[Step]) -> str:
    """Return what Conway adds to a turn's request."""
    lines = [
        f"The judge, on step {step.n} ({step.score:.1f}): {one_line(step.reason or '', 600)}" for step in poorly_judged
    ]
    for check in checks:
        if check.author == "model":  # its whole text is in the history
            lines.append(f"Your check {prompts.standing(check, one_line(str(check.spec), 100))}")
        else:
            lines.append(f"The owner's check {prompts.standing(check)}")
    return "\n".join([*lines, f"Now: {now:%a %Y-%m-%d %H:%M} {now.tzinfo}"])


def history(
    task: Task,
    steps: Sequence[Step],
    turns: Sequence[Turn],
    notes: Mapping[int, Sequence[str]],
    files: Mapping[int, File],
    limit: int = prompts.PAGE,
    chat: Sequence[str] = (),
) -> list[Message]:
    """Return the conversation from the first of these turns up to the request of the last.

    `notes` go into the request with that index, and `files` into the result of the step with that number.
    The machine's rules come first, and then `chat`, which was said before the task: the next task starts with them too.
    """
    start = turns[0]
    earlier = [step for step in steps if step.n < start.n and (start.summary is None or step.tool in OWNER_WORDS)]
    shared = [*_setting(start.survey), *chat]
    texts, results = [*shared, f"Task: {task.goal}", *_told_steps(earlier, limit)], list[Result]()
    if task.spec.then:
        texts.append("What is left for you after the routine's steps: " + "; ".join(task.spec.then))
    if start.summary:
        texts.append(f"Your notes, in place of your history up to step {start.n - 1}:\n{start.summary}")
    messages: list[Message] = []
    for index, turn in enumerate(turns):
        texts += [text for text in _setting(turn.survey) if text not in shared]
        texts += [*notes.get(index, ()), *_workdir(turn.survey), turn.told]
        if turn is turns[-1]:
            break
        reply, later = turn.reply, [step for step in steps if turn.n <= step.n < turns[index + 1].n]
        if reply.text or reply.calls:
            messages += [UserMessage(texts, results, 0 if messages else len(shared)), reply]
            own = {step.n: step for step in later if step.turn == turn.n}
            texts = []
            results = [_result(call, own.get(n), files.get(n), limit) for n, call in enumerate(reply.calls, turn.n)]
        texts += _told_steps([step for step in later if not (reply.calls and step.turn == turn.n)], limit)
    return [*messages, UserMessage(texts, results, 0 if messages else len(shared))]


def since_summary(turns: Sequence[Turn]) -> Sequence[Turn]:
    return turns[max((index for index, turn in enumerate(turns) if turn.summary is not None), default=0) :]


def _told_steps(steps: Sequence[Step], limit: int) -> list[str]:
    """Return the text for steps that are not the model's calls: a routine's, the owner's words, and refused replies."""
    texts = []
    for step in steps:
        if step.turn and step.tool == StepKind.INVALID:
            texts.append(f"Your reply could not be used. {step.output}")
        elif step.tool and not (step.turn and step.tool == StepKind.MESSAGE):
            texts.append(prompts.retold(step, max(min(limit, 4 * limit // len(steps)), 200)))
        if step.feedback:
            texts.append(step.feedback)
    return texts


def _result(call: Call, step: Step | None, file: File | None, limit: int) -> Result:
    if step is None:
        return Result(call, NOT_RUN, is_error=True)
    text = clip(step.output, limit, f'; to read them, call page {{"step": {step.n}, "offset": {limit // 2}}}')
    if step.state != "done":
        text += f"\n[{prompts.ending(step)}]"
    return Result(call, text if text.strip() else "(no output)", step.state != "done", file)


def _setting(survey: dict[str, Any]) -> list[str]:
    return ["\n".join(survey["setting"])] if survey else []


def _workdir(survey: dict[str, Any]) -> list[str]:
    if not survey:
        return []
    parts = [survey.get("folder") and f"Workdir: {survey['folder']}", survey["listing"], *prompts.file_heads(survey)]
    if instructions := survey.get("instructions"):
        parts.append(f"The workdir's AGENTS.md, on how to work in it:\n{instructions}")
    return ["\n".join(filter(None, parts))] if any(parts) else []
