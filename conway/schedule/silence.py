"""When scheduled work has nothing to say, and when it needs no judge."""

import re
from collections.abc import Sequence

from conway.core import wording
from conway.core.proof import proof, unacknowledged
from conway.core.states import Transition
from conway.core.types import OWNER_WORDS, Check, Lane, Step, StepKind, Task
from conway.interfaces import is_work, tool_of
from conway.util.text import one_line

SENTINEL = "HEARTBEAT_OK"
TOKEN = r"(?<![A-Za-z0-9])HEARTBEAT\\?_OK(?![A-Za-z0-9])"  # Markdown may escape the underscore
NEGATION = r"(\bnot|cannot|n['\u2019]t|instead of|rather than)( (say|reply|answer|send)\w*( with)?)?"
DENIED = rf"(?i:{NEGATION})[ *`\"']+{TOKEN}"
# "The rest: HEARTBEAT_OK" says that something is not.
THE_REST = r"(?i:\b(otherwise|(the|all) (rest|others?)|(all|everything|nothing) else|(apart from|other than) th\w+)\b)"
QUALIFIED = rf"{THE_REST}[^\n]{{0,60}}\s*[*`]*{TOKEN}"
ALONE = rf"[\s*_`\"'.]*{TOKEN}[\s*_`\"'.]*"
SAY_WHICH = (
    f"Your reply holds {SENTINEL} beside other words, so none of it would be delivered. If the owner should hear any "
    "of it, reply with that alone, and leave the word out. If not, reply with only the word."
)
SAY_THE_REST = (
    "Your reply repeats a message that you have sent, so it would arrive twice. Reply with only what is new, "
    "or with only: Sent."
)
ALERT = r"(?m)^[^\w\n]*ALERT\b"


def is_silence(reply: str) -> bool:
    """Return whether a reply says that there is nothing to report.

    Models wrap the word in chatter, so it counts anywhere, unless it is denied or qualified, or there is an alert.
    Those patterns only save a model call: `conclude` asks about any other words, in whatever language.
    """
    return bool(re.search(TOKEN, reply)) and not any(re.search(news, reply) for news in (DENIED, QUALIFIED, ALERT))


def gist(alert: str) -> str:
    """What two alerts share if they differ only in case, spacing or emphasis."""
    return " ".join(re.sub(r"[*_`]|[.!]+(?=[*_`]*(\s|$))", "", alert.casefold()).split())


def is_unattended(task: Task, history: Sequence[Step]) -> bool:
    """Whether a schedule started it, and the owner has not written to it. They always get an answer."""
    return bool(task.job) and not any(step.tool in OWNER_WORDS for step in history)


def reports_to(task: Task, place: str) -> bool:
    return (task.address or task.channel or "").lstrip("#").lower() == place.strip().lstrip("#").lower()


def sent_by_run(task: Task, history: Sequence[Step]) -> list[str]:
    """Return the messages that a run has sent to where its report goes."""
    return [
        step.args["message"]
        for step in history
        if step.ok and (sends_to := tool_of(step).sends_to) and reports_to(task, sends_to(step))
    ]


def says_more(task: Task, history: Sequence[Step], report: str) -> bool:
    """Return whether a run's report holds more than lines that the run has sent, and word that it did."""
    known = {gist(line) for message in sent_by_run(task, history) for line in message.splitlines()}
    if not known:
        return True
    if tool_of([step for step in history if is_work(step)][-1]).sends_to:  # after further work, this is news
        known.add("done")
    return not all(gist(line) in known or wording.only_acknowledges(line) for line in report.splitlines())


def has_answer(step: Step) -> bool:
    """Return whether a step found something out. grep's exit code 1 and a 404 say that a thing is not there."""
    is_not_found = tool_of(step).output_from == "url" and step.output.startswith("HTTP 404")
    return bool(step.ok) or step.exit_code == 1 or is_not_found


def conclude(
    task: Task, history: Sequence[Step], checks: Sequence[Check], effects: Sequence[Step]
) -> Transition | None:
    """How a run ends with no judge, if it may. Silence never excuses a failing check or an unproven effect.

    Words beside the sentinel may be an alert, so they are dropped only once the model has been asked about them.
    """
    last = history[-1]
    if last.tool != StepKind.MESSAGE or task.parent_id or not is_unattended(task, history):
        return None
    silent = is_silence(last.output)
    if silent and not re.fullmatch(ALONE, last.output) and all(step.feedback != SAY_WHICH for step in history):
        return Transition(text=SAY_WHICH)
    repeats = any(f" {gist(message)} " in f" {gist(last.output)} " for message in sent_by_run(task, history))
    if repeats and says_more(task, history, last.output) and all(step.feedback != SAY_THE_REST for step in history):
        return Transition(text=SAY_THE_REST)
    tried = [step for step in history if is_work(step) and not tool_of(step).sends_to]
    tried += [step for step in history if step.tool == StepKind.INVALID]
    if silent and tried and not any(map(has_answer, tried)):
        error = one_line(tried[-1].output, 300)
        return Transition("failed", f"It cannot tell whether there is news, as every step failed. The last: {error}")
    # With nothing to do, the checks that the model planned for the work rightly still fail.
    binding = [check for check in checks if effects or check.author != "model"]
    if not (silent or task.lane == Lane.HEARTBEAT) or unacknowledged(effects) or not all(c.passed for c in binding):
        return None
    result = last.output if silent else re.sub(rf"(?m)^[^\w\n]*{TOKEN}[^\w\n]*$", "", last.output).strip()
    return Transition("done", result, proof=proof(binding, effects) or ("quiet" if silent else "alert"))
