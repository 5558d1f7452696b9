"""How a task's state is put to its owner."""

from conway.core.proof import BLOCKED
from conway.core.states import ENDED
from conway.core.types import Task
from conway.util.text import dollars

LOCAL_CHATS = ("chat", "web")  # the terminal's and the dashboard's
CHATS = ("telegram", "slack", *LOCAL_CHATS)

PROOFS = {
    "checks": "your checks went from failing to passing",
    "model_checks": "the model's checks went from failing to passing",
    "receipt": "each outside effect was acknowledged",
    "judge": "the judge accepted the answer",
    "steps": "every step succeeded",
    "quiet": "there was nothing to report, so nothing to prove",
    "alert": "it is an alert of the heartbeat, which is not judged",
    "owner": "you accepted it",
}


def summary(task: Task) -> str:
    """What came of the task, with no word on how to answer."""
    text = "\n\n".join(filter(None, (task.result, task.reason)))
    if task.state == "done":
        text += f"\n\nProof: {PROOFS[task.proof or 'owner']}. Cost: {dollars(task.cost_usd)}."
    return text.strip()


def describe(task: Task, event: str) -> str:
    verb = {"waiting": "needs you", "review": "needs review", "subtask": "was added"}.get(event, event)
    return f"Task {task.id} {verb}: {task.title}\n\n{summary(task)}".strip()


def for_chat(task: Task, event: str) -> str | None:
    """Word an event as one would in a chat, or return None if `describe` says it best.

    A turn's report follows its request, and a job's readers want only its content, so neither needs a heading.
    """
    is_turn = task.source in CHATS
    if event == "done":
        if task.proof == "owner" and not task.job:
            return f"Task {task.id} is accepted."
        heading = None if task.result and (is_turn or task.job) else f"Done: {task.title}"
        is_change = not task.job and task.proof in ("checks", "model_checks", "receipt", "steps")
        proof = f"✓ Proof: {PROOFS[task.proof or '']}." if is_change else None
        return "\n\n".join(filter(None, (heading, task.result, proof)))
    if not is_turn:
        return None
    if event == "waiting" and task.needs == "answer":
        question = summary(task)
        _, found, rest = question.partition(BLOCKED)
        return rest.lstrip("*: \n") if found and question.lstrip("*# ").startswith(BLOCKED) else question
    if event == "cancelled":
        return f"Stopped: {task.title}"
    if event == "failed":
        return f"I could not finish that. {summary(task)}"
    return summary(task) if event in ("waiting", "review") else None


def details(task: Task) -> str:
    """Say in a line what a chat's report leaves out."""
    proof = f" Proof: {PROOFS[task.proof]}." if task.proof else ""
    return f"Task {task.id} is {task.state}. It cost {dollars(task.cost_usd)}.{proof}"


def is_chatter(event: str, is_subtask: bool) -> bool:
    """Return whether an event is progress that is not worth a message."""
    return event in ("started", "subtask") or (is_subtask and event in ENDED)
