"""A conversation with a model, in a form that any provider can be given."""

import uuid
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class File:
    media_type: str
    data: bytes
    max_tokens: int


@dataclass(frozen=True)
class Call:
    id: str
    tool: str
    args: Any


def new_call_id() -> str:
    return f"call_{uuid.uuid4().hex[:24]}"


@dataclass(frozen=True)
class Result:
    call: Call
    text: str
    is_error: bool = False
    file: File | None = None


@dataclass(frozen=True)
class Original:
    """What a provider knows of one of its own replies. It holds only while nothing before that reply has changed."""

    prefix: str  # a digest of the model's name and of all that it was sent
    tokens: int  # as the provider counted them, up to the end of the reply; 0 if it did not
    blocks: list[Any] | None  # the reply as it came, if it has thinking that must be passed back


@dataclass(frozen=True)
class UserMessage:
    texts: list[str]
    results: list[Result] = field(default_factory=list)
    shared: int = 0  # how many of its texts the next task is likely to start with too, so that they are worth caching


@dataclass(frozen=True)
class ModelMessage:
    text: str
    calls: list[Call]
    original: Original | None = None


Message = UserMessage | ModelMessage


@dataclass(frozen=True)
class Prompt:
    """`history` only grows between calls, so a provider can cache it. `now` follows it, and is not cached."""

    system: str
    history: list[Message] = field(default_factory=list)
    now: str = ""


@dataclass(frozen=True)
class Turn:
    """One request to the acting model, and its reply. Each call in the reply becomes a step."""

    task_id: int
    n: int  # of its first step
    told: str  # what Conway added to the request: the time, the checks and the judge's remarks
    survey: dict[str, Any] = field(default_factory=dict)  # of the workdir, where the model starts or starts again
    summary: str | None = None  # stands in for all earlier turns
    text: str = ""
    calls: list[dict[str, Any]] = field(default_factory=list)
    original: dict[str, Any] = field(default_factory=dict)

    @property
    def reply(self) -> ModelMessage:
        original = Original(**self.original) if self.original else None
        return ModelMessage(self.text, [Call(**call) for call in self.calls], original)
