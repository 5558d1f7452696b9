"""What may be carried from one request into the next.

A provider binds its thinking to all that came before it, and rejects it once any of that has changed. Its count of
tokens is no longer true then either.
"""

import hashlib
import re
from dataclasses import replace

from conway.core.messages import Call, Message, ModelMessage, Original, UserMessage, new_call_id
from conway.models.types import Request

THINKING_AS_TEXT = re.compile(r"\A\s*<think>.*?(</think>\s*|\Z)", re.DOTALL)
ID_FIELDS = {"tool_use": "id", "function_call": "call_id"}  # by the type of a block


def prepare(model: str, request: Request) -> tuple[Request, str]:
    """Return the request without the originals that no longer hold, and the digest that its reply will be bound to."""
    prompt = request.prompt
    digest = hashlib.sha256(repr((model, prompt.system, request.tools)).encode(errors="replace"))
    holds_from = 0
    for index, message in enumerate(prompt.history):
        if isinstance(message, ModelMessage) and not (
            message.original and message.original.prefix == digest.hexdigest()
        ):
            holds_from = index + 1  # thinking may be left out at the start, but not in the middle
        digest.update(repr(_content(message)).encode(errors="replace"))
    history = [_without_original(message) for message in prompt.history[:holds_from]] + prompt.history[holds_from:]
    return replace(request, prompt=replace(prompt, history=history)), digest.hexdigest()


def with_own_ids(calls: list[Call], history: list[Message]) -> list[Call]:
    """Rename calls whose id is taken. Some servers number each reply's from 0, and a fallback would refuse that."""
    taken = {call.id for message in history if isinstance(message, ModelMessage) for call in message.calls}
    renamed = []
    for call in calls:
        renamed.append(replace(call, id=new_call_id()) if call.id in taken else call)
        taken.add(call.id)
    return renamed


def with_ids_of(calls: list[Call], original: Original | None) -> Original | None:
    """Give the calls in a reply that is passed back whole the ids that their results will have."""
    if not (original and original.blocks):
        return original
    ids = (call.id for call in calls)
    blocks = [
        block | {field: next(ids)} if (field := ID_FIELDS.get(block.get("type"))) else block
        for block in original.blocks
    ]
    return replace(original, blocks=blocks)


def without_thinking(text: str) -> str:
    """Remove the thinking that some local models write at the start of their text."""
    return THINKING_AS_TEXT.sub("", text)


def _content(message: Message) -> object:
    if isinstance(message, UserMessage):
        return message.texts, [(result.text, result.is_error, bool(result.file)) for result in message.results]
    return message.text, message.calls


def _without_original(message: Message) -> Message:
    return replace(message, original=None) if isinstance(message, ModelMessage) else message
